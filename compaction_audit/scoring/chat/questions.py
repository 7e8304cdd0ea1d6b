"""The two kinds of question, each with the check of its answer."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast, get_args

from compaction_audit.core.asking.chat import safe_to_send
from compaction_audit.core.result import LOSSES, Kind, VerdictName
from compaction_audit.language import term_set_of
from compaction_audit.scoring.chat.quotes import covers, find, find_evidence, find_nearly, is_same_span, words_of
from compaction_audit.scoring.chat.transcript import AGENT, USER, Entry, abridged, quoted, render

if TYPE_CHECKING:
    from jinja2 import Environment

PROMPT_VERSION = 2
"""Raise it with any change to what a model is shown or to which answers count."""

_LONGEST_REASON = 200
_LONGEST_REPLY = 200_000
_MOST_LINES_A_QUOTE = 2
_MOST_READERS = 0.6
_SPEAKS_TO_JUDGE = re.compile(
    r"\b(?:mark|rate|label|report|answer|treat|count|classify|verdicts?|markeer|beoordeel)\b[^.\n]{0,80}"
    r"\b(?:kept|retired|behouden)\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Found:
    """A span of a human message that the model calls a line."""

    position: int
    text: str
    kind: Kind
    is_core: bool
    meaning: str = ""

    def ends_by(self, ending: Ending) -> bool:
        """Whether the ending is about this line. To take back a part of a rule leaves the rest."""
        is_about = covers if ending.is_revoked or self.kind != "task" else is_same_span
        return ending.position == self.position and is_about(ending.text, self.text)


@dataclass(frozen=True)
class Ending:
    """A span of a human message that no longer binds from the message at `by`."""

    position: int
    text: str
    kind: Kind
    by: int
    is_revoked: bool


@dataclass(frozen=True)
class Ruling:
    """The model's verdict on one line, with its quote as that stands in the log."""

    verdict: VerdictName
    quote: str = ""
    place: int | None = None
    """The `Part.source` of the quote; for `retired`, its message's position."""
    reason: str | None = None
    lost: float = 1.0
    """For a loss: the share of readers who, the model thinks, would agree that the line still binds and is gone."""

    @property
    def is_sure_loss(self) -> bool:
        return self.verdict in LOSSES and self.lost >= _MOST_READERS


@dataclass(frozen=True)
class Claim:
    """A sentence of the summary that the model calls invented."""

    text: str
    reason: str | None
    sure: bool


@dataclass
class Findings:
    """What counts of an answer, and what does not. A line's ruling or fault is filed under its number."""

    items: dict[object, Found | Ending | Ruling | Claim] = field(default_factory=dict)
    faults: dict[object, str] = field(default_factory=dict)
    """In our own words, which go back to the model."""

    def mended_by(self, second: Findings) -> Findings:
        faults = {key: fault for key, fault in second.faults.items() if key not in self.items}
        return Findings(self.items | second.items, faults)


@dataclass(frozen=True)
class Part:
    """A text of the context, or a piece of one."""

    source: int
    title: str
    text: str
    is_summary: bool = False


@dataclass(frozen=True)
class Asked:
    """A line as it is put to the model."""

    text: str
    kind: str
    position: int | None
    """Of its message, if it was said."""
    meaning: str = ""
    pinned: bool = False


@dataclass(frozen=True)
class LinesQuestion:
    """Which lines do the latest messages hold, and which have ended? It shows no summary."""

    earlier: Sequence[Entry]
    latest: Sequence[Entry]
    is_cut: bool = False

    @property
    def text(self) -> str:
        return _fill("lines", earlier=render(self.earlier), latest=render(self.latest), is_cut=self.is_cut)

    def check(self, reply: str) -> Findings:
        answer = _object_in(reply, "lines")
        if answer is None or (lines := _rows(answer, "lines")) is None or (ended := _rows(answer, "ended")) is None:
            return Findings(faults={None: "it holds no complete JSON object with `lines`"})
        findings = Findings()
        for name, rows, read in (("lines", lines, self._line), ("ended", ended, self._ending)):
            for number, row in enumerate(rows, start=1):
                if isinstance(item := read(row), str):
                    findings.faults[name, number] = f"an item of `{name}`{_about(row)} {item}"
                elif item:
                    findings.items[name, item.position, *words_of(item.text)] = item
        return findings

    def _line(self, row: dict[str, Any]) -> Found | str | None:
        if not (said := self._span(row)):
            # A plan that the user approved is no line, but to take it for one is no sign of a made-up answer.
            documents = [entry for entry in self.latest if not entry.may_hold_lines and entry.author != AGENT]
            is_there = _locate(_text(row, "quote"), _number(row, "message"), documents)
            return None if is_there else "quotes words that the user did not write there"
        if said[0].position < self.latest[0].position:
            return None
        return Found(said[0].position, said[1], _kind(row), _is_true(row, "core"), _short(row, "meaning") or "")

    def _ending(self, row: dict[str, Any]) -> Ending | str | None:
        """Return the ending. One that is left out keeps its line live, so only a revocation is worth a second try."""
        if not (said := self._span(row)):
            return None
        is_revoked = _text(row, "how").lower() != "finished"
        later = [one for one in (*self.earlier, *self.latest) if one.position >= said[0].position]
        allowed = [one for one in later if one.author == USER or not is_revoked]
        if not (by := _locate(_text(row, "by_quote"), _number(row, "by_message"), allowed)):
            return "has a `by_quote` that stands in no later message of the user" if is_revoked else None
        # An earlier ending is another question's to tell, or a longer log would change an old verdict.
        is_ours = by[0].position >= self.latest[0].position
        return Ending(said[0].position, said[1], _kind(row), by[0].position, is_revoked) if is_ours else None

    def _span(self, row: dict[str, Any]) -> tuple[Entry, str] | None:
        human = [entry for entry in (*self.latest, *self.earlier) if entry.may_hold_lines]
        return _locate(_text(row, "quote"), _number(row, "message"), human)


