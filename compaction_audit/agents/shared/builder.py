"""Building a trace from what a reader finds record by record, including answers to multiple-choice forms."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from compaction_audit.agents.shared.drift import drift_notice
from compaction_audit.agents.shared.values import as_dicts, as_text, as_time
from compaction_audit.core import limits
from compaction_audit.core.trace import (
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
    """Collects messages and compactions into a trace.

    A reader calls `start` for each record, then adds what it holds. A "place" is an index in `entries`.
    """

    def __init__(self) -> None:
        self.entries: list[Message | Draft | None] = []
        """In log order. None where an entry was removed."""
        self.starts: dict[str, int] = {}
        """The place where each record begins, by its key."""
        self.problems: list[Problem] = []
        self.awaits_reply = False
        """Whether there was a compaction, and the agent has not spoken since."""
        self._keys: list[str] = []
        self._ids: dict[str, int] = {}
        self._key, self.at = "", 0
        self._time: Any = None
        self._outputs: OrderedDict[int, str] = OrderedDict()
        self._output_chars = 0
        self._kept_outputs: dict[int, str] = {}
        self._forgotten_up_to = -1
        self._unknown: list[tuple[int, object]] = []
        """The line and type of each unknown record since the agent last spoke."""
        self._unknown_at_compactions: list[tuple[int, object]] = []

    def start(self, key: str | None, at: int, time: Any = None) -> None:
        """Begin a record. `time` is as the log has it, and is parsed only if the record adds something."""
        self._key, self.at, self._time = key or f"line-{at}", at, time
        self.starts[self._key] = len(self.entries)

    def move_to(self, at: int) -> None:
        """Go on with the same record, on a later line."""
        self.at = at

    def pass_unknown(self, kind: object, at: int | None = None) -> None:
        """Note a record or attachment of a type that the reader has never met.

        If one lies between the replies around a compaction, in a log newer than `NEWEST_TRIED`, the trace says so once.
        """
        (self._unknown_at_compactions if self.awaits_reply else self._unknown).append((at or self.at, kind))

    def add(self, role: Role, origin: Origin, text: str, **fields: Any) -> int:
        """Add a message unchanged, and return its place."""
        if role == "assistant" or role == "tool":
            self.awaits_reply = False
        if role == "assistant":
            self._unknown.clear()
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
        """Add a message of the agent, and return its place."""
        self.awaits_reply = False
        self._unknown.clear()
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
        summary, blocks = without_repair_blocks(summary) if summary else (summary, [])  # A plugin may append one.
        draft = Draft(self.at, summary, as_time(self._time), **fields)
        draft.context += (ContextText("reinjected", block, self.at, "reinjected") for block in blocks)
        self.keep(draft, kept)
        self._append(draft)
        self.awaits_reply = True
        self._unknown_at_compactions += self._unknown
        self._unknown.clear()
        return draft

    def keep(self, draft: Draft, places: Iterable[int]) -> None:
        """Mark the entries at `places` as still in context after the compaction."""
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
        """Return the places of the entries that one record added."""
        start = end = self.starts.get(key, len(self.entries))
        while end < len(self._keys) and self._keys[end] == key:
            end += 1
        return range(start, end)

    def messages(self, start: int = 0, end: int | None = None) -> Iterator[tuple[int, Message]]:
        for place in range(start, len(self.entries) if end is None else end):
            if isinstance(entry := self.entries[place], Message):
                yield place, entry

    def human_words(self) -> list[ContextText]:
        """Return all that the human has said so far, as uncertain context for a compaction that may have kept it."""
        said = (message for _, message in self.messages() if message.origin == "user")
        return [ContextText("tail", message.text, message.at, "user", certain=False) for message in said]

    def update(self, place: int, **fields: Any) -> None:
        if isinstance(entry := self.entries[place], Message):
            self.entries[place] = replace(entry, **fields)

    def remove(self, places: Iterable[int]) -> None:
        for place in places:
            self.entries[place] = None

    def build(self, *, problems: Iterable[Problem] = (), places: Iterable[int] | None = None, **about: Any) -> Trace:
        """Return the trace of all entries, or of those at `places`. `about` holds its other fields."""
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
        drift = drift_notice(about["format"], about.get("agent_version"), self._unknown_at_compactions)
        ordered = sorted([*problems, *self.problems, *drift], key=lambda problem: problem.at or 0)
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
    """Return the text without its repair blocks, and the blocks."""
    if REPAIR_OPEN not in text:
        return text, []
    rest, blocks = split_repair_blocks(text)
    return rest.strip(), [block.replace(REPAIR_OPEN, "") for block in blocks if block]


@dataclass(frozen=True, slots=True)
class Question:
    """One question of a multiple-choice form. The agent wrote its text and its options."""

    text: str
    options: tuple[tuple[str, str], ...] = ()
    """Label and description."""

    @classmethod
    def parse(cls, question: dict[str, Any]) -> Question:
        options = as_dicts(question.get("options"))
        pairs = ((_one_line(option.get("label")), _one_line(option.get("description"))) for option in options)
        return cls(as_text(question.get("question")), tuple(pair for pair in pairs if pair[0]))

    def __str__(self) -> str:
        return "\n".join([self.text, *(f"- {label}: {detail}".rstrip() for label, detail in self.options)])

    def split(self, answer: str) -> tuple[str, str]:
        """Split an answer into the picked labels that open it, joined by commas, and the typed rest."""
        labels = sorted((label for label, _ in self.options), key=len, reverse=True)
        picked: list[str] = []
        rest = answer.strip()
        while label := next((label for label in labels if rest == label or rest.startswith(f"{label}, ")), None):
            picked.append(label)
            labels.remove(label)
            rest = rest[len(label) + 2 :]
        return ", ".join(picked), rest


def add_answers(builder: Builder, question: Question, answers: Iterable[str]) -> None:
    """Add one message for what was picked, and one for each text that was typed."""
    picks, typed = [], []
    for answer in dict.fromkeys(answer.strip() for answer in answers):
        picked, rest = question.split(answer)
        if rest:
            typed.append(answer)  # "Yes, but not on Fridays" is no pick of "Yes".
        elif picked:
            picks.append(picked)
    builder.say("user", ", ".join(picks), "picked", str(question))
    for text in typed:
        builder.say("user", text, "answer", str(question))


def _one_line(value: Any) -> str:
    return as_text(value).replace("\n", " ").strip()
