"""Find the passages that could carry a line: by words first, then by meaning, then by entailment."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from compaction_audit.language import Words, term_set_of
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
_CLOSE_TO_SHARE = 0.45
_SAME = 0.8
_UNRELATED = 0.3
_SEARCHED = 6
_SHORT = 0.3
_ABSENT = np.array([0.0, 0.0, 0.0, 1.0])
_WORD_WEIGHT = 0.5


@dataclass
class Hit:
    index: int
    coverage: float
    similarity: float = 0.0
    relation: Array | None = None
    """The probabilities of kept, weakened, altered and absent."""
    has_nothing_in_common: bool = False
    """It shares neither a word nor its topic with the line."""

    @property
    def closeness(self) -> float:
        return self.similarity + self.coverage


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


def match_lines(
    lines: Sequence[Tracked], context: Context, models: Models | None, quoting: Collection[int] = ()
) -> list[Match]:
    """`quoting` are the passages that are another line, word for word."""
    matches = [Match(line, context, [Hit(*hit) for hit in context.rank(line.sense, MOST_RANKED)]) for line in lines]
    if models and matches and context.passages:
        _rank_by_meaning(matches, context, models)
    taken = {*quoting, *(hit.index for match in matches for hit in match.hits[:1] if _is_same(hit))}
    for match in matches:
        match.hits = [hit for hit in match.hits if _is_eligible(hit, context, taken)][:_BY_WORDS]
    if models and (matched := [match for match in matches if match.hits]):
        _relate(matched, context, models)
        _align_words(matched, context, models)
    return matches


def _is_same(hit: Hit) -> bool:
    return hit.similarity >= _SAME or (hit.similarity >= _CLOSE_BY_MEANING and hit.coverage >= _CLOSE_BY_WORDS)


def _is_eligible(hit: Hit, context: Context, taken: Collection[int]) -> bool:
    """One ban looks a little like any other, and among the hundreds in a system prompt one always does."""
    # What a short summary quotes is one other message, word for word.
    is_quote = context.passages[hit.index].section == "quotes" and context.length < _SHORT
    if is_quote or context.is_background(hit.index):
        return hit.coverage >= _CLOSE_BY_WORDS or hit.similarity >= _CLOSE_BY_MEANING
    return hit.index not in taken or hit.coverage > 0 or hit.similarity >= _CLOSE_TO_SHARE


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
        match.hits = sorted(hits, key=lambda hit: -_promise(hit, match))


def _promise(hit: Hit, match: Match) -> float:
    """A task is looked for under the goal first, and a rule under the rules."""
    is_task, section = match.line.reading.kinds["task"], match.context.passages[hit.index].section
    in_place = 0.25 * is_task if section == "goal" else 0.08 * (1 - is_task) if section in ("rules", "decisions") else 0
    return hit.similarity + _WORD_WEIGHT * hit.coverage + in_place * (1 - match.context.length)


def _relate(matches: list[Match], context: Context, models: Models) -> None:
    """Entailment is the costly step, so the runners-up are tried only where the best passage leaves doubt."""

    def ask(pairs: list[tuple[Match, Hit]]) -> None:
        texts = [(context.passages[hit.index].titled, match.line.sense.text) for match, hit in pairs]
        _mark_strangers(pairs, context, models)
        for (_, hit), relation in zip(pairs, models.relate(texts), strict=True):
            # The model takes one ban in fifteen for any other, so on its word alone a line is not there.
            hit.relation = 0.3 * relation + 0.7 * _ABSENT if hit.has_nothing_in_common else relation

    ask([(match, match.hits[0]) for match in matches])
    doubtful = [match for match in matches if _share(match.hits[0], 0) < _CLEARLY_KEPT]
    ask([(match, hit) for match in doubtful for hit in match.hits[1:_COMPARED] if hit.closeness > _FAR])
    # In a short summary the few further passages are worth a look before the line is called gone.
    unfound = [match for match in doubtful if context.length < _SHORT and not any(map(_carries, match.hits))]
    ask([(match, hit) for match in unfound for hit in match.hits[_COMPARED:_SEARCHED] if hit.closeness > _FAR])
    for match in doubtful:
        match.hits[:_SEARCHED] = sorted(match.hits[:_SEARCHED], key=_relevance, reverse=True)
    split = [match for match in doubtful if _may_be_split(match)]
    joined = [
        (" ".join(_joined(context, *sorted(hit.index for hit in match.hits[:2]))), match.line.sense.text)
        for match in split
    ]
    for match, relation in zip(split, models.relate(joined), strict=True):
        match.joint_relation = relation


def _mark_strangers(pairs: list[tuple[Match, Hit]], context: Context, models: Models) -> None:
    """Two bans are alike for being bans, so their topics are compared as well."""
    topics = [(hit, match.line.sense.topic, context.passages[hit.index].words.topic) for match, hit in pairs]
    apart = [
        (hit, own, other)
        for hit, own, other in topics
        if hit.similarity < _CLOSE_TO_SHARE and term_set_of(own).isdisjoint(term_set_of(other))
    ]
    vectors = models.embed([own for _, own, _ in apart]) * models.embed([other for _, _, other in apart])
    for (hit, _, _), similarity in zip(apart, vectors.sum(axis=1).tolist(), strict=True):
        hit.has_nothing_in_common = min(hit.similarity, similarity) < _FAR


def _share(hit: Hit, relation: int) -> float:
    return float(hit.relation[relation]) if hit.relation is not None else 0.0


def _relevance(hit: Hit) -> float:
    if hit.relation is None:
        return -1.0
    trust = 0.5 if hit.closeness < _UNRELATED else 1.0
    return trust * (1 - _share(hit, 3) + 0.5 * _share(hit, 0)) + 0.2 * hit.similarity


def _carries(hit: Hit) -> bool:
    return hit.relation is not None and _share(hit, 3) < 0.5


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
