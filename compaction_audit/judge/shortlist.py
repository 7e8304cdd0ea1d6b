"""Trace + line -> the case for a judge, small enough for a local model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby

from compaction_audit.judge.case import Case, Excerpt
from compaction_audit.language import Words
from compaction_audit.masking import mask_secrets, printable
from compaction_audit.result import Line, Verdict
from compaction_audit.survival.context import Context
from compaction_audit.trace import ContextText, Message, Trace

CONTEXT_CHARACTERS = 6000

_EXCERPT_OVERHEAD = 45
_CLOSEST = 8
_LONGEST_LINE = 800
_LONGEST_MESSAGE = 400
_LATER_PASSAGES = 3
_SEARCHED_CHARACTERS = 4000
_AUTHORS = {"user": "user", "probe": "user", "instructions": "instruction file", "agent": "agent"}
_SOURCES = {
    "head": "kept message",
    "tail": "kept message",
    "system": "system prompt",
    "instructions": "instruction file",
    "older_summary": "older summary",
}


class Cases:
    """The cases of one conversation. Ask in the order of the compactions: only the latest context is kept."""

    def __init__(self, trace: Trace, instructions: Sequence[str] = ()) -> None:
        self._trace = trace
        self._loaded = [ContextText("instructions", text, origin="instructions") for text in instructions]
        self._latest: Context | None = None

    def of(self, line: Line, verdict: Verdict) -> Case:
        context = self.context(verdict.compaction)
        return Case(
            line=_cut(_safe(line.text), _LONGEST_LINE),
            kind=line.kind,
            author=_AUTHORS[line.origin],
            question=_cut(_safe(line.question), _LONGEST_MESSAGE) if line.question else None,
            meaning=_cut(_safe(line.meaning), _LONGEST_MESSAGE) if line.meaning else None,
            conversation=list(self._conversation(line, self._trace.compactions[verdict.compaction - 1].position)),
            context=_excerpts(context, _within_budget(context, _by_promise(context, line, verdict))),
        )

    def closest(self, line: Line, verdict: Verdict, most: int) -> list[Excerpt]:
        context = self.context(verdict.compaction)
        return [_excerpts(context, [index])[0] for index in _closest(context, line, verdict)[:most]]

    def context(self, compaction: int) -> Context:
        """Masked before it is cut into passages, or half a secret would get through."""
        if self._latest is None or self._latest.compaction != compaction:
            texts = [*self._trace.context_after(self._trace.compactions[compaction - 1]), *self._loaded]
            self._latest = Context([replace(one, text=_safe(one.text)) for one in texts if one.certain], compaction)
        return self._latest

    def _conversation(self, line: Line, end: int) -> Iterator[Excerpt]:
        """Where the line was said, what came of it, and what the user said about it later."""
        messages = self._trace.messages
        here = [position for position in range(end) if messages[position].at == line.at]
        if not here:
            return
        start = next((position for position in here if line.text in messages[position].text), here[0])
        yield Excerpt(source="the message with the line", text=_around(_safe(messages[start].text), _safe(line.text)))
        if reply := _last_reply(messages[start + 1 : end]):
            yield Excerpt(source="the agent's reply", text=_cut(_safe(reply), _LONGEST_MESSAGE))
        said = self._user_words
        ranked = said.rank(_sense(line), len(said.passages))
        later = [index for index, share in ranked if share >= 0.2 and start < (said.sources[index].at or 0) < end]
        for index in sorted(later[:_LATER_PASSAGES]):
            yield Excerpt(source="the user, later", text=said.passages[index].text)

    @cached_property
    def _user_words(self) -> Context:
        """Here `at` is the position among the messages."""
        return Context(
            [
                ContextText("restated", _safe(message.text)[:_SEARCHED_CHARACTERS], position, "user")
                for position, message in enumerate(self._trace.messages)
                if message.origin == "user"
            ]
        )


def source_name(text: ContextText) -> str:
    name = _SOURCES.get(text.where, text.where)
    return f"{name} ({text.origin})" if text.where in ("head", "tail") else name


def _closest(context: Context, line: Line, verdict: Verdict) -> list[int]:
    """The scorer's own passage comes first: the semantic one may have found it with no word in common."""
    evidence = _safe(verdict.evidence or "")
    scorers = [index for index, passage in enumerate(context.passages) if passage.text == evidence][:1]
    return list(dict.fromkeys([*scorers, *(index for index, _ in context.rank(_sense(line), _CLOSEST))]))


def _by_promise(context: Context, line: Line, verdict: Verdict) -> list[int]:
    """Every passage, the likeliest first. A paraphrase shares no word, so the room that is left goes to the summary."""
    closest = _closest(context, line, verdict)
    nearby = [other for index in closest[:3] for other in context.neighbours(index)]
    further = [index for index, _ in context.rank(_sense(line), 2 * _CLOSEST)]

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
    """One for each run of adjacent passages, so that no quote can join two that stand apart."""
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


def _sense(line: Line) -> Words:
    return Words(_safe(line.meaning or line.text))


def _around(message: str, words: str) -> str:
    start = max(message.find(words) - _LONGEST_MESSAGE // 3, 0) if len(message) > _LONGEST_MESSAGE else 0
    return ("..." if start else "") + _cut(message[start:], _LONGEST_MESSAGE)


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}..."


def _safe(text: str) -> str:
    return mask_secrets(printable(text)).strip()
