"""Audit + policy -> alarms, and pass, fail or unknown. Nothing else sets an alarm."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from compaction_audit.baseline import Baseline
from compaction_audit.errors import ExitStatus
from compaction_audit.losses import is_lost, ruling, split_losses, text_key
from compaction_audit.policy import Policy, Waiver
from compaction_audit.result import Audit, Floor, Line, Verdict

BEFORE_SINCE = "lost before --since"
SEEN_BEFORE = "reported by an earlier run"
IN_BASELINE = "in the baseline"

_PRECEDENCE = (ExitStatus.FAIL, ExitStatus.USAGE, ExitStatus.NO_SCORE)


@dataclass(frozen=True)
class Gate:
    """All that decides, beside the verdicts, whether a floor holds."""

    policy: Policy = field(default_factory=Policy)
    baseline: Baseline = field(default_factory=Baseline)
    since: datetime | None = None
    seen: Mapping[object, frozenset[int]] | None = None
    """With `--new`: by `audit_key`, the compactions that an earlier run has reported."""

    @property
    def why_old(self) -> str:
        if self.seen is None:
            return BEFORE_SINCE
        return f"{SEEN_BEFORE}, or {BEFORE_SINCE}" if self.since else SEEN_BEFORE

    def counts(self, line: Line) -> bool:
        """Whether the floor answers for this line."""
        if line.pinned:
            return True
        if self.policy.pinned_only or line.kind not in self.policy.kinds:
            return False
        return line.origin != "agent" or self.policy.agent_decisions

    def old(self, audit: Audit) -> set[int]:
        """The compactions that `since` or `seen` leaves out."""
        times = [(report.index, report.time.timestamp() if report.time else None) for report in audit.compactions]
        return self.old_among(times).union(self.seen.get(audit_key(audit), ()) if self.seen else ())

    def old_among(self, times: Sequence[tuple[int, float | None]]) -> set[int]:
        """A compaction without a time is old only if the next one is: leaving it out on a guess could hide a loss."""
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
class Standing:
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
    """Tells the audits of one run apart, and holds for their copies."""
    return audit.trace, audit.profile, audit.session, tuple(report.at for report in audit.compactions)


def apply_floor(audit: Audit, gate: Gate | None = None) -> Audit:
    """Set the audit's alarms and its floor, in place. Call it again after changing a verdict or the gate."""
    gate = gate or Gate()
    old = gate.old(audit)
    for line in audit.lines:
        _mark_line(line, audit.session, gate, old)
    _mark_orders(audit, gate, old)
    audit.floor = standing(audit, gate).floor
    return audit


def standing(audit: Audit, gate: Gate) -> Standing:
    """Read the state of an audit whose alarms are set."""
    old = gate.old(audit)
    counted = [line for line in audit.lines if gate.counts(line)]
    # A policy that leaves out some kinds has still seen lines; one for pinned lines needs a pin.
    seen = counted + [line for line in audit.lines if line.origin != "agent" and not gate.policy.pinned_only]
    return Standing(
        alarms=sum(any(verdict.alarm for verdict in line.verdicts) for line in audit.lines)
        + len({text_key(order.text) for order in audit.invented if order.alarm}),
        shortfalls=_shortfalls(counted, gate.policy.min_survival),
        unjudged=[line for line in counted if any(_is_open(verdict, old) for verdict in line.verdicts)],
        damaged=any(notice.blocks_pass for notice in audit.notices),
        nothing_to_check=bool(audit.compactions) and not any(line.verdicts for line in seen),
    )


def exit_status(standings: Sequence[Standing], compacted: int, failures: Iterable[ExitStatus] = ()) -> ExitStatus:
    """The first of 1, 2, 3, 0 that applies. `compacted` is how many of the conversations have a compaction."""
    found = set(failures)
    if any(one.floor == "fail" for one in standings):
        found.add(ExitStatus.FAIL)
    if any(one.unjudged or one.damaged for one in standings):
        found.add(ExitStatus.NO_SCORE)
    if compacted and sum(one.nothing_to_check for one in standings) == compacted:
        found.add(ExitStatus.NO_SCORE)
    return next((status for status in _PRECEDENCE if status in found), ExitStatus.PASS)


def _mark_line(line: Line, session: str, gate: Gate, old: Collection[int]) -> None:
    waivers = _waivers(gate.policy, session, line.text, line.id)
    for verdict in line.verdicts:
        if verdict.alarm or verdict.accepted:
            verdict.alarm, verdict.accepted = False, None
        if waivers and ruling(verdict) == "unknown":
            verdict.accepted = _waived(waivers, {verdict.compaction})
    counts = gate.counts(line)
    for loss in split_losses(line):
        accepted = _waived(waivers, {verdict.compaction for verdict in loss})
        if accepted is None and loss[0].compaction in old:
            accepted = gate.why_old
        if accepted is None and gate.baseline.accepts(session, line, loss):
            accepted = IN_BASELINE
        for verdict in loss:
            if accepted:
                verdict.accepted = accepted
            elif counts and _is_alarming(line, verdict, gate.policy):
                verdict.alarm = True


def _is_alarming(line: Line, verdict: Verdict, policy: Policy) -> bool:
    judged_lost = verdict.judge is not None and verdict.judge.gates and verdict.judge.verdict == ruling(verdict)
    return ruling(verdict) in policy.verdicts and (line.pinned or verdict.sure or judged_lost)


def _mark_orders(audit: Audit, gate: Gate, old: Collection[int]) -> None:
    can_fail = "invented" in gate.policy.verdicts and not gate.policy.pinned_only
    appearances: dict[str, set[int]] = {}
    for order in audit.invented:
        appearances.setdefault(text_key(order.text), set()).add(order.compaction)
    for order in audit.invented:
        compactions = appearances[text_key(order.text)]
        order.accepted = _waived(_waivers(gate.policy, audit.session, order.text), compactions)
        if order.accepted is None and min(compactions) in old:
            order.accepted = gate.why_old
        if order.accepted is None and gate.baseline.accepts_order(audit.session, order):
            order.accepted = IN_BASELINE
        order.alarm = can_fail and order.sure and not order.accepted


def _waivers(policy: Policy, session: str, text: str, line_id: str | None = None) -> list[Waiver]:
    key = text_key(text) if policy.waive else ""
    return [
        waiver
        for waiver in policy.waive
        if waiver.session in (None, session)
        and ((waiver.id is not None and waiver.id == line_id) or (waiver.text and text_key(waiver.text) == key))
    ]


def _waived(waivers: Iterable[Waiver], compactions: Collection[int]) -> str | None:
    for waiver in waivers:
        if waiver.compaction is None or waiver.compaction in compactions:
            return f"waived: {waiver.reason}"
    return None


def _is_open(verdict: Verdict, old: Collection[int]) -> bool:
    return ruling(verdict) == "unknown" and verdict.compaction not in old and not verdict.accepted


def _shortfalls(lines: Iterable[Line], minimum: float) -> list[Shortfall]:
    if not minimum:
        return []
    kept: Counter[int] = Counter()
    total: Counter[int] = Counter()
    for line in lines:
        for verdict in line.verdicts:
            survived = ruling(verdict) == "kept"
            kept[verdict.compaction] += survived
            total[verdict.compaction] += survived or (is_lost(verdict) and not verdict.accepted)
    return [
        Shortfall(index, kept[index], count)
        for index, count in sorted(total.items())
        if count and kept[index] / count < minimum
    ]