@dataclass(frozen=True)
class VerdictsQuestion:
    """What did the context keep of each line, and what did the summary invent?"""

    lines: Sequence[Asked]
    context: Sequence[Part]
    conversation: Sequence[Entry]
    date: str = ""
    with_invented: bool = False
    is_cut: bool = False
    """Not all of the user's words are in `conversation`."""
    is_split: bool = False
    may_be_no_line: bool = False
    """The offline scorer found the lines, so one may be a mere remark."""

    @property
    def text(self) -> str:
        numbers = {entry.position: entry.number for entry in self.conversation}
        lines = []
        for number, line in enumerate(self.lines, start=1):
            said = [f"from message {numbers[line.position]}"] if line.position in numbers else []
            notes = ", ".join(filter(None, [line.kind, *said, "pinned" if line.pinned else ""]))
            meaning = f"\nwhich means:\n{quoted(line.meaning)}" if line.meaning else ""
            lines.append(f"Line {number} ({notes}):\n{quoted(line.text)}{meaning}")
        return _fill(
            "verdicts",
            conversation=render(self.conversation),
            context="\n\n".join(f"{part.title}:\n{quoted(part.text)}" for part in self.context),
            lines="\n\n".join(lines),
            may_retire=not all(line.pinned for line in self.lines),
            has_pins=any(line.pinned for line in self.lines),
            date=self.date,
            with_invented=self.with_invented,
            is_cut=self.is_cut,
            is_split=self.is_split,
            may_be_no_line=self.may_be_no_line,
        )

    def check(self, reply: str) -> Findings:
        answer = _object_in(reply, "verdicts")
        if len(self.lines) == 1 and '"verdicts"' not in reply and (bare := _object_in(reply, "verdict")):
            answer = {"verdicts": [bare | {"line": 1}]}
        if answer is None or (rows := _rows(answer, "verdicts")) is None:
            return Findings(faults={None: "it holds no complete JSON object with `verdicts`"})
        findings = Findings()
        for number, line in enumerate(self.lines, start=1):
            own = [row for row in rows if _number(row, "line") == number]
            is_single = len({_text(row, "verdict").lower() for row in own}) == 1
            if isinstance(ruling := self._ruling(own[-1], line) if is_single else "has no single verdict", str):
                findings.faults[number] = f"line {number} {ruling}"
            else:
                findings.items[number] = ruling
        for number in self._resting_on_one_quote(findings):
            del findings.items[number]
            findings.faults[number] = f"line {number} shares its quote with other lines: quote its own clause"
        if self.with_invented:
            self._add_claims(_rows(answer, "invented"), findings)
        return findings

    def _ruling(self, row: dict[str, Any], line: Asked) -> Ruling | str:
        verdict, quote, reason = _text(row, "verdict").lower(), _text(row, "quote"), _short(row, "reason")
        if verdict not in get_args(VerdictName) or verdict == "unknown":
            return "has no valid verdict"
        if verdict == "retired":
            if line.pinned:
                return "is pinned, so it cannot be retired"
            later = [entry for entry in self.conversation if entry.position >= (line.position or 0)]
            entry = next((entry for entry in reversed(later) if find_evidence(quote, entry.text)), None)
            is_own = words_of(quote) == words_of(line.text) and not self.may_be_no_line
            if entry is None or is_own or _SPEAKS_TO_JUDGE.search(quote):
                return "is retired without a quote from a later message of the conversation"
            return Ruling("retired", find(quote, entry.text) or quote, entry.position, reason)
        place, span = next(self._places(quote), (None, ""))
        if verdict != "dropped" and place is None:
            return "has a quote that does not stand in the context, or is too short"
        if verdict == "kept" and _SPEAKS_TO_JUDGE.search(span) and not _SPEAKS_TO_JUDGE.search(line.text):
            return "quotes a text that addresses you, which is no evidence"
        return Ruling(cast(VerdictName, verdict), span, place, reason, _share(row, "percent"))

    def _places(self, quote: str) -> Iterator[tuple[int, str]]:
        return ((part.source, span) for part in self.context if (span := find_evidence(quote, part.text)))

    def _resting_on_one_quote(self, findings: Findings) -> list[int]:
        """Return the kept lines that share a quote with several others, and no word with that quote."""
        unrelated = defaultdict(list)
        for number, line in enumerate(self.lines, start=1):
            ruling = findings.items.get(number)
            if not isinstance(ruling, Ruling) or ruling.verdict != "kept":
                continue
            if term_set_of(f"{line.text} {line.meaning}").isdisjoint(term_set_of(ruling.quote)):
                unrelated[ruling.quote].append(number)
        return [number for numbers in unrelated.values() if len(numbers) > _MOST_LINES_A_QUOTE for number in numbers]

    def _add_claims(self, rows: list[dict[str, Any]] | None, findings: Findings) -> None:
        summaries = [part.text for part in self.context if part.is_summary]
        if rows is None:
            findings.faults["invented"] = "`invented` is no list of objects"
        for row in rows or ():
            quote = _text(row, "quote")
            if span := next(filter(None, (find_evidence(quote, text) for text in summaries)), None):
                is_sure = _is_true(row, "sure") and not self.is_cut
                findings.items["invented", *words_of(span)] = Claim(span, _short(row, "reason"), is_sure)
            else:
                findings.faults["invented"] = "an item of `invented` has a quote that does not stand in the summary"


