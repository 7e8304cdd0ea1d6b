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
from compaction_audit.readers.claude_code.schema import DECODER, Block, Body, Record, texts_of
from compaction_audit.readers.claude_code.wording import split_prompt, unframe_summary
from compaction_audit.readers.records import Records
from compaction_audit.readers.values import (
    as_count,
    as_dict,
    as_list,
    as_name,
    as_text,
    joined_text,
    json_value,
    resembles_user,
    sum_of_counts,
    text_blocks,
    tool_call,
)
from compaction_audit.trace import ToolCall, Trace

_STANDARD_WINDOW, _LONG_WINDOW = 200_000, 1_000_000
_HARMLESS = re.compile(rb'"(?:type|role)": ?"(?:assistant|progress|file-history-snapshot)"')
_NOT_HUMAN = ("task-notification", "peer", "channel", "coordinator", "auto-continuation")
_TITLES = ("custom-title", "ai-title", "summary")
_PLAN_FEEDBACK = "\n\nUser feedback on this plan:"


def recognises(record: dict[str, Any]) -> bool:
    kind = record.get("type")
    if kind in ("user", "assistant"):
        return isinstance(record.get("message"), dict)
    if kind in ("system", "attachment", "progress"):
        return "parentUuid" in record or record.get("subtype") == "compact_boundary"
    return kind in ("queue-operation", "file-history-snapshot") or (kind == "summary" and "leafUuid" in record)


