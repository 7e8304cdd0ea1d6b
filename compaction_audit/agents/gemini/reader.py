"""Reading a Gemini CLI session."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import PurePath
from typing import Any

from compaction_audit.agents.gemini.replay import Compression, Record, Replacement, Replay, Turn, Unknown
from compaction_audit.agents.gemini.wording import (
    is_acknowledgement,
    is_environment,
    parts_of,
    split_by_author,
    texts_of,
)
from compaction_audit.agents.shared.builder import Builder, Question, add_answers
from compaction_audit.agents.shared.records import OBJECTS, Records
from compaction_audit.agents.shared.values import (
    as_count,
    as_dict,
    as_dicts,
    as_name,
    as_text,
    json_object,
    resembles_user,
    tool_call,
)
from compaction_audit.core.trace import ContextText, Origin, Problem, Trace, Where

_HARMLESS = re.compile(rb'\A\{"\$set": ?\{"lastUpdated": ?"[^"{]*"?\}*\s*\Z')
_NOTICES = ("info", "error", "warning")
_REPLACED = "another history replaced this one, and it is no compaction of a known kind, so it is not judged"
_PLACES: dict[Origin, Where] = {"instructions": "instructions", "reinjected": "reinjected"}


def read(records: Records) -> Iterator[Trace]:
    """Yield the session's trace, and one more each time that another history replaced it."""
    replay = Replay()
    header: Record = {}
    logs_history = False
    for record in records.decode(OBJECTS, _HARMLESS):
        at = records.at
        if isinstance(update := record.get("$set"), dict):
            header["summary"] = update.get("summary", header.get("summary"))  # A title, not a compaction.
            if "messages" in update:
                logs_history = True
                replay.set_history(_messages(update["messages"], records), at, update.get("lastUpdated"))
        elif isinstance(change := record.get("$patch"), dict):
            replay.patch(change, at)
        elif "$rewindTo" in record:
            replay.rewind(as_text(record["$rewindTo"]))
        elif "sessionId" in record and "id" not in record:
            header |= record
            # An old log is one document, where a place is the message's number.
            for number, message in enumerate(_messages(record.get("messages", []), records), start=at):
                replay.append(message, number)
        elif "id" in record or "content" in record:
            for message in _messages([record], records):
                logs_history = logs_history or is_environment(message)
                replay.append(message, at)
        else:
            replay.events.append(Unknown(at, record.get("type", next(iter(record), None))))

    human: Origin = "host" if header.get("kind") == "subagent" else "user"
    conversations = [_Conversation(human)]
    for event in replay.events:
        if isinstance(event, Replacement):
            conversations[-1].builder.problems.append(Problem(_REPLACED, event.at, blocks_pass=True))
            conversations.append(_Conversation(human))
        else:
            conversations[-1].take(event)
    problems = records.take_problems()
    name = as_name(header.get("sessionId")) or PurePath(records.path).stem
    for number, conversation in enumerate(conversations, start=1):
        yield conversation.builder.build(
            path=records.path,
            format="gemini",
            session=name if number == 1 else f"{name}#{number}",
            title=as_name(header.get("summary")),
            source="cli" if human == "user" else "subagent",
            model=conversation.model,
            unlogged_instructions="~/.gemini/GEMINI.md",
            in_store=len(conversations) > 1,
            problems=[*problems, *(() if logs_history else _unlogged_compactions(conversation.builder))],
        )


def _messages(listed: Any, records: Records) -> list[Record]:
    """Return the sound messages of a list, and note if there are others."""
    sound = [
        one
        for one in as_dicts(listed)
        if as_name(one.get("id"))
        and isinstance(kind := one.get("type"), str)
        and (isinstance(one.get("content"), str | list | dict) if kind == "user" else not resembles_user(kind))
    ]
    if not isinstance(listed, list) or len(sound) < len(listed):
        records.skip("a message in it lacks an id, a type or content")
    return sound


def _unlogged_compactions(builder: Builder) -> Iterator[Problem]:
    """Yield a problem where the prompt shrank by half, the one sign of a compaction in the logs of old versions."""
    sizes = [(message.prompt_tokens, message.at) for _, message in builder.messages() if message.prompt_tokens]
    for (before, _), (after, at) in pairwise(sizes):
        if after * 2 < before:
            message = "the prompt shrank by more than half, but this version of Gemini CLI logs no compaction"
            yield Problem(message, at, blocks_pass=True)


