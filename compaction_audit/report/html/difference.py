"""Two texts, cut into the pieces that they share and the pieces that they do not."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from rapidfuzz.distance import Indel

from compaction_audit.report.text_page import clean

# Chinese and Japanese have no spaces. Quotes, stops and Markdown are no difference; `<=`, `%` and `--force` are.
_WITHOUT_SPACES = "\u3040-\u30ff\u3400-\u9fff"
_LETTERS = rf"(?:(?![{_WITHOUT_SPACES}])[^\W_])+"
_WORD = re.compile(rf"[{_WITHOUT_SPACES}]|(?:(?<!\w)--?)?{_LETTERS}(?:['’.,_]{_LETTERS})*|[<>=!]=|[<>=%$€£+≤≥≠]")
_LEAST_SHARED = 0.3
_LONGEST_FILLER = 3


class Piece(NamedTuple):
    text: str
    differs: bool = False


class Difference(NamedTuple):
    said: list[Piece]
    left: list[Piece]
    is_reworded: bool
    """They share so few words that marking the rest would show nothing. No piece is marked."""


def whole(text: str, *, differs: bool = False) -> list[Piece]:
    return [Piece(clean(text), differs)]


def difference(said: str, left: str) -> Difference:
    """Word by word and in order, so that "A, not B" differs from "B, not A"."""
    # Masked first: a secret that is cut into pieces would no longer be recognised.
    texts = clean(said), clean(left)
    words = [list(_WORD.finditer(text)) for text in texts]
    first, second = ([word[0].casefold().replace("’", "'") for word in side] for side in words)
    blocks = [block for block in Indel.opcodes(first, second).as_matching_blocks() if block.size]
    if sum(block.size for block in blocks) < _LEAST_SHARED * min(len(first), len(second)) or not blocks:
        return Difference([Piece(texts[0])], [Piece(texts[1])], is_reworded=texts[0] != texts[1])
    shared = (
        {block.a + step for block in blocks for step in range(block.size)},
        {block.b + step for block in blocks for step in range(block.size)},
    )
    # A lone "the" or "to" that the two happen to share would cut one change into two.
    for block in blocks:
        is_lone = block.size == 1 and len(first[block.a]) <= _LONGEST_FILLER and first[block.a].isalpha()
        if is_lone and _is_amid_changes(block.a, shared[0], first) and _is_amid_changes(block.b, shared[1], second):
            shared[0].remove(block.a)
            shared[1].remove(block.b)
    return Difference(_pieces(texts[0], words[0], shared[0]), _pieces(texts[1], words[1], shared[1]), False)


def _is_amid_changes(place: int, shared: set[int], words: Sequence[str]) -> bool:
    return all(0 <= near < len(words) and near not in shared for near in (place - 2, place - 1, place + 1, place + 2))


def _pieces(text: str, words: Sequence[re.Match[str]], shared: set[int]) -> list[Piece]:
    pieces, done = [], 0
    for is_shared, run in groupby(range(len(words)), key=shared.__contains__):
        if not is_shared:
            places = list(run)
            start, end = words[places[0]].start(), words[places[-1]].end()
            pieces += [Piece(text[done:start]), Piece(text[start:end], True)]
            done = end
    return [piece for piece in (*pieces, Piece(text[done:])) if piece.text]