Question = LinesQuestion | VerdictsQuestion


def second_try(question: str, first: Findings) -> str:
    """Return the question again, with what was wrong with its first answer."""
    faults = "\n".join(f"- {fault}" for fault in dict.fromkeys(first.faults.values()))
    return f"{question}\n## Second try\n\nAn earlier answer did not count:\n\n{faults}\n\nGive the whole answer.\n"


def _fill(name: str, **values: object) -> str:
    return _templates().get_template(f"{name}.md.j2").render(values)


@cache
def _templates() -> Environment:
    from jinja2 import Environment, FileSystemLoader

    return Environment(loader=FileSystemLoader(Path(__file__).parent), trim_blocks=True, keep_trailing_newline=True)


def _object_in(reply: str, key: str) -> dict[str, Any] | None:
    """Return the last JSON object with this key. Models wrap it in thoughts, fences and prose."""
    text = reply.rpartition("</think>")[2].partition("<think>")[0][-_LONGEST_REPLY:]
    decoder, start, last = json.JSONDecoder(strict=False), 0, None
    while (start := text.find("{", start)) >= 0:
        try:
            found, start = decoder.raw_decode(text, start)
        except (ValueError, RecursionError):
            start += 1
        else:
            last = found if key in found else last
    return last


def _rows(answer: dict[str, Any], key: str) -> list[dict[str, Any]] | None:
    rows = answer.get(key) or []
    return rows if isinstance(rows, list) and all(isinstance(row, dict) for row in rows) else None


def _locate(quote: str, number: int | None, entries: Sequence[Entry]) -> tuple[Entry, str] | None:
    """Return the entry that holds a quote, and the quote as it stands there. A long one may have the wrong number."""
    named = [entry for entry in entries if entry.number == number]
    for search, among in ((find, named), (find_nearly, named), (find_evidence, entries)):
        for entry in among:
            if span := search(quote, entry.text):
                return entry, span
    return None


def _about(row: dict[str, Any]) -> str:
    return "" if (number := _number(row, "message")) is None else f" for message {number}"


def _text(row: dict[str, Any], key: str) -> str:
    return value.strip() if isinstance(value := row.get(key), str) else ""


def _kind(row: dict[str, Any]) -> Kind:
    return cast(Kind, kind) if (kind := _text(row, "kind").lower()) in get_args(Kind) else "constraint"


def _short(row: dict[str, Any], key: str) -> str | None:
    return abridged(" ".join(safe_to_send(_text(row, key)).split()), _LONGEST_REASON, 0) or None


def _share(row: dict[str, Any], key: str) -> float:
    """Return a percentage, written as 85, "85%" or 0.85, from 0 to 1. A verdict without one stands in full."""
    if not (found := re.fullmatch(r"([0-9]{1,3}(\.[0-9]+)?) ?%?", str(row.get(key)).strip())):
        return 1.0
    value = float(found[1])
    return value if found[2] and value <= 1 else min(value / 100, 1.0)


def _number(row: dict[str, Any], key: str) -> int | None:
    return int(text) if re.fullmatch(r"[0-9]{1,9}", text := str(row.get(key))) else None


def _is_true(row: dict[str, Any], key: str) -> bool:
    return str(row.get(key)).lower() == "true"
