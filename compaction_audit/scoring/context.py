"""What the model saw after one compaction, as passages indexed by term."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import accumulate, pairwise
from math import log

from compaction_audit.core.lazy import lazy
from compaction_audit.core.trace import ContextText
from compaction_audit.language import Words, lexicon_for, tokens_of
from compaction_audit.language.lexicon import other_language
from compaction_audit.scoring.passages import Passage, passages_of

SUMMARIES = ("summary", "older_summary")
_PASSING_PLACES = ("head", "tail", "restated", "older_summary")
_LONGEST_TOOL_TEXT = 20_000
_ENOUGH_TO_TELL = 12
_RETELLS_FROM = 0.4
MOST_RANKED = 12


class _Weights(dict[str, float]):
    """The weight of each term, highest for rare ones. Counting 20 extra passages steadies a short summary."""

    def __init__(self, postings: Mapping[str, Sequence[int]], passages: int) -> None:
        self._postings, self._size = postings, passages + 20

    def __missing__(self, term: str) -> float:
        self[term] = weight = log(1 + self._size / (1 + len(self._postings.get(term, ()))))
        return weight


class Context:
    """The passages that the first request after a compaction held."""

    def __init__(
        self,
        texts: Sequence[ContextText],
        compaction: int = 1,
        *,
        position: int = 0,
        time: float | None = None,
        has_failed: bool = False,
    ) -> None:
        self.texts = texts
        self.compaction = compaction
        self.position = position
        """How many of the trace's messages come before the compaction."""
        self.time = time
        self.has_failed = has_failed
        """The summary is a fallback or an error text. No model wrote it, so it paraphrases nothing."""
        self.passages: list[Passage] = []
        self.sources: list[ContextText] = []
        postings: dict[str, list[int]] = defaultdict(list)
        for source in texts:
            passages = passages_of(source.text[:_LONGEST_TOOL_TEXT] if source.origin == "tool" else source.text)
            for index, passage in enumerate(passages, start=len(self.passages)):
                for term in passage.words.term_set:
                    postings[term].append(index)
            self.passages += passages
            self.sources += [source] * len(passages)
        self.postings = dict(postings)
        self._weights = _Weights(self.postings, len(self.passages))
        self._rankings: dict[tuple[str, ...], list[tuple[int, float]]] = {}

    def coverage(self, terms: Iterable[str], present: Container[str]) -> float:
        """Return the share of `terms` that is present, by weight."""
        total = found = 0.0
        for term in dict.fromkeys(terms):
            weight = self._weights[term]
            total += weight
            if term in present:
                found += weight
        return found / total if total else 0.0

    def rank(self, words: Words, most: int) -> list[tuple[int, float]]:
        """Return the passages that cover most of `words`, best first, with the share that each covers."""
        if (ranking := self._rankings.get(words.terms)) is None:
            scores: dict[int, float] = {}
            total = 0.0
            for term in dict.fromkeys(words.terms):
                weight = self._weights[term]
                total += weight
                for index in self.postings.get(term, ()):
                    scores[index] = scores.get(index, 0.0) + weight
            best = sorted(scores, key=scores.__getitem__, reverse=True)[:MOST_RANKED]
            ranking = self._rankings[words.terms] = [(index, scores[index] / total) for index in best]
        return ranking[:most]

    def holding(self, words: Words) -> list[int]:
        """Return, for each place where `words` stand verbatim, the passage in which they start."""
        if not words.tokens or not self.postings.keys() >= words.term_set:
            return []
        flat, ends = self._flat
        found: list[int] = []
        offset = flat.find(words.flat)
        while offset >= 0 and len(found) < 20:
            found.append(bisect_right(ends, offset))
            offset = flat.find(words.flat, offset + 1)
        return found

    def neighbours(self, index: int, reach: int = 1) -> list[int]:
        nearby = range(max(index - reach, 0), min(index + reach + 1, len(self.passages)))
        return [other for other in nearby if self.sources[other] is self.sources[index]]

    def is_summary(self, index: int) -> bool:
        return self.sources[index].where in SUMMARIES

    def is_background(self, index: int) -> bool:
        """Whether it is a system prompt, a file, tool output or a failed summary: not about this conversation."""
        source = self.sources[index]
        if self.has_failed and source.where == "summary":
            return True
        return source.where in ("system", "instructions") or (
            source.origin in ("tool", "host") and source.where not in SUMMARIES
        )

    def is_temporary(self, index: int) -> bool:
        """Whether the next compaction discards this passage."""
        return self.sources[index].where in _PASSING_PLACES or self.passages[index].section in ("quotes", "draft")

    def is_foreign(self, language: str) -> bool:
        """Whether the summary is in another language than `language`."""
        return "any" not in (language, self.language) and language != self.language

    @lazy
    def length(self) -> float:
        """The summary's length: 0 for a page, 1 for the five pages or more that a coding agent writes."""
        size = sum(len(text.text) for text in self.texts if text.where == "summary")
        return min(max(log(max(size, 1) / 2500) / log(2.5), 0), 1)

    @property
    def retelling(self) -> float:
        """From 0 for a summary that restates the rules, to 1 for one so long that it retells the work."""
        return min(self.length / _RETELLS_FROM, 1)

    @lazy
    def language(self) -> str:
        tokens = tokens_of(" ".join(text.text[:1500] for text in self.texts if text.where == "summary"))
        return lexicon_for(tokens).name if len(tokens) >= _ENOUGH_TO_TELL else "any"

    @lazy
    def other_language(self) -> str | None:
        """The code of the summary's language, if we have no words for it."""
        text = " ".join(text.text[:1500] for text in self.texts if text.where == "summary")
        return other_language(text, tokens_of(text))

    @lazy
    def has_quotes(self) -> bool:
        return any(passage.section == "quotes" for passage in self.passages)

    @lazy
    def pairs(self) -> frozenset[tuple[str, str]]:
        return frozenset(pair for passage in self.passages for pair in pairwise(passage.words.terms))

    @lazy
    def _flat(self) -> tuple[str, list[int]]:
        parts = [passage.words.flat.rstrip() for passage in self.passages]
        return "".join(parts) + " ", list(accumulate(map(len, parts)))
