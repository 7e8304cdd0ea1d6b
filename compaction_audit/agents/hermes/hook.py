"""Install our plugin in a Hermes profile, and answer it or Hermes's own shell hooks."""

from __future__ import annotations

import json
import os
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from compaction_audit._version import __version__
from compaction_audit.agents.shared.hooks import (
    Change,
    Event,
    Hook,
    HookOptions,
    MakeBlock,
    Moment,
    Scope,
    current_text,
    original_text,
    required,
)
from compaction_audit.core.errors import InputError

if TYPE_CHECKING:
    from compaction_audit.core.trace import Trace


NAME = "compaction-audit"

_FILES = ("__init__.py", "plugin.yaml", "settings.json")
_MANIFEST = f"""\
name: {NAME}
version: "{__version__}"
description: Keeps the user's rules in the context, and denies tool calls that break a guarded one.
provides_hooks: [pre_api_request, post_api_request, pre_tool_call]
"""


class PluginHook(Hook):
    """Our plugin: its three files in a profile, and its name under `plugins.enabled`."""

    next_steps = "It takes effect when Hermes next starts. For a gateway and its cron jobs: hermes gateway restart"
    first_step = "restart Hermes and its gateway"
    program = "hermes"
    events: ClassVar[Mapping[str, Moment]] = {
        "on_session_start": "start",
        "pre_compress": "before",
        "llm_request": "after",
        "pre_llm_call": "turn",
        "pre_tool_call": "call",
    }

    def home(self) -> Path:
        from compaction_audit.agents.hermes.home import default_home

        home = default_home()
        return home.parent.parent if home.parent.name == "profiles" else home

    def places(self, scope: Scope) -> dict[str | None, Path]:
        named = sorted(folder for folder in self.home().glob("profiles/[!.]*") if folder.is_dir())
        return {_profile_in(folder): folder for folder in (self.home(), *named)} if scope == "user" else {}

    def active_profile(self) -> str:
        from compaction_audit.agents.hermes.home import default_home

        if default_home() != self.home():
            return default_home().name
        return (current_text(self.home() / "active_profile") or "").strip() or _profile_in(self.home())

    def profile_of(self, event: Event) -> str:
        return _profile_in(Path(str(event.get("home") or os.environ.get("HERMES_HOME") or "")))

    def installed(self, place: Path) -> list[str] | None:
        path = _plugin_files(place)[-1]
        try:
            return list(json.loads(text)["command"]) if (text := current_text(path)) else None
        except (ValueError, LookupError, TypeError):
            return None

    def is_complete(self, place: Path, command: Sequence[str], seconds: float) -> bool:
        return all(change.path != _plugin_files(place)[0] for change in self.install(place, command, seconds))

    def obstacle(self, place: Path) -> str | None:
        from compaction_audit.agents.hermes.plugin_list import listed

        path = place / "config.yaml"
        text = current_text(path) or ""
        is_on = NAME in listed(text, "enabled", path) and NAME not in listed(text, "disabled", path)
        return None if is_on else f"the plugin is not enabled in {path}"

    def install(self, place: Path, command: Sequence[str], seconds: float) -> list[Change]:
        from compaction_audit.agents.hermes import plugin as hermes_plugin
        from compaction_audit.agents.hermes.plugin_list import listed, relisted

        settings = {"version": hermes_plugin.SETTINGS_VERSION, "command": list(command), "seconds": seconds}
        contents = (
            (Path(hermes_plugin.__file__).read_text(encoding="utf-8"), "the plugin, which needs no package"),
            (_MANIFEST, "its manifest"),
            (json.dumps(settings, indent=2) + "\n", f"the command that it runs:\n+ {shlex.join(command)}"),
        )
        changes = [
            Change(path, current_text(path), text, f"write {what}")
            for path, (text, what) in zip(_plugin_files(place), contents, strict=True)
        ]
        path = place / "config.yaml"
        before = current_text(path)
        after, shown = before or "", []
        if NAME not in listed(after, "enabled", path):
            after = relisted(after, "enabled", path, present=True)
            shown.append(f"add to plugins.enabled:\n+ {NAME}")
        if NAME in listed(after, "disabled", path):
            after = relisted(after, "disabled", path, present=False)
            shown.append(f"remove from plugins.disabled:\n- {NAME}")
        changes.append(Change(path, before, after, "\n".join(shown), before, is_undoable=True))
        return [change for change in changes if change.before != change.after]

    def uninstall(self, place: Path) -> list[Change]:
        """Return the changes that remove it. The receipts stay, so that audits go on crediting what it delivered."""
        from compaction_audit.agents.hermes.plugin_list import listed, relisted

        path, changes = place / "config.yaml", []
        before = current_text(path)
        if before and NAME in listed(before, "enabled", path):
            after = original_text(path, before)
            if after and NAME in listed(after, "enabled", path):
                after = relisted(after, "enabled", path, present=False)
            changes.append(Change(path, before, after, f"remove from plugins.enabled:\n- {NAME}"))
        files = [(file, current_text(file)) for file in _plugin_files(place)]
        return changes + [Change(file, text, None, "remove the file") for file, text in files if text is not None]

    def clean_up(self, place: Path) -> None:
        import shutil

        folder = place / "plugins" / NAME
        shutil.rmtree(folder / "__pycache__", ignore_errors=True)
        with suppress(OSError):
            folder.rmdir()
            folder.parent.rmdir()

    def conversation(self, event: Event) -> Trace:
        from compaction_audit.agents.hermes.reader import read_hermes

        if "transcript_path" in event:
            return super().conversation(event)
        home, session = _home_of(event), required(event, "session_id")
        for trace in read_hermes(home, session=session):
            if session in (trace.session, *trace.aliases):
                if not trace.messages and trace.problems:
                    raise InputError(f"session {trace.session}: {trace.problems[0].message}", path=home)
                return _with_new_message(trace, event) if self.moment(event) == "turn" else trace
        raise InputError(f"session {session} is not in the database", path=home)

    def answer(self, event: Event, options: HookOptions, make_block: MakeBlock) -> tuple[Event, str]:
        """Add a receipt to a block for the plugin."""
        from compaction_audit.agents.hermes.home import profiles
        from compaction_audit.agents.hermes.side_files import RECEIPT_ID, receipt_for, receipts_file
        from compaction_audit.core.trace import REPAIR_CLOSE, REPAIR_OPEN

        if self.moment(event) != "after" or "transcript_path" in event:
            return super().answer(event, options, make_block)
        trace = self.conversation(event)
        since = trace.messages[trace.compactions[-1].position :] if trace.compactions else ()
        if sent := next((message.text for message in since if message.id.startswith(RECEIPT_ID)), None):
            # Hermes did not store it. The same text again keeps the provider's prompt cache, and the receipt, valid.
            return {
                "context": f"{REPAIR_OPEN}\n{sent}\n{REPAIR_CLOSE}"
            }, f"session {trace.session}: the same block again"
        if any(message.role == "assistant" for message in since):
            options = options._replace(scorer="lexical")  # This turn had no compaction, so it waits for no model.
        if trace.source == "subagent" or not trace.compactions:
            options = options._replace(only_probes=True)
        block, note = make_block(trace, options)
        answer: Event = {"context": block}
        if block and trace.compactions:
            folder = next(profile.folder for profile in profiles(_home_of(event)) if profile.name == trace.profile)
            answer |= {"receipts": str(receipts_file(folder, trace.session)), "receipt": receipt_for(trace, block)}
        return answer, note

    def reply(self, event: Event, answer: Event, warning: str | None = None) -> str:
        return json.dumps({key: value for key, value in answer.items() if value}, ensure_ascii=False)

    def denial(self, reason: str) -> Event:
        return {"action": "block", "message": reason}


def _profile_in(folder: Path) -> str:
    return folder.name if folder.parent.name == "profiles" else "default"


def _home_of(event: Event) -> Path:
    from compaction_audit.agents.hermes.home import default_home

    return Path(required(event, "home")) if "home" in event else default_home()


def _plugin_files(profile: Path) -> list[Path]:
    return [profile / "plugins" / NAME / name for name in _FILES]


def _with_new_message(trace: Trace, event: Event) -> Trace:
    """Add the turn's message: the shell hook runs before it is stored, and it may take a rule back."""
    from dataclasses import replace

    from compaction_audit.agents.hermes.authors import user_parts
    from compaction_audit.core.trace import Message

    extra = event.get("extra")
    text = (extra if isinstance(extra, dict) else event).get("user_message")
    at = max((message.at for message in trace.messages), default=0) + 1
    parts = user_parts(text) if isinstance(text, str) and trace.source != "subagent" else []
    new = [Message(f"new.{number}", at, "user", part.origin, part.text) for number, part in enumerate(parts)]
    return replace(trace, messages=(*trace.messages, *new))
