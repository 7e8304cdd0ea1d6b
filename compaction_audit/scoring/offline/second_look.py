"""A second look at the conversation before a loss raises an alarm: is it a line, which part binds, was it taken back?

The tuned entailment model reads informal chat better than the classifiers that find and retire lines, but it is too
slow for every sentence. So it reads only the few lines that were lost.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

from compaction_audit.language import term_set_of
from compaction_audit.scoring.model import Exchange, TrackedLine
from compaction_audit.scoring.offline import tuning
from compaction_audit.scoring.offline.engines.semantic import Models

_BESIDE_A_LINE = 90
_HALF_A_MESSAGE = 120
_REPLY = 90
_CLAUSE_BREAK = re.compile(r"[,;.!] | [-–—] ")


@dataclass(frozen=True)
class SecondLook:
    """Reads one line against the conversation. Each method runs the model."""

    line: TrackedLine
    own: Exchange
    later: Sequence[Exchange]
    models: Models

    @classmethod
    def at(cls, line: TrackedLine, position: int, models: Models) -> SecondLook | None:
        """Return the look at the messages before `position`, if they are many and the user typed the line in one."""
        exchanges = line.surroundings.exchanges
        own, end = (bisect_left(exchanges, place, key=attrgetter("position")) for place in (line.position, position))
        if end < tuning.LONG_CHAT or own >= end or exchanges[own].position != line.position:
            return None
        return cls(line, exchanges[own], exchanges[own + 1 : end], models)

    def binding(self) -> float:
        """Return the probability that it is a line."""
        return self._binding([self.line.text])[0]

    def taken_back(self) -> float:
        """Return the probability that a later message ends it."""
        text = self.line.scored_words.text
        pairs = [(retold(exchange), text) for exchange in closest_exchanges(text, self.later, self.models)]
        return float(self.models.read(pairs, "taken back").max(initial=0))

    def gist(self) -> TrackedLine | None:
        """Return the line without the asides at its ends, or a picked option without its details, if it has any."""
        line, answer = self.line, self.line.answer
        if answer:
            name, *details = clauses_of(answer.choice)
            is_option = details and answer.scored == answer.choice
            return replace(line, answer=replace(answer, scored=name)) if is_option else None
        if not 1 < len(clauses := clauses_of(line.text)) <= tuning.MOST_CLAUSES:
            return None
        binding = [one for one, odds in zip(clauses, self._binding(clauses), strict=True) if odds >= tuning.ASIDE]
        if not binding:
            return None
        text = line.text[line.text.index(binding[0]) : line.text.rindex(binding[-1]) + len(binding[-1])]
        return replace(line, text=text) if text != line.text else None

    def _binding(self, texts: Sequence[str]) -> list[float]:
        odds: list[float] = self.models.read([(in_place(text, self.own), text) for text in texts], "line").tolist()
        return odds


def closest_exchanges(text: str, later: Sequence[Exchange], models: Models) -> list[Exchange]:
    """Return the few later exchanges that are most about a line, closest first."""
    later = later[-tuning.MOST_LATER_EXCHANGES :]
    texts, terms = list(map(retold, later)), term_set_of(text)
    own, *others = models.embed([text, *texts])
    closeness = [
        float(own @ vector) + tuning.COVERAGE_WEIGHT * len(terms & term_set_of(other)) / max(len(terms), 1)
        for vector, other in zip(others, texts, strict=True)
    ]
    best = sorted(range(len(later)), key=closeness.__getitem__, reverse=True)
    return [later[index] for index in best[: tuning.MOST_READ_EXCHANGES]]


def clauses_of(text: str) -> list[str]:
    return _CLAUSE_BREAK.split(text)


def in_place(text: str, exchange: Exchange) -> str:
    """Return what stands around a line in its message, with the reply."""
    before, _, after = exchange.said.partition(text)
    return _with_reply(f"{before[-_BESIDE_A_LINE:]} * {after[:_BESIDE_A_LINE]}", exchange)


def retold(exchange: Exchange) -> str:
    """Return a message with the reply. Of a long one only its ends, since the middle is mostly pasted."""
    said = exchange.said
    is_long = len(said) > 2 * _HALF_A_MESSAGE
    return _with_reply(f"{said[:_HALF_A_MESSAGE]} ... {said[-_HALF_A_MESSAGE:]}" if is_long else said, exchange)


def _with_reply(said: str, exchange: Exchange) -> str:
    return " ".join(f"{said} > {exchange.reply[:_REPLY]}".split())
