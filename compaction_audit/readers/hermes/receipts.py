"""The repair blocks that our plugin added to requests. Hermes stores none of them, so the plugin keeps receipts."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from compaction_audit.errors import AuditError
from compaction_audit.files import read_text
from compaction_audit.trace import Compaction, ContextText, Message, Problem, Trace, content_digest, split_repair_blocks

RECEIPT_VERSION = 1
RECEIPT_ID = "receipt."
"""How the id of a message starts that is known from a receipt."""


def receipts_file(profile: Path, session: str) -> Path:
    name = session if re.fullmatch(r"[\w-]{1,100}", session, re.ASCII) else content_digest(session)
    return profile / "compaction-audit" / f"{name}.jsonl"


def receipt_for(trace: Trace, block: str) -> dict[str, Any]:
    """What to record once the next request of this conversation has carried `block`."""
    compaction = trace.compactions[-1]
    return {
        "version": RECEIPT_VERSION,
        "compaction": compaction.at,
        "summary": _fingerprint(compaction),
        "after": max([compaction.at, *(message.at for message in trace.messages)]),
        "block": block,
    }


def with_receipts(trace: Trace, profile: Path) -> Trace:
    """Add each block where the model first saw it. After a reply it restores a line, and no longer saves it."""
    path = receipts_file(profile, trace.session)
    if not trace.compactions or not os.path.isfile(path):  # noqa: PTH113 - Path.is_file can raise
        return trace
    try:
        receipts = list(_receipts(read_text(path)))
    except AuditError as error:
        return _noting(trace, f"the repair plugin's receipts are not credited: {error.message}")
    if any(receipt["version"] > RECEIPT_VERSION for receipt in receipts):
        return _noting(trace, "the repair plugin's receipts are of a newer version: upgrade compaction-audit")
    # Row ids are used again after a restore from a backup, so the summary has to be the same too.
    firsts = {(receipt.get("compaction"), receipt.get("summary")): receipt for receipt in reversed(receipts)}
    messages: list[Message] = []
    compactions: list[Compaction] = []
    for window in trace.windows():
        own = list(window.messages)
        if compaction := window.opened_by:
            compactions.append(replace(compaction, position=len(messages)))
            if receipt := firsts.get((compaction.at, _fingerprint(compaction))):
                place = sum(message.at <= receipt["after"] for message in own)
                text = "\n".join(split_repair_blocks(receipt["block"])[1])
                own.insert(place, Message(f"{RECEIPT_ID}{compaction.at}", receipt["after"], "user", "reinjected", text))
                _share(own[place], [*messages, *own[:place]], compactions)
        messages += own
    return replace(trace, messages=tuple(messages), compactions=tuple(compactions))


def _share(block: Message, before: list[Message], compactions: list[Compaction]) -> None:
    """Hermes can compact several times before one request, which is then the first after each of them."""
    replied = next((index for index in reversed(range(len(before))) if before[index].role == "assistant"), -1)
    for index, compaction in enumerate(compactions[:-1]):
        if compaction.position > replied:
            text = ContextText("reinjected", block.text, block.at, "reinjected")
            compactions[index] = replace(compaction, context=(*compaction.context, text))


def _receipts(text: str) -> Iterator[dict[str, Any]]:
    for row in text.split("\n"):
        try:
            receipt = json.loads(row)
        except (ValueError, RecursionError):
            continue
        match receipt:
            case {"version": int(), "compaction": int(), "summary": str(), "after": int(), "block": str()}:
                yield receipt
            case {"version": int(version)} if version > RECEIPT_VERSION:
                yield receipt


def _fingerprint(compaction: Compaction) -> str:
    return content_digest(f"{compaction.time} {compaction.summary}")


def _noting(trace: Trace, message: str) -> Trace:
    return replace(trace, problems=(*trace.problems, Problem(message)))
