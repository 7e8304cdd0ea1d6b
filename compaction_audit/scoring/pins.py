"""What code decides about a pinned line, whichever scorer judges it."""

from __future__ import annotations

import re

from compaction_audit.core.result import Kind
from compaction_audit.core.trace import Trace
from compaction_audit.gate.probes import Probe
from compaction_audit.language import flatten
from compaction_audit.scoring.answers import resolve
from compaction_audit.scoring.candidates import question_before
from compaction_audit.scoring.context import Context
from compaction_audit.scoring.model import Judgement, Reading, TrackedLine


def pinned_line(trace: Trace, probe: Probe, position: int, kind: Kind) -> TrackedLine:
    """Return the line of a probe that applies from this message."""
    message = trace.messages[position]
    was_said = flatten(probe.text) in flatten(message.text)
    answer = None
    if was_said and message.origin == "user":
        answer = resolve(probe.text, message, question_before(trace, position))
    at = probe.at if probe.at is not None else message.at if was_said else None
    reading = Reading.of_kind(kind, line=1.0, core=1.0)
    return TrackedLine(probe.text, kind, "probe", at, position, reading, answer, True, tuple(probe.must_contain))


def is_pinned_as(line: TrackedLine, pin: TrackedLine) -> bool:
    """Whether the pin stands for this line. It does not when the line says a good deal more."""
    if line.words.flat in pin.words.flat:
        return True
    return pin.words.flat in line.words.flat and len(line.scored_words.term_set - pin.words.term_set) <= 2


def check_exact_strings(line: TrackedLine, judgement: Judgement, context: Context) -> Judgement:
    """Turn `kept` into `altered` when a string of the probe's `must_contain` is not at the passage."""
    if judgement.verdict != "kept" or judgement.index is None or not line.must_contain:
        return judgement
    nearby = " ".join(context.passages[index].text for index in context.neighbours(judgement.index))
    for wanted in line.must_contain:
        if not re.search(rf"(?<!\w){re.escape(wanted)}(?!\w)", nearby):
            return Judgement("altered", 1.0, judgement.index, f'"{wanted}" is missing')
    return judgement
