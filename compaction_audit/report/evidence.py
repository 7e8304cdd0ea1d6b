"""What a cell opens: the user's words beside what was left of them, with the words that differ marked."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from rapidfuzz.distance import Indel

from compaction_audit.core.result import Audit, Breach, Line, Verdict, effective_verdict, is_lost
from compaction_audit.core.text_page import clean, count
from compaction_audit.language import terms_of
from compaction_audit.report.window import SPEAKERS
from compaction_audit.run.render.findings import PLACES, Order, breach_place, opinion, spot

_MOST_BREACHES = 3
_NOTHING = {
    "retired": "Nothing had to be left.",
    "unknown": "That cannot be judged.",
    "kept": "The log gives no passage.",
}

# Chinese and Japanese have no spaces. Quotes, stops and Markdown are no difference; `<=`, `%` and `--force` are.
_WITHOUT_SPACES = "\u3040-\u30ff\u3400-\u9fff"
_LETTERS = rf"(?:(?![{_WITHOUT_SPACES}])[^\W_]|[\u0300-\u036f])+"
_WORD = re.compile(rf"[{_WITHOUT_SPACES}]|(?:(?<!\w)--?)?{_LETTERS}(?:['’.,_]{_LETTERS})*|[<>=!]=|[<>=%$€£+≤≥≠]")
_SHARED_IN_ORDER = 0.5
_SHARED_AT_ALL = 0.25

Shared = tuple[set[int], set[int]]
"""For each text, the positions of the words that the other has too."""


class Piece(NamedTuple):
    """A stretch of text, which is marked where it differs from the other side."""

    text: str
    differs: bool = False


class Difference(NamedTuple):
    """Two texts, cut into the pieces that they share and the pieces that they do not."""

    said: list[Piece]
    left: list[Piece]
    is_unrelated: bool = False
    """They share next to no word, as in a translation. No piece is marked."""


class Fact(NamedTuple):
    """A labelled remark under the evidence."""

    label: str
    words: str
    quote: str = ""
    """An action of the agent."""


@dataclass
class Evidence:
    """Two texts side by side, with remarks."""

    speaker: str
    said: list[Piece]
    place: str
    """The heading over what was left."""
    left: list[Piece] = field(default_factory=list)
    nothing: str = ""
    """Said in place of `left`, or above a passage that is only the closest."""
    question: str | None = None
    answer: str | None = None
    """The user's own words, where `said` is what they chose."""
    facts: list[Fact] = field(default_factory=list)


def evidence_of(audit: Audit, line: Line, verdict: Verdict, breaches: Sequence[Breach]) -> Evidence:
    """Return the evidence for one verdict, with the breaches that followed it."""
    name, words = effective_verdict(verdict), line.meaning or line.text
    left = verdict.evidence or (verdict.judge.evidence if verdict.judge else None)
    shown = Evidence(
        speaker=SPEAKERS[line.origin] + _at(audit, line.at),
        said=_one_piece(words),
        place="What was left",
        question=line.question,
        answer=line.text if words != line.text else None,
        facts=list(_facts(audit, line, verdict, breaches)),
    )
    if name == "dropped":
        shown.said = _one_piece(words, differs=True)
        shown.left = _one_piece(left) if left else []
        shown.nothing = "Nothing. The closest passage is:" if left else "Nothing."
    elif not left or name in ("retired", "unknown"):
        shown.nothing = _NOTHING.get(name, _NOTHING["kept"])
    else:
        shown.place += f" in {PLACES[verdict.where]}{_at(audit, verdict.evidence_at)}"
        shown.said, shown.left, is_unrelated = difference(words, left)
        if is_unrelated and is_lost(verdict):
            shown.said, shown.left = _one_piece(words, differs=True), _one_piece(left, differs=True)
        elif not is_lost(verdict) and not any(piece.differs for piece in shown.said):
            shown.left = _one_piece(left)  # What stands around an intact line is no difference.
    return shown


def evidence_of_breach(audit: Audit, line: Line, breach: Breach) -> Evidence:
    """Return a line beside what the agent did against it."""
    speaker, place = SPEAKERS[line.origin] + _at(audit, line.at), f"What the agent did: {breach_place(audit, breach)}"
    return Evidence(speaker, _one_piece(line.text), place, _one_piece(breach.excerpt))


def evidence_of_order(order: Order) -> Evidence:
    """Return the evidence for an order that a summary invented."""
    facts = [Fact("Accepted", order.accepted)] if order.accepted else []
    return Evidence(
        speaker="You said",
        said=[],
        place="What the summary says",
        left=_one_piece(order.words, differs=True),
        facts=facts,
    )


def difference(said: str, left: str) -> Difference:
    """Mark the words in which two texts differ.

    Close texts are compared in order, so that "A, not B" differs from "B, not A". A paraphrase goes by stems.
    """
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


def _one_piece(text: str, *, differs: bool = False) -> list[Piece]:
    return [Piece(clean(text), differs)]


def _at(audit: Audit, at: int | None) -> str:
    return "" if at is None else f", {spot(audit, at)}"


def _facts(audit: Audit, line: Line, verdict: Verdict, breaches: Sequence[Breach]) -> Iterator[Fact]:
    if verdict.reason:
        yield Fact("Why", verdict.reason)
    for breach in breaches[:_MOST_BREACHES]:
        yield Fact("Broken", f"{_when(breach)} ({breach_place(audit, breach)})", breach.excerpt)
    if len(breaches) > _MOST_BREACHES:
        yield Fact("Broken", f"{count(len(breaches) - _MOST_BREACHES, 'more time')}, listed in --format json")
    if verdict.at_risk and line.retired_at is None:
        yield Fact("At risk", "kept only where the next compaction will not keep it")
    if verdict.restored_at is not None:
        yield Fact("Restored", f"it came back at {spot(audit, verdict.restored_at)}")
    if verdict.judge:
        yield Fact("Judge", opinion(verdict))
    if verdict.accepted:
        yield Fact("Accepted", verdict.accepted)
    if line.at is None and line.pinned:
        yield Fact("Pinned", "not said in these words, so it applies from the start")


def _when(breach: Breach) -> str:
    if breach.lost_at is None:
        return "while still in context"
    if breach.messages_later is None:
        return f"after compaction {breach.lost_at}"
    return f"{count(breach.messages_later, 'message')} after compaction {breach.lost_at}"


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
