"""One compaction laid open: what the user said beside what the agent was left with, each line linked to its passage.

All text here comes straight from the trace, and is masked before it is cut.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from compaction_audit.core.masking import KnownSecrets, printable
from compaction_audit.core.result import (
    Audit,
    Line,
    Verdict,
    carried_through,
    effective_verdict,
    is_lost,
    labelling_texts,
    split_losses,
)
from compaction_audit.core.text_page import count
from compaction_audit.core.trace import ContextText, Message, Trace
from compaction_audit.run.render.findings import PLACES, spot

SPEAKERS = {
    "user": "You said",
    "instructions": "The instructions say",
    "probe": "You pinned",
    "agent": "The agent said",
}

_LONGEST_WHOLE = 1200
"""A longer text, unless it is the summary, is cut to its opening and what is marked."""
_AROUND = 160
_SHORT_ANSWER = 200


class Mark(NamedTuple):
    """What a stretch of text is: a numbered line with its verdict, or an invented order, whose number is 0."""

    number: int
    verdict: str
    alarm: bool = False
    remark: str = ""


class Stretch(NamedTuple):
    text: str
    marks: tuple[Mark, ...] = ()
    is_gap: bool = False
    """It stands for text that is left out."""


@dataclass
class Block:
    """One message or text, under a label."""

    label: str
    text: str
    question: str = ""
    spans: list[tuple[int, int, Mark]] = field(default_factory=list)
    is_whole: bool = False

    def mark(self, words: str, mark: Mark) -> bool:
        """Mark these words, if they are here. Passages are quoted without their Markdown, so letters alone count."""
        if (start := self.text.find(words)) >= 0:
            self.spans.append((start, start + len(words), mark))
        elif (parts := re.findall(r"\w+", words)) and all(part in self.text for part in parts):
            if not (match := re.search(r"\W+".join(parts), self.text)):
                return False
            self.spans.append((*match.span(), mark))
        else:
            return False
        return True

    def stretches(self) -> Iterator[Stretch]:
        """Yield the text in order. Marks that overlap share one stretch."""
        merged: list[tuple[int, int, tuple[Mark, ...]]] = []
        for start, end, mark in sorted(self.spans):
            if merged and start < merged[-1][1]:
                merged[-1] = (merged[-1][0], max(end, merged[-1][1]), (*merged[-1][2], mark))
            else:
                merged.append((start, end, (mark,)))
        size, is_cut = len(self.text), not self.is_whole and len(self.text) > _LONGEST_WHOLE
        for (_, done, _), (start, end, marks) in pairwise([(0, 0, ()), *merged, (size, size, ())]):
            tail = _AROUND if marks else 0
            if is_cut and (hidden := start - done - _AROUND - tail) > _AROUND:
                yield Stretch(self.text[done : done + _AROUND])
                yield Stretch(f" [{hidden:,} characters left out] ", is_gap=True)
                done = start - tail
            yield from (
                one for one in (Stretch(self.text[done:start]), Stretch(self.text[start:end], marks)) if one.text
            )


@dataclass
class WindowView:
    """The two sides of one compaction."""

    index: int
    said: list[Block]
    left: list[Block]
    said_note: str
    left_note: str


class Windows:
    """Lays open the compactions of one audited conversation. With `everything`, nothing is cut or left out."""

    def __init__(self, trace: Trace, audit: Audit, *, everything: bool = False) -> None:
        self._trace, self._audit, self._everything = trace, audit, everything
        secrets = KnownSecrets(_telling_texts(trace))
        self._safe = cache(lambda text: secrets.mask(printable(text)).strip())
        self._verdicts: dict[int, list[tuple[int, Line, Verdict]]] = defaultdict(list)
        self._lost_before: Counter[int] = Counter()
        numbers = numbered(audit)
        for line in sorted(audit.lines, key=lambda line: numbers[line.id]):
            new = carried_through(line) | {stage[0].compaction for stage in split_losses(line)}
            retired = [verdict.compaction for verdict in line.verdicts if verdict.verdict == "retired"]
            for verdict in line.verdicts:
                is_old = is_lost(verdict) and verdict.compaction not in new
                self._lost_before[verdict.compaction] += is_old
                if everything or not (is_old or (verdict.verdict == "retired" and verdict.compaction > retired[0])):
                    self._verdicts[verdict.compaction].append((numbers[line.id], line, verdict))

    def view(self, index: int) -> WindowView:
        audit, compaction = self._audit, self._trace.compactions[index - 1]
        start = self._trace.compactions[index - 2].position if index > 1 else 0
        spoken = [one for one in self._trace.messages[start : compaction.position] if one.origin == "user"]
        messages = [(one.at, self._message(one)) for one in spoken]
        context = [(text, self._context(text)) for text in self._trace.context_after(compaction)]
        apart: list[Block] = []
        for number, line, verdict in self._verdicts[index]:
            mark = Mark(number, effective_verdict(verdict), verdict.alarm, _remark(line, verdict))
            if said := next((one for at, one in messages if at == line.at and one.mark(line.text, mark)), None):
                said.question = said.question or line.question or ""
            else:
                place = "" if line.at is None else f", {spot(audit, line.at)}"
                block = _marked(SPEAKERS[line.origin] + place, line.text, mark, line.question or "")
                if apart and (apart[-1].label, apart[-1].question) == (block.label, block.question):
                    apart[-1].spans.append((len(apart[-1].text) + 1, len(apart[-1].text) + 1 + len(line.text), mark))
                    apart[-1].text += f"\n{line.text}"
                else:
                    apart.append(block)
            passage = verdict.evidence or (verdict.judge and verdict.judge.evidence)
            if passage and mark.verdict in ("kept", "weakened", "altered"):
                _link(context, passage, mark, verdict)
        for order in audit.invented:
            if order.compaction == index:
                _link(context, order.text, Mark(0, "invented", order.alarm), None)
        left = [block for text, block in context if block.spans or block.is_whole or text.origin == "user"]
        hidden, lost = len(context) - len(left), 0 if self._everything else self._lost_before[index]
        notes = ["The summary cannot be read."] if compaction.summary is None else []
        notes += [f"Not shown: {count(hidden, 'other text')} in which no line was found."] if hidden else []
        why = (one.reason for _, _, one in self._verdicts[index] if effective_verdict(one) == "unknown" and one.reason)
        said_notes = [f"Unknown: {reason}." for reason in dict.fromkeys(why)]
        said_notes += [f"Not shown: {count(lost, 'line')} that an earlier compaction had lost."] if lost else []
        spoken_blocks = [block for _, block in messages]
        return WindowView(index, [*apart, *spoken_blocks], left, " ".join(said_notes), " ".join(notes))

    def _message(self, message: Message) -> Block:
        question = self._safe(message.answers).partition("\n")[0] if message.answers else ""
        label = f"You said, {spot(self._audit, message.at)}"
        return Block(label, self._safe(message.text), question, is_whole=self._everything)

    def _context(self, text: ContextText) -> Block:
        # Whatever the user says next counts as restated, even if it repeats nothing.
        label = "Your next message" if text.where == "restated" else PLACES[text.where].capitalize()
        label += "" if text.at is None else f", {spot(self._audit, text.at)}"
        label += "" if text.certain else " (perhaps)"
        return Block(label, self._safe(text.text), is_whole=self._everything or text.where == "summary")


def numbered(audit: Audit) -> dict[str, int]:
    """Return each line's number by its id. They count in the order said."""
    return {line.id: number for number, line in enumerate(sorted(audit.lines, key=lambda line: line.at or 0), start=1)}