class _Conversation:
    """Builds one trace from replayed events."""

    def __init__(self, human: Origin) -> None:
        self.builder = Builder()
        self.model: str | None = None
        self._human = human
        self._places: dict[Turn, Sequence[int]] = {}
        self._results: dict[Turn, range] = {}
        """For each reply, the places of its calls' results."""
        self._tokens: int | None = None
        self._last: Turn | None = None

    def take(self, event: Turn | Compression | Unknown) -> None:
        if isinstance(event, Unknown):
            self.builder.pass_unknown(event.kind, event.at)
        elif isinstance(event, Compression):
            self._compression(event)
        elif not event.is_withdrawn:
            self._turn(event)

    def _turn(self, turn: Turn) -> None:
        builder, record = self.builder, turn.record
        builder.start(record["id"], turn.at, record.get("timestamp"))
        if record["type"] == "user":
            self._places[turn] = [
                place
                for origin, text, channel in split_by_author(record)
                for place in builder.say(self._human if origin == "user" else origin, text, channel)
            ]
        elif is_acknowledgement(record):  # At the start, it answers a summary from before this log began.
            for place in self._places.get(self._last, ()) if self._last else ():
                builder.update(place, origin="host")
            if self._results:
                message = "a summary lies here, but the log does not show what it replaced: upgrade compaction-audit"
                builder.problems.append(Problem(message, turn.at, blocks_pass=True))
        elif record["type"] == "gemini":
            places = self._reply(record)
            self._places[turn], self._results[turn] = places[:1], places[1:]
        elif record["type"] not in _NOTICES:
            builder.pass_unknown(record["type"])
        self._last = turn

    def _reply(self, record: Record) -> range:
        """Add a reply and then the results of its calls, and return their places."""
        builder, tokens, tools = self.builder, as_dict(record.get("tokens")), as_dicts(record.get("toolCalls"))
        (text,) = texts_of(record)
        if not text and not tools:
            return range(0)
        calls = [tool_call(tool.get("name"), tool.get("args"), tool.get("id")) for tool in tools]
        size = as_count(tokens.get("input")) or None
        place = builder.reply(text, calls, size, as_count(tokens.get("cached")))
        self.model, self._tokens = as_name(record.get("model")) or self.model, size or self._tokens
        for call, tool in zip(calls, tools, strict=True):
            output = "\n".join(_outputs(tool.get("result"))) or as_text(tool.get("result"))
            builder.result(output, call.id, is_error=tool.get("status") in ("error", "cancelled"))
            if call.name == "ask_user" and self._human == "user":
                answers = as_dict((json_object(output) or {}).get("answers"))
                for number, question in enumerate(as_dicts(as_dict(tool.get("args")).get("questions"))):
                    add_answers(builder, Question.parse(question), [as_text(answers.get(str(number)))])
        return range(place, len(builder.entries))

    def _compression(self, event: Compression) -> None:
        """Add a compaction. The new history is all of the context: what is no kept message goes in as text."""
        builder = self.builder
        kept = []
        held = [piece for record in event.history for piece in self._pieces(record, event.summary)]
        texts = {text for _, text in held}
        for place in (place for turn in event.kept for place in self._places.get(turn, ())):
            for _, message in builder.messages(place, place + 1):
                if not message.text or message.text in texts or message.origin == "reinjected":
                    kept.append((place, message.text))
        known = {text for _, text in kept}
        context = [ContextText(_PLACES.get(by, "tail"), text, event.at, by) for by, text in held if text not in known]
        places = [place for place, _ in kept]
        # In the middle of a turn the history ends with calls, whose results go out with the next request.
        if event.kept and any("functionCall" in part for part in parts_of(event.history[-1].get("content"))):
            places += self._results.get(event.kept[-1], ())
        builder.start(None, event.at, event.time)
        builder.compact(event.summary, places, context=context, tokens_before=self._tokens)

    def _pieces(self, record: Record, summary: str) -> Iterator[tuple[Origin, str]]:
        """Yield what a message of the history shows the model, other than the summary, as (origin, text)."""
        if record["type"] == "user":
            parts = parts_of(record["content"])
            parts = [part for part in parts if not summary or as_text(part.get("text")).strip() != summary]
            yield from (("tool", output) for output in _outputs(parts))
            for origin, text, _ in split_by_author({"content": parts}):
                yield self._human if origin == "user" else origin, text
        elif record["type"] == "gemini" and not is_acknowledgement(record):
            yield from (("agent", text) for text in texts_of(record) if text)


def _outputs(content: Any) -> Iterator[str]:
    """Yield the tool results among a message's parts."""
    for part in parts_of(content):
        if response := as_dict(as_dict(part.get("functionResponse")).get("response")):
            yield as_text(response.get("output", response.get("error"))) or json.dumps(response, ensure_ascii=False)