def read(records: Records) -> Iterator[Trace]:
    main, side = _Session(records), _Session(records)
    for record in records.decode(DECODER, _HARMLESS):
        if record.type == "progress":
            continue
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
        self.last: Record | None = None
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
        self._response = Body()
        """The latest one whose tokens were counted."""
        self._largest_prompt = 0
        self._session: str | None = None
        self._hook_output = ""

    def take(self, record: Record) -> None:
        kind, key, builder = record.type, record.uuid, self._builder
        if type(key) is not str:
            key = None
        elif key in builder.starts:
            return  # A replay.
        if kind == "assistant" or kind == "user":
            builder.start(key, self._records.at, record.timestamp)
            self.last, body = record, record.message
            self._session = self._session or as_name(record.session_id)
            if not isinstance(body, Body) or body.content is None:
                self._records.skip("its message has no content", blocks_pass=kind == "user")
            elif kind == "assistant":
                self._assistant(body, body.content)
            else:
                self._user(record, body.content)
        elif kind == "attachment":
            builder.start(key, self._records.at, record.timestamp)
            self._attachment(as_dict(record.attachment), is_subagent=bool(record.is_sidechain))
        elif kind == "queue-operation":
            builder.start(key, self._records.at, record.timestamp)
            self._queue.apply(record.operation, joined_text(record.content))
        elif record.subtype == "compact_boundary":
            builder.start(key, self._records.at, record.timestamp)
            self._compact(as_dict(record.compact_metadata))
        elif kind in _TITLES:
            self._titles[kind] = as_text(record.custom_title or record.ai_title or record.summary)
        elif type(kind) is not str or (record.message and resembles_user(kind)):
            self._records.skip("it has no valid type")
        elif key:
            builder.starts[key] = len(builder.entries)  # A preserved segment may begin or end here.

    def finish(self) -> Trace:
        self._close_boundary()
        last = self.last or Record()
        session = self._session or PurePath(self._records.path).stem
        if last.is_sidechain:
            session += f"/agent-{as_text(last.agent_id) or PurePath(self._records.path).stem}"
        return self._builder.build(
            path=self._records.path,
            format="claude-code",
            session=session,
            title=next(filter(None, map(self._titles.get, _TITLES)), None),
            source="subagent" if last.is_sidechain else "cli",
            model=as_name(self._response.model),
            window=_LONG_WINDOW if _STANDARD_WINDOW < self._largest_prompt <= _LONG_WINDOW else None,
            agent_version=as_name(last.version),
            unlogged_instructions="CLAUDE.md",
            problems=self._records.take_problems(),
        )

    def _assistant(self, body: Body, content: str | list[Block]) -> None:
        if body.model == "<synthetic>":
            return
        self._queue.is_delivering = False
        self._hook_output = ""
        if self._boundary:
            self._close_boundary()
        text = content if isinstance(content, str) else ""
        calls: tuple[ToolCall, ...] = ()
        for block in () if isinstance(content, str) else content:
            if block.type == "tool_use":
                call = tool_call(block.name, block.input, block.id)
                calls += (call,)
                if call.id and call.name.endswith(dialogs.TOOLS):
                    self._dialogs[call.id] = (call.name, as_dict(block.input))
            elif block.text and block.type == "text":
                text = f"{text}\n{block.text}" if text else block.text
        if not text and not calls:
            return
        usage = body.usage
        # One response spans several records, and each repeats its usage.
        if usage is None or (body.id == self._response.id and usage == self._response.usage):
            self._builder.reply(text, calls)
            return
        cached = usage.cache_read_input_tokens
        tokens = sum_of_counts(usage.input_tokens, usage.cache_creation_input_tokens, cached)
        self._response = body
        if tokens and tokens > self._largest_prompt:
            self._largest_prompt = tokens
        self._builder.reply(text, calls, tokens, as_count(cached))

    def _user(self, record: Record, content: str | list[Block]) -> None:
        builder, results = self._builder, 0
        for block in () if isinstance(content, str) else content:
            if block.type == "tool_result":
                self._tool_result(record, block)
                results += 1
        if results and results == len(content):
            return
        texts = texts_of(content)
        if record.is_compact_summary:
            draft = self._boundary or builder.compact(None)
            draft.summary, self._boundary = unframe_summary("\n".join(texts)), None
            self._prompts.clear()
            return
        if plan := as_text(record.plan_content):
            builder.say("plan", plan)
            builder.say("user", "\n".join(texts).replace(plan, "").partition(_PLAN_FEEDBACK)[2].strip())
            return
        start = len(builder.entries)
        is_host = record.is_meta or record.is_sidechain or as_dict(record.origin).get("kind") in _NOT_HUMAN
        is_human = self._prompt(texts, is_host=bool(is_host), is_queued=False)
        if is_human and not results and (parent := as_name(record.parent_uuid)):
            # A second prompt under one parent is a rewind: the first and all that followed it are gone.
            builder.remove(range(self._prompts.get(parent, start), start))
            self._prompts[parent] = start
        if builder.awaits_reply and record.todos:
            builder.say("host", todo_list(_parsed(record.todos)))

    def _prompt(self, texts: list[str], *, is_host: bool, is_queued: bool) -> bool:
        """Add the pieces of a prompt, and say whether the human wrote any."""
        is_human = False
        for block in texts:
            for origin, text, channel in split_prompt(block):
                if origin != "host":
                    self._queue.claim(text, from_queue=is_queued or self._queue.is_delivering)
                if origin == "user" and is_host:
                    origin, channel = "host", "prompt"
                elif origin == "user":
                    is_human, channel = True, "queued" if is_queued and channel == "prompt" else channel
                self._builder.say(origin, text, channel)
        return is_human

    def _tool_result(self, record: Record, block: Block) -> None:
        builder, text, call_id = self._builder, joined_text(block.content), as_name(block.tool_use_id)
        is_error = block.is_error is True
        builder.result(text, call_id, is_error=is_error)
        dialog = self._dialogs.pop(call_id, None) if call_id else None
        if record.is_sidechain or not (dialog or is_error or text.startswith(dialogs.OPENINGS)):
            return
        tool, arguments = dialog or ("", {})
        if is_error and not (dialog and text.startswith(dialogs.OPENINGS)):
            dialogs.add_refusal(builder, text, arguments)
            return
        # Any tool may print these openings, so it takes the call or the host's own details to count.
        details = as_dict(_parsed(record.tool_use_result))
        if tool.endswith(dialogs.ASK) or "answers" in details:
            dialogs.add_form(builder, text, details, arguments)
        elif tool or "plan" in details:
            dialogs.add_plan(builder, text, details, arguments)

    def _attachment(self, attachment: dict[str, Any], *, is_subagent: bool) -> None:
        if attachment.get("type") == "queued_command":
            is_typed = attachment.get("commandMode", "prompt") == "prompt" and not attachment.get("isMeta")
            is_host = is_subagent or not is_typed or as_dict(attachment.get("origin")).get("kind") in _NOT_HUMAN
            self._prompt(text_blocks(attachment.get("prompt")), is_host=is_host, is_queued=True)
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


def _parsed(raw: msgspec.Raw) -> Any:
    return json_value(bytes(raw).decode("utf-8", "replace"))
