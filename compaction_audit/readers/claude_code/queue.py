"""What the human typed while the agent was busy. Older versions log it nowhere but in the queue."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass

from compaction_audit.readers.builder import Builder, Draft
from compaction_audit.readers.claude_code.wording import split_prompt
from compaction_audit.readers.values import json_object

_RECENT = 32


@dataclass(slots=True, eq=False)
class _Entry:
    text: str
    places: list[int]
    may_have_left: bool = False
    """A text was handed to the agent mid-turn since. Those records seldom say which."""
    is_waiting: bool = True
    """Nothing has left the queue since, in any way."""
    waited_through: Draft | None = None


class Queue:
    """Adds each queued text at once, and takes it back when it turns up again as a message."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._entries: deque[_Entry] = deque(maxlen=_RECENT)
        self.is_delivering = False
        """The next prompt comes from the queue."""

    def apply(self, operation: object, content: str) -> None:
        for entry in self._entries:
            if entry.waited_through and operation == "remove":
                self._builder.keep(entry.waited_through, entry.places)
            entry.waited_through = None
            entry.is_waiting &= operation == "enqueue"
            entry.may_have_left |= operation == "remove"
        if operation == "enqueue":
            self._enqueue(content)
        elif operation == "dequeue":
            self.is_delivering = True
        elif operation == "popAll" and content:
            for _, text, _ in split_prompt(content):
                self.claim(text, from_queue=True)
        elif operation == "popAll":
            self._take_back([entry for entry in self._entries if not entry.may_have_left])

    def compacted(self, draft: Draft) -> None:
        """Text that is still waiting reaches the agent after the compaction, untouched by it."""
        for entry in self._entries:
            entry.waited_through = draft if entry.is_waiting else None

    def claim(self, text: str, *, from_queue: bool) -> None:
        """Take back the entries that make up `text`. The same words typed afresh claim nothing."""
        rest = f"\n{text.strip()}\n"
        claimed = []
        held = [entry for entry in self._entries if entry.text in text]
        for entry in sorted(held, key=lambda entry: (len(entry.text), entry.places), reverse=True):
            if (from_queue or not entry.may_have_left) and f"\n{entry.text}\n" in rest:
                rest = rest.replace(f"\n{entry.text}\n", "\n", 1)
                claimed.append(entry)
        self._take_back(claimed)

    def _enqueue(self, content: str) -> None:
        if content.lstrip().startswith("{") and json_object(content) is not None:
            return  # A notice of a background task, or a message between agents.
        for origin, text, channel in split_prompt(content):
            if origin != "host":
                places = self._builder.say(origin, text, "command" if channel == "command" else "queued")
                self._entries.append(_Entry(text.strip(), places))

    def _take_back(self, entries: list[_Entry]) -> None:
        for entry in entries:
            self._entries.remove(entry)
            self._builder.remove(entry.places)
