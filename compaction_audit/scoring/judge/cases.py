"""Build the case that a judge sees of a log, small enough for a local model.

A label stores the same case, so that calibrating needs no log.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from typing import Literal

from pydantic import BaseModel

from compaction_audit.core.asking.chat import safe_to_send
from compaction_audit.core.result import Kind, Line, Verdict
from compaction_audit.core.trace import ContextText, Message, Trace
from compaction_audit.language import Words
from compaction_audit.scoring.chat.questions import Asked, Part, VerdictsQuestion
from compaction_audit.scoring.chat.transcript import AGENT, USER, Entry
from compaction_audit.scoring.context import Context

DecidedVerdict = Literal["kept", "weakened", "altered", "dropped", "retired"]

CONTEXT_CHARACTERS = 6000

_EXCERPT_OVERHEAD = 45
_CLOSEST = 8
_LONGEST_LINE = 800
_LONGEST_MESSAGE = 400
_LATER_PASSAGES = 3
_SEARCHED_CHARACTERS = 4000
_REPLY = "the agent's reply"
_AUTHORS = {"user": "user", "probe": "user", "instructions": "instruction file", "agent": "agent"}
_SOURCES = {
    "head": "kept message",
    "tail": "kept message",
    "system": "system prompt",
    "instructions": "instruction file",
    "older_summary": "older summary",
}


class Excerpt(BaseModel):
    """A quote from the log, and where it stands."""

    source: str
    heading: str | None = None
    text: str


class Case(BaseModel):
    """One line at one compaction, with secrets masked. It does not tell what the scorer thinks."""

    line: str
    kind: Kind
    author: str
    question: str | None = None
    meaning: str | None = None
    conversation: list[Excerpt]
    """From before the compaction: what shows whether the line still binds."""
    context: list[Excerpt]
    """From after the compaction: the whole context, or the likeliest passages."""

    def question_to_model(self) -> VerdictsQuestion:
        """Return the chat scorer's question on this line. It masks again: anyone can edit a labels file."""
        conversation = [
            Entry(number, number, AGENT if excerpt.source == _REPLY else USER, _safe(excerpt.text))
            for number, excerpt in enumerate(self.conversation, start=1)
        ]
        context = [
            Part(0, _safe(one.source).capitalize(), _safe("\n".join(filter(None, [one.heading, one.text]))))
            for one in self.context
        ]
        meaning = _safe(" → ".join(filter(None, [self.question, self.meaning])))
        line = Asked(_safe(self.line), self.kind, 1 if conversation else None, meaning)
        return VerdictsQuestion([line], context, conversation, is_cut=True, may_be_no_line=True)


class Cases:
    """The cases of one conversation. Ask in the order of the compactions: only the latest context is kept."""

    def __init__(self, trace: Trace, instructions: Sequence[str] = ()) -> None:
        self._trace = trace
        self._loaded = [ContextText("instructions", text, origin="instructions") for text in instructions]
        self._latest: Context | None = None

    def of(self, line: Line, verdict: Verdict) -> Case:
        """Return the case of a line at the verdict's compaction."""
        context = self.context(verdict.compaction)
        return Case(
            line=_cut(_safe(line.text), _LONGEST_LINE),
            kind=line.kind,
            author=_AUTHORS[line.origin],
            question=_cut(_safe(line.question), _LONGEST_MESSAGE) if line.question else None,
            meaning=_cut(_safe(line.meaning), _LONGEST_MESSAGE) if line.meaning else None,
            conversation=list(self._conversation(line, self._trace.compactions[verdict.compaction - 1].position)),
            context=_excerpts(context, _within_budget(context, _by_likelihood(context, line, verdict))),
        )

    def closest(self, line: Line, verdict: Verdict, most: int) -> list[Excerpt]:
        """Return up to `most` passages that are closest to the line."""
        context = self.context(verdict.compaction)
        return [_excerpts(context, [index])[0] for index in _closest(context, line, verdict)[:most]]

    def context(self, compaction: int) -> Context:
        """Return the context after a compaction, masked before it is split, or half a secret would get through."""
        if self._latest is None or self._latest.compaction != compaction:
            texts = [*self._trace.context_after(self._trace.compactions[compaction - 1]), *self._loaded]
            self._latest = Context([replace(one, text=_safe(one.text)) for one in texts if one.certain], compaction)
        return self._latest

    def _conversation(self, line: Line, end: int) -> Iterator[Excerpt]:
        """Yield where the line was said, the agent's reply, and what the user said about it later."""
        messages = self._trace.messages
        here = [position for position in range(end) if messages[position].at == line.at]
        if not here:
            return
        start = next((position for position in here if line.text in messages[position].text), here[0])
        yield Excerpt(source="the message with the line", text=_around(_safe(messages[start].text), _safe(line.text)))
        if reply := _last_reply(messages[start + 1 : end]):
            yield Excerpt(source=_REPLY, text=_cut(_safe(reply), _LONGEST_MESSAGE))
        said = self._user_words
        ranked = said.rank(_scored_words(line), len(said.passages))
        later = [index for index, share in ranked if share >= 0.2 and start < (said.sources[index].at or 0) < end]
        for index in sorted(later[:_LATER_PASSAGES]):
            yield Excerpt(source="the user, later", text=said.passages[index].text)

    @cached_property
    def _user_words(self) -> Context:
        """The user's messages as a searchable context, in which `at` is the position among the messages."""
        return Context(
            [
                ContextText("restated", _safe(message.text)[:_SEARCHED_CHARACTERS], position, "user")
                for position, message in enumerate(self._trace.messages)
                if message.origin == "user"
            ]
        )


