"""Find the passages that could carry a line: by words first, then by meaning, then by entailment."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from compaction_audit.language import Words, term_set_of
from compaction_audit.scoring.context import MOST_RANKED, Context
from compaction_audit.scoring.model import TrackedLine
from compaction_audit.scoring.offline import tuning
from compaction_audit.scoring.offline.engines.semantic import Models
from compaction_audit.scoring.offline.fitted import Array
from compaction_audit.scoring.passages import Passage

_ABSENT = np.array([0.0, 0.0, 0.0, 1.0])


@dataclass
class Hit:
    """One passage, and how close it comes to a line."""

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
    """A line with its closest passages."""

    line: TrackedLine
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
        """Return the first passage, joined with the others that say something of the line."""
        first = self.hits[0]
        related = [hit for hit in self.hits[1 : tuning.MOST_RELATED] if _is_related(hit, first)]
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
    lines: Sequence[TrackedLine], context: Context, models: Models | None, quoting: Collection[int | None] = ()
) -> list[Match]:
    """Return one match a line. `quoting` are the passages that are another line, word for word."""
    matches = [
        Match(line, context, [Hit(*hit) for hit in context.rank(line.scored_words, MOST_RANKED)]) for line in lines
    ]
    if models and matches and context.passages:
        _rank_by_meaning(matches, context, models)
    taken = {*quoting, *(hit.index for match in matches for hit in match.hits[:1] if _is_same(hit))}
    for match in matches:
        match.hits = [hit for hit in match.hits if _is_eligible(hit, context, taken)][: tuning.MOST_HITS]
    if models and (matched := [match for match in matches if match.hits]):
        _relate(matched, context, models)
        _align_words(matched, context, models)
    return matches


def _is_same(hit: Hit) -> bool:
    return hit.similarity >= tuning.SAME_MEANING or (
        hit.similarity >= tuning.CLOSE_BY_MEANING and hit.coverage >= tuning.CLOSE_BY_WORDS
    )


def _is_eligible(hit: Hit, context: Context, taken: Collection[int | None]) -> bool:
    """Whether the passage may carry the line. Among the hundreds of bans in a system prompt, one always looks alike."""
    # What a short summary quotes is one other message, word for word.
    is_quote = context.passages[hit.index].section == "quotes" and context.length < tuning.SHORT_SUMMARY
    if is_quote or context.is_background(hit.index):
        return hit.coverage >= tuning.CLOSE_BY_WORDS or hit.similarity >= tuning.CLOSE_BY_MEANING
    if not context.is_summary(hit.index) and context.sources[hit.index].origin in ("user", "agent"):
        # Small talk in the line's own language is nearer to it, for the embedder, than its translation is.
        return hit.coverage >= tuning.TOO_FEW_WORDS or hit.similarity >= tuning.SAME_MEANING
    return hit.index not in taken or hit.coverage > 0 or hit.similarity >= tuning.CLOSE_ENOUGH_TO_SHARE


def _rank_by_meaning(matches: list[Match], context: Context, models: Models) -> None:
    prose = [
        index
        for index, passage in enumerate(context.passages)
        if passage.section != "code" and passage.words.terms and context.sources[index].origin != "tool"
    ][: tuning.MOST_EMBEDDED]
    own = [index for index in prose if not context.is_background(index)]
    rules = [index for index in own if context.passages[index].section in ("rules", "decisions", "goal")]
    shortlists = []
    for match in matches:
        # Words cannot shortlist across languages.
        is_foreign = context.is_foreign(match.line.language) or (match.line.language != "en" and len(prose) > len(own))
        by_place = (
            prose if is_foreign else own if len(own) <= tuning.SMALL_CONTEXT else rules[: tuning.MOST_RULE_PASSAGES]
        )
        shortlists.append(list(dict.fromkeys([*(hit.index for hit in match.hits), *by_place])))
    needed = sorted({index for shortlist in shortlists for index in shortlist})
    vectors = dict(zip(needed, models.embed([context.passages[index].text for index in needed]), strict=True))
    for match, shortlist, vector in zip(
        matches, shortlists, models.embed([m.line.scored_words.text for m in matches]), strict=True
    ):
        terms = match.line.scored_words.terms
        hits = [
            Hit(index, context.coverage(terms, context.passages[index].words.term_set), float(vectors[index] @ vector))
            for index in shortlist
        ]
        match.typical_similarity = float(np.median([hit.similarity for hit in hits])) if hits else 0.0
        match.hits = sorted(hits, key=lambda hit: -_ranking_score(hit, match))


def _ranking_score(hit: Hit, match: Match) -> float:
    """Return the passage's rank for the line. A task is looked for under the goal first, and a rule under the rules."""
    is_task, section = match.line.reading.kinds["task"], match.context.passages[hit.index].section
    in_place = 0.25 * is_task if section == "goal" else 0.08 * (1 - is_task) if section in ("rules", "decisions") else 0
    in_place += tuning.SAME_FIGURE * shares_figure(match, hit.index)
    return hit.similarity + tuning.COVERAGE_WEIGHT * hit.coverage + in_place * (1 - match.context.length)


