"""Collects what a reader finds, record by record, and makes the trace."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from compaction_audit import limits
from compaction_audit.readers.values import as_time
from compaction_audit.trace import (
    REPAIR_OPEN,
    Channel,
    Compaction,
    ContextText,
    Defect,
    Message,
    Origin,
    Problem,
    Role,
    Status,
    ToolCall,
    Trace,
    content_digest,
    split_repair_blocks,
)


@dataclass(slots=True)
class Draft:
    """A compaction that its reader may still add to. `kept` holds places in the builder."""

    at: int
    summary: str | None
    time: float | None = None
    status: Status = "ok"
    defect: Defect | None = None
    kept: list[int] = field(default_factory=list)
    context: list[ContextText] = field(default_factory=list)
    trigger: str | None = None
    tokens_before: int | None = None


class Builder:
    """A reader calls `start` for each record, then adds what it holds. A place is an index in `entries`."""

    def __init__(self) -> None:
        self.entries: list[Message | Draft | None] = []
        """In log order. None where something was taken back."""
        self.starts: dict[str, int] = {}
        """The place where each record begins, by its key."""
        self.problems: list[Problem] = []
        self.awaits_reply = False
        """There was a compaction, and the agent has not spoken since."""
        self._keys: list[str] = []
        self._ids: dict[str, int] = {}
        self._key, self.at = "", 0
        self._time: Any = None
        self._outputs: OrderedDict[int, str] = OrderedDict()
        self._output_chars = 0
        self._kept_outputs: dict[int, str] = {}
        self._forgotten_up_to = -1

    def start(self, key: str | None, at: int, time: Any = None) -> None:
        """`time` is as the log has it. Many records add nothing, so it is read only when needed."""
        self._key, self.at, self._time = key or f"line-{at}", at, time
        self.starts[self._key] = len(self.entries)

    def move_to(self, at: int) -> None:
        """Go on with the same record, on a later line."""
        self.at = at

    def add(self, role: Role, origin: Origin, text: str, **fields: Any) -> int:
        """Add a message just as it is."""
        if role == "assistant" or role == "tool":
            self.awaits_reply = False
        return self._append(Message(self._new_id(), self.at, role, origin, text, time=as_time(self._time), **fields))

    def say(
        self, origin: Origin, text: str, channel: Channel = "prompt", answers: str | None = None, *, role: Role = "user"
    ) -> list[int]:
        """Add text that was sent to the agent, unless it is blank. A repair block in it becomes its own message."""
        text, blocks = without_repair_blocks(text)
        places = [self.add(role, origin, text, channel=channel, answers=answers)] if text.strip() else []
        return places + [self.add(role, "reinjected", block) for block in blocks]

    def reply(
        self, text: str, calls: Iterable[ToolCall] = (), prompt_tokens: int | None = None, cached: int | None = None
    ) -> int:
        self.awaits_reply = False
        cached = cached if prompt_tokens else None
        return self._append(
            # Positional, since this is the hot path: see the order of Message's fields.
            Message(
                self._new_id(), self.at, "assistant", "agent", text, "prompt", None, as_time(self._time),
                prompt_tokens, cached, tuple(calls),
            )
        )  # fmt: skip

    def result(self, text: str, call_id: str | None = None, *, is_error: bool = False) -> int:
        """Add a tool result by its size and digest."""
        self.awaits_reply = False
        place = self._append(
            Message(
                self._new_id(), self.at, "tool", "tool", "", "prompt", None, as_time(self._time),
                None, None, (), call_id, len(text), content_digest(text), is_error,
            )
        )  # fmt: skip
        self.hold(place, text)
        return place

    def hold(self, place: int, text: str) -> None:
        """Remember a tool result's text for as long as a compaction might keep it."""
        self._outputs[place] = text
        self._output_chars += len(text)
        while self._output_chars > limits.RECENT_OUTPUT_CHARS and len(self._outputs) > 1:
            self._forgotten_up_to, oldest = self._outputs.popitem(last=False)
            self._output_chars -= len(oldest)

    def compact(self, summary: str | None, kept: Iterable[int] = (), **fields: Any) -> Draft:
        """Add a compaction. An earlier one among `kept` stays as an older summary."""
        draft = Draft(self.at, summary, as_time(self._time), **fields)
        self.keep(draft, kept)
        self._append(draft)
        self.awaits_reply = True
        return draft

    def keep(self, draft: Draft, places: Iterable[int]) -> None:
        forgotten = 0
        for place in places:
            entry = self.entries[place]
            if isinstance(entry, Draft):
                if entry.summary:
                    draft.context.append(ContextText("older_summary", entry.summary, entry.at, "agent"))
            elif entry is not None:
                draft.kept.append(place)
                if place in self._outputs:
                    self._kept_outputs[place] = self._outputs[place]
                elif entry.size and place not in self._kept_outputs and place <= self._forgotten_up_to:
                    forgotten += 1
        if forgotten:
            message = f"this compaction keeps tool results from too far back to be searched ({forgotten} of them)"
            self.problems.append(Problem(message, draft.at))

    def places_of(self, key: str) -> range:
        """What one record added."""
        start = end = self.starts.get(key, len(self.entries))
        while end < len(self._keys) and self._keys[end] == key:
            end += 1
        return range(start, end)

    def messages(self, start: int = 0, end: int | None = None) -> Iterator[tuple[int, Message]]:
        for place in range(start, len(self.entries) if end is None else end):
            if isinstance(entry := self.entries[place], Message):
                yield place, entry

    def human_words(self) -> list[ContextText]:
        """All that the human said so far, for a compaction that may have kept any of it."""
        said = (message for _, message in self.messages() if message.origin == "user")
        return [ContextText("tail", message.text, message.at, "user", certain=False) for message in said]

    def update(self, place: int, **fields: Any) -> None:
        if isinstance(entry := self.entries[place], Message):
            self.entries[place] = replace(entry, **fields)

    def remove(self, places: Iterable[int]) -> None:
        for place in places:
            self.entries[place] = None

    def build(self, *, problems: Iterable[Problem] = (), places: Iterable[int] | None = None, **about: Any) -> Trace:
        """The trace of all entries, or of those at `places`."""
        messages: list[Message] = []
        compactions: list[Compaction] = []
        chosen = range(len(self.entries)) if places is None else dict.fromkeys(places)
        drafts = (entry for place in chosen if isinstance(entry := self.entries[place], Draft))
        with_text = self._kept_outputs.keys() & {place for draft in drafts for place in draft.kept}
        for place in chosen:
            entry = self.entries[place]
            if isinstance(entry, Message):
                messages.append(replace(entry, text=self._kept_outputs[place]) if place in with_text else entry)
            elif entry is not None:
                kept = (self.entries[earlier] for earlier in sorted(set(entry.kept)) if earlier in chosen)
                compactions.append(
                    Compaction(
                        index=len(compactions) + 1,
                        at=entry.at,
                        position=len(messages),
                        summary=entry.summary,
                        status="opaque" if entry.summary is None else entry.status,
                        defect=entry.defect,
                        kept=tuple(message.id for message in kept if isinstance(message, Message)),
                        context=tuple(entry.context),
                        time=entry.time,
                        trigger=entry.trigger,
                        tokens_before=entry.tokens_before,
                    )
                )
        ordered = sorted([*problems, *self.problems], key=lambda problem: problem.at or 0)
        return Trace(messages=tuple(messages), compactions=tuple(compactions), problems=tuple(ordered), **about)

    def _append(self, entry: Message | Draft) -> int:
        self.entries.append(entry)
        self._keys.append(self._key)
        return len(self._keys) - 1

    def _new_id(self) -> str:
        name = self._key
        while name in self._ids:
            self._ids[self._key] += 1
            name = f"{self._key}#{self._ids[self._key]}"
        self._ids[name] = 1
        return name


def without_repair_blocks(text: str) -> tuple[str, list[str]]:
    if REPAIR_OPEN not in text:
        return text, []
    rest, blocks = split_repair_blocks(text)
    return rest.strip(), [block.replace(REPAIR_OPEN, "") for block in blocks if block]
