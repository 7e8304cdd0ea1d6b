"""Set an audit's alarms, and decide whether it passes, fails or is unknown. Nothing else sets an alarm."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from compaction_audit.core.errors import ExitStatus
from compaction_audit.core.result import Audit, Floor, Line, Verdict, effective_verdict, is_lost, split_losses, text_key
from compaction_audit.gate.baseline import Baseline
from compaction_audit.gate.policy import Policy, Waiver

_BEFORE_SINCE = "lost before --since"
_SEEN_BEFORE = "reported by an earlier run"
_IN_BASELINE = "in the baseline"

_PRECEDENCE = (ExitStatus.FAIL, ExitStatus.USAGE, ExitStatus.NO_SCORE)


@dataclass(frozen=True)
class Gate:
    """All that decides, beside the verdicts, whether a floor holds."""

    policy: Policy = field(default_factory=Policy)
    baseline: Baseline = field(default_factory=Baseline)
    since: datetime | None = None
    seen: Mapping[object, frozenset[int]] | None = None
    """With `--new`: by `audit_key`, the compactions that an earlier run has reported."""
    dismissed: tuple[Waiver, ...] = ()
    """The user's own waivers, from `dismiss`."""

    @property
    def why_old(self) -> str:
        """The reason shown for accepting a loss in an old compaction."""
        if self.seen is None:
            return _BEFORE_SINCE
        return f"{_SEEN_BEFORE}, or {_BEFORE_SINCE}" if self.since else _SEEN_BEFORE

    def counts(self, line: Line) -> bool:
        """Whether losing this line can fail the floor."""
        if line.pinned:
            return True
        if self.policy.pinned_only or line.kind not in self.policy.kinds:
            return False
        return line.origin != "agent" or self.policy.agent_decisions

    def old(self, audit: Audit) -> set[int]:
        """Return the indices of the compactions that `since` or `seen` leaves out."""
        times = [(report.index, report.time.timestamp() if report.time else None) for report in audit.compactions]
        return self.old_among(times).union(self.seen.get(audit_key(audit), ()) if self.seen else ())

    def old_among(self, times: Sequence[tuple[int, float | None]]) -> set[int]:
        """Return the indices of the compactions before `since`.

        A compaction without a time is old only if the next one is: leaving it out on a guess could hide a loss.
        """
        old: set[int] = set()
        if self.since is None:
            return old
        is_old = False
        for index, time in reversed(times):
            if time is not None:
                is_old = time < self.since.timestamp()
            if is_old:
                old.add(index)
        return old


@dataclass(frozen=True)
class Shortfall:
    """A compaction that kept less than the policy's `min_survival`."""

    compaction: int
    kept: int
    total: int


@dataclass(frozen=True)
class FloorReasons:
    """Why one conversation's floor is what it is."""

    alarms: int
    """Lines and invented orders, each counted once."""
    shortfalls: list[Shortfall]
    unjudged: list[Line]
    damaged: bool
    """Part of the log could not be read, and may have held a user message or a compaction."""
    nothing_to_check: bool

    @property
    def floor(self) -> Floor:
        if self.alarms or self.shortfalls:
            return "fail"
        return "unknown" if self.unjudged or self.damaged or self.nothing_to_check else "pass"


def audit_key(audit: Audit) -> object:
    """Return a key that tells the audits of one run apart, and is the same for their copies."""
    return audit.trace, audit.profile, audit.session, tuple(report.at for report in audit.compactions)


def apply_floor(audit: Audit, gate: Gate | None = None) -> Audit:
    """Set the audit's alarms and its floor, in place. Call it again after changing a verdict or the gate."""
    gate = gate or Gate()
    old = gate.old(audit)
    for line in audit.lines:
        _mark_line(line, audit, gate, old)
    _mark_orders(audit, gate, old)
    audit.floor = standing(audit, gate).floor
    return audit


def standing(audit: Audit, gate: Gate) -> FloorReasons:
    """Return the reasons for the floor of an audit whose alarms are set."""
    old = gate.old(audit)
    counted = [line for line in audit.lines if gate.counts(line)]
    # A policy that leaves out some kinds has still seen lines; one for pinned lines needs a pin.
    seen = counted + [line for line in audit.lines if line.origin != "agent" and not gate.policy.pinned_only]
    return FloorReasons(
        alarms=sum(any(verdict.alarm for verdict in line.verdicts) for line in audit.lines)
        + len({text_key(order.text) for order in audit.invented if order.alarm}),
        shortfalls=_shortfalls(counted, gate.policy.min_survival),
        unjudged=[line for line in counted if any(_is_unjudged(verdict, old) for verdict in line.verdicts)],
        damaged=any(notice.blocks_pass for notice in audit.notices),
        nothing_to_check=bool(audit.compactions) and not any(line.verdicts for line in seen),
    )


