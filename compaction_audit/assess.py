"""Trace -> audit: find the lines, and follow each through every later compaction."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime

from compaction_audit.lines.extract import extract
from compaction_audit.lines.model import Tracked
from compaction_audit.lines.probes import Probe
from compaction_audit.result import Audit, CompactionReport, Line, Notice
from compaction_audit.survival import Scorer
from compaction_audit.survival.defects import defect_of
from compaction_audit.survival.follow import follow
from compaction_audit.trace import Compaction, Trace


def assess(
    trace: Trace,
    scorer: Scorer,
    *,
    probes: Sequence[Probe] = (),
    only_probes: bool = False,
    instructions: Sequence[str] = (),
) -> Audit:
    """Every line with its verdicts. Alarms and the floor are left to `floor.py`."""
    # Without a compaction there is nothing to judge, and no model has to load.
    tracked = extract(trace, scorer, probes=probes, only_probes=only_probes or not trace.compactions)
    courses, invented = follow(trace, tracked, scorer, instructions, with_invented=not only_probes)
    lines = _as_lines(tracked)
    for line, course in zip(lines, courses, strict=True):
        line.verdicts = course.verdicts
    return Audit(
        trace=trace.path,
        session=trace.session,
        format=trace.format,
        signature=scorer.signature,
        title=trace.title,
        profile=trace.profile,
        source=trace.source,
        job=trace.job,
        model=trace.model,
        unlogged_instructions=None if instructions else trace.unlogged_instructions,
        compactions=[_report(compaction) for compaction in trace.compactions],
        lines=[line for line in lines if line.verdicts or line.pinned],
        invented=invented,
        notices=[Notice(message=p.message, at=p.at, blocks_pass=p.blocks_pass) for p in trace.problems],
    )


def find_lines(
    trace: Trace,
    scorer: Scorer,
    *,
    probes: Sequence[Probe] = (),
    only_probes: bool = False,
    threshold: float | None = None,
) -> list[Line]:
    """The lines of the whole conversation, without verdicts. A lower `threshold` on `binding` finds more."""
    return _as_lines(extract(trace, scorer, probes=probes, only_probes=only_probes, threshold=threshold))


def _as_lines(tracked: Sequence[Tracked]) -> list[Line]:
    seen: Counter[str] = Counter()
    lines = []
    for line in tracked:
        # From the words alone, so that it outlasts a growing log, a conversion, and pinning the line.
        meaning = line.answer.meaning if line.answer else None
        words = f"{line.words.flat if line.words.tokens else line.text}{meaning or ''}"
        name = hashlib.sha256(words.encode("utf-8", "replace")).hexdigest()[:10]
        seen[name] += 1
        lines.append(
            Line(
                id=name if seen[name] == 1 else f"{name}-{seen[name]}",
                text=line.text,
                kind=line.kind,
                origin=line.origin,
                at=line.at,
                pinned=line.pinned,
                question=line.answer.question if line.answer else None,
                meaning=meaning,
                binding=round(line.reading.binding, 2),
                retired_at=line.retirement.at if line.retirement else None,
            )
        )
    return lines


def _report(compaction: Compaction) -> CompactionReport:
    defect = defect_of(compaction)
    return CompactionReport(
        index=compaction.index,
        at=compaction.at,
        status="failed" if defect in ("error_text", "fallback") else compaction.status,
        time=None if compaction.time is None else datetime.fromtimestamp(compaction.time, UTC),
        defect=defect,
        trigger=compaction.trigger,
        tokens_before=compaction.tokens_before,
    )
