"""Replaying the edits in a Gemini CLI log, to find each turn once and the compactions between them.

The log has no record for a compaction, only for a change of history: `$set.messages` lists the new one, and `$patch`
names what leaves the old. Both have many causes: a compaction, a resume, a cancelled prompt, hidden tool output. The
turns that stay often get new ids, and may be appended once more just before the change.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from compaction_audit.agents.gemini.wording import is_acknowledgement, is_environment, is_summary, texts_of, was_typed
from compaction_audit.agents.shared.values import as_dicts, as_list, as_text

Record = dict[str, Any]


@dataclass(eq=False, slots=True)
class Turn:
    """A message of the user, the host or the model, as it was last written."""

    at: int
    record: Record
    is_withdrawn: bool = False


@dataclass(slots=True)
class Compression:
    """A history that took the place of a longer one."""

    at: int
    time: Any
    summary: str
    history: list[Record]
    """All that was in context afterwards, the summary included."""
    kept: list[Turn]


@dataclass(slots=True)
class Replacement:
    """A history that is no continuation of the one before it, such as a saved chat."""

    at: int


@dataclass(slots=True)
class Unknown:
    """A record of a type that the reader has never met."""

    at: int
    kind: object


@dataclass
class Replay:
    """Takes a log's edits in order, and keeps `events` up to date."""

    events: list[Turn | Compression | Replacement | Unknown] = field(default_factory=list)
    _turns: dict[str, list[Turn]] = field(default_factory=dict)
    """For every id so far, the turns that it stands for. A copy may join several."""
    _history: dict[str, Record] = field(default_factory=dict)
    _appended: list[str] = field(default_factory=list)
    """The ids that were added one by one since the history was last set."""
    _summary: str | None = None

    def append(self, record: Record, at: int) -> None:
        """Add a message. One with a known id replaces the earlier record."""
        key = record["id"]
        if key not in self._turns:
            self._add(record, at)
            self._appended.append(key)
        for turn in self._turns[key]:
            turn.is_withdrawn = False
            if turn.record["id"] == key:
                turn.record = record
        self._history[key] = record

    def rewind(self, key: str) -> None:
        """Take back this message and all after it. For an unknown id that is everything, as in Gemini CLI."""
        keys = list(self._history)
        for later in keys[keys.index(key) if key in self._history else 0 :]:
            del self._history[later]
            for turn in self._turns[later]:
                turn.is_withdrawn = True

    def patch(self, change: Record, at: int) -> None:
        """Change the content of messages, remove some, or put them in another order."""
        for update in as_dicts([change, *as_list(change.get("updates"))]):
            if (key := as_text(update.get("id"))) in self._history and "content" in update:
                self._history[key] = self._history[key] | {"content": update["content"]}
        removed = set(map(as_text, as_list(change.get("removeIds"))))
        order = {as_text(key): place for place, key in enumerate(as_list(change.get("orderIds")))}
        if removed or order:
            keys = sorted((key for key in self._history if key not in removed), key=lambda key: order.get(key, -1))
            self.set_history([self._history[key] for key in keys], at, None)

    def set_history(self, history: list[Record], at: int, time: Any) -> None:
        """Replace the history."""
        if copies := self._take_back_copies(history):
            at, time = copies[0].at, copies[0].record.get("timestamp")
        before = [turn for key in self._history for turn in self._turns.get(key, ())]
        fresh = [record for record in history if record["id"] not in self._turns]
        summary, framing = _opening_summary(history, fresh)
        staying = {turn for record in history for turn in self._turns.get(record["id"], ())}
        self._turns |= {record["id"]: [] for record in framing}
        rest = [record for record in fresh if record["id"] not in self._turns]
        self._turns |= _originals(rest, [turn for turn in before if turn not in staying])
        new = [record for record in rest if record["id"] not in self._turns]
        after = dict.fromkeys(turn for record in history for turn in self._turns.get(record["id"], ()))
        for turn in after:
            turn.is_withdrawn = False

        spoken = [turn for turn in before if not is_environment(turn.record)]
        end = max((place + 1 for place, turn in enumerate(spoken) if turn in after), default=0)
        lost_early = any(turn not in after and was_typed(turn.record) for turn in spoken[:end])
        lost_any = any(turn not in after and was_typed(turn.record) for turn in spoken)
        if summary is not None and not (summary == self._summary and not lost_any):
            self._summary = summary
            self._compress(Compression(at, time, summary, history, list(after)), new)
        elif lost_any and any(map(was_typed, new)):
            self.events.append(Replacement(at))
            for record in history:
                self._add(record, at)
        elif lost_early:
            self._compress(Compression(at, time, "", history, list(after)), new)
        else:
            for turn in spoken[end:]:  # A cancelled or failed prompt is rolled back.
                turn.is_withdrawn = True
            for record in new:
                self._add(record, at)
        self._history = {record["id"]: record for record in history}
        self._appended = []

    def _compress(self, compression: Compression, unmatched: list[Record]) -> None:
        self.events.append(compression)
        self._turns |= {record["id"]: [] for record in unmatched}

    def _add(self, record: Record, at: int) -> None:
        turn = Turn(at, record)
        self._turns[record["id"]] = [turn]
        self.events.append(turn)

    def _take_back_copies(self, history: list[Record]) -> list[Turn]:
        """Forget and return the messages that were just appended only to be part of this history.

        No model wrote any of them, the history opens with one, and an older conversation came before them.
        """
        listed = {record["id"] for record in history}
        keys = list(takewhile(lambda key: key in listed and self._is_synthetic(key), reversed(self._appended)))[::-1]
        opening = next((record["id"] for record in history if not is_environment(record)), None)
        older = (record for key, record in self._history.items() if key not in keys)
        if opening not in keys or not any(record["type"] == "gemini" for record in older):
            return []
        copies = dict.fromkeys(turn for key in keys for turn in self._turns.pop(key))
        self.events = [event for event in self.events if not (isinstance(event, Turn) and event in copies)]
        return list(copies)

    def _is_synthetic(self, key: str) -> bool:
        return not any(turn.record.get("model") or turn.record.get("tokens") for turn in self._turns[key])


def _opening_summary(history: list[Record], fresh: list[Record]) -> tuple[str | None, list[Record]]:
    """Return the summary that opens the history under a new id, and the messages that only frame it."""
    spoken: list[Record] = [*(record for record in history if not is_environment(record)), {}, {}]
    first, second = spoken[:2]
    texts = texts_of(first)
    if not any(record is first for record in fresh) or not is_summary(first, second):
        return None, []
    return texts[0], [*([first] if len(texts) == 1 else []), *filter(is_acknowledgement, [second])]


def _originals(copies: list[Record], candidates: list[Turn]) -> dict[str, list[Turn]]:
    """Match copies to the turns that they repeat, by text and from the end, since it is the newest turns that stay."""
    waiting: dict[tuple[str, str], list[tuple[int, Turn]]] = {}
    for place, turn in enumerate(candidates):
        for text in texts_of(turn.record):
            waiting.setdefault((as_text(turn.record.get("type")), text), []).append((place, turn))
    found: dict[str, list[Turn]] = {}
    limit = len(candidates)
    for record in reversed(copies):
        for text in reversed(texts_of(record)):
            same = waiting.get((as_text(record.get("type")), text), [])
            while same and same[-1][0] > limit:
                same.pop()
            if same:
                limit, turn = same.pop()
                found[record["id"]] = list(dict.fromkeys([turn, *found.get(record["id"], ())]))
    return found
