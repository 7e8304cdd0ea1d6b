"""Tell which lines say the same in other words."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from compaction_audit.language import Words, analyse
from compaction_audit.scoring.model import without_reason

_SHARED_TERMS = 0.6
_NEAR = 0.6
"""How close two embeddings are before the entailment model is asked."""
_ENTAILED = 0.5
_MOST_ASKED = 2
"""Of the earlier groups, for one line."""
_MOST_COMPARED = 400
"""Later lines are grouped by their words alone."""


def group_wordings(texts: Sequence[str], scorer: str) -> list[list[int]]:
    """Return the positions of the texts, in groups. A text joins the earliest that says the same.

    With the semantic scorer, the same may be said in quite other words, or in another language.
    """
    words = [without_reason(analyse(text)) for text in texts]
    groups: dict[int, list[int]] = {}
    holding: dict[str, list[int]] = defaultdict(list)
    for number, one in enumerate(words):
        near = sorted({first for term in one.term_set for first in holding[term]})
        first = next((first for first in near if _share_words(words[first], one)), number)
        groups.setdefault(first, []).append(number)
        for term in one.term_set if first == number else ():
            holding[term].append(number)
    if scorer == "semantic" and len(groups) > 1:
        _merge_by_meaning(groups, words)
    return [sorted(group) for group in groups.values()]


def _share_words(one: Words, other: Words) -> bool:
    these, those = _subject(one), _subject(other)
    shared = len(these & those) / len(these | those)
    is_swap = bool(these - those and those - these) and len(these) < 6
    is_alike = shared >= _SHARED_TERMS and not is_swap  # "Never push to main" is not "never push to staging".
    return is_alike and one.has("negation") == other.has("negation") and _agree_on_numbers(one, other)


def _subject(words: Words) -> frozenset[str]:
    """Return the terms without those that only give it force, like "never" and "ever"."""
    return analyse(words.topic).term_set or words.term_set


def _agree_on_numbers(one: Words, other: Words) -> bool:
    return not (one.numbers.lacking(other.numbers) and other.numbers.lacking(one.numbers))


def _merge_by_meaning(groups: dict[int, list[int]], words: Sequence[Words]) -> None:
    """Merge a group into an earlier one when each of their first lines entails the other."""
    from compaction_audit.scoring.offline.engines.semantic import RELATIONS, shared_models

    models, firsts = shared_models(), list(groups)[:_MOST_COMPARED]
    vectors = models.embed([words[first].text for first in firsts])
    closeness = vectors @ vectors.T
    pairs = [
        (firsts[earlier], firsts[later])
        for later in range(1, len(firsts))
        for earlier in closeness[later, :later].argsort()[::-1][:_MOST_ASKED]
        if closeness[later, earlier] >= _NEAR and _agree_on_numbers(words[firsts[earlier]], words[firsts[later]])
    ]
    if not pairs:
        return
    texts = [(words[earlier].text, words[later].text) for earlier, later in pairs]
    entailed = models.relate([*texts, *(pair[::-1] for pair in texts)])[:, RELATIONS.index("kept")]
    for number, (earlier, later) in enumerate(pairs):
        if min(entailed[number], entailed[number + len(pairs)]) >= _ENTAILED and {earlier, later} <= groups.keys():
            groups[earlier] += groups.pop(later)
