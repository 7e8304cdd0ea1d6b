"""One audit, sorted into what a reader has to know. Every format tells it from here, in the same words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from compaction_audit.core.result import (
    Audit,
    Breach,
    CompactionReport,
    Line,
    effective_verdict,
    is_lost,
    split_losses,
    survivals,
    text_key,
)
from compaction_audit.core.text_page import count
from compaction_audit.gate.floor import FloorReasons, Gate
from compaction_audit.run.render.findings import DEFECTS, Finding, Loss, Order, Wipe

_STATUSES = {"opaque": "the summary cannot be read", "failed": "the compaction failed"}


@dataclass(frozen=True)
class Tally:
    """What one compaction did to the live lines."""

    compaction: CompactionReport
    survived: int
    carried: int
    """The lines that went in intact, which is what survival is a share of."""
    kept: int
    lost: int
    """Of all live lines, with those that were lost before."""
    unknown: int
    is_short: bool
    """It kept less than the policy's minimum."""

    @property
    def flaw(self) -> str | None:
        return DEFECTS.get(self.compaction.defect or "") or _STATUSES.get(self.compaction.status)

    @property
    def story(self) -> str:
        """Such as "4 of 7 lines survived, 1 unknown; the summary is cut off"."""
        parts = [f"{self.survived:,} of {count(self.carried, 'line')} survived"] if self.carried else []
        parts += [f"{self.unknown:,} unknown"] if self.unknown else []
        parts = [*(parts or ["no line went in intact"]), *(["under the minimum"] if self.is_short else [])]
        return "; ".join(filter(None, [", ".join(parts), self.flaw]))


@dataclass
class Digest:
    """The findings and risks of one audit, each list in the order to show it."""

    audit: Audit
    standing: FloorReasons
    tallies: list[Tally] = field(default_factory=list)
    old: int = 0
    """Compactions that `--since` leaves out."""
    losses: dict[str, Loss] = field(default_factory=dict)
    """Every lost line by its id, also those that `findings` tells as part of a wipe."""
    findings: list[Finding] = field(default_factory=list)
    """The most harmful first."""
    at_risk: list[Line] = field(default_factory=list)
    disobeyed: list[tuple[Line, Breach]] = field(default_factory=list)
    """Broken while still in context."""

    @property
    def alarms(self) -> list[Finding]:
        return [one for one in self.findings if one.alarm]

    @property
    def doubts(self) -> list[Finding]:
        """The findings that raise no alarm: "check these"."""
        return [one for one in self.findings if not one.alarm and not one.accepted]

    @property
    def accepted(self) -> list[Finding]:
        return [one for one in self.findings if one.accepted]

    @property
    def to_check(self) -> int:
        return sum(not isinstance(one, Wipe) for one in self.doubts)

    @property
    def unjudged(self) -> list[Line]:
        """The lines that could not be judged, and are not already told as a loss."""
        told = {name for name, loss in self.losses.items() if not loss.accepted}
        return [line for line in self.standing.unjudged if line.id not in told]

    @property
    def badness(self) -> tuple[int, ...]:
        """A sort key that is highest for the audit that needs most attention."""
        standing = self.standing
        flaws = sum(tally.flaw is not None for tally in self.tallies)
        unjudged = standing.damaged or bool(standing.unjudged)
        return (standing.floor == "fail", standing.alarms, unjudged, len(self.doubts), flaws, len(self.at_risk))

    @property
    def verdict(self) -> str:
        """Why the floor is what it is and, for a pass, what it covers."""
        if self.standing.floor != "pass" or not self.audit.compactions:
            return self.brief_verdict
        return "; ".join(filter(None, [self.brief_verdict, coverage([self]), low_survival([self])]))

    @property
    def obstacles(self) -> list[str]:
        """What keeps the floor from passing, beside the verdicts."""
        blocking = (notice for notice in self.audit.notices if notice.blocks_pass)
        return list(dict.fromkeys(notice.headline or "part of the log could not be read" for notice in blocking))

    @property
    def found_no_line(self) -> bool:
        """Whether the scorer did its work, and found nothing to check."""
        return self.standing.nothing_to_check and not any(notice.headline for notice in self.audit.notices)

    @property
    def brief_verdict(self) -> str:
        """Why the floor is what it is, in a few words."""
        standing, parts = self.standing, []
        if wipes := [len(one.losses) for one in self.findings if isinstance(one, Wipe)]:
            summaries = count(len(wipes), "defective summary", "defective summaries")
            parts.append(f"{summaries} lost {count(sum(wipes), 'line')}")
        alarms = Counter(map(type, self.alarms))
        if alarms[Loss]:
            parts.append(f"{count(alarms[Loss], 'other line' if wipes else 'line')} lost")
        if alarms[Order]:
            parts.append(f"{count(alarms[Order], 'order')} invented")
        if standing.shortfalls:
            parts.append(f"{count(len(standing.shortfalls), 'compaction')} under the minimum survival")
        if unjudged := self.unjudged if standing.floor == "fail" else standing.unjudged:
            parts.append(f"{count(len(unjudged), 'line')} could not be judged")
        parts += self.obstacles
        if self.found_no_line:
            parts.append("no line to check")
        if self.to_check:
            parts.append(f"{self.to_check:,} {'more ' if alarms or wipes else ''}to check")
        if parts:
            return ", ".join(["no alarm", *parts] if standing.floor == "pass" else parts)
        if not self.audit.compactions:
            return "no compaction, so nothing was lost"
        return "no new loss" if self.findings else "no line lost"


