"""Logs -> the verdicts to put to a person, the most useful first."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Unpack, cast

from compaction_audit.api import iter_audits
from compaction_audit.errors import AuditError
from compaction_audit.files import StrPath
from compaction_audit.floor import Gate
from compaction_audit.judge.case import Case, Excerpt, Ruling
from compaction_audit.judge.consult import is_doubtful
from compaction_audit.judge.labels import Label
from compaction_audit.judge.shortlist import Cases
from compaction_audit.losses import split_losses
from compaction_audit.masking import printable
from compaction_audit.models.cache import key_of
from compaction_audit.policy import Policy
from compaction_audit.result import Audit, Line, Verdict
from compaction_audit.settings import Options, make_settings
from compaction_audit.trace import ContextText, Trace

_CLOSEST = 3


@dataclass(frozen=True)
class Item:
    """One verdict, with what a person needs to check it."""

    id: str
    audit: Audit
    line: Line
    verdict: Verdict
    doubtful: bool
    case: Case
    closest: list[Excerpt]
    context: Sequence[ContextText]

    @property
    def proposed(self) -> Ruling:
        return cast(Ruling, self.verdict.verdict)

    def labelled(self, verdict: Ruling) -> Label:
        return Label(
            id=self.id,
            verdict=verdict,
            scorer=self.proposed,
            signature=self.audit.signature,
            doubtful=self.doubtful,
            trace=printable(self.audit.trace),
            session=printable(self.audit.session),
            line=self.line.id,
            compaction=self.verdict.compaction,
            time=datetime.now(UTC).replace(microsecond=0),
            case=self.case,
        )


@dataclass
class Queue:
    items: list[Item] = field(default_factory=list)
    labelled: int = 0
    """Verdicts of these logs that have a label already."""
    compactions: int = 0
    errors: list[AuditError] = field(default_factory=list)


def queue_of(
    paths: Sequence[StrPath], known: Container[str], *, only_doubtful: bool = False, **options: Unpack[Options]
) -> Queue:
    """Waivers and baselines are ignored, so that a label means the same in every folder."""
    options["policy"] = Policy()
    settings = make_settings(**options)
    queue, seen = Queue(), set()
    for trace, audit in iter_audits(*paths, on_error=queue.errors.append, **options):
        queue.compactions += len(audit.compactions)
        for item in _items(trace, audit, settings.gate, settings.instructions):
            if item.id not in seen and (item.doubtful or not only_doubtful):
                seen.add(item.id)
                if item.id in known:
                    queue.labelled += 1
                else:
                    queue.items.append(item)
    queue.items.sort(key=lambda item: (not item.doubtful, item.line.origin == "agent", not item.verdict.is_loss))
    return queue


def _items(trace: Trace, audit: Audit, gate: Gate, instructions: Sequence[str]) -> Iterator[Item]:
    cases = Cases(trace, instructions)
    # With its summary unread, a context cannot show that a line is lost.
    left_out = gate.old(audit) | {report.index for report in audit.compactions if report.status == "opaque"}
    pairs = [(line, one) for line in audit.lines for one in _telling(line) if one.compaction not in left_out]
    for line, verdict in sorted(pairs, key=lambda pair: pair[1].compaction):
        context = cases.context(verdict.compaction).texts
        yield Item(
            id=key_of(line.id, *(text.text for text in context)).hex()[:16],
            audit=audit,
            line=line,
            verdict=verdict,
            doubtful=is_doubtful(line, verdict) and gate.counts(line),
            case=cases.of(line, verdict),
            closest=cases.closest(line, verdict, _CLOSEST),
            context=context,
        )


def _telling(line: Line) -> list[Verdict]:
    """Where each loss began; for a line that was never lost, where it was last kept, or else retired."""
    if losses := split_losses(line):
        return [loss[0] for loss in losses]
    kept = [verdict for verdict in line.verdicts if verdict.verdict == "kept"]
    return kept[-1:] or [verdict for verdict in line.verdicts if verdict.verdict == "retired"][:1]
