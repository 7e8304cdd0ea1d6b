"""A Claude Code log, read in file order: its parent links have gaps and its timestamps step backwards."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

import msgspec

from compaction_audit.errors import NotALogError
from compaction_audit.readers.builder import Builder, Draft
from compaction_audit.readers.claude_code import dialogs
from compaction_audit.readers.claude_code.attachments import attached_texts, hook_output, todo_list
from compaction_audit.readers.claude_code.queue import Queue
from compaction_audit.readers.claude_code.wording import split_prompt, unframe_summary
from compaction_audit.readers.records import Records
from compaction_audit.readers.values import (
    as_count,
    as_dict,
    as_dicts,
    as_list,
    as_name,
    as_text,
    as_time,
    joined_text,
    json_object,
    sum_of_counts,
    text_blocks,
    tool_call,
)
from compaction_audit.trace import Trace

_STANDARD_WINDOW, _LONG_WINDOW = 200_000, 1_000_000
_HARMLESS = re.compile(rb'"(?:type|role)": ?"(?:assistant|progress|file-history-snapshot)"')
_NOT_HUMAN = ("task-notification", "peer", "channel", "coordinator", "auto-continuation")
_TITLES = ("custom-title", "ai-title", "summary")
_PLAN_FEEDBACK = "\n\nUser feedback on this plan:"


class _Record(msgspec.Struct, rename="camel", gc=False):
    """The keys that we read. The decoder passes over the rest, which is most of a log."""

    type: Any = None
    subtype: Any = None
    uuid: Any = None
    parent_uuid: Any = None
    timestamp: Any = None
    session_id: Any = None
    agent_id: Any = None
    version: Any = None
    is_sidechain: Any = None
    is_meta: Any = None
    is_compact_summary: Any = None
    message: Any = None
    origin: Any = None
    plan_content: Any = None
    attachment: Any = None
    compact_metadata: Any = None
    operation: Any = None
    content: Any = None
    summary: Any = None
    ai_title: Any = None
    custom_title: Any = None
    todos: msgspec.Raw = msgspec.Raw()
    tool_use_result: msgspec.Raw = msgspec.Raw()


_DECODER = msgspec.json.Decoder(_Record)


def recognises(record: dict[str, Any]) -> bool:
    kind = record.get("type")
    if kind in ("user", "assistant"):
        return isinstance(record.get("message"), dict)
    if kind in ("system", "attachment", "progress"):
        return "parentUuid" in record or record.get("subtype") == "compact_boundary"
    return kind in ("queue-operation", "file-history-snapshot") or (kind == "summary" and "leafUuid" in record)


def read(records: Records) -> Iterator[Trace]:
    main, side = _Session(records), _Session(records)
    for record in records.decode(_DECODER, _HARMLESS):
        if not record.is_sidechain:
            main.take(record)
        elif not main.last:  # Inside a main log, a subagent's records are no part of the conversation.
            side.take(record)
    session = side if side.last and not main.last else main
    agent = as_text(session.last.agent_id) if session.last else ""
    if agent.startswith("acompact-") or PurePath(records.path).name.startswith("agent-acompact-"):
        message = "this is the log of Claude Code's summariser, not of a conversation"
        raise NotALogError(message, path=records.path, hint="audit the session's own log, two folders up")
    yield session.finish()


class _Session:
    def __init__(self, records: Records) -> None:
        self.last: _Record | None = None
        """The latest user or assistant record."""
        self._records = records
        self._builder = Builder()
        self._queue = Queue(self._builder)
        self._boundary: Draft | None = None
        """A compaction whose summary is yet to come."""
        self._prompts: dict[str, int] = {}
        """The place of each prompt since the last compaction, by its parent."""
        self._dialogs: dict[str, tuple[str, dict[str, Any]]] = {}
        self._titles: dict[str, str] = {}
        self._request: tuple[Any, int | None] | None = None
        self._largest_prompt = 0
        self._model: str | None = None
        self._session: str | None = None
        self._hook_output = ""

    def take(self, record: _Record) -> None:
        kind, key, builder = record.type, record.uuid, self._builder
        if not isinstance(key, str):
            key = None
        elif key in builder.starts:
            return  # A replay.
        if kind == "assistant" or kind == "user":
            builder.start(key, self._records.at, as_time(record.timestamp))
            self.last = record
            self._session = self._session or as_name(record.session_id)
            message = as_dict(record.message)
            if not isinstance(message.get("content"), str | list):
                self._records.skip("its message has no content", blocks_pass=kind == "user")
            elif kind == "assistant":
                self._assistant(message)
            else:
                self._user(record, message["content"])
        elif kind in ("attachment", "queue-operation", "system"):
            builder.start(key, self._records.at, as_time(record.timestamp))
            if kind == "attachment":
                self._attachment(as_dict(record.attachment), is_subagent=bool(record.is_sidechain))
            elif kind == "queue-operation":
                self._queue.apply(record.operation, joined_text(record.content))
            elif record.subtype == "compact_boundary":
                self._compact(as_dict(record.compact_metadata))
        elif kind in _TITLES:
            self._titles[kind] = as_text(record.custom_title or record.ai_title or record.summary)
        elif key:
            builder.starts[key] = len(builder.entries)  # A preserved segment may begin or end here.
        elif not isinstance(kind, str):
            self._records.skip("it has no type")

    def finish(self) -> Trace:
        self._close_boundary()
        last = self.last or _Record()
        session = self._session or PurePath(self._records.path).stem
        if last.is_sidechain:
            session += f"/agent-{as_text(last.agent_id) or PurePath(self._records.path).stem}"
        return self._builder.build(
            path=self._records.path,
            format="claude-code",
            session=session,
            title=next(filter(None, map(self._titles.get, _TITLES)), None),
            source="subagent" if last.is_sidechain else "cli",
            model=self._model,
            window=_LONG_WINDOW if _STANDARD_WINDOW < self._largest_prompt <= _LONG_WINDOW else None,
            agent_version=as_name(last.version),
            unlogged_instructions="CLAUDE.md",
            problems=self._records.take_problems(),
        )

    def _assistant(self, message: dict[str, Any]) -> None:
        model, content = message.get("model"), message["content"]
        if model == "<synthetic>":
            return
        self._queue.is_delivering = False
        self._hook_output = ""
        if self._boundary:
            self._close_boundary()
        texts, calls = [], []
        for block in content if isinstance(content, list) else [{"type": "text", "text": content}]:
            kind = block.get("type") if isinstance(block, dict) else None
            if kind == "text":
                texts.append(as_text(block.get("text")))
            elif kind == "tool_use":
                calls.append(call := tool_call(block.get("name"), block.get("input"), block.get("id")))
                if call.id and call.name.endswith((dialogs.ASK, dialogs.PLAN)):
                    self._dialogs[call.id] = (call.name, as_dict(block.get("input")))
        if not texts and not calls:
            return
        usage = as_dict(message.get("usage"))
        cached = usage.get("cache_read_input_tokens")
        tokens = sum_of_counts(usage.get("input_tokens"), usage.get("cache_creation_input_tokens"), cached)
        # One response spans several records, and each repeats its usage.
        request = (message.get("id"), tokens)
        if tokens is None or request == self._request:
            self._builder.reply("\n".join(texts), calls)
            return
        self._request, self._model = request, as_name(model) or self._model
        self._largest_prompt = max(self._largest_prompt, tokens)
        self._builder.reply("\n".join(texts), calls, tokens, as_count(cached))

    def _user(self, record: _Record, content: str | list[Any]) -> None:
        builder = self._builder
        if record.is_compact_summary:
            draft = self._boundary or builder.compact(None)
            draft.summary, self._boundary = unframe_summary(joined_text(content)), None
            self._prompts.clear()
            return
        results = [block for block in as_dicts(content) if block.get("type") == "tool_result"]
        for block in results:
            self._tool_result(record, block)
        if results and len(results) == len(content):
            return
        if plan := as_text(record.plan_content):
            builder.say("plan", plan)
            builder.say("user", joined_text(content).replace(plan, "").partition(_PLAN_FEEDBACK)[2].strip())
            return
        start = len(builder.entries)
        is_host = record.is_meta or record.is_sidechain or as_dict(record.origin).get("kind") in _NOT_HUMAN
        is_human = self._prompt(content, is_host=bool(is_host), is_queued=False)
        if is_human and not results and (parent := as_name(record.parent_uuid)):
            # A second prompt under one parent is a rewind: the first and all that followed it are gone.
            builder.remove(range(self._prompts.get(parent, start), start))
            self._prompts[parent] = start
        if builder.awaits_reply and record.todos:
            builder.say("host", todo_list(_details(b'{"todos":%b}' % bytes(record.todos)).get("todos")))

    def _prompt(self, content: Any, *, is_host: bool, is_queued: bool) -> bool:
        """Add the pieces of a prompt, and say whether the human wrote any."""
        is_human = False
        for block in text_blocks(content):
            for origin, text, channel in split_prompt(block):
                if origin == "user":
                    self._queue.claim(text, from_queue=is_queued or self._queue.is_delivering)
                    if is_host:
                        origin, channel = "host", "prompt"
                    else:
                        is_human, channel = True, "queued" if is_queued and channel == "prompt" else channel
                self._builder.say(origin, text, channel)
        return is_human

    def _tool_result(self, record: _Record, block: dict[str, Any]) -> None:
        builder, text, call_id = self._builder, joined_text(block.get("content")), as_name(block.get("tool_use_id"))
        is_error = block.get("is_error") is True
        builder.result(text, call_id, is_error=is_error)
        dialog = self._dialogs.pop(call_id, None) if call_id else None
        if record.is_sidechain or not (dialog or is_error or text.startswith(dialogs.OPENINGS)):
            return
        tool, arguments = dialog or ("", {})
        if is_error and not (dialog and text.startswith(dialogs.OPENINGS)):
            dialogs.add_refusal(builder, text, arguments)
            return
        # Any tool may print these openings, so it takes the call or the host's own details to count.
        details = _details(bytes(record.tool_use_result))
        if tool.endswith(dialogs.ASK) or "answers" in details:
            dialogs.add_form(builder, text, details, arguments)
        elif tool or "plan" in details:
            dialogs.add_plan(builder, text, details, arguments)

    def _attachment(self, attachment: dict[str, Any], *, is_subagent: bool) -> None:
        if attachment.get("type") == "queued_command":
            is_typed = attachment.get("commandMode", "prompt") == "prompt" and not attachment.get("isMeta")
            is_host = is_subagent or not is_typed or as_dict(attachment.get("origin")).get("kind") in _NOT_HUMAN
            self._prompt(attachment.get("prompt"), is_host=is_host, is_queued=True)
        elif output := hook_output(attachment).strip():
            if output != self._hook_output:  # A hook's JSON is logged both as it came and as it was used.
                self._builder.say("reinjected", output)
            self._hook_output = output
        elif self._builder.awaits_reply:
            for text in attached_texts(attachment):
                self._builder.say("host", text)

    def _compact(self, metadata: dict[str, Any]) -> None:
        self._close_boundary()
        builder = self._builder
        segment = as_dict(metadata.get("preservedSegment"))
        head, tail = as_text(segment.get("headUuid")), as_text(segment.get("tailUuid"))
        if listed := as_list(as_dict(metadata.get("preservedMessages")).get("uuids")):
            kept = [place for key in listed for place in builder.places_of(as_text(key))]
        elif head in builder.starts:
            kept = list(range(builder.starts[head], builder.places_of(tail).stop))
        else:
            kept = list(builder.places_of(tail))
        draft = builder.compact(
            None, kept, trigger=as_name(metadata.get("trigger")), tokens_before=as_count(metadata.get("preTokens"))
        )
        if "messagesSummarized" in metadata and not kept:
            draft.context += builder.human_words()  # Only a part was summarised, and the log does not say which.
        self._queue.compacted(draft)
        self._boundary, self._hook_output = draft, ""
        self._prompts.clear()

    def _close_boundary(self) -> None:
        if self._boundary:
            self._records.note("the summary of this compaction is not in the log", at=self._boundary.at)
            self._boundary = None


def _details(raw: bytes) -> dict[str, Any]:
    return json_object(raw.decode("utf-8", "replace")) or {}
