"""Two texts, cut into the pieces that they share and the pieces that they do not."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from rapidfuzz.distance import Indel

from compaction_audit.language import terms_of
from compaction_audit.report.text_page import clean

# Chinese and Japanese have no spaces. Quotes, stops and Markdown are no difference; `<=`, `%` and `--force` are.
_WITHOUT_SPACES = "\u3040-\u30ff\u3400-\u9fff"
_LETTERS = rf"(?:(?![{_WITHOUT_SPACES}])[^\W_]|[\u0300-\u036f])+"
_WORD = re.compile(rf"[{_WITHOUT_SPACES}]|(?:(?<!\w)--?)?{_LETTERS}(?:['’.,_]{_LETTERS})*|[<>=!]=|[<>=%$€£+≤≥≠]")
_SHARED_IN_ORDER = 0.5
_SHARED_AT_ALL = 0.25

Shared = tuple[set[int], set[int]]
"""For each text, the positions of the words that the other has too."""


class Piece(NamedTuple):
    text: str
    differs: bool = False


class Difference(NamedTuple):
    said: list[Piece]
    left: list[Piece]
    is_unrelated: bool = False
    """They share next to no word, as in a translation. No piece is marked."""


def whole(text: str, *, differs: bool = False) -> list[Piece]:
    return [Piece(clean(text), differs)]


def difference(said: str, left: str) -> Difference:
    """In order where the two are close, so that "A, not B" differs from "B, not A". A paraphrase goes by stems."""
    # Masked first: a secret that is cut into pieces would no longer be recognised.
    texts = clean(said), clean(left)
    words = [list(_WORD.finditer(text)) for text in texts]
    first, second = ([word[0].casefold().replace("’", "'") for word in side] for side in words)
    shortest = max(min(len(first), len(second)), 1)
    shared = _in_order(first, second)
    if len(shared[0]) < _SHARED_IN_ORDER * shortest:
        shared = _in_any_order(first, second)
    if len(shared[0]) < _SHARED_AT_ALL * shortest:
        return Difference([Piece(texts[0])], [Piece(texts[1])], is_unrelated=texts[0] != texts[1])
    return Difference(_pieces(texts[0], words[0], shared[0]), _pieces(texts[1], words[1], shared[1]))


def _in_order(first: Sequence[str], second: Sequence[str]) -> Shared:
    blocks = Indel.opcodes(first, second).as_matching_blocks()
    return (
        {block.a + step for block in blocks for step in range(block.size)},
        {block.b + step for block in blocks for step in range(block.size)},
    )


def _in_any_order(first: Sequence[str], second: Sequence[str]) -> Shared:
    stems = [[(word.isalpha() and terms_of(word)) or (word,) for word in side] for side in (first, second)]
    common = set(stems[0]) & set(stems[1])
    said, left = ({place for place, stem in enumerate(side) if stem in common} for side in stems)
    return said, left


def _pieces(text: str, words: Sequence[re.Match[str]], shared: set[int]) -> list[Piece]:
    pieces, done = [], 0
    for is_shared, run in groupby(range(len(words)), key=shared.__contains__):
        if not is_shared:
            places = list(run)
            start, end = words[places[0]].start(), words[places[-1]].end()
            pieces += [Piece(text[done:start]), Piece(text[start:end], True)]
            done = end
    return [piece for piece in (*pieces, Piece(text[done:])) if piece.text]
