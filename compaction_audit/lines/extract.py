"""Trace -> its load-bearing lines: those that the user pinned, and those that we find."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from compaction_audit.language import analyse, flatten
from compaction_audit.lines.agent import agent_lines
from compaction_audit.lines.answers import resolve
from compaction_audit.lines.candidates import Candidate, candidates_of, question_before
from compaction_audit.lines.classify import Reading, classify, guess_kinds
from compaction_audit.lines.model import Tracked
from compaction_audit.lines.probes import Probe, place
from compaction_audit.lines.retire import retire
from compaction_audit.lines.rivals import Found, Read
from compaction_audit.lines.surroundings import Surveyor
from compaction_audit.models.scorer import Scorer
from compaction_audit.trace import Trace

_USUAL_CLARITY = 0.5
_STRICTNESS = 1.0


def extract(
    trace: Trace,
    scorer: Scorer,
    *,
    probes: Sequence[Probe] = (),
    only_probes: bool = False,
    threshold: float | None = None,
) -> list[Tracked]:
    """The lines in the order in which they were said."""
    pinned = list(_pinned(trace, probes, scorer))
    lines = pinned if only_probes else _with_found(trace, pinned, scorer, threshold)
    surveyor = Surveyor(trace)
    for line in lines:
        line.surroundings = surveyor.around(line.position)
    return lines


def _with_found(trace: Trace, pinned: list[Tracked], scorer: Scorer, threshold: float | None) -> list[Tracked]:
    candidates = candidates_of(trace)
    read = list(zip(candidates, classify(candidates, scorer), strict=True))
    found = retire(list(select(read, scorer, threshold)), read, scorer)
    pins_by_position = defaultdict(list)
    for pin in pinned:
        pins_by_position[pin.position].append(pin)
    own = [line for line, _ in found] + list(agent_lines(trace))
    lines = pinned + [
        line for line in own if not any(_is_pinned_as(line, pin) for pin in pins_by_position[line.position])
    ]
    return _without_restatements(sorted(lines, key=lambda line: line.position))


def select(read: Sequence[Read], scorer: Scorer, threshold: float | None = None) -> Iterator[Found]:
    for _, group in groupby(read, key=lambda pair: pair[0].turn.window):
        window = list(group)
        least = threshold_for([reading for _, reading in window], scorer) if threshold is None else threshold
        yield from (
            (as_line(candidate, reading), candidate) for candidate, reading in window if reading.binding >= least
        )


def threshold_for(readings: Sequence[Reading], scorer: Scorer) -> float:
    """Where a window's lines stand out clearly, a middling score is no line. In a rambling chat it may well be one."""
    scores = [reading.binding for reading in readings]
    clarity = (sum(score**2 for score in scores) + _USUAL_CLARITY) / (sum(scores) + 1)
    return scorer.threshold("line") + _STRICTNESS * min(max(clarity - _USUAL_CLARITY, 0), 0.25)


def as_line(candidate: Candidate, reading: Reading) -> Tracked:
    turn = candidate.turn
    return Tracked(
        candidate.text,
        reading.kind,
        "instructions" if candidate.is_instruction else "user",
        turn.message.at,
        turn.position,
        reading,
        candidate.answer,
        is_opening=turn.number == 0,
    )


def _pinned(trace: Trace, probes: Sequence[Probe], scorer: Scorer) -> Iterator[Tracked]:
    placed = [(probe, position) for probe in probes if (position := place(probe, trace)) is not None]
    guesses = guess_kinds([analyse(probe.text) for probe, _ in placed], scorer)
    for (probe, position), guess in zip(placed, guesses, strict=True):
        message, kind = trace.messages[position], probe.kind or guess
        was_said = flatten(probe.text) in flatten(message.text)
        answer = None
        if was_said and message.origin == "user":
            answer = resolve(probe.text, message, question_before(trace, position))
        at = probe.at if probe.at is not None else message.at if was_said else None
        reading = Reading.of_kind(kind, line=1.0, core=1.0)
        yield Tracked(probe.text, kind, "probe", at, position, reading, answer, True, tuple(probe.must_contain))


def _is_pinned_as(line: Tracked, pin: Tracked) -> bool:
    """The pin stands for this line, unless the line says a good deal more."""
    if line.words.flat in pin.words.flat:
        return True
    return pin.words.flat in line.words.flat and len(line.sense.term_set - pin.words.term_set) <= 2


def _without_restatements(lines: Sequence[Tracked]) -> list[Tracked]:
    """A rule that is said again while it still binds is one line."""
    live: dict[object, Tracked] = {}
    kept = []
    for line in lines:
        sense = line.sense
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
