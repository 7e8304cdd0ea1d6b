"""Find the passages that could carry a line: by words first, then by meaning, then by entailment."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from compaction_audit.language import Words
from compaction_audit.lines.model import Tracked
from compaction_audit.models.fitted import Array
from compaction_audit.models.semantic import Models
from compaction_audit.survival.context import MOST_RANKED, Context
from compaction_audit.survival.passages import Passage

_BY_WORDS = 8
_SMALL_CONTEXT = 80
_MOST_BY_PLACE = 300
_MOST_RULES = 25
_COMPARED = 3
_CLEARLY_KEPT = 0.9
_FAR = 0.25
_CLOSE_BY_WORDS = 0.6
_CLOSE_BY_MEANING = 0.7
_WORD_WEIGHT = 0.5


@dataclass
class Hit:
    index: int
    coverage: float
    similarity: float = 0.0
    relation: Array | None = None
    """The probabilities of kept, weakened, altered and absent."""


@dataclass
class Match:
    line: Tracked
    context: Context
    hits: list[Hit]
    """The closest passages. The first is the one that the line is compared with."""
    typical_similarity: float = 0.0
    joint_relation: Array | None = None
    """Of the first two passages together, for a rule that was split."""
    word_similarities: Array = field(default_factory=lambda: np.zeros((2, 0)))
    """For each content word of the line, its closest word in the first passage, and in any."""
    added_similarities: Array = field(default_factory=lambda: np.zeros(0))
    """For each content word of the first passage, its closest word in the line."""

    @property
    def passage(self) -> Passage:
        return self.context.passages[self.hits[0].index]

    def around(self) -> Words:
        """The first passage with the others that say something of the line."""
        first = self.hits[0]
        related = [hit for hit in self.hits[1:_COMPARED] if _is_related(hit, first)]
        return (
            Words(" ".join(self.context.passages[hit.index].text for hit in (first, *related)))
            if related
            else self.passage.words
        )


def _is_related(hit: Hit, first: Hit) -> bool:
    if hit.relation is not None:
        return bool(hit.relation[3] < 0.7)
    return hit.coverage >= 0.5 * first.coverage > 0


def match_lines(lines: Sequence[Tracked], context: Context, models: Models | None) -> list[Match]:
    matches = [Match(line, context, [Hit(*hit) for hit in context.rank(line.sense, MOST_RANKED)]) for line in lines]
    if models and matches and context.passages:
        _rank_by_meaning(matches, context, models)
    for match in matches:
        match.hits = [hit for hit in match.hits if _is_eligible(hit, context)][:_BY_WORDS]
    if models and (matched := [match for match in matches if match.hits]):
        _relate(matched, context, models)
        _align_words(matched, context, models)
    return matches


def _is_eligible(hit: Hit, context: Context) -> bool:
    """Among the hundreds of rules in a system prompt, one always looks a little like the line."""
    return (
        not context.is_background(hit.index) or hit.coverage >= _CLOSE_BY_WORDS or hit.similarity >= _CLOSE_BY_MEANING
    )


def _rank_by_meaning(matches: list[Match], context: Context, models: Models) -> None:
    prose = [
        index
        for index, passage in enumerate(context.passages)
        if passage.section != "code" and passage.words.terms and context.sources[index].origin != "tool"
    ][:_MOST_BY_PLACE]
    own = [index for index in prose if not context.is_background(index)]
    rules = [index for index in own if context.passages[index].section in ("rules", "decisions", "goal")]
    shortlists = []
    for match in matches:
        # Words cannot shortlist across languages.
        is_foreign = context.is_foreign(match.line.language) or (match.line.language != "en" and len(prose) > len(own))
        by_place = prose if is_foreign else own if len(own) <= _SMALL_CONTEXT else rules[:_MOST_RULES]
        shortlists.append(list(dict.fromkeys([*(hit.index for hit in match.hits), *by_place])))
    needed = sorted({index for shortlist in shortlists for index in shortlist})
    vectors = dict(zip(needed, models.embed([context.passages[index].text for index in needed]), strict=True))
    for match, shortlist, vector in zip(
        matches, shortlists, models.embed([m.line.sense.text for m in matches]), strict=True
    ):
        terms = match.line.sense.terms
        hits = [
            Hit(index, context.coverage(terms, context.passages[index].words.term_set), float(vectors[index] @ vector))
            for index in shortlist
        ]
        match.typical_similarity = float(np.median([hit.similarity for hit in hits])) if hits else 0.0
        match.hits = sorted(hits, key=lambda hit: -hit.similarity - _WORD_WEIGHT * hit.coverage)


def _relate(matches: list[Match], context: Context, models: Models) -> None:
    """Entailment is the costly step, so the runners-up are tried only where the best passage leaves doubt."""

    def ask(pairs: list[tuple[Match, Hit]]) -> None:
        texts = [(context.passages[hit.index].titled, match.line.sense.text) for match, hit in pairs]
        for (_, hit), relation in zip(pairs, models.relate(texts), strict=True):
            hit.relation = relation

    ask([(match, match.hits[0]) for match in matches])
    doubtful = [match for match in matches if _share(match.hits[0], 0) < _CLEARLY_KEPT]
    ask([(match, hit) for match in doubtful for hit in match.hits[1:_COMPARED] if hit.similarity + hit.coverage > _FAR])
    for match in doubtful:
        match.hits[:_COMPARED] = sorted(match.hits[:_COMPARED], key=_relevance, reverse=True)
    split = [match for match in doubtful if _may_be_split(match)]
    joined = [
        (" ".join(_joined(context, *sorted(hit.index for hit in match.hits[:2]))), match.line.sense.text)
        for match in split
    ]
    for match, relation in zip(split, models.relate(joined), strict=True):
        match.joint_relation = relation


def _share(hit: Hit, relation: int) -> float:
    return float(hit.relation[relation]) if hit.relation is not None else 0.0


def _relevance(hit: Hit) -> float:
    return -1.0 if hit.relation is None else 1 - _share(hit, 3) + 0.5 * _share(hit, 0) + 0.2 * hit.similarity


def _may_be_split(match: Match) -> bool:
    if len(match.hits) < 2 or _share(match.hits[0], 0) >= _CLEARLY_KEPT or match.hits[1].relation is None:
        return False
    first, second = match.hits[:2]
    return _share(second, 3) < 0.8 or abs(first.index - second.index) == 1


def _joined(context: Context, first: int, second: int) -> tuple[str, str]:
    return context.passages[first].titled, context.passages[second].text


def _align_words(matches: list[Match], context: Context, models: Models) -> None:
    """Word by word, so that one missing item shows where whole sentences look alike."""
    sides = [
        (match.line.sense.content[:30], [context.passages[hit.index].words.content[:40] for hit in match.hits[:2]])
        for match in matches
    ]
    vocabulary = sorted({word for own, others in sides for words in (own, *others) for word in words})
    vectors, rows = models.embed(vocabulary), {word: row for row, word in enumerate(vocabulary)}
    for match, (own, others) in zip(matches, sides, strict=True):
        if own and others[0]:
            table = (
                vectors[[rows[word] for word in own]] @ vectors[[rows[word] for words in others for word in words]].T
            )
            first = table[:, : len(others[0])]
            match.word_similarities = np.stack([first.max(axis=1), table.max(axis=1)])
            match.added_similarities = first.max(axis=0)