def digest(audit: Audit, standing: FloorReasons, gate: Gate) -> Digest:
    """Return the digest of an audit, given how it stands with the gate."""
    old = gate.old(audit)
    found = Digest(audit, standing, old=len(old))
    counts: Counter[tuple[int, str]] = Counter()
    for line in audit.lines:
        counts.update((one.compaction, "lost" if is_lost(one) else effective_verdict(one)) for one in line.verdicts)
        stages = split_losses(line)
        open_stages = [stage for stage in stages if not stage[0].accepted]
        if stages:
            found.losses[line.id] = Loss(audit, line, open_stages or stages)
        if not open_stages and line.verdicts and line.verdicts[-1].at_risk and line.retired_at is None:
            found.at_risk.append(line)
        found.disobeyed += [(line, breach) for breach in line.breaches if breach.lost_at is None][:1]
    found.at_risk.sort(key=lambda line: (line.pinned, line.origin != "agent", line.binding), reverse=True)
    orders: dict[str, Order] = {}
    for order in sorted(audit.invented, key=lambda order: (not order.alarm, order.compaction)):
        orders.setdefault(text_key(order.text), Order.of(audit, order))
    every = [*_with_wipes(audit, found.losses.values()), *orders.values()]
    found.findings = sorted(every, key=lambda one: one.harm, reverse=True)
    short, survival = {one.compaction for one in standing.shortfalls}, survivals(audit)
    for report in audit.compactions:
        if report.index not in old:
            kept, lost, unknown = (counts[report.index, name] for name in ("kept", "lost", "unknown"))
            found.tallies.append(Tally(report, *survival[report.index], kept, lost, unknown, report.index in short))
    return found


def coverage(found: Iterable[Digest]) -> str:
    """Return how many lines were checked, and how many of those were pinned."""
    pinned = []
    for one in found:
        judged = {tally.compaction.index for tally in one.tallies}
        pinned += [
            line.pinned
            for line in one.audit.lines
            if any(v.compaction in judged and (is_lost(v) or effective_verdict(v) == "kept") for v in line.verdicts)
        ]
    return f"{count(len(pinned), 'line')} checked, {f'{sum(pinned):,}' if any(pinned) else 'none'} pinned"


def low_survival(found: Sequence[Digest]) -> str:
    """Return which compactions kept under half of the live lines, or "" if none did."""
    low = [tally for one in found for tally in one.tallies if tally.kept < tally.lost]
    if len(low) != 1:
        return f"{len(low):,} compactions kept under half of their lines" if low else ""
    which = f"compaction {low[0].compaction.index}" if len(found) == 1 else "a compaction"
    return f"{which} kept {low[0].kept:,} of {count(low[0].kept + low[0].lost, 'line')}"


def why_unknown(line: Line) -> str:
    """Return the reason for the line's last unknown verdict."""
    verdict = next(verdict for verdict in reversed(line.verdicts) if effective_verdict(verdict) == "unknown")
    return verdict.reason or "the log does not show what was left"


def _with_wipes(audit: Audit, losses: Iterable[Loss]) -> list[Finding]:
    """Gather the losses under the defective summary that caused them. One with an alarm of its own stays apart."""
    wipes = {one.index: Wipe(audit, one, []) for one in audit.compactions if one.defect not in (None, "cut_off")}
    apart: list[Finding] = []
    for loss in sorted(losses, key=lambda loss: (loss.line.pinned, loss.harm), reverse=True):
        alarming = {stage[0].compaction for stage in loss.stages if any(verdict.alarm for verdict in stage)}
        if not loss.accepted and wipes.keys() >= {loss.compaction, *alarming}:
            wipes[loss.compaction].losses.append(loss)
        else:
            apart.append(loss)
    return [*(wipe for wipe in wipes.values() if wipe.losses), *apart]
