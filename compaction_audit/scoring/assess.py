"""Audit one trace with a scorer: find the lines, and follow each through every later compaction."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import islice

from compaction_audit.core.errors import NoScoreError
from compaction_audit.core.result import Audit, CompactionReport, Line, Notice
from compaction_audit.core.trace import Compaction, Trace
from compaction_audit.gate.probes import Probe
from compaction_audit.language import tokens_of
from compaction_audit.language.lexicon import other_language
from compaction_audit.scoring.defects import NOT_SUMMARIES, defect_of
from compaction_audit.scoring.follow import follow
from compaction_audit.scoring.model import TrackedLine
from compaction_audit.scoring.scorer import Reader, Scorer, Search


def assess(
    trace: Trace,
    scorer: Scorer,
    *,
    probes: Sequence[Probe] = (),
    only_probes: bool = False,
    instructions: Sequence[str] = (),
) -> Audit:
    """Return every line with its verdicts. Alarms and the floor are left to the gate."""
    # Without a compaction there is nothing to judge, and no model has to load.
    tracked = scorer.extract(trace, probes, search="none" if only_probes or not trace.compactions else "normal")
    histories, invented = follow(trace, tracked, scorer, instructions, with_invented=not only_probes)
    lines = _as_lines(tracked)
    for line, history in zip(lines, histories, strict=True):
        line.verdicts = history.verdicts
    audit = blank_audit(trace, scorer.signature)
    audit.unlogged_instructions = None if instructions else trace.unlogged_instructions
    audit.compactions = [_report(trace, compaction) for compaction in trace.compactions]
    audit.lines = [line for line in lines if line.verdicts or line.pinned]
    audit.invented = invented
    audit.notices += scorer.notices() if isinstance(scorer, Reader) else _language_notice(trace, only_probes)
    return audit


def blank_audit(trace: Trace, signature: str) -> Audit:
    """Return an audit that names the conversation and its problems, and has no lines."""
    return Audit(
        trace=trace.path,
        session=trace.session,
        format=trace.format,
        signature=signature,
        title=trace.title,
        project=trace.project,
        profile=trace.profile,
        source=trace.source,
        job=trace.job,
        model=trace.model,
        notices=[Notice(message=one.message, at=one.at, blocks_pass=one.blocks_pass) for one in trace.problems],
    )


def find_lines(trace: Trace, scorer: Scorer, *, probes: Sequence[Probe] = (), search: Search = "normal") -> list[Line]:
    """Return the lines of the whole conversation, without verdicts."""
    tracked = scorer.extract(trace, probes, search=search)
    if isinstance(scorer, Reader) and (notices := scorer.notices()):
        raise NoScoreError(notices[0].message, path=trace.path)
    return _as_lines(tracked)


def _as_lines(tracked: Sequence[TrackedLine]) -> list[Line]:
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
                standing=round(line.standing, 2),
                retired_at=line.retirement.at if line.retirement else None,
            )
        )
    return lines


def _language_notice(trace: Trace, only_probes: bool) -> list[Notice]:
    """Say so when the user writes in a language in which lines cannot be found reliably."""
    said = (message.text[:200] for message in trace.messages if message.origin == "user")
    text = " ".join(islice(said, 20))
    code = other_language(text, tokens_of(text)) if trace.compactions and not only_probes else None
    message = f"there are no word lists for this language ({code}), so lines may be missed: use --pin and --only-probes"
    return [Notice(message=message, blocks_pass=True)] if code else []


def _report(trace: Trace, compaction: Compaction) -> CompactionReport:
    defect = defect_of(trace, compaction)
    return CompactionReport(
        index=compaction.index,
        at=compaction.at,
        status="failed" if defect in NOT_SUMMARIES else compaction.status,
        time=None if compaction.time is None else datetime.fromtimestamp(compaction.time, UTC),
        defect=defect,
        trigger=compaction.trigger,
        tokens_before=compaction.tokens_before,
    )
