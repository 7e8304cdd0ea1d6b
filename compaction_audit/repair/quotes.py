"""Choose the lines that go back in, and quote each with the words around it that change what it means."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from compaction_audit.core.result import Audit, Line, is_lost
from compaction_audit.core.trace import Trace
from compaction_audit.gate.probes import Probe
from compaction_audit.language import Words, analyse, flatten, terms_of
from compaction_audit.repair.block import Author, Quote
from compaction_audit.scoring.answers import resolve
from compaction_audit.scoring.assess import find_lines
from compaction_audit.scoring.candidates import question_before
from compaction_audit.scoring.scorer import Scorer
from compaction_audit.scoring.segment import Segment, segment

_AUTHORS: tuple[Author, ...] = ("pinned", "user", "agent")
_MOST_CORRECTIONS = 2
_MOST_EXCEPTIONS = 5
_CLAUSE_END = re.compile(r"[,;.!]\s|\s[-–—]\s")


def lost_quotes(audit: Audit, trace: Trace, *, agent_decisions: bool) -> list[Quote]:
    """Return the live lines that the agent lacks now, may lack, or will lack after the next compaction."""
    retired = [line for line in audit.lines if line.retired_at is not None]
    return quotes_of(filter(_may_be_missing, audit.lines), trace, retired=retired, agent_decisions=agent_decisions)


def live_quotes(
    trace: Trace,
    scorer: Scorer,
    probes: Sequence[Probe],
    *,
    only_probes: bool,
    agent_decisions: bool,
    is_wanted: Callable[[Line], bool] = bool,
) -> list[Quote]:
    """Return the wanted live lines of every window, whatever the summaries kept."""
    lines = find_lines(trace, scorer, probes=probes, search="none" if only_probes else "normal")
    if not only_probes:
        # A search of its own, so that the doubtful lines cannot change which of the others are retired.
        known = {(line.at, line.text) for line in lines}
        wider = find_lines(trace, scorer, probes=probes, search="wide")
        lines += [line for line in wider if (line.at, line.text) not in known and _is_harmless(line)]
    retired = [line for line in lines if line.retired_at is not None]
    return quotes_of(filter(is_wanted, lines), trace, retired=retired, agent_decisions=agent_decisions)


def with_pins(probes: Sequence[Probe], pins: Sequence[str], trace: Trace) -> tuple[Probe, ...]:
    """Return the probes with each `--pin` scoped to this conversation: in a store it applies only where it was said."""
    given = {Probe(text=pin) for pin in pins}
    return tuple(Probe(text=probe.text, session=trace.session) if probe in given else probe for probe in probes)


def quotes_of(lines: Iterable[Line], trace: Trace, *, retired: Iterable[Line], agent_decisions: bool) -> list[Quote]:
    """Return the quotes that may go back in, most binding first. Of two that bind alike, the later comes first."""
    speech = _Speech(trace, {(line.at, line.text) for line in retired})
    quotes = [
        speech.quote(line)
        for line in lines
        if line.retired_at is None
        and (line.pinned or line.origin == "user" or (line.origin == "agent" and agent_decisions))
    ]
    standing = filter(_stands_alone, quotes)
    return sorted(standing, key=lambda quote: (_AUTHORS.index(quote.author), -quote.binding, -quote.place[0]))


def as_rules(lines: Sequence[Line], trace: Trace) -> list[str]:
    """Return lines as the texts of rules: a bare answer as what it chose, an item with what introduces its list."""
    speech = _Speech(trace, set()) if lines else None
    return [line.meaning or _as_rule(speech.quote(line)) for line in lines if speech]


def _as_rule(quote: Quote) -> str:
    needs_lead_in = analyse(quote.lead_in).has("negation") or analyse(quote.lead_in).has("condition")
    lead_in = f"{quote.lead_in.rstrip(':')}:" if needs_lead_in else ""
    return f"{lead_in} {quote.opening}{quote.text} {quote.exception}".strip()


def _stands_alone(quote: Quote) -> bool:
    """Whether it says something by itself. A bare "yes, do it" would approve whatever the agent plans next."""
    if quote.author == "pinned" or quote.question or quote.lead_in:
        return True
    text = quote.opening + quote.text
    return _names_something(analyse(text)) and not _points_back(text)


def _names_something(words: Words) -> bool:
    """Whether it has more than the words of "sorry, let's keep going"."""
    empty = (phrase for cue in ("errand", "imperative", "chat") for _, phrase in words.cues.get(cue, ()))
    return bool(words.term_set.difference(*map(terms_of, empty))) or (bool(words.terms) and words.has("negation"))


def _points_back(text: str) -> bool:
    """Whether it is an order about something that it does not name, like "remove this again, it is too risky"."""
    clauses = [words for words in map(analyse, _CLAUSE_END.split(text)) if words.terms or words.has("pronoun")]
    if not clauses or not clauses[0].has("pronoun") or len(analyse(clauses[0].topic).terms) > 1:
        return False
    return len(clauses) == 1 or clauses[0].has("imperative") or clauses[0].has("errand")


@dataclass(frozen=True)
class _Sentence:
    at: int
    place: tuple[int, int]
    segment: Segment
    opening: str
    after: str
    exception: str

    def quote(self) -> Quote:
        lead_in = self.segment.lead_in.strip("#* ")
        # Under "What not to do", the second sentence of "No bundler. Use the defaults." would read as its opposite.
        opening = self.opening if analyse(lead_in).has("negation") or _points_back(self.segment.text) else ""
        quote = Quote(self.segment.text, "user", self.place, lead_in=lead_in, opening=opening)
        return replace(quote, after=self.after, exception=self.exception)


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
            for sentence in _sentences(message.at, number, message.text):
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
        """Return the sentence where the line was said last, since a restated rule overrides what came in between."""
        same = self._by_words.get(flatten(line.text), [])
        first = next((sentence for sentence in same if sentence.at == line.at), None)
        if first is None or line.question:
            return first
        return [sentence for sentence in same if sentence.segment.lead_in == first.segment.lead_in][-1]

    def _question_for(self, said: _Sentence) -> str | None:
        """Return the question before a message that opens with next to no words of its own."""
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


def _sentences(at: int, number: int, text: str) -> Iterator[_Sentence]:
    segments, start = segment(text)[0], 0
    for index, piece in enumerate(segments):
        if not index or "\n" in text[segments[index - 1].end : piece.start]:
            start = piece.start
        following = takewhile(_is_exception, segments[index + 1 : index + 1 + _MOST_EXCEPTIONS])
        exception = " ".join(other.text for other in following)
        follows = start < piece.start and text[segments[index - 1].end : piece.start].isspace()
        after = segments[index - 1].text if follows else ""
        yield _Sentence(at, (number, piece.start), piece, text[start : piece.start], after, exception)


def _is_exception(piece: Segment) -> bool:
    return analyse(piece.text).opens_with("exception")


def _choice(line: Line) -> str | None:
    """Return what a bare answer picked, where neither the question nor the answer says it."""
    if not line.meaning or line.meaning.startswith(f"{line.question} →"):
        return None
    choice = line.meaning.removesuffix(f". {line.text}")
    return None if choice in (line.question, line.text) else choice


def _may_be_missing(line: Line) -> bool:
    if not line.verdicts:
        return False
    last = line.verdicts[-1]
    return last.restored_at is None and (is_lost(last) or last.at_risk or last.verdict == "unknown")


def _is_harmless(line: Line) -> bool:
    """Whether it is safe to say again. A passing request or permission would be acted on twice."""
    words = analyse(line.text)
    return line.kind != "task" and not words.has("permission") and not words.has("once")
