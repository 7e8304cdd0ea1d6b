"""Which lines go back in: those that an audit found lost, or, for a hook, all that still bind."""

from __future__ import annotations

from collections.abc import Sequence

from compaction_audit.assess import find_lines
from compaction_audit.language import analyse
from compaction_audit.lines.probes import Probe
from compaction_audit.losses import is_lost
from compaction_audit.repair.quotes import Quote, quotes_of
from compaction_audit.result import Audit, Line
from compaction_audit.survival import Scorer
from compaction_audit.trace import Trace

_DOUBTFUL = 0.5
"""Of an audit's bar on `binding`: a needless quote costs a row, where a needless alarm costs trust."""


def lost_quotes(audit: Audit, trace: Trace, *, agent_decisions: bool) -> list[Quote]:
    """The live lines that the agent lacks now, may lack, or will lack after the next compaction."""
    retired = [line for line in audit.lines if line.retired_at is not None]
    return quotes_of(filter(_is_wanting, audit.lines), trace, retired=retired, agent_decisions=agent_decisions)


def live_quotes(
    trace: Trace, scorer: Scorer, probes: Sequence[Probe], *, only_probes: bool, agent_decisions: bool
) -> list[Quote]:
    """Every live line of every window, whatever the summaries kept."""
    lines = find_lines(trace, scorer, probes=probes, only_probes=only_probes)
    if not only_probes:
        # A search of its own, so that the doubtful lines cannot change which of the others are retired.
        known = {(line.at, line.text) for line in lines}
        wider = find_lines(trace, scorer, probes=probes, threshold=_DOUBTFUL * scorer.threshold("line"))
        lines += [line for line in wider if (line.at, line.text) not in known and _is_harmless(line)]
    retired = [line for line in lines if line.retired_at is not None]
    return quotes_of(lines, trace, retired=retired, agent_decisions=agent_decisions)


def with_pins(probes: Sequence[Probe], pins: Sequence[str], trace: Trace) -> tuple[Probe, ...]:
    """In a store, a probe without a scope applies only where it was said. A `--pin` is meant for this conversation."""
    given = {Probe(text=pin) for pin in pins}
    return tuple(Probe(text=probe.text, session=trace.session) if probe in given else probe for probe in probes)


def _is_wanting(line: Line) -> bool:
    if not line.verdicts:
        return False
    last = line.verdicts[-1]
    return last.restored_at is None and (is_lost(last) or last.at_risk or last.verdict == "unknown")


def _is_harmless(line: Line) -> bool:
    """Said again, a passing request or permission would be acted on again."""
    words = analyse(line.text)
    return line.kind != "task" and not words.has("permission") and not words.has("once")
