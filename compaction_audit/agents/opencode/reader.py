"""Reading an OpenCode session, and what `opencode export` prints: one JSON document a session."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import msgspec

from compaction_audit.agents.shared.builder import Builder, Draft, Question, add_answers
from compaction_audit.agents.shared.records import OBJECTS, Records
from compaction_audit.agents.shared.values import (
    as_count,
    as_dict,
    as_dicts,
    as_list,
    as_name,
    as_text,
    as_time,
    joined_text,
    resembles_user,
    sum_of_counts,
    text_blocks,
    tool_call,
)
from compaction_audit.core.trace import ContextText, Origin, Trace

_FEEDBACK = re.compile(
    r"(?:Error: )?The user rejected permission to use this specific tool call with the following feedback:"
)
# `opencode run` joins its arguments, quoting each that holds a space. Piped text follows on a new line.
_QUOTED = r'"(?:[^"]++|(?<=\\)")*"'
_ARGUMENT = rf'(?:{_QUOTED}|[^"\s]++)'
_RUN_ARGUMENTS = re.compile(rf"{_ARGUMENT}(?: {_ARGUMENT})*(?=\n|\Z)")
_ONE_ARGUMENT = re.compile(_QUOTED)

_WITHOUT_WORDS = ("agent-switched", "model-switched", "shell")
_USER_PARTS = ("text", "file", "agent", "subtask", "compaction")


def recognises(record: dict[str, Any]) -> bool:
    """Whether a record shows that the log is an OpenCode export."""
    return as_text(as_dict(record.get("info")).get("id")).startswith("ses_") and "messages" in record


def read(records: Records) -> Iterator[Trace]:
    """Yield one trace for each exported session."""
    sessions = []
    for export in records.decode(OBJECTS):
        if not recognises(export) or not isinstance(export["messages"], list):
            records.skip("it is no exported session")
            continue
        session = Session(records, as_dict(export["info"]))
        for message in export["messages"]:
            if not session.take(message):
                break
        sessions.append(session)
    problems = records.take_problems()
    for session in sessions or [Session(records, {})]:
        yield session.builder.build(problems=problems, in_store=len(sessions) > 1, **session.about)


def _unquoted(text: str, *, is_run: bool) -> str:
    """Return a prompt without the quotes that `opencode run` added.

    `run` can also continue a session that it did not start. There, only a prompt that is one quotation counts.
    """
    found = _RUN_ARGUMENTS.match(text) if is_run else _ONE_ARGUMENT.fullmatch(text)
    if not found:
        return text
    unwrapped = _ONE_ARGUMENT.sub(lambda one: one[0][1:-1].replace('\\"', '"') if " " in one[0] else one[0], found[0])
    return unwrapped + text[found.end() :]


@dataclass(slots=True)
class _SummaryRequest:
    """The user message that asks for a summary. The compaction happens only if one follows."""

    key: str
    at: int
    time: float | None
    part: dict[str, Any]
    end: int


class _LineFinder:
    """Finds the line of an id or a text, asked for in file order. A one-line export gives the message's number."""

    def __init__(self, records: Records) -> None:
        self._data = records.data
        self._line = records.first_line if b"\n" in records.data else None
        self._offset = self._number = 0

    def of_message(self, key: str, row: int | None) -> int:
        self._number = row or self._number + 1
        return self.of_value(b"id", key)

    def of_value(self, name: bytes, value: str) -> int:
        if self._line is None:
            return self._number
        # Writers differ in how they escape other characters, so only the plain start is looked for.
        plain = re.split(r'[^ -~]|["\\<>&/]', value[:60], maxsplit=1)[0].encode()
        found = self._data.find(b'"%b": "%b' % (name, plain), self._offset + 1)
        if found >= 0:
            self._line += self._data.count(b"\n", self._offset, found)
            self._offset = found
        return self._line


