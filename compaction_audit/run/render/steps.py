"""The commands that a report offers. Whatever comes from a log is quoted for the shell."""

from __future__ import annotations

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from compaction_audit.agents.registry import load_agent
from compaction_audit.core.files import STDIN
from compaction_audit.core.masking import MASK, is_masked_form, mask_secrets, printable
from compaction_audit.core.result import Audit, Line, text_key
from compaction_audit.gate.probes import Rule
from compaction_audit.run.data import RunData
from compaction_audit.run.render.findings import Finding, Loss, Order, Wipe, has_rows
from compaction_audit.run.settings import Settings


class Step(NamedTuple):
    """Something to do, and the command that does it."""

    what: str
    command: str


@dataclass(frozen=True)
class Steps:
    """Writes the commands for one run. Those that need a log are None where it cannot be opened again."""

    settings: Settings
    shared_logs: frozenset[str] = frozenset()
    """The files that hold several of the run's conversations."""
    anywhere: bool = False
    """Whether the commands have to work from any folder."""
    masked_pins: frozenset[str] = frozenset()
    """The pinned lines in which the audit masked a secret. Only the log may have shown it to be one."""

    def command(self, *words: str | Path) -> str:
        quoted = (self._path(word) if isinstance(word, Path) else _quoted(self._masked(word)) for word in words)
        return " ".join(["audit-compaction", *quoted])

    def rule(self, line: Line) -> Step | None:
        if line.retired_at is not None or MASK in mask_secrets(f"{line.text} {line.meaning}"):
            return None
        if any(isinstance(one, Rule) and text_key(one.text) == text_key(line.text) for one in self.settings.probes):
            return Step("install the hooks that put your rules back", self.command("setup"))
        return Step("make it a rule", self.command("rules", "add", line.id))

    def paste(self, audit: Audit, *flags: str) -> Step | None:
        return self._on_log("get the text to paste to the agent", "repair", audit, *flags)

    def show(self, audit: Audit, compaction: int) -> Step | None:
        return self._on_log("read the compaction", "show", audit, "--compaction", str(compaction))

    def dismiss(self, found: Loss | Order) -> Step:
        what = found.line.id if isinstance(found, Loss) else " ".join(found.words.split())
        scope = ("--session", found.audit.session)
        words = (*scope, "--", what) if what.startswith("-") else (what, *scope)
        return Step("dismiss it", self.command("dismiss", *words))

    def offers(self, found: Finding) -> list[Step]:
        """Return what can be done about a finding, the best first."""
        if isinstance(found, Order):
            return [self.dismiss(found)]
        if isinstance(found, Wipe):
            is_missing = any(loss.is_missing for loss in found.losses)
            return [step] if is_missing and (step := self.paste(found.audit)) else []
        line = found.line
        flags = ["--agent-decisions"] if line.origin == "agent" else []
        paste = self.paste(found.audit, *flags) if found.is_missing else None
        # A rule holds in every conversation. A task, a decision or an answer belongs to its own.
        is_general = line.kind == "constraint" and not line.question
        is_rule = found.breach or (is_general and (found.is_standing or line.pinned))
        steps = [self.rule(line), paste] if is_rule else [paste, self.rule(line)]
        return [*filter(None, steps), self.dismiss(found)]

    def next(self, found: Finding) -> Step:
        """Return the one thing to do. A doubt has to be read first, and only the user can withdraw an order."""
        show = self.show(found.audit, found.compaction)
        if found.alarm and isinstance(found, Order):
            return Step("tell the agent that you did not give this order", "")
        offers = self.offers(found)
        if not offers or not found.alarm or offers[0].what == "dismiss it":
            return show or next(iter(offers), Step("tell the agent these lines again", ""))
        return offers[0]

    def settle(self, result: RunData) -> Step | None:
        """Return the same audit by a chat model, for a result of the offline scorers."""
        if self.settings.asks or result.paths is None or any(map(_is_stream, result.paths)):
            return None
        formats = {audit.format for audit in result.audits if audit.compactions}
        askable = sorted(name for name in formats if load_agent(name).can_be_asked)
        who = "auto" if len(askable) == len(formats) else next(iter(askable), "claude-code")
        # `audit` is left out where it can be. A path may have the name of a command.
        words = ["audit"] if result.paths[:1] and result.paths[0].isalpha() else []
        typed = self.settings.flags
        command = self.command(
            *words, *(Path(path).expanduser() for path in result.paths), *typed.lines, *typed.scope, "--ask", who
        )
        return Step("To settle the doubts, ask a chat model", command)

    def _on_log(self, what: str, name: str, audit: Audit, *flags: str) -> Step | None:
        if audit.format == "messages" or _is_stream(audit.trace):
            return None
        chosen = ["--session", audit.session] if has_rows(audit) or audit.trace in self.shared_logs else []
        chosen += (
            ["--profile", audit.profile] if has_rows(audit) and audit.profile and audit.profile != "default" else []
        )
        typed = self.settings.flags
        return Step(what, self.command(name, Path(audit.trace), *chosen, *flags, *typed.lines, *typed.scorer))

    def _masked(self, word: str) -> str:
        return next((pin for pin in sorted(self.masked_pins) if is_masked_form(pin, word.strip())), word)

    def _path(self, path: Path) -> str:
        path = path.absolute() if self.anywhere else path
        if path.is_relative_to(Path.home()) and Path.home() not in (path, Path(path.anchor)):
            return f"~/{_quoted(str(path.relative_to(Path.home())))}"
        return _quoted(f"./{path}" if str(path).startswith("-") else str(path))


def _is_stream(path: str) -> bool:
    return path == STDIN or path.startswith(("/dev/fd/", "/dev/stdin", "/proc/"))


def _quoted(word: str) -> str:
    """Quote last: taking an escape sequence out of quoted text could take a quotation mark with it."""
    return shlex.quote(mask_secrets(printable(word)).replace("\n", " "))
