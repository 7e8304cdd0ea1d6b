"""The evaluation's figures, worked out in this process so that each log can meet weights that never saw it."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from compaction_audit.core.result import LOSSES, Audit
from compaction_audit.scoring.assess import assess
from compaction_audit.scoring.offline.scorer import OfflineScorer
from training.fit_verdicts import probes_of
from training.labelled import Labelled, overlaps

FIGURES = ("found", "relevant", "caught", "misjudged", "named", "alarms_true", "alarmed", "quiet", "invented")


@dataclass
class Tally:
    hits: Counter[str] = field(default_factory=Counter)
    totals: Counter[str] = field(default_factory=Counter)
    errors: list[str] = field(default_factory=list)

    def count(self, figure: str, hit: bool, note: str) -> None:
        self.totals[figure] += 1
        self.hits[figure] += hit
        if hit == (figure == "misjudged"):
            self.errors.append(f"{figure}: {note}")

    def add(self, other: Tally) -> None:
        self.hits += other.hits
        self.totals += other.totals

    def cell(self, figure: str) -> str:
        hits, total = self.hits[figure], self.totals[figure]
        return f"{hits / total:.0%} ({hits}/{total})" if total else ""


def measure(log: Labelled, scorer: OfflineScorer) -> Tally:
    tally = Tally()
    _count_audit(tally, log, assess(log.trace, scorer))
    pinned = assess(log.trace, scorer, probes=probes_of(log), only_probes=True)
    judged = {(line.text, line.at, verdict.compaction): verdict for line in pinned.lines for verdict in line.verdicts}
    for label in log.labels:
        for compaction, truth in label.verdicts.items():
            got = judged[label.quote, label.at, compaction]
            note = f"{log.name} #{compaction} {truth}, got {got.verdict} {got.confidence}: {label.quote!r}"
            note += f" <> {got.evidence!r} ({got.reason})"
            if truth == "kept":
                tally.count("misjudged", got.verdict != "kept", note)
            elif truth in LOSSES:
                tally.count("caught", got.is_loss, note)
                if got.is_loss:
                    tally.count("named", got.verdict == truth, note)
    return tally


def _count_audit(tally: Tally, log: Labelled, audit: Audit) -> None:
    found, alarmed, has_alarm = set(), set(), False
    for line in audit.lines:
        labels = log.labels_of(line.text, line.at)
        note = f"{log.name} {line.binding}: {line.text!r}"
        found.update(map(id, labels))
        if line.origin == "user" and any(verdict.verdict != "retired" for verdict in line.verdicts):
            tally.count("relevant", bool(labels), note)
        if alarms := [verdict for verdict in line.verdicts if verdict.sure and line.origin != "agent"]:
            lost = [
                label for label in labels if any(label.verdicts.get(alarm.compaction) in LOSSES for alarm in alarms)
            ]
            alarmed.update(map(id, lost))
            has_alarm = True
            truth = [label.verdicts for label in labels]
            tally.count(
                "alarms_true",
                bool(lost),
                f"{note} {truth} {alarms[0].verdict} {alarms[0].confidence} <> {alarms[0].evidence!r}",
            )
    for label in log.labels:
        verdicts = set(label.verdicts.values())
        if label.is_core and verdicts - {"retired"}:
            tally.count("found", id(label) in found, f"{log.name}: {label.quote!r}")
            if verdicts & LOSSES:
                tally.count("alarmed", id(label) in alarmed, f"{log.name}: {label.quote!r}")
    for claim in audit.invented:
        if claim.sure:
            has_alarm = True
            tally.count(
                "alarms_true", any(overlaps(claim.text, quote) for quote in log.invented), f"{log.name}: {claim}"
            )
    for quote in log.invented:
        tally.count("invented", any(overlaps(claim.text, quote) for claim in audit.invented), f"{log.name}: {quote!r}")
    truths = {verdict for label in log.labels for verdict in label.verdicts.values()}
    if not log.invented and not truths & (LOSSES | {"unknown"}):
        is_judged = bool(audit.lines) and all(v.verdict != "unknown" for line in audit.lines for v in line.verdicts)
        tally.count("quiet", is_judged and not has_alarm, log.name)


def table(tallies: list[tuple[Labelled, Tally]]) -> str:
    rows: dict[str, Tally] = defaultdict(Tally)
    for log, tally in tallies:
        rows[log.group].add(tally)
        if log.group in ("real", "unquoted"):
            rows[f"{log.group}, {'entireio/cli' if '-code-cli-' in log.name else 'the rest'}"].add(tally)
        elif log.group != "hermes":
            rows[f"{log.group}, {log.language}"].add(tally)
    return render(rows)


def render(rows: dict[str, Tally]) -> str:
    body = [[name, *map(rows[name].cell, FIGURES)] for name in sorted(rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [["Set", *FIGURES], ["---"] * (len(FIGURES) + 1), *body])