class Session:
    """Builds the trace of one session from its messages, in the shape that an export gives them."""

    def __init__(self, records: Records, info: dict[str, Any]) -> None:
        self.builder = Builder()
        self.about: dict[str, Any] = {
            "path": records.path,
            "format": "opencode",
            "session": as_name(info.get("id")) or PurePath(records.path).stem,
            "title": as_name(info.get("title")),
            "folder": as_name(info.get("directory")),
            "source": "subagent" if info.get("parentID") else "cli",
            "agent_version": as_name(info.get("version")),
            "unlogged_instructions": "AGENTS.md",
        }
        self._records = records
        self._places = _LineFinder(records)
        self._human: Origin = "host" if info.get("parentID") else "user"
        # Nobody is there to answer `opencode run`, so it starts its sessions with questions denied.
        rules = as_dicts(info.get("permission"))
        self._is_run = any((rule.get("permission"), rule.get("action")) == ("question", "deny") for rule in rules)
        self._revert = as_dict(info.get("revert"))
        self._marker: _SummaryRequest | None = None
        self._overflow: Draft | None = None
        self._prompt: tuple[list[str], list[int]] = ([], [])
        """The latest typed texts, and their places."""
        self._pruned: dict[int, float] = {}
        self._tokens: int | None = None

    def take(self, message: Any, row: int | None = None) -> bool:
        """Add one message, from a database if it has a `row`. Return False if the user has undone all that follows."""
        info = as_dict(as_dict(message).get("info")) or as_dict(message)
        key, role = as_text(info.get("id")), info.get("role", info.get("type"))
        at, time = self._places.of_message(key, row), as_time(as_dict(info.get("time")).get("created"))
        parts = as_dicts(as_dict(message).get("parts", info.get("content")))
        is_undone = bool(key) and key == self._revert.get("messageID")
        if is_undone:
            ids = [part.get("id") for part in parts]
            parts = parts[: ids.index(self._revert["partID"])] if self._revert.get("partID", "") in ids else []
        self.builder.start(key, at, time)
        if is_undone and not parts:
            return False
        if role == "user":
            self._user(key, at, time, parts or [{"type": "text", "text": info.get("text")}])
        elif role == "assistant" and info.get("summary") is True:  # On a user message, `summary` lists file diffs.
            self._summary(info, parts)
        elif role == "assistant":
            self._assistant(info, parts)
        elif role == "compaction":
            self._compaction(info, at)
        elif role in ("synthetic", "system"):
            self.builder.say("host", as_text(info.get("text")))
        elif role is None or resembles_user(role):
            self._records.skip("its message has no valid role", at=at)
        elif role not in _WITHOUT_WORDS:
            self.builder.pass_unknown(role)
        return not is_undone

    def _user(self, key: str, at: int, time: float | None, parts: list[dict[str, Any]]) -> None:
        builder = self.builder
        for part in parts:
            if part.get("type") not in _USER_PARTS:
                builder.pass_unknown(part.get("type"))
        if marker := next((part for part in parts if part.get("type") == "compaction"), None):
            self._marker = _SummaryRequest(key, at, time, marker, len(builder.entries))
            return
        texts = [part for part in parts if part.get("type") == "text" and not part.get("ignored")]
        typed = [as_text(part.get("text")) for part in texts if not part.get("synthetic")]
        overflow, self._overflow = self._overflow, None
        if overflow and typed and typed == self._prompt[0]:
            builder.keep(overflow, self._prompt[1])  # The prompt that overflowed is sent again, under new ids.
            return
        if builder.awaits_reply and not typed:
            return  # The host's order to go on after a compaction is no evidence for a rule of the user's.
        places = []
        for part in texts:
            text = as_text(part.get("text"))
            builder.move_to(self._places.of_value(b"text", text))
            if part.get("synthetic"):
                places += builder.say("host", text)
            else:
                places += builder.say(self._human, _unquoted(text, is_run=self._is_run))
        if typed:
            self._prompt = (typed, places)

    def _assistant(self, info: dict[str, Any], parts: list[dict[str, Any]]) -> None:
        builder, tokens = self.builder, as_dict(info.get("tokens"))
        cache = as_dict(tokens.get("cache"))
        prompt_tokens = sum_of_counts(tokens.get("input"), cache.get("read"), cache.get("write"))
        tools = [(part, as_dict(part.get("state"))) for part in parts if part.get("type") == "tool"]
        calls = [
            tool_call(part.get("tool", part.get("name")), state.get("input"), part.get("callID", part.get("id")))
            for part, state in tools
        ]
        text = joined_text([part for part in parts if part.get("type") == "text"])
        if not text and not calls:
            return
        builder.reply(text, calls, prompt_tokens, as_count(cache.get("read")))
        self._overflow, self._tokens = None, prompt_tokens or self._tokens
        self.about["model"] = as_name(info.get("modelID", as_dict(info.get("model")).get("id")))
        for call, (_, state) in zip(calls, tools, strict=True):
            error = as_text(state.get("error")) or as_text(as_dict(state.get("error")).get("message"))
            output = error or joined_text(state.get("output", state.get("content")))
            place = builder.result(output, call.id, is_error=state.get("status") == "error")
            if (pruned := as_time(as_dict(state.get("time")).get("compacted"))) is not None:
                self._pruned[place] = pruned
            if self._human == "user":
                self._dialog(call.name, state, error)

    def _dialog(self, tool: str, state: dict[str, Any], error: str) -> None:
        if feedback := _FEEDBACK.match(error):
            self.builder.say("user", error[feedback.end() :].strip(), "refusal")
        elif tool == "question":
            questions = as_dicts(as_dict(state.get("input")).get("questions"))
            answers = as_list(as_dict(state.get("metadata", state.get("structured"))).get("answers"))
            for question, given in zip(questions, answers, strict=False):
                add_answers(self.builder, Question.parse(question), text_blocks(given))

    def _summary(self, info: dict[str, Any], parts: list[dict[str, Any]]) -> None:
        builder, marker = self.builder, self._marker
        if marker is None or info.get("parentID", marker.key) != marker.key:
            self._records.note("this summary belongs to no request for one", at=builder.at, blocks_pass=True)
            return
        if not info.get("finish") or info.get("error"):
            self._records.note("this summary failed or is unfinished, so nothing was compacted", at=marker.at)
            return
        start = builder.starts.get(as_text(marker.part.get("tail_start_id")), marker.end)
        now = marker.time or float("inf")
        kept = [place for place, _ in builder.messages(start, marker.end) if self._pruned.get(place, now) >= now]
        builder.start(marker.key, marker.at, marker.time)
        draft = builder.compact(
            joined_text([part for part in parts if part.get("type") == "text"]),
            kept,
            defect="cut_off" if info["finish"] == "length" else None,
            trigger="auto" if marker.part.get("auto") else "manual",
            tokens_before=self._tokens,
        )
        self._marker, self._overflow = None, draft if marker.part.get("overflow") else None

    def _compaction(self, info: dict[str, Any], at: int) -> None:
        """Add a compaction in the second layout: one message, with the kept tail flattened to text."""
        if info.get("status", "completed") != "completed":
            self._records.note("this summary failed or is unfinished, so nothing was compacted", at=at)
            return
        recent, summary = as_text(info.get("recent")), as_name(info.get("summary"))
        kept = []
        if summary is None:  # The provider's own compaction: an encrypted item, and some user messages verbatim.
            record = msgspec.json.encode(info)
            said = (item for item in self.builder.messages() if item[1].origin == self._human)
            kept = [place for place, message in said if msgspec.json.encode(message.text) in record]
        context = [ContextText("tail", recent, at)] if recent else []
        trigger = as_name(info.get("reason"))
        self.builder.compact(summary, kept, context=context, trigger=trigger, tokens_before=self._tokens)