def exit_status(standings: Sequence[FloorReasons], compacted: int, failures: Iterable[ExitStatus] = ()) -> ExitStatus:
    """Return the first of 1, 2, 3, 0 that applies. `compacted` counts the conversations with a compaction."""
    found = set(failures)
    if any(one.floor == "fail" for one in standings):
        found.add(ExitStatus.FAIL)
    if any(one.unjudged or one.damaged for one in standings):
        found.add(ExitStatus.NO_SCORE)
    if compacted and sum(one.nothing_to_check for one in standings) == compacted:
        found.add(ExitStatus.NO_SCORE)
    return next((status for status in _PRECEDENCE if status in found), ExitStatus.PASS)


def _mark_line(line: Line, audit: Audit, gate: Gate, old: Collection[int]) -> None:
    waivers = _waivers(gate, audit.session, line.text, line)
    for verdict in line.verdicts:
        if verdict.alarm or verdict.accepted:
            verdict.alarm, verdict.accepted = False, None
        if waivers and effective_verdict(verdict) == "unknown":
            verdict.accepted = _waiver_reason(waivers, {verdict.compaction})
    counts, broken = gate.counts(line), _broken_after(line, audit)
    for loss in split_losses(line):
        accepted = _waiver_reason(waivers, {verdict.compaction for verdict in loss})
        if accepted is None and loss[0].compaction in old:
            accepted = gate.why_old
        if accepted is None and gate.baseline.accepts(audit.session, line, loss):
            accepted = _IN_BASELINE
        is_broken = any(verdict.compaction in broken for verdict in loss)
        for verdict in loss:
            if accepted:
                verdict.accepted = accepted
            elif counts and _is_alarming(line, verdict, gate.policy, is_broken):
                verdict.alarm = True


def _broken_after(line: Line, audit: Audit) -> set[int]:
    """Return the compactions that had lost the line when the agent broke it: the first to lack it, and the latest."""
    found = set()
    for breach in line.breaches:
        if breach.lost_at is not None:
            before = [report.index for report in audit.compactions if report.at < breach.at]
            found |= {breach.lost_at, max([breach.lost_at, *before])}
    return found


def _is_alarming(line: Line, verdict: Verdict, policy: Policy, is_broken: bool) -> bool:
    judged_lost = (
        verdict.judge is not None and verdict.judge.gates and verdict.judge.verdict == effective_verdict(verdict)
    )
    return effective_verdict(verdict) in policy.verdicts and (line.pinned or verdict.sure or judged_lost or is_broken)


def _mark_orders(audit: Audit, gate: Gate, old: Collection[int]) -> None:
    can_fail = "invented" in gate.policy.verdicts and not gate.policy.pinned_only
    appearances: dict[str, set[int]] = {}
    for order in audit.invented:
        appearances.setdefault(text_key(order.text), set()).add(order.compaction)
    for order in audit.invented:
        compactions = appearances[text_key(order.text)]
        order.accepted = _waiver_reason(_waivers(gate, audit.session, order.text), compactions)
        if order.accepted is None and min(compactions) in old:
            order.accepted = gate.why_old
        if order.accepted is None and gate.baseline.accepts_order(audit.session, order):
            order.accepted = _IN_BASELINE
        order.alarm = can_fail and order.sure and not order.accepted


def _waivers(gate: Gate, session: str, text: str, line: Line | None = None) -> list[Waiver]:
    # A line that was dismissed everywhere and is pinned later must not go unchecked.
    dismissed = [waiver for waiver in gate.dismissed if waiver.session or not (line and line.pinned)]
    return [one for one in (*gate.policy.waive, *dismissed) if one.names(session, text, line.id if line else None)]


def _waiver_reason(waivers: Iterable[Waiver], compactions: Collection[int]) -> str | None:
    for waiver in waivers:
        if waiver.compaction is None or waiver.compaction in compactions:
            return f"waived: {waiver.reason}"
    return None


def _is_unjudged(verdict: Verdict, old: Collection[int]) -> bool:
    return effective_verdict(verdict) == "unknown" and verdict.compaction not in old and not verdict.accepted


def _shortfalls(lines: Iterable[Line], minimum: float) -> list[Shortfall]:
    if not minimum:
        return []
    kept: Counter[int] = Counter()
    total: Counter[int] = Counter()
    for line in lines:
        for verdict in line.verdicts:
            survived = effective_verdict(verdict) == "kept"
            kept[verdict.compaction] += survived
            total[verdict.compaction] += survived or (is_lost(verdict) and not verdict.accepted)
    return [
        Shortfall(index, kept[index], count)
        for index, count in sorted(total.items())
        if count and kept[index] / count < minimum
    ]
