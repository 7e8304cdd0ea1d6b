"""What a model is shown of a conversation: the user's messages, and just enough of the agent's. Never tool output."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import groupby

from compaction_audit.core.asking.chat import safe_to_send
from compaction_audit.core.trace import Message, Trace, split_repair_blocks

USER, INSTRUCTIONS, AGENT = "user", "instruction file", "agent"

_AUTHORS = {
    "user": USER,
    "instructions": INSTRUCTIONS,
    "plan": "plan that the user approved",
    "reinjected": "reminder from a hook",
}
_LONGEST_SYSTEM_PROMPT = 1000
_SHORT_REPLY = 200
_LONGEST_FORM = 700
# How many characters are shown of a message's start and of its end.
_FIRST_REPLY, _REPORT, _QUESTION, _DOCUMENT = (160, 0), (240, 280), (200, 1100), (2000, 600)
_BRIEF_REPORT, _BRIEF_QUESTION, _BRIEF_USER = (120, 0), (0, 300), (900, 500)
_HEADING_SIZE = 20
# Local servers read these as the end of a turn, even inside a message.
_TURN_MARKER = re.compile(r"<(?=[|｜]|/?s>|(?:start|end)_of_turn>|/?think>|<SYS>>)|\[(?=/?(?:INST|SYSTEM_PROMPT)\])")


@dataclass(frozen=True)
class Entry:
    """A message as a model gets it: masked, and abridged unless it can hold a line."""

    number: int
    position: int
    """Its index among the trace's messages."""
    author: str
    text: str
    date: str = ""
    form: str = ""
    """The agent's form that it answers."""
    brief: str | None = None
    """What is left of an agent's message once a compaction has passed."""

    @property
    def may_hold_lines(self) -> bool:
        return self.author in (USER, INSTRUCTIONS)

    @property
    def size(self) -> int:
        return len(self.text) + 2 * self.text.count("\n") + len(self.form) + _HEADING_SIZE


def entries_of(trace: Trace) -> list[Entry]:
    """Return the entries in order. Those of a window depend on nothing after it, so a log may grow."""
    entries: list[Entry] = []
    documents: set[str] = set()
    for window in trace.windows():
        start = window.opened_by.position if window.opened_by else 0
        shown = [pair for pair in enumerate(window.messages, start) if _is_shown(pair[1], documents)]
        runs = [list(run) for _, run in groupby(shown, key=lambda pair: pair[1].origin == "agent")]
        for run, following in zip(runs, [*runs[1:], None], strict=False):
            is_agent = run[0][1].origin == "agent"
            made = _agent_entries(run, following[0][1] if following else None) if is_agent else map(_entry, run)
            for entry in made:
                entries.append(replace(entry, number=len(entries) + 1))
    return entries


def in_brief(entries: Iterable[Entry]) -> list[Entry]:
    """Return the entries with less of the agent's words."""
    return [one if one.brief is None else replace(one, text=one.brief) for one in entries if one.brief != ""]


def fitted(entries: Sequence[Entry], room: int) -> tuple[list[Entry], bool]:
    """Return what fits, and whether that is less than all. Long messages are abridged first, then old ones go."""
    if sum(entry.size for entry in entries) <= room:
        return list(entries), False
    kept: list[Entry] = []
    for entry in reversed(entries):
        short = replace(entry, text=abridged(entry.text, *_BRIEF_USER))
        if (room := room - short.size) < 0:
            break
        kept.append(short)
    return kept[::-1], True


def in_parts(entries: Iterable[Entry], room: int) -> Iterator[list[Entry]]:
    """Yield all of the entries, in parts that fit. A message that is too long for one goes on in the next."""
    part: list[Entry] = []
    size = 0
    for entry in entries:
        for piece in (replace(entry, text=text) for text in pieces_of(entry.text, room)):
            if part and size + piece.size > room:
                yield part
                part, size = [], 0
            part.append(piece)
            size += piece.size
    if part:
        yield part


def pieces_of(text: str, room: int) -> Iterator[str]:
    """Yield a text in pieces of at most `room` characters, cut between rows or sentences where it has them."""
    while len(text) > room:
        ends = (text.rfind(mark, room // 2, room - 1) for mark in ("\n", ". ", " "))
        end = next((end + 1 for end in ends if end > 0), room)
        yield text[:end]
        text = text[end:]
    yield text


def render(entries: Iterable[Entry]) -> str:
    """Return the entries under their headings. A date is given where it changes."""
    blocks, date = [], ""
    for entry in entries:
        heading = f"[{entry.number}] {entry.author}" + (f", {entry.date}" if entry.date not in ("", date) else "")
        date = entry.date or date
        form = f", asked by the agent:\n{quoted(entry.form)}\nanswers" if entry.form else ""
        blocks.append(f"{heading}{form}:\n{quoted(entry.text)}")
    return "\n\n".join(blocks)


def quoted(text: str) -> str:
    """Return a log's text with `>` before each row, so that nothing in it can pass for a part of the question."""
    return "\n".join(f"> {row}" for row in _TURN_MARKER.sub(r"\g<0> ", text).splitlines() if row.strip())


def date_of(time: float | None) -> str:
    if time is None:
        return ""
    moment = datetime.fromtimestamp(time, UTC)
    weekday = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")[moment.weekday()]  # `%a` follows the locale.
    return f"{weekday} {moment.date()}"


def abridged(text: str, start: int, end: int) -> str:
    if len(text) <= start + end + _HEADING_SIZE:
        return text
    return f"{text[:start].rpartition(' ')[0]} [...] {text[len(text) - end :].partition(' ')[2]}".strip()


def _is_shown(message: Message, documents: set[str]) -> bool:
    if (message.role == "tool" and message.origin != "user") or not message.text.strip():
        return False
    if message.origin in ("user", "agent"):
        return True
    is_new = message.origin in _AUTHORS and message.text not in documents
    if is_new:
        documents.add(message.text)
    return is_new and (message.role != "system" or len(message.text) <= _LONGEST_SYSTEM_PROMPT)


def _entry(pair: tuple[int, Message]) -> Entry:
    position, message = pair
    author = _AUTHORS[message.origin]
    if author not in (USER, INSTRUCTIONS):
        return Entry(0, position, author, abridged(safe_to_send(message.text), *_DOCUMENT))
    form = abridged(safe_to_send(message.answers or ""), _LONGEST_FORM, 0)
    return Entry(0, position, author, safe_to_send(split_repair_blocks(message.text)[0]), date_of(message.time), form)


def _agent_entries(run: Sequence[tuple[int, Message]], following: Message | None) -> Iterator[Entry]:
    """Yield the start of the agent's turn and its last words: its report, or the question that is answered next."""
    # The turn that a compaction interrupts has no report, so its last steps have to show what is still open.
    for position, message in dict([run[0], *run[-1 if following else -3 :]]).items():
        text, date = safe_to_send(message.text).strip(), date_of(message.time)
        if position != run[-1][0]:
            yield Entry(0, position, AGENT, abridged(text, *_FIRST_REPLY), date, brief="")
            continue
        is_answered = following is None or (len(following.text) <= _SHORT_REPLY and not following.answers)
        full, brief = (_QUESTION, _BRIEF_QUESTION) if is_answered and "?" in text[-1100:] else (_REPORT, _BRIEF_REPORT)
        yield Entry(0, position, AGENT, abridged(text, *full), date, brief=abridged(text, *brief))