def _link(context: list[tuple[ContextText, Block]], passage: str, mark: Mark, verdict: Verdict | None) -> None:
    """Mark a passage where it stands. One that the log does not hold, as from `--instructions`, gets its own block."""
    where, at = (verdict.where, verdict.evidence_at) if verdict else ("summary", None)
    likeliest = sorted(context, key=lambda pair: (pair[0].where != where, pair[0].at != at))
    if not any(block.mark(passage, mark) for _, block in likeliest):
        context.append(
            (ContextText(where or "attachment", passage), _marked(PLACES[where].capitalize(), passage, mark))
        )


def _marked(label: str, text: str, mark: Mark, question: str = "") -> Block:
    return Block(label, text, question, [(0, len(text), mark)])


def _remark(line: Line, verdict: Verdict) -> str:
    if verdict.accepted:
        return "accepted"
    return "at risk" if verdict.at_risk and line.retired_at is None else ""


def _telling_texts(trace: Trace) -> Sequence[str]:
    """Return the texts that may give a secret away. A bare answer does so only with the question before it."""
    texts, asked = labelling_texts(trace), ""
    for message in trace.messages:
        if message.origin == "user" and len(message.text) <= _SHORT_ANSWER:
            texts.append(f"{message.answers or asked} {message.text}")
        elif message.origin == "agent" and message.text:
            asked = message.text.rstrip().rpartition("\n")[2]
    return texts
