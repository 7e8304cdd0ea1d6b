"""Reading a Codex rollout. `response_item` is what the model saw; `event_msg` repeats it for display."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import Any

from compaction_audit.agents.codex.earlier import earlier_records
from compaction_audit.agents.codex.scripts import Scripts
from compaction_audit.agents.codex.wording import (
    SUMMARY_OPENING,
    Piece,
    async_answers,
    async_questions,
    history_pieces,
    pieces,
)
from compaction_audit.agents.shared.builder import Builder, Question, add_answers
from compaction_audit.agents.shared.records import OBJECTS, Records
from compaction_audit.agents.shared.values import (
    as_count,
    as_dict,
    as_dicts,
    as_name,
    as_text,
    joined_text,
    json_object,
    text_blocks,
    tool_call,
)
from compaction_audit.core.trace import ContextText, Origin, Trace, Where

_TRUNCATED = re.compile(r"\d tokens truncated")
_HARMLESS = re.compile(rb'"role": ?"assistant"|"type": ?"(?:reasoning|token_count|agent_message|function_call)"')
_ENCRYPTED_TYPES = ("compaction", "compaction_summary", "context_compaction")
_LEGACY_TOKENS, _BYTES_PER_TOKEN = 20_000, 4
_FORM_TOOL = "request_user_input"
_ASYNC_FORM_TOOL = "request_user_input_async"
_PASSED_OVER = frozenset(
    """additional_tools dynamic_tools_updated inter_agent_communication inter_agent_communication_metadata
    realtime_item reasoning security_risk_score session_meta token_usage_record world_state ghost_snapshot
    agent_message compaction_trigger""".split()  # noqa: SIM905
).union(_ENCRYPTED_TYPES)
"""The types of records and items that are known, and add nothing to the trace."""
_WHERE: dict[Origin, Where] = {"reinjected": "reinjected", "host": "attachment"}


def recognises(record: dict[str, Any]) -> bool:
    """Whether a record shows that the log is a Codex rollout."""
    kinds = ("session_meta", "response_item", "event_msg", "turn_context", "compacted")
    return record.get("type") in kinds and isinstance(record.get("payload"), dict)


def read(records: Records) -> Iterator[Trace]:
    """Yield the trace of the rollout."""
    rollout = _Rollout(records)
    for record in records.decode(OBJECTS, _HARMLESS):
        rollout.take(record)
    yield rollout.finish()


class _Rollout:
    """Builds the trace of one rollout from its records."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self._builder = Builder()
        self._scripts = Scripts(self._builder)
        self._meta: dict[str, Any] | None = None
        self._is_subagent = False
        self._model: str | None = None
        self._window: int | None = None
        self._standing: set[str] = set()
        """The texts that Codex rebuilds, and so logs again, after each compaction."""
        self._said: defaultdict[tuple[bool, str], list[int]] = defaultdict(list)
        """Places by (is the agent's, text): a replacement history repeats messages without ids."""
        self._prompts: list[int] = []
        self._turns: list[int] = []
        self._forms: dict[str | None, dict[str, Any]] = {}
        self._asked: dict[str, Question] = {}
        """The questions that are answered in a later message, by their text."""
        self._answered: dict[str, list[int]] = {}
        """The places of the answers in such a message, by its text."""
        self._written = ""
        """What the summariser wrote for the coming compaction."""
        self._uncounted: int | None = None
        """The first reply since the last token count."""
        self._usage: Any = None
        self._prompt_tokens: int | None = None

    def take(self, record: dict[str, Any]) -> None:
        kind, payload = record.get("type"), record.get("payload")
        if not isinstance(payload, dict):
            if kind in (None, "response_item", "compacted"):
                self._records.skip("it has no payload")
            return
        self._builder.start(None, self._records.at, record.get("timestamp"))
        if kind == "response_item" and as_dict(record.get("metadata")).get("compaction_output") is True:
            self._written = joined_text(payload.get("content")).strip() or self._written
        elif kind == "response_item":
            self._item(payload)
        elif kind == "event_msg":
            self._event(payload)
        elif kind == "compacted":
            self._compacted(payload)
        elif kind == "turn_context":
            self._model = as_name(payload.get("model")) or self._model
        elif kind == "session_meta" and self._meta is None:  # A fork goes on to copy its parent's.
            self._meta = payload
            self._is_subagent = "subagent" in as_dict(payload.get("source"))
            self._add([("system", "host", as_text(as_dict(payload.get("base_instructions")).get("text")))])
            for earlier in earlier_records(self._records, as_dict(payload.get("history_base")), _HARMLESS):
                self.take(earlier)
        elif as_text(kind) not in _PASSED_OVER:
            self._builder.pass_unknown(kind)

    def finish(self) -> Trace:
        meta = self._meta or {}
        return self._builder.build(
            path=self._records.path,
            format="codex",
            session=as_name(meta.get("id")) or PurePath(self._records.path).stem,
            folder=as_name(meta.get("cwd")),
            source="subagent" if self._is_subagent else as_name(meta.get("source")),
            model=self._model,
            window=self._window,
            agent_version=as_name(meta.get("cli_version")),
            problems=self._records.take_problems(),
        )

    def _item(self, item: dict[str, Any]) -> None:
        kind, builder, call_id = as_text(item.get("type", "message")), self._builder, as_name(item.get("call_id"))
        if kind == "message" and item.get("role") == "assistant":
            text = joined_text(item.get("content"))
            self._said[True, text].append(self._replied(builder.reply(text)))
        elif kind == "message" and not isinstance(item.get("content"), str | list):
            self._records.skip("its message has no content")
        elif kind == "message" and item.get("role") not in ("user", "developer", "system"):
            self._records.skip("its message has no valid role")
        elif kind == "message":
            start, prompts = len(builder.entries), len(self._prompts)
            self._add(pieces(item))
            if len(self._prompts) > prompts:
                self._turns.append(start)
        elif kind.endswith("_call"):
            arguments = item.get("arguments", item.get("input", item.get("action")))
            call = tool_call(item.get("name", kind.removesuffix("_call")), arguments, call_id)
            self._replied(builder.reply("", [call]))
            if call.name == _FORM_TOOL:
                self._forms[call_id] = dict(call.arguments)
            elif call.name == _ASYNC_FORM_TOOL:
                self._asked |= {" ".join(one.text.split()): one for one in async_questions(dict(call.arguments))}
            self._scripts.called(item)
        elif kind.endswith("_output"):
            output = item.get("output")
            text = joined_text(output.get("content") if isinstance(output, dict) else output)
            self._scripts.answered()
            builder.result(text, call_id)
            if (form := self._forms.pop(call_id, None)) and not self._is_subagent:
                self._answers(form, json_object(text) or {})
        elif kind not in _PASSED_OVER:
            builder.pass_unknown(kind)

    def _replied(self, place: int) -> int:
        """Remember the reply that the next token count belongs to, and return `place`."""
        if self._uncounted is None:
            self._uncounted = place
        return place

    def _add(self, blocks: Iterable[Piece]) -> list[int]:
        places = []
        for role, origin, text in blocks:
            if role == "system":
                if text not in self._standing:
                    self._standing.add(text)
                    self._builder.say(origin, text, role="system")
                continue
            if self._author(origin) == "user" and (answers := async_answers(text)):
                added = self._answered[text] = self._add_async(answers)
            else:
                added = self._builder.say(self._author(origin), text)
            if origin == "user":
                self._prompts += added
            places += added
        for place, message in self._builder.messages(places[0]) if places else ():
            self._said[False, message.text].append(place)
        return places

    def _add_async(self, answers: list[tuple[str, str]]) -> list[int]:
        start = len(self._builder.entries)
        for asked, answer in answers:
            add_answers(self._builder, self._asked.get(" ".join(asked.split()), Question(asked)), [answer])
        return list(range(start, len(self._builder.entries)))

    def _author(self, origin: Origin) -> Origin:
        return "host" if origin == "user" and self._is_subagent else origin

    def _answers(self, form: dict[str, Any], result: dict[str, Any]) -> None:
        for question in as_dicts(form.get("questions")):
            given = as_dict(as_dict(result.get("answers")).get(as_text(question.get("id")))).get("answers")
            answers = [answer.removeprefix("user_note: ") for answer in text_blocks(given)]
            add_answers(self._builder, Question.parse(question), [a for a in answers if a != "None of the above"])

    def _event(self, event: dict[str, Any]) -> None:
        kind = event.get("type")
        if kind == "token_count":
            self._count(as_dict(event.get("info")))
        elif kind == "item_completed":
            self._scripts.completed(as_dict(event.get("item")))
        elif kind == "task_started":
            self._window = as_count(event.get("model_context_window")) or self._window
        elif kind == "thread_rolled_back" and self._turns and (turns := as_count(event.get("num_turns"))):
            undone = self._builder.messages(self._turns[-turns:][0])
            self._builder.remove([place for place, message in undone if message.role != "system"])
            del self._turns[-turns:]

    def _count(self, info: dict[str, Any]) -> None:
        self._window = as_count(info.get("model_context_window")) or self._window
        usage = as_dict(info.get("last_token_usage"))
        tokens = as_count(usage.get("input_tokens"))
        # A count is repeated when only the rate limits change, and the first after a compaction is zero.
        if not tokens or info == self._usage:
            return
        self._usage, self._prompt_tokens = info, tokens
        if self._uncounted is not None:
            cached = as_count(usage.get("cached_input_tokens"))
            self._builder.update(self._uncounted, prompt_tokens=tokens, cached_tokens=cached)
            self._uncounted = None

    def _compacted(self, payload: dict[str, Any]) -> None:
        message, history = as_text(payload.get("message")), payload.get("replacement_history")
        # The history repeats the summary, with the host's opening, as a message.
        others = [item for item in as_dicts(history) if not message or joined_text(item.get("content")) != message]
        kept, context = self._retained(others) if isinstance(history, list) else self._newest_prompts()
        summary: str | None = message.partition("\n")[2].strip() if message.startswith(SUMMARY_OPENING) else message
        if self._written and self._written in message:
            summary = self._written
        self._written = ""
        is_reset = not message and isinstance(history, list) and not any(map(_shows_a_summary, as_dicts(history)))
        if not is_reset and (not message or any(item.get("type") in _ENCRYPTED_TYPES for item in as_dicts(history))):
            summary = None
        defect = "empty" if is_reset else None
        self._builder.compact(summary, kept, context=context, defect=defect, tokens_before=self._prompt_tokens)
        self._uncounted = None

    def _retained(self, history: list[dict[str, Any]]) -> tuple[list[int], list[ContextText]]:
        """Match the history to the messages that it repeats, newest first, as Codex fills it."""
        kept: dict[int, None] = {}
        context: list[ContextText] = []
        unseen: list[Piece] = []
        for item in history:
            if (kind := as_text(item.get("type", "message"))) != "message" and kind not in _PASSED_OVER:
                self._builder.pass_unknown(kind)
        for role, origin, text in reversed([piece for item in history for piece in history_pieces(item)]):
            if role == "system":
                unseen.append((role, origin, text))
            elif text in self._answered:
                kept |= dict.fromkeys(self._answered[text])
            elif (place := self._place_of(role == "assistant", text, kept)) is not None:
                kept[place] = None
            elif origin == "user" and not _TRUNCATED.search(text) and (False, text) not in self._said:
                unseen.append((role, origin, text))  # Said in another file of this thread.
            elif not text.startswith(SUMMARY_OPENING):
                context.append(ContextText(_WHERE.get(origin, "tail"), text, self._records.at, self._author(origin)))
        return [*kept, *self._add(reversed(unseen))], context[::-1]

    def _place_of(self, is_reply: bool, text: str, taken: dict[int, None]) -> int | None:
        places = reversed(self._said.get((is_reply, text), ()))
        return next((place for place in places if place not in taken and self._builder.entries[place]), None)

    def _newest_prompts(self) -> tuple[list[int], list[ContextText]]:
        """Return the prompts that Codex keeps when a compaction record lists no history."""
        kept, room = list[int](), _LEGACY_TOKENS
        for place in reversed(self._prompts):
            for _, message in self._builder.messages(place, place + 1):
                data = message.text.encode("utf-8", "replace")
                tokens = -(-len(data) // _BYTES_PER_TOKEN)
                if tokens > room:
                    half = room * _BYTES_PER_TOKEN // 2
                    ends = (data[:half] + b"\n...\n" + data[len(data) - half :]).decode("utf-8", "ignore")
                    return kept, [ContextText("tail", ends, message.at, message.origin)] if half else []
                kept.append(place)
                room -= tokens
        return kept, []


def _shows_a_summary(item: dict[str, Any]) -> bool:
    """Whether a history item proves that there was a summary, even if stripped: a reset keeps no message."""
    is_message = any(origin in ("user", "agent") for _, origin, _ in history_pieces(item))
    return is_message or item.get("type") in _ENCRYPTED_TYPES
