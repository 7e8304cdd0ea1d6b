"""Walking a conversation's rows in order, to tell new messages from copies and to find each compaction."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from compaction_audit.agents.hermes.authors import is_fallback, is_rolling
from compaction_audit.agents.hermes.blocks import Block, LiveContext, Piece
from compaction_audit.core.trace import Compaction, ContextText, Message, Where


@dataclass(slots=True)
class History:
    """The messages and compactions that a replay found."""

    messages: list[Message] = field(default_factory=list)
    compactions: list[Compaction] = field(default_factory=list)
    gaps: list[int] = field(default_factory=list)
    """The rows of summaries whose compacted messages are not there."""
    tailless: list[int] = field(default_factory=list)
    """The rows of summaries whose tail repeats nothing. Rows before them were never stored, or are left out."""


def replay(pieces: list[Piece], read_result: Callable[[int], str], *, is_branch: bool) -> History:
    """Return the history that the pieces tell. `read_result` gives the text of a tool result by its row id."""
    return _Replay(pieces, read_result, is_branch).run()


@dataclass(slots=True, eq=False)
class _Draft:
    """A message, for as long as later rows can still add to it or undo it."""

    id: str
    piece: Piece
    text: str
    is_undone: bool = False
    stays: bool = False


@dataclass(slots=True)
class _Entry:
    """A piece of the live context: its latest copy, and where it was first written."""

    piece: Piece
    original: Piece
    draft: _Draft | None


class _Replay:
    def __init__(self, pieces: list[Piece], read_result: Callable[[int], str], is_branch: bool) -> None:
        self._pieces = pieces
        self._read_result = read_result
        self._is_branch = is_branch
        self._context = LiveContext(pieces)
        self._entries: list[_Entry] = []
        self._drafts: list[_Draft] = []
        self._results: dict[str | None, str] = {}
        self._history = History()
        self._last_archived = {piece.row.session: index for index, piece in enumerate(pieces) if piece.row.archived}
        self._last_block = -1

    def run(self) -> History:
        index = resume = 0
        while index < len(self._pieces):
            must_start = self._must_start_block(index)
            block = None
            if must_start or (index >= resume and self._may_start_block(index)) or self._is_summary_start(index):
                head = self._context.head_at(index)
                block = self._context.block_after(index, head) if head else None
                if head and not block:
                    block = self._repeated_summary(index, head.end)
                    # A conversation that repeats itself would otherwise be lined up again from every turn.
                    resume = index + (head.end - index) // 2
            if must_start and not block:
                block = self._context.forced_block(index)
            if block and (must_start or block.matches):
                self._apply(block)
                index = max(block.end, index)
                if index > block.start:
                    continue
            self._take(index)
            index += 1
        self._drop_undone(set())
        return self._finish()

    def _is_summary_start(self, index: int) -> bool:
        return self._pieces[index].is_summary and self._may_start_block(index)

    def _may_start_block(self, index: int) -> bool:
        """Whether a block can start here. It archives all rows before it, so none starts after a live row."""
        before = self._pieces[index - 1].row
        return index > 0 and not before.active and before is not self._pieces[index].row

    def _must_start_block(self, index: int) -> bool:
        """Whether a block has to start here: a continuation opens with one, as do live rows after archived ones."""
        before, row = self._pieces[index - 1].row, self._pieces[index].row
        if index == 0 or before.session != row.session:
            return index > 0
        return row.active and not before.active and self._last_block <= self._last_archived.get(row.session, -2)

    def _repeated_summary(self, start: int, end: int) -> Block | None:
        """Return the block around a summary in this range that repeats a live one, or None.

        A summariser can answer twice with the same text. That is a compaction if the rest is not all there.
        """
        for index in range(start, end):
            if self._pieces[index].is_summary:
                return self._context.block_around(start, index)
        return None

    def _take(self, index: int) -> None:
        """Add a piece that lies outside any block."""
        piece = self._pieces[index]
        if not piece.is_summary:
            self._add(_Entry(piece, piece, self._draft(piece)))
            return
        is_first = not self._history.compactions
        if is_first and self._is_branch:
            self._add(_Entry(piece, piece, None))
        elif is_first and self._last_block < 0 and (piece.role == "user" or index < 8 or is_rolling(piece.part.text)):
            # The rows that it stands for were deleted, or were never exported.
            self._history.gaps.append(piece.row.id)
            self._record(piece, piece.part.text, [("head", entry) for entry in self._entries])
            self._add(_Entry(piece, piece, None))
        elif piece.role == "user" and self._may_start_block(index):
            self._apply(Block(index, index + 1, index, {}, has_tail=False))
        else:
            # The user pasted a summary, or the model imitated one.
            quoted = replace(piece, is_summary=False, part=piece.part._replace(origin="host"))
            self._add(_Entry(piece, piece, self._draft(quoted)))

    def _apply(self, block: Block) -> None:
        """Replace the live context with a block, and record it as a compaction unless it only pruned."""
        self._last_block = block.start
        before = self._entries
        carried = set(block.matches.values())
        self._drop_undone(carried)
        entries: list[_Entry] = []
        after: list[tuple[Where, _Entry]] = []
        for index in range(block.start, block.end):
            piece = self._pieces[index]
            source = before[block.matches[index]] if index in block.matches and index != block.summary else None
            entry = _Entry(piece, source.original, source.draft) if source else _Entry(piece, piece, None)
            entries.append(entry)
            if index != block.summary and (source or piece.role != "user" or piece.is_summary):
                after.append(("head" if block.summary is not None and index < block.summary else "tail", entry))

        if block.summary is not None:
            summary = self._pieces[block.summary]
            self._record(summary, summary.part.text, after)
            if not block.has_tail:
                self._history.tailless.append(summary.row.id)
        elif any(_is_missed(entry) for place, entry in enumerate(before) if place not in carried):
            self._record(self._pieces[block.start], None, after)

        self._entries, self._context = [], LiveContext(self._pieces)
        for entry in entries:
            if entry.piece is entry.original and entry.piece.role == "user" and not entry.piece.is_summary:
                entry.draft = self._draft(entry.piece)
            self._add(entry)

    def _record(self, piece: Piece, summary: str | None, after: list[tuple[Where, _Entry]]) -> None:
        """Add a compaction, given the entries that are in context `after` it."""
        kept: dict[str, None] = {}
        context = []
        for where, entry in after:
            copy, original = entry.piece, entry.original
            if copy.is_summary:
                context.append(ContextText("older_summary", copy.part.text, original.row.id, "agent"))
            elif entry.draft and (copy.part.text, copy.digest) == (original.part.text, original.digest):
                entry.draft.stays = True
                kept[entry.draft.id] = None
            elif text := self._text(copy):
                context.append(ContextText(where, text, original.row.id, copy.part.origin))
        failed = summary is not None and is_fallback(summary)
        self._history.compactions.append(
            Compaction(
                index=len(self._history.compactions) + 1,
                at=piece.row.id,
                position=len(self._drafts),
                summary=summary,
                status="opaque" if summary is None else "failed" if failed else "ok",
                defect="fallback" if failed else None,
                kept=tuple(kept),
                context=tuple(context),
                time=piece.row.time,
                trigger="micro" if summary and piece.role == "assistant" and is_rolling(summary) else None,
            )
        )

    def _add(self, entry: _Entry) -> None:
        self._entries.append(entry)
        self._context.append(entry.piece)

    def _draft(self, piece: Piece) -> _Draft:
        last = self._drafts[-1] if self._drafts else None
        number = 0
        if last and last.piece.row is piece.row:
            compactions = self._history.compactions
            in_window = not compactions or compactions[-1].position < len(self._drafts)
            if in_window and last.piece.is_prompt and piece.is_prompt:
                # It only looked like joined rows, because it opens with the words of an earlier one.
                last.text += f"\n\n{piece.part.text}"
                return last
            number = int(last.id.partition(".")[2] or 0) + 1
        draft = _Draft(f"{piece.row.id}.{number}" if number else str(piece.row.id), piece, piece.part.text)
        self._drafts.append(draft)
        return draft

    def _drop_undone(self, carried: set[int]) -> None:
        for place, entry in enumerate(self._entries):
            if entry.draft and entry.piece.is_undone and place not in carried:
                entry.draft.is_undone = True

    def _text(self, piece: Piece) -> str:
        if piece.role != "tool":
            return piece.part.text
        if piece.digest not in self._results:
            self._results[piece.digest] = self._read_result(piece.row.id)
        return self._results[piece.digest]

    def _finish(self) -> History:
        history = self._history
        positions = [0]
        for draft in self._drafts:
            if not draft.is_undone:
                history.messages.append(self._message(draft))
            positions.append(len(history.messages))
        undone = {draft.id for draft in self._drafts if draft.is_undone}
        history.compactions = [
            replace(
                found, position=positions[found.position], kept=tuple(id_ for id_ in found.kept if id_ not in undone)
            )
            for found in history.compactions
        ]
        return history

    def _message(self, draft: _Draft) -> Message:
        piece = draft.piece
        return Message(
            id=draft.id,
            at=piece.row.id,
            role=piece.role,
            origin=piece.part.origin,
            text=self._text(piece) if piece.role == "tool" and draft.stays else draft.text,
            channel=piece.part.channel,
            answers=piece.part.answers,
            time=piece.row.time,
            tool_calls=piece.calls,
            tool_call_id=piece.call_id,
            size=piece.size,
            digest=piece.digest,
            is_error=piece.is_error,
        )


def _is_missed(entry: _Entry) -> bool:
    """Whether a block without a summary is more than pruning if it leaves this out."""
    return (entry.piece.is_prompt or entry.piece.is_summary) and not entry.piece.is_undone
