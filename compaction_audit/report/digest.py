"""One audit, sorted into what a reader has to know. Every format tells it from here, in the same words."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from pathlib import PurePath

from compaction_audit.floor import Gate, Standing
from compaction_audit.losses import HARM, is_lost, ruling, split_losses, text_key
from compaction_audit.result import Audit, Breach, CompactionReport, Invented, Line, Verdict

_PLACES = {
    "summary": "the summary",
    "older_summary": "an older summary",
    "head": "the kept opening messages",
    "tail": "the kept last messages",
    "system": "the system prompt",
    "instructions": "an instruction file",
    "reinjected": "re-injected text",
    "restated": "a restatement",
    "attachment": "an attachment",
}
_DEFECTS = {
    "empty": "the summary is empty",
    "cut_off": "the summary is cut off",
    "error_text": "the summary is an error message",
    "fallback": "summarising failed, and a fallback took its place",
}
_STATUSES = {"opaque": "the summary cannot be read", "failed": "the compaction failed"}


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def has_rows(audit: Audit) -> bool:
    return audit.format.startswith("hermes")


def spot(audit: Audit, at: int) -> str:
    """A place in the log. "Line" alone would be taken for a load-bearing line."""
    return f"{'row' if has_rows(audit) else 'message' if audit.format == 'messages' else 'log line'} {at}"


def name_of(audit: Audit) -> str:
    """What `--session` or a shell needs to find this conversation again."""
    if not has_rows(audit):
        return PurePath(audit.trace).name
    return audit.session + (f" ({audit.profile})" if audit.profile not in (None, "default") else "")


def context_place(verdict: Verdict) -> str:
    return _PLACES.get(verdict.where or "", "the context")


@dataclass(frozen=True)
class Loss:
    """A lost line, told once however many compactions lacked it."""

    audit: Audit
    line: Line
    stages: list[list[Verdict]]
    """Each time that it was lost anew or harmed more."""

    @property
    def alarm(self) -> bool:
        return any(verdict.alarm for stage in self.stages for verdict in stage)

    @property
    def verdict(self) -> Verdict:
        """The one whose evidence is shown: where the latest alarming stage began, else the latest."""
        alarming = [stage for stage in self.stages if any(verdict.alarm for verdict in stage)]
        return (alarming or self.stages)[-1][0]

    @property
    def breach(self) -> Breach | None:
        compactions = {verdict.compaction for stage in self.stages for verdict in stage}
        return next((breach for breach in self.line.breaches if breach.lost_at in compactions), None)

    @property
    def is_missing(self) -> bool:
        last = self.line.verdicts[-1]
        return is_lost(last) and last.restored_at is None and self.line.retired_at is None

    @property
    def story(self) -> str:
        """Such as "dropped at compaction 2, broken 14 messages later, still missing"."""
        told = self.stages if len(self.stages) <= 3 else [self.stages[0], self.stages[-1]]
        parts: list[str] = []
        for stage in told:
            parts.append(f"{ruling(stage[0])} at {'' if parts else 'compaction '}{stage[0].compaction}")
            if self.breach and self.breach.lost_at in {verdict.compaction for verdict in stage}:
                parts.append(_broken(self.breach, stage[0].compaction))
        if told is not self.stages:
            parts.append(f"lost {len(self.stages):,} times in all")
        if unknown := [verdict.compaction for verdict in self.line.verdicts if ruling(verdict) == "unknown"]:
            parts.append(f"not judged at {unknown[0]}" + (f" and {len(unknown) - 1:,} more" if unknown[1:] else ""))
        return ", ".join(filter(None, [*parts, self._state]))

    @property
    def _state(self) -> str:
        lost = self.stages[-1][-1]
        later = [verdict for verdict in self.line.verdicts if verdict.compaction > lost.compaction]
        if self.is_missing:
            return "still missing" if ruling(self.line.verdicts[-1]) == "dropped" else "not put right"
        if lost.restored_at is not None:
            return f"restored at {spot(self.audit, lost.restored_at)}"
        if back := next((verdict for verdict in later if ruling(verdict) == "kept"), None):
            return f"back after compaction {back.compaction}"
        if self.line.retired_at is not None or any(ruling(verdict) == "retired" for verdict in later):
            return "no longer needed"
        return ""

    def rows(self) -> list[tuple[str, str, str]]:
        """The evidence, as a label, a quote from the log (or nothing), and our own words (or nothing)."""
        line, verdict, breach = self.line, self.verdict, self.breach
        rows = [("asked", line.question, "")] if line.question else []
        rows.append((_speaker(line), line.text, ""))
        if line.meaning and line.meaning != line.text:
            rows.append(("meaning", "", line.meaning))
        if ruling(verdict) != verdict.verdict and ruling(verdict) != "dropped" and verdict.judge:
            rows.append(("left", verdict.judge.evidence or "", ""))
        elif ruling(verdict) != "dropped" and (left := verdict.evidence):
            rows.append(("left", left, f"({verdict.reason})" if verdict.reason else ""))
        elif verdict.evidence:
            rows.append(("closest", verdict.evidence, ""))
        else:
            rows.append(("left", "", "nothing"))
        if breach:
            rows.append(("broken", breach.excerpt, f"({breach_place(self.audit, breach)})"))
        if verdict.judge:
            rows.append(("judge", "", opinion(verdict)))
            if (cited := verdict.judge.evidence) and not any(cited in quoted for _, quoted, _ in rows):
                rows.append(("it cites", cited, ""))
        if verdict.accepted:
            rows.append(("accepted", "", verdict.accepted))
        return [*rows, ("where", "", self._where)]

    @property
    def _where(self) -> str:
        at = next((report.at for report in self.audit.compactions if report.index == self.verdict.compaction), None)
        parts = [f"said at {spot(self.audit, self.line.at)}"] if self.line.at is not None else []
        if self.line.at is None and self.line.pinned:
            parts.append("not said in these words")
        parts += [f"lost at {spot(self.audit, at)}"] if at is not None else []
        return ", ".join([*parts, f"id {self.line.id}"])


@dataclass(frozen=True)
class Tally:
    """What one compaction did to the live lines."""

    compaction: CompactionReport
    kept: int
    lost: int
    unknown: int
    new: int
    """Losses that began here."""

    @property
    def flaw(self) -> str | None:
        return _DEFECTS.get(self.compaction.defect or "") or _STATUSES.get(self.compaction.status)

    @property
    def survival(self) -> str:
        total = self.kept + self.lost + self.unknown
        if not total:
            return "no line to check"
        unknown = f", {self.unknown:,} unknown" if self.unknown else ""
        return f"{self.kept:,} of {count(total, 'line')} survived{unknown}"


@dataclass
class Digest:
    audit: Audit
    standing: Standing
    tallies: list[Tally] = field(default_factory=list)
    old: int = 0
    """Compactions that `--since` leaves out."""
    alarms: list[Loss] = field(default_factory=list)
    doubts: list[Loss] = field(default_factory=list)
    """Losses that raise no alarm: "check these"."""
    accepted: list[Loss] = field(default_factory=list)
    orders: list[Invented] = field(default_factory=list)
    """Each invented order once, alarms first."""
    at_risk: list[Line] = field(default_factory=list)
    disobeyed: list[tuple[Line, Breach]] = field(default_factory=list)
    """Broken while still in context."""

    @property
    def alarming_orders(self) -> list[Invented]:
        return [order for order in self.orders if order.alarm]

    @property
    def doubtful_orders(self) -> list[Invented]:
        return [order for order in self.orders if not order.alarm and not order.accepted]

    @property
    def unjudged(self) -> list[Line]:
        """Those that are not already told as a loss."""
        told = {loss.line.id for loss in (*self.alarms, *self.doubts)}
        return [line for line in self.standing.unjudged if line.id not in told]

    @property
    def to_check(self) -> int:
        return len(self.doubts) + len(self.doubtful_orders)

    @property
    def badness(self) -> tuple[int, ...]:
        standing = self.standing
        flaws = sum(tally.flaw is not None for tally in self.tallies)
        unjudged = standing.damaged or bool(standing.unjudged)
        return (standing.floor == "fail", standing.alarms, unjudged, self.to_check, flaws, len(self.at_risk))

    @property
    def verdict(self) -> str:
        """Why the floor is what it is, in a few words."""
        standing, parts = self.standing, []
        if self.alarms:
            parts.append(f"{count(len(self.alarms), 'line')} lost")
        if self.alarming_orders:
            parts.append(f"{count(len(self.alarming_orders), 'order')} invented")
        if standing.shortfalls:
            parts.append(f"{count(len(standing.shortfalls), 'compaction')} under the minimum survival")
        if unjudged := self.unjudged if standing.floor == "fail" else standing.unjudged:
            parts.append(f"{count(len(unjudged), 'line')} could not be judged")
        if standing.damaged:
            parts.append("part of the log could not be read")
        if standing.nothing_to_check:
            parts.append("no line to check")
        if self.to_check:
            parts.append(f"{self.to_check:,} {'more ' if self.alarms else ''}to check")
            if standing.floor == "pass":
                parts.insert(0, "no alarm")
        if parts:
            return ", ".join(parts)
        if not self.audit.compactions:
            return "no compaction, so nothing was lost"
        return "no new loss" if self.accepted or self.orders else "no line lost"


def digest(audit: Audit, standing: Standing, gate: Gate) -> Digest:
    old = gate.old(audit)
    found = Digest(audit, standing, old=len(old))
    verdicts: Counter[tuple[int, str]] = Counter()
    for line in audit.lines:
        verdicts.update((verdict.compaction, ruling(verdict)) for verdict in line.verdicts)
        stages = split_losses(line)
        verdicts.update((stage[0].compaction, "new") for stage in stages)
        if open_stages := [stage for stage in stages if not stage[0].accepted]:
            loss = Loss(audit, line, open_stages)
            (found.alarms if loss.alarm else found.doubts).append(loss)
        elif stages:
            found.accepted.append(Loss(audit, line, stages))
        if not open_stages and _is_at_risk(line):
            found.at_risk.append(line)
        found.disobeyed += [(line, breach) for breach in line.breaches if breach.lost_at is None][:1]
    for losses in (found.alarms, found.doubts, found.accepted):
        losses.sort(key=_urgency, reverse=True)
    found.at_risk.sort(key=lambda line: (line.pinned, line.origin != "agent", line.binding), reverse=True)
    found.tallies = [_tally(report, verdicts) for report in audit.compactions if report.index not in old]
    orders: dict[str, Invented] = {}
    for order in sorted(audit.invented, key=lambda order: (not order.alarm, order.compaction)):
        orders.setdefault(text_key(order.text), order)
    found.orders = list(orders.values())
    return found


def opinion(verdict: Verdict) -> str:
    judge = verdict.judge
    if judge is None:
        return ""
    reason = f": {judge.reason}" if judge.reason else ""
    return f"{judge.model} says {judge.verdict}{reason} ({'calibrated' if judge.gates else 'an opinion only'})"


def breach_place(audit: Audit, breach: Breach) -> str:
    derived = ", by a check derived from the line" if breach.derived else ""
    return f"{breach.tool or 'reply'}, {spot(audit, breach.at)}{derived}"


def why_unknown(line: Line) -> str:
    verdict = next(verdict for verdict in reversed(line.verdicts) if ruling(verdict) == "unknown")
    return verdict.reason or "the log does not show what was left"


def _tally(report: CompactionReport, verdicts: Counter[tuple[int, str]]) -> Tally:
    index = report.index
    lost = sum(verdicts[index, name] for name in HARM)
    return Tally(report, verdicts[index, "kept"], lost, verdicts[index, "unknown"], verdicts[index, "new"])


def _is_at_risk(line: Line) -> bool:
    return bool(line.verdicts) and line.verdicts[-1].at_risk and line.retired_at is None


def _urgency(loss: Loss) -> tuple[float, ...]:
    line = loss.line
    sureness = line.binding * (loss.verdict.confidence or 1)
    return (loss.breach is not None, line.pinned, line.origin != "agent", loss.is_missing, sureness)


def _speaker(line: Line) -> str:
    return {"user": "you said", "instructions": "rule", "probe": "pinned", "agent": "agent"}[line.origin]


def _broken(breach: Breach, first_lost: int) -> str:
    if breach.messages_later is None:
        return "then broken"
    since = "later" if breach.lost_at == first_lost else f"after compaction {breach.lost_at}"
    return f"broken {count(breach.messages_later, 'message')} {since}"
