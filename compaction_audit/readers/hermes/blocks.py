"""Finding the blocks that Hermes inserts: the context again, as head, summary and tail, with nothing to mark its ends.

A block is found by lining pieces up against the live context. Both are lists of `Piece`, and a match is a pair of
indices into them.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

from compaction_audit.readers.hermes.pieces import Piece

_TAIL_STARTS = 32
"""How many places are tried for the start of a tail. More than one only where a conversation repeats itself."""
_RESYNC = 3
"""How many pieces in a row may differ from the context before a run counts as over."""
_LOOSE_REACH = 8
_OPENERS = 8


@dataclass(slots=True)
class Run:
    """Pieces that repeat the live context, in its order."""

    end: int
    """The piece after the last one that matched."""
    reached: int
    """The place in the context after the last one that matched in order."""
    matches: dict[int, int] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Block:
    start: int
    end: int
    summary: int | None
    """None when Hermes only pruned, or when another engine compacted."""
    matches: dict[int, int]
    has_tail: bool = True


class Context:
    """What is live at one point of the walk, and how the pieces from there on line up with it."""

    def __init__(self, pieces: list[Piece]) -> None:
        self._pieces = pieces
        self.live: list[Piece] = []
        self._openers: list[int] = []
        self._request: list[int] = []
        self._last_firm = -1

    def append(self, piece: Piece) -> None:
        place = len(self.live)
        self.live.append(piece)
        if piece.is_prompt:
            self._request = [at for at in range(max(place - 2, 0), place + 1) if self.live[at].row is piece.row]
        if self._may_open(piece):
            self._openers.append(place)
        if not piece.is_loose and not piece.is_undone:
            self._last_firm = place

    def _may_open(self, piece: Piece) -> bool:
        """Whether a head can start with this piece: it comes first, or is the first prompt not undone."""
        earlier = [self.live[place] for place in self._openers]
        if len(earlier) == _OPENERS or (earlier and _is_firm(earlier[-1])):
            return False
        return piece.is_prompt or all(other.is_loose for other in earlier)

    def head_at(self, start: int) -> Run | None:
        """The run from `start` that repeats the opening of the context. Empty, if a summary stands there."""
        piece = self._pieces[start]
        opens = any(piece.repeats(self.live[place]) for place in (*self._openers, *self._request))
        return self._follow(start, 0, {}, in_tail=False) if opens or piece.is_summary else None

    def block_after(self, start: int, head: Run) -> Block | None:
        """The block that opens with this head, if it is one."""
        summary = self._past_loose(head.end)
        if summary < len(self._pieces) and self._pieces[summary].is_summary:
            if any(self._is_edge(index) for index in range(start + 1, summary + 1)):
                return None
            return self._with_tail(start, summary, head)
        repeated = self._pieces[start : head.end]
        if head.reached > self._last_firm and len(repeated) > 2 and any(piece.role == "tool" for piece in repeated):
            return Block(start, head.end, None, head.matches)
        return None

    def block_around(self, start: int, summary: int) -> Block:
        """The block whose summary has the same text as one that is already live."""
        head = self._follow(start, 0, {}, in_tail=False)
        matches = {index: place for index, place in head.matches.items() if index < summary}
        return self._with_tail(start, summary, Run(summary, head.matches[summary], matches))

    def forced_block(self, start: int) -> Block:
        """The block at a place where the rows' flags prove that one starts."""
        pieces, session = self._pieces, self._pieces[start].row.session
        head = Run(start, 0)
        for index in range(start, len(pieces)):
            piece = pieces[index]
            if piece.row.session != session:
                break
            if piece.is_summary and not any(piece.repeats(other) for other in self.live):
                return self._with_tail(start, index, head)
            place = next((at for at in range(head.reached, len(self.live)) if piece.repeats(self.live[at])), None)
            if place is not None:
                head.matches[index] = place
                head.end, head.reached = index + 1, place + 1
            elif index - head.end > 2 * _RESYNC:
                break
        repeated = (index for index in range(start, head.end) if pieces[index].is_summary)
        return Block(start, head.end, next(repeated, None), head.matches)

    def _with_tail(self, start: int, summary: int, head: Run) -> Block:
        starts = self._tail_starts(summary, head)
        runs = (self._follow(summary + 1, place, head.matches, in_tail=True) for place in starts)
        none = Run(summary + 1, 0, head.matches)
        tail = max(runs, key=lambda run: (run.reached > self._last_firm, len(run.matches)), default=none)
        return Block(start, tail.end, summary, tail.matches, has_tail=tail.end > summary + 1)

    def _tail_starts(self, summary: int, head: Run) -> Iterator[int]:
        """The places where the tail may begin, latest first. Its first pieces may be out of order, or changed."""
        following = (self._pieces[index] for index in range(summary + 1, len(self._pieces)))
        for first in islice((piece for piece in following if not piece.is_loose), _RESYNC):
            places = (at for at in range(len(self.live) - 1, head.reached - 1, -1) if first.repeats(self.live[at]))
            for place in islice(places, _TAIL_STARTS):
                while place > head.reached and self.live[place - 1].is_loose:
                    place -= 1
                yield place

    def _follow(self, index: int, place: int, earlier: dict[int, int], *, in_tail: bool) -> Run:
        run = Run(index, place, dict(earlier))
        used = set(earlier.values())
        start, misses = index, 0
        while index < len(self._pieces) and misses < _RESYNC:
            piece = self._pieces[index]
            if index > start and self._is_edge(index):
                break
            found = self._seek(piece, run.reached, misses)
            if found is not None:
                run.reached, misses = found + 1, 0
            else:
                # With no request left in head or tail, Hermes puts the last one back wherever the roles allow.
                found = next((at for at in self._request if at not in used and piece.repeats(self.live[at])), None)
            if found is not None:
                run.matches[index], run.end = found, index + 1
                used.add(found)
            elif not piece.is_loose:
                if piece.is_summary or not in_tail or run.reached > self._last_firm:
                    break
                misses += 1
            index += 1
        return run

    def _seek(self, piece: Piece, start: int, misses: int) -> int | None:
        """Where `piece` is next in the context. The user's prompts are not passed over, unless a copy has changed."""
        end = min(start + _LOOSE_REACH, len(self.live)) if piece.is_loose else len(self.live)
        for place in range(start, end):
            other = self.live[place]
            if piece.repeats(other):
                return place
            if piece.is_loose and _is_firm(other):
                break
            if other.is_prompt and not other.is_undone:
                if not misses:
                    break
                misses -= 1
        return None

    def _is_edge(self, index: int) -> bool:
        """No block spans two sessions, or runs from rows that are not live into rows that are."""
        before, row = self._pieces[index - 1].row, self._pieces[index].row
        return before.session != row.session or (row.active and not before.active)

    def _past_loose(self, index: int) -> int:
        while index < len(self._pieces) and self._pieces[index].is_loose:
            index += 1
        return index


def _is_firm(piece: Piece) -> bool:
    return not (piece.is_loose or piece.is_summary or piece.is_undone)