def source_name(text: ContextText) -> str:
    """Return where a text stands, in words for a judge or a reviewer."""
    name = _SOURCES.get(text.where, text.where)
    return f"{name} ({text.origin})" if text.where in ("head", "tail") else name


def _closest(context: Context, line: Line, verdict: Verdict) -> list[int]:
    """Return the indices of the closest passages.

    The scorer's own comes first, since it may share no word with the line.
    """
    evidence = _safe(verdict.evidence or "")
    scorers = [index for index, passage in enumerate(context.passages) if passage.text == evidence][:1]
    return list(dict.fromkeys([*scorers, *(index for index, _ in context.rank(_scored_words(line), _CLOSEST))]))


def _by_likelihood(context: Context, line: Line, verdict: Verdict) -> list[int]:
    """Return every passage's index, the likeliest first.

    A paraphrase shares no word, so the room that is left goes to the summary.
    """
    closest = _closest(context, line, verdict)
    nearby = [other for index in closest[:3] for other in context.neighbours(index)]
    further = [index for index, _ in context.rank(_scored_words(line), 2 * _CLOSEST)]

    def remoteness(index: int) -> tuple[bool, ...]:
        section = context.passages[index].section
        return (section in ("code", "draft"), not context.is_summary(index), section != "rules")

    return list(dict.fromkeys([*closest, *nearby, *further, *sorted(range(len(context.passages)), key=remoteness)]))


def _within_budget(context: Context, candidates: Sequence[int]) -> list[int]:
    chosen: set[int] = set()
    opened: set[tuple[int, str]] = set()
    room = CONTEXT_CHARACTERS
    for index in candidates:
        passage, group = context.passages[index], _group(context, index)
        cost = len(passage.text) + 2 + (0 if group in opened else _EXCERPT_OVERHEAD + len(passage.heading))
        if cost <= room:
            room -= cost
            chosen.add(index)
            opened.add(group)
    return sorted(chosen)


def _excerpts(context: Context, indices: Sequence[int]) -> list[Excerpt]:
    """Return one excerpt for each run of adjacent passages, so that no quote can join two that stand apart."""
    excerpts = []
    for _, run in groupby(enumerate(indices), key=lambda pair: (pair[1] - pair[0], _group(context, pair[1]))):
        members = [index for _, index in run]
        passages = [context.passages[index] for index in members]
        rows = (" ".join(one.text for one in row) for _, row in groupby(passages, key=lambda passage: passage.row))
        source = source_name(context.sources[members[0]])
        excerpts.append(Excerpt(source=source, heading=passages[0].heading or None, text=_safe("\n".join(rows))))
    return excerpts


def _group(context: Context, index: int) -> tuple[int, str]:
    return id(context.sources[index]), context.passages[index].heading


def _last_reply(following: Sequence[Message]) -> str:
    reply = ""
    for message in following:
        if message.origin == "user" and reply:
            break
        if message.role == "assistant" and message.text.strip():
            reply = message.text
    return reply


def _scored_words(line: Line) -> Words:
    return Words(_safe(line.meaning or line.text))


def _around(message: str, words: str) -> str:
    start = max(message.find(words) - _LONGEST_MESSAGE // 3, 0) if len(message) > _LONGEST_MESSAGE else 0
    return ("..." if start else "") + _cut(message[start:], _LONGEST_MESSAGE)


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}..."


def _safe(text: str) -> str:
    return safe_to_send(text).strip()
