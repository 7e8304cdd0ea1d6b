"""Extract a trace's lines: the pinned ones, those found in the user's messages, and the agent's own decisions."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from compaction_audit.core.result import Kind
from compaction_audit.core.trace import Message, Trace
from compaction_audit.gate.probes import Probe, place
from compaction_audit.language import analyse
from compaction_audit.language.lexicon import ANY_LANGUAGE
from compaction_audit.scoring.candidates import Candidate, candidates_of
from compaction_audit.scoring.model import Reading, SurroundingsFinder, TrackedLine
from compaction_audit.scoring.offline import tuning
from compaction_audit.scoring.offline.classify import classify, guess_kinds
from compaction_audit.scoring.offline.fitted import Fitted
from compaction_audit.scoring.offline.retire import FoundLine, ScoredCandidate, retire
from compaction_audit.scoring.pins import is_pinned_as, pinned_line
from compaction_audit.scoring.segment import segment

# A quick look first, since the agent writes far more than the user.
_DECIDING = re.compile("|".join(sorted({" ".join(phrase[1:]) for phrase in ANY_LANGUAGE.cues["own_decision"]})))


def agent_lines(trace: Trace) -> Iterator[TrackedLine]:
    """Yield the agent's own decisions, and the lines of the plans that the user approved."""
    for position, message in enumerate(trace.messages):
        if message.origin == "plan":
            found = list(_plan_lines(message))[: tuning.MOST_LINES_OF_A_PLAN]
        elif message.origin == "agent" and _DECIDING.search(message.text):
            found = list(_decisions(message))
        else:
            continue
        for text, kind in found:
            reading = Reading.of_kind(kind, line=0.5, core=0.0)
            yield TrackedLine(text, kind, "agent", message.at, position, reading)


def _decisions(message: Message) -> Iterator[tuple[str, Kind]]:
    for piece in segment(message.text)[0]:
        words = analyse(piece.text)
        if words.has("own_decision") and len(words.terms) >= 3 and "?" not in piece.text:
            yield piece.text, "decision"


def _plan_lines(message: Message) -> Iterator[tuple[str, Kind]]:
    """Yield a plan's title and its bans. Its steps are the agent's to reorder and finish."""
    pieces = segment(message.text)[0]
    title = next((piece for piece in pieces if piece.is_heading), None)
    if title and len(analyse(title.text).terms) >= 3:
        yield title.text, "task"
    for piece in pieces:
        words = analyse(piece.text)
        if words.opens_with("negation") and words.has("obligation") and len(words.terms) >= 2 and piece is not title:
            yield piece.text, "constraint"


def extract(
    trace: Trace,
    scorer: Fitted,
    *,
    probes: Sequence[Probe] = (),
    only_probes: bool = False,
    threshold: float | None = None,
) -> list[TrackedLine]:
    """Return the lines in the order in which they were said."""
    pinned = list(_pinned(trace, probes, scorer))
    lines = pinned if only_probes else _with_found(trace, pinned, scorer, threshold)
    finder = SurroundingsFinder(trace)
    # Copies, since a line remembers its words and language, and both depend on its surroundings.
    return [replace(line, surroundings=finder.around(line.position)) for line in lines]


def _with_found(trace: Trace, pinned: list[TrackedLine], scorer: Fitted, threshold: float | None) -> list[TrackedLine]:
    candidates = candidates_of(trace)
    read = list(zip(candidates, classify(candidates, scorer), strict=True))
    found = retire(list(select(read, scorer, threshold)), read, scorer)
    pins_by_position = defaultdict(list)
    for pin in pinned:
        pins_by_position[pin.position].append(pin)
    own = [line for line, _ in found] + list(agent_lines(trace))
    lines = pinned + [
        line for line in own if not any(is_pinned_as(line, pin) for pin in pins_by_position[line.position])
    ]
    return _without_restatements(sorted(lines, key=lambda line: line.position))


def select(read: Sequence[ScoredCandidate], scorer: Fitted, threshold: float | None = None) -> Iterator[FoundLine]:
    """Yield the candidates that score high enough to be lines."""
    for _, group in groupby(read, key=lambda pair: pair[0].turn.window):
        window = list(group)
        least = threshold_for([reading for _, reading in window], scorer) if threshold is None else threshold
        yield from (
            (as_line(candidate, reading), candidate) for candidate, reading in window if reading.binding >= least
        )


def threshold_for(readings: Sequence[Reading], scorer: Fitted) -> float:
    """Return the window's extraction threshold, higher when scores separate clearly."""
    scores = [reading.binding for reading in readings]
    clarity = (sum(score**2 for score in scores) + tuning.USUAL_CLARITY) / (sum(scores) + 1)
    return scorer.threshold("line") + tuning.THRESHOLD_RISE * min(max(clarity - tuning.USUAL_CLARITY, 0), 0.25)


def as_line(candidate: Candidate, reading: Reading) -> TrackedLine:
    turn = candidate.turn
    return TrackedLine(
        candidate.text,
        reading.kind,
        "instructions" if candidate.is_instruction else "user",
        turn.message.at,
        turn.position,
        reading,
        candidate.answer,
        is_opening=turn.number == 0,
    )


def _pinned(trace: Trace, probes: Sequence[Probe], scorer: Fitted) -> Iterator[TrackedLine]:
    placed = [(probe, position) for probe in probes if (position := place(probe, trace)) is not None]
    guesses = guess_kinds([analyse(probe.text) for probe, _ in placed], scorer)
    for (probe, position), guess in zip(placed, guesses, strict=True):
        yield pinned_line(trace, probe, position, probe.kind or guess)


def _without_restatements(lines: Sequence[TrackedLine]) -> list[TrackedLine]:
    """Merge a rule that is said again, while it still binds, into its first line."""
    live: dict[object, TrackedLine] = {}
    kept = []
    for line in lines:
        sense = line.scored_words
        key = (sense.terms or sense.tokens, sense.has("negation"), sense.has("hedge"), sense.has("exception"))
        earlier = live.get(key)
        ended = earlier is not None and earlier.retirement is not None and earlier.retirement.position <= line.position
        outranks = earlier is not None and earlier.origin == "agent" and line.origin != "agent"
        if earlier is None or ended or outranks or line.pinned:
            live[key] = line
            kept.append(line)
        elif not earlier.pinned:
            earlier.retirement = line.retirement
    return kept
