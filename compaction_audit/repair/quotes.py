"""Lines -> quotes that can stand alone: a line with the words around it that change what it means."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Literal

from compaction_audit.language import analyse, flatten
from compaction_audit.lines.answers import resolve
from compaction_audit.lines.candidates import question_before
from compaction_audit.lines.segment import Segment, segment
from compaction_audit.result import Line
from compaction_audit.trace import Trace

Author = Literal["pinned", "user", "agent"]

_AUTHORS: tuple[Author, ...] = ("pinned", "user", "agent")
_MOST_CORRECTIONS = 2
_MOST_EXCEPTIONS = 5


@dataclass(frozen=True)
class Quote:
    text: str
    author: Author
    place: tuple[int, int]
    """Which of the user's messages last held it, counted from 1, and where in that message."""
    binding: float = 0.0
    lead_in: str = ""
    """What introduces its list: "push to main" may stand under "Never do these:"."""
    exception: str = ""
    """The next sentences, where they open with "unless" or the like."""
    question: str | None = None
    choice: str | None = None
    corrections: tuple[Quote, ...] = ()
    """Later words that may take it back, though not surely enough to retire it. It never goes in without them."""


def quotes_of(lines: Iterable[Line], trace: Trace, *, retired: Iterable[Line], agent_decisions: bool) -> list[Quote]:
    """The quotes that may go back in, most binding first. Of two that bind alike, the later comes first."""
    speech = _Speech(trace, {(line.at, line.text) for line in retired})
    quotes = [
        speech.quote(line)
        for line in lines
        if line.retired_at is None
        and (line.pinned or line.origin == "user" or (line.origin == "agent" and agent_decisions))
    ]
    standing = filter(_stands_alone, quotes)
    return sorted(standing, key=lambda quote: (_AUTHORS.index(quote.author), -quote.binding, -quote.place[0]))


def _stands_alone(quote: Quote) -> bool:
    """Without its question, "yes, do it" would approve whatever the agent has in mind next."""
    return quote.author == "pinned" or bool(quote.question or quote.lead_in or analyse(quote.text).terms)


@dataclass(frozen=True)
class _Sentence:
    at: int
    place: tuple[int, int]
    segment: Segment
    exception: str

    def quote(self) -> Quote:
        return Quote(self.segment.text, "user", self.place, lead_in=self.segment.lead_in, exception=self.exception)


class _Speech:
    """All that the user wrote, by sentence."""

    def __init__(self, trace: Trace, retired: set[tuple[int | None, str]]) -> None:
        self._trace = trace
        self._positions = [position for position, message in enumerate(trace.messages) if message.origin == "user"]
        spoken = [trace.messages[position] for position in self._positions]
        self._places = [message.at for message in spoken]
        self._by_words: dict[str, list[_Sentence]] = defaultdict(list)
        self._revoking: list[_Sentence] = []
        for number, message in enumerate(spoken, start=1):
            for sentence in _sentences(message.at, number, segment(message.text)[0]):
                words = analyse(sentence.segment.text)
                self._by_words[words.flat].append(sentence)
                if words.has("revoke") and not words.has("once") and (message.at, words.text) not in retired:
                    self._revoking.append(sentence)

    def quote(self, line: Line) -> Quote:
        author: Author = "pinned" if line.pinned else "agent" if line.origin == "agent" else "user"
        said = self._sentence_of(line) if author != "agent" else None
        number = sum(at <= (line.at or 0) for at in self._places) if said is None else 0
        quote = said.quote() if said else Quote(line.text, author, (number, 0))
        return replace(
            quote,
            text=line.text,
            author=author,
            binding=line.binding,
            question=line.question or (self._question_for(said) if said else None),
            choice=_choice(line),
            corrections=self._corrections(line, quote.place) if author == "user" else (),
        )

    def _sentence_of(self, line: Line) -> _Sentence | None:
        """A restated rule is one line, but it stands where it was said last: it overrides what came in between."""
        same = self._by_words.get(flatten(line.text), [])
        first = next((sentence for sentence in same if sentence.at == line.at), None)
        if first is None or line.question:
            return first
        return [sentence for sentence in same if sentence.segment.lead_in == first.segment.lead_in][-1]

    def _question_for(self, said: _Sentence) -> str | None:
        """A message that opens with next to no words of its own answers the question before it."""
        if said.segment.start or len(analyse(said.segment.text).term_set) > 1:
            return None
        position = self._positions[said.place[0] - 1]
        answer = resolve("yes", self._trace.messages[position], question_before(self._trace, position))
        return answer.question if answer else None

    def _corrections(self, line: Line, place: tuple[int, int]) -> tuple[Quote, ...]:
        terms = analyse(line.meaning or line.text).term_set
        later = [
            sentence
            for sentence in self._revoking
            if sentence.place > place and len(terms & analyse(sentence.segment.text).term_set) >= max(1, len(terms) / 3)
        ]
        return tuple(sentence.quote() for sentence in later[-_MOST_CORRECTIONS:])


def _sentences(at: int, number: int, segments: Sequence[Segment]) -> Iterator[_Sentence]:
    for index, piece in enumerate(segments):
        following = takewhile(_is_exception, segments[index + 1 : index + 1 + _MOST_EXCEPTIONS])
        yield _Sentence(at, (number, piece.start), piece, " ".join(other.text for other in following))


def _is_exception(piece: Segment) -> bool:
    return analyse(piece.text).opens_with("exception")


def _choice(line: Line) -> str | None:
    """What a bare answer picked, where neither the question nor the answer says it."""
    if not line.meaning or line.meaning.startswith(f"{line.question} →"):
        return None
    choice = line.meaning.removesuffix(f". {line.text}")
    return None if choice in (line.question, line.text) else choice