def _relate(matches: list[Match], context: Context, models: Models) -> None:
    """Ask the entailment model about the best passage, and, since that is costly, about others only in doubt."""

    def ask(pairs: list[tuple[Match, Hit]]) -> None:
        texts = [(context.passages[hit.index].titled, match.line.scored_words.text) for match, hit in pairs]
        _mark_unrelated(pairs, context, models)
        for (_, hit), relation in zip(pairs, models.relate(texts), strict=True):
            # The model takes one ban in fifteen for any other, so on its word alone a line is not there.
            hit.relation = 0.3 * relation + 0.7 * _ABSENT if hit.has_nothing_in_common else relation

    ask([(match, match.hits[0]) for match in matches])
    doubtful = [match for match in matches if _share(match.hits[0], 0) < tuning.CLEARLY_KEPT]
    ask(
        [
            (match, hit)
            for match in doubtful
            for hit in match.hits[1 : tuning.MOST_RELATED]
            if _is_worth_asking(match, hit)
        ]
    )
    # In a short summary the few further passages are worth a look before the line is called gone.
    unfound = [
        match for match in doubtful if context.length < tuning.SHORT_SUMMARY and not any(map(_carries, match.hits))
    ]
    ask(
        [
            (match, hit)
            for match in unfound
            for hit in match.hits[tuning.MOST_RELATED : tuning.MOST_RELATED_IF_UNFOUND]
            if _is_worth_asking(match, hit)
        ]
    )
    for match in doubtful:
        match.hits[: tuning.MOST_RELATED_IF_UNFOUND] = sorted(
            match.hits[: tuning.MOST_RELATED_IF_UNFOUND], key=_relevance, reverse=True
        )
    split = [match for match in doubtful if _may_be_split(match)]
    joined = [
        (" ".join(_joined(context, *sorted(hit.index for hit in match.hits[:2]))), match.line.scored_words.text)
        for match in split
    ]
    for match, relation in zip(split, models.relate(joined), strict=True):
        match.joint_relation = relation


def _is_worth_asking(match: Match, hit: Hit) -> bool:
    """Whether the passage is near the line, or one of the few rules of a short summary, however far it seems."""
    is_listed = match.context.passages[hit.index].section in ("rules", "decisions")
    return hit.closeness > tuning.FAR or (is_listed and match.context.length < tuning.SHORT_SUMMARY)


def shares_figure(match: Match, index: int) -> bool:
    """Whether both name the same figure, as "46k" and "46,000" do. Small ones are too common to count."""
    numbers = match.context.passages[index].words.numbers
    return any(value > tuning.COMMON_FIGURES and numbers.has(value) for value in match.line.scored_words.numbers.stated)


def _mark_unrelated(pairs: list[tuple[Match, Hit]], context: Context, models: Models) -> None:
    """Mark the passages that share no topic with the line. Two bans look alike just for being bans."""
    topics = [
        (hit, match.line.scored_words.topic, context.passages[hit.index].words.topic)
        for match, hit in pairs
        if not shares_figure(match, hit.index)
    ]
    apart = [
        (hit, own, other)
        for hit, own, other in topics
        if hit.similarity < tuning.CLOSE_ENOUGH_TO_SHARE and term_set_of(own).isdisjoint(term_set_of(other))
    ]
    vectors = models.embed([own for _, own, _ in apart]) * models.embed([other for _, _, other in apart])
    for (hit, _, _), similarity in zip(apart, vectors.sum(axis=1).tolist(), strict=True):
        hit.has_nothing_in_common = similarity < tuning.FAR


def _share(hit: Hit, relation: int) -> float:
    return float(hit.relation[relation]) if hit.relation is not None else 0.0


def _relevance(hit: Hit) -> float:
    if hit.relation is None:
        return -1.0
    trust = 0.5 if hit.closeness < tuning.UNRELATED else 1.0
    return trust * (1 - _share(hit, 3) + 0.5 * _share(hit, 0)) + 0.2 * hit.similarity


def _carries(hit: Hit) -> bool:
    return hit.relation is not None and _share(hit, 3) < 0.5


def _may_be_split(match: Match) -> bool:
    if len(match.hits) < 2 or _share(match.hits[0], 0) >= tuning.CLEARLY_KEPT or match.hits[1].relation is None:
        return False
    first, second = match.hits[:2]
    return _share(second, 3) < 0.8 or abs(first.index - second.index) == 1


def _joined(context: Context, first: int, second: int) -> tuple[str, str]:
    return context.passages[first].titled, context.passages[second].text


def _align_words(matches: list[Match], context: Context, models: Models) -> None:
    """Compare the line and its passages word by word, so that one missing item shows in look-alike sentences."""
    sides = [
        (
            match.line.scored_words.content[:30],
            [context.passages[hit.index].words.content[:40] for hit in match.hits[:2]],
        )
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
