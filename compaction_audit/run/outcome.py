"""What a run found: for one log, and for all of them."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from compaction_audit.core.errors import ExitStatus
from compaction_audit.core.result import Audit, Kind, VerdictName, effective_verdict, split_losses
from compaction_audit.core.trace import Trace
from compaction_audit.gate.floor import apply_floor
from compaction_audit.gate.probes import Probe, place
from compaction_audit.run.data import Failure, RunData
from compaction_audit.run.settings import Settings
from compaction_audit.run.unmatched import find_unmatched


class FloorError(AssertionError):
    """The floor fails, or cannot be judged. Its text is the report."""

    def __init__(self, report: str, result: Result | None = None) -> None:
        super().__init__(report)
        self.result = result


@dataclass
class Outcome:
    """What one log or store gave. A store that breaks halfway has both audits and a failure."""

    audits: list[Audit] = field(default_factory=list)
    failure: Failure | None = None
    skipped: bool = False
    """Whether it lies in a folder and is no log."""
    conversations: int = 0
    left_out: int = 0
    """Conversations with no compaction in the period that `since` selects."""
    placed: set[int] = field(default_factory=set)
    """The positions in `Settings.probes` of those that apply to some conversation."""
    tools: dict[int, set[str]] = field(default_factory=dict)
    """By that position, for a probe with a check: the tools that were called where it applies."""

    def note_probes(self, probes: Sequence[Probe], trace: Trace) -> None:
        """Add to `placed` and `tools` what this conversation shows."""
        called = None
        for number, probe in enumerate(probes):
            if (probe.check or number not in self.placed) and place(probe, trace) is not None:
                self.placed.add(number)
                if probe.check:
                    called = called or {call.name for message in trace.messages for call in message.tool_calls}
                    self.tools.setdefault(number, set()).update(called)


@dataclass(frozen=True)
class LostLine:
    """One loss of one line."""

    text: str
    id: str
    kind: Kind
    verdict: VerdictName
    compaction: int
    """The one that lost it."""
    alarm: bool
    pinned: bool
    evidence: str | None
    trace: str
    session: str
    at: int | None
    """Where it was said."""


class Result(RunData):
    """The audits of one run, and the floor over all of them. Printed, it is the terminal report."""

    @classmethod
    def of(cls, outcomes: Iterable[Outcome], settings: Settings) -> Result:
        """Return the outcomes of several logs as one result."""
        result = cls([], settings)
        placed: set[int] = set()
        tools: dict[int, set[str]] = {}
        for outcome in outcomes:
            result.audits += outcome.audits
            result.failures += [outcome.failure] if outcome.failure else []
            result.skipped += outcome.skipped
            result.left_out += outcome.left_out
            placed |= outcome.placed
            for number, called in outcome.tools.items():
                tools.setdefault(number, set()).update(called)
        result.failures = list(dict.fromkeys(result.failures))
        if result.audits or result.left_out:
            result.unused_probes = [probe for number, probe in enumerate(settings.pins) if number not in placed]
            result.unmatched = find_unmatched(result.audits, settings, placed, tools)
        return result

    @property
    def lost(self) -> list[LostLine]:
        """The losses that nobody has accepted, alarms first. The agent's own lines count only if the floor has them."""
        found = [
            LostLine(
                line.text,
                line.id,
                line.kind,
                effective_verdict(loss[0]),
                loss[0].compaction,
                any(verdict.alarm for verdict in loss),
                line.pinned,
                loss[0].evidence,
                audit.trace,
                audit.session,
                line.at,
            )
            for audit in self.audits
            for line in audit.lines
            for loss in split_losses(line)
            if not loss[0].accepted and (line.origin != "agent" or self.settings.gate.counts(line))
        ]
        return sorted(found, key=lambda one: not one.alarm)

    def accepting_losses(self) -> Result:
        """Return a copy in which the baseline holds today's losses."""
        gate = replace(self.settings.gate, baseline=self.settings.gate.baseline.updated(self.audits))
        audits = [apply_floor(audit.model_copy(deep=True), gate) for audit in self.audits]
        unmatched = [one for one in self.unmatched if one.kind != "baseline"]
        settings = replace(self.settings, gate=gate)
        return replace(self, audits=audits, settings=settings, findings=[], unmatched=unmatched)

    def idle_probes(self) -> list[str]:
        """Return a warning for each pin or check that had no effect."""
        return [one.message for one in self.unmatched if one.kind in ("pin", "check")]

    def assert_floor(self) -> None:
        """Raise FloorError, an AssertionError that shows the lost lines, unless the floor holds. Unknown is no pass."""
        __tracebackhide__ = True
        for message in self.idle_probes():
            warnings.warn(message, stacklevel=2)
        if self.status != ExitStatus.PASS:
            errors = [str(failure.as_error()) for failure in self.failures]
            raise FloorError("\n".join([str(self), *errors]), self)

    def __str__(self) -> str:
        from compaction_audit.run.render.text import render_text

        return render_text(self)

    def __repr__(self) -> str:
        return f"<Result: floor {self.floor}, {len(self.audits)} audited, {len(self.failures)} unread>"


def raise_if_nothing_read(result: Result) -> None:
    """Raise the error of an input when none could be read."""
    if result.failures and not (result.audits or result.left_out):
        raise min(result.failures, key=lambda failure: failure.status).as_error()
