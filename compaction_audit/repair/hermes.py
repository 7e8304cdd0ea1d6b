"""The answer to our Hermes plugin, or to Hermes's own `pre_llm_call` shell hook."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from compaction_audit.errors import InputError
from compaction_audit.readers.hermes import profiles, read_hermes
from compaction_audit.readers.hermes.authors import user_parts
from compaction_audit.readers.hermes.receipts import RECEIPT_ID, receipt_for, receipts_file
from compaction_audit.repair.block import OPENING
from compaction_audit.repair.delivery import block_for, note_on, required
from compaction_audit.repair.hermes_home import default_home
from compaction_audit.repair.options import HookOptions
from compaction_audit.trace import REPAIR_CLOSE, REPAIR_OPEN, Message, Trace


def answer(event: dict[str, Any], options: HookOptions) -> tuple[dict[str, Any], str]:
    """What to print, and a note for the log. An empty object says that there is nothing to put back."""
    home = Path(required(event, "home")) if "home" in event else default_home()
    trace = _conversation(home, required(event, "session_id"))
    if not trace.messages and trace.problems:
        raise InputError(f"session {trace.session}: {trace.problems[0].message}", path=home)
    if not trace.compactions:
        return {}, f"session {trace.session}: no block: no compaction"
    since = trace.messages[trace.compactions[-1].position :]
    is_plugin = event.get("hook_event_name") == "llm_request"
    blocks = [message for message in since if message.origin == "reinjected" and message.text.startswith(OPENING)]
    if blocks and not is_plugin:
        return {}, f"session {trace.session}: no block: one is in the context already"
    if sent := next((message.text for message in blocks if message.id.startswith(RECEIPT_ID)), None):
        # Hermes did not store it. The same text again keeps the provider's prompt cache, and the receipt, valid.
        return {"context": f"{REPAIR_OPEN}\n{sent}\n{REPAIR_CLOSE}"}, f"session {trace.session}: the same block again"
    if any(message.role == "assistant" for message in since):
        options = replace(options, scorer="lexical")  # This turn had no compaction, so it waits for no model.
    if trace.source == "subagent":
        options = replace(options, only_probes=True)
    block = block_for(trace if is_plugin else _with_new_message(trace, event), options, event.get("cwd"))
    output: dict[str, Any] = {"context": block.text} if block.text else {}
    if block.text and is_plugin:
        folder = next(profile.folder for profile in profiles(home) if profile.name == trace.profile)
        output |= {"receipts": str(receipts_file(folder, trace.session)), "receipt": receipt_for(trace, block.text)}
    return output, note_on(block, trace)


def _conversation(home: Path, session: str) -> Trace:
    for trace in read_hermes(home, session=session):
        if session in (trace.session, *trace.aliases):
            return trace
    raise InputError(f"session {session} is not in the database", path=home)


def _with_new_message(trace: Trace, event: dict[str, Any]) -> Trace:
    """The shell hook runs before its turn's message is stored, and that message may take a rule back."""
    extra = event.get("extra")
    text = (extra if isinstance(extra, dict) else event).get("user_message")
    at = max(message.at for message in trace.messages) + 1
    parts = user_parts(text) if isinstance(text, str) and trace.source != "subagent" else []
    new = [Message(f"new.{number}", at, "user", part.origin, part.text) for number, part in enumerate(parts)]
    return replace(trace, messages=(*trace.messages, *new))
