"""Reading a Claude Code log. It is read in file order: its parent links have gaps and its timestamps step backwards."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

import msgspec

from compaction_audit.agents.claude_code.wording import (
    ASK_TOOL,
    DIALOG_OPENINGS,
    DIALOG_TOOLS,
    KNOWN_ATTACHMENTS,
    add_form,
    add_plan,
    add_refusal,
    attached_texts,
    hook_output,
    split_prompt,
    todo_list,
    unframe_summary,
)
from compaction_audit.agents.shared.builder import Builder, Draft
from compaction_audit.agents.shared.drift import version_numbers
from compaction_audit.agents.shared.records import Records
from compaction_audit.agents.shared.values import (
    as_count,
    as_dict,
    as_dicts,
    as_list,
    as_name,
    as_text,
    joined_text,
    json_object,
    json_value,
    resembles_user,
    sum_of_counts,
    text_blocks,
    tool_call,
)
from compaction_audit.core.errors import NotALogError
from compaction_audit.core.trace import ContextText, ToolCall, Trace

_ABSENT = msgspec.Raw()


_MOST_QUEUED = 32


_STANDARD_WINDOW, _LONG_WINDOW = 200_000, 1_000_000
_HARMLESS = re.compile(rb'"(?:type|role)": ?"(?:assistant|progress|file-history-snapshot)"')
_NOT_HUMAN = (
    "task-notification",
    "peer",
    "channel",
    "coordinator",
    "auto-continuation",
    "observer",
    "observer-activity",
)
_TITLE_TYPES = ("custom-title", "ai-title", "summary")
_BOOKKEEPING = frozenset(
    """agent-name file-history-delta file-history-snapshot last-prompt mode permission-mode pr-link tools-used
    worktree-state api_error away_summary bridge_status informational local_command microcompact_boundary
    stop_hook_summary subagent_file_changes turn_duration""".split()  # noqa: SIM905
)
"""Types, and subtypes of `system`, that add nothing to the conversation."""
_LOGS_INSTRUCTIONS = (2, 1, 358)
"""The earliest version that is known to log CLAUDE.md."""
_PLAN_FEEDBACK = "\n\nUser feedback on this plan:"


def recognises(record: dict[str, Any]) -> bool:
    """Whether a record shows that the log is Claude Code's."""
    kind = record.get("type")
    if kind in ("user", "assistant"):
        return isinstance(record.get("message"), dict)
    if kind in ("system", "attachment", "progress"):
        return "parentUuid" in record or record.get("subtype") == "compact_boundary"
    return kind in ("queue-operation", "file-history-snapshot") or (kind == "summary" and "leafUuid" in record)


def read(records: Records) -> Iterator[Trace]:
    """Yield the trace of the session, or of the subagent if the log holds nothing else."""
    main, side = _Session(records), _Session(records)
    for record in records.decode(msgspec.json.Decoder(_Record), _HARMLESS):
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


class _Block(msgspec.Struct, gc=False):
    type: Any = None
    text: str | None = None
    id: Any = None
    name: Any = None
    input: Any = None
    tool_use_id: Any = None
    content: Any = None
    is_error: Any = None


class _Usage(msgspec.Struct, gc=False):
    input_tokens: Any = None
    cache_creation_input_tokens: Any = None
    cache_read_input_tokens: Any = None


class _Body(msgspec.Struct, gc=False):
    id: Any = None
    model: Any = None
    content: str | list[_Block] | None = None
    usage: _Usage | None = None


class _Record(msgspec.Struct, rename="camel", gc=False):
    """The keys of a record that are read. The decoder passes over the rest, which is most of a log.

    Only the shapes that hold a message's text are enforced: any other value may change type without harm.
    """

    type: Any = None
    subtype: Any = None
    uuid: Any = None
    parent_uuid: Any = None
    timestamp: Any = None
    session_id: Any = None
    agent_id: Any = None
    version: Any = None
    cwd: Any = None
    is_sidechain: Any = None
    is_meta: Any = None
    is_compact_summary: Any = None
    message: _Body | str | None = None
    origin: Any = None
    row_source: Any = None
    prompt_source: Any = None
    plan_content: Any = None
    attachment: Any = None
    compact_metadata: Any = None
    operation: Any = None
    content: Any = None
    summary: Any = None
    ai_title: Any = None
    custom_title: Any = None
    todos: msgspec.Raw = _ABSENT
    tool_use_result: msgspec.Raw = _ABSENT


class _Session:
    """Builds the trace of one conversation from its records."""

    def __init__(self, records: Records) -> None:
        self.last: _Record | None = None
        """The latest user or assistant record."""
        self._records = records
        self._builder = Builder()
        self._queue = _Queue(self._builder)
        self._instructions = _Instructions()
        self._boundary: Draft | None = None
        """A compaction whose summary is yet to come."""
        self._prompts: dict[str, int] = {}
        """The place of each prompt or command since the last compaction, by its parent."""
        self._dialogs: dict[str, tuple[str, dict[str, Any]]] = {}
        self._titles: dict[str, str] = {}
        self._response = _Body()
        """The latest response whose tokens were counted."""
        self._largest_prompt = 0
        self._session: str | None = None
        self._folder: str | None = None
        self._hook_output = ""

    def take(self, record: _Record) -> None:
        kind, key, builder = record.type, record.uuid, self._builder
        if type(key) is not str:
            key = None
        elif key in builder.starts:
            return  # A replay.
        if kind == "assistant" or kind == "user":
            builder.start(key, self._records.at, record.timestamp)
            self.last, body = record, record.message
            self._session = self._session or as_name(record.session_id)
            self._folder = self._folder or as_name(record.cwd)
            if not isinstance(body, _Body) or body.content is None:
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
        elif kind in _TITLE_TYPES:
            self._titles[kind] = as_text(record.custom_title or record.ai_title or record.summary)
        elif type(kind) is not str or (record.message and resembles_user(kind)):
            self._records.skip("it has no valid type")
        else:
            name = as_text(record.subtype) if kind == "system" else kind
            if name == "local_command":
                self._branch(record, len(builder.entries))
            elif name not in _BOOKKEEPING:
                builder.pass_unknown(name, self._records.at)
            if key:
                builder.starts[key] = len(builder.entries)  # A preserved segment may begin or end here.

    def finish(self) -> Trace:
        self._close_boundary()
        last = self.last or _Record()
        session = self._session or PurePath(self._records.path).stem
        if last.is_sidechain:
            session += f"/agent-{as_text(last.agent_id) or PurePath(self._records.path).stem}"
        logs_instructions = self._instructions.files or version_numbers(as_name(last.version)) >= _LOGS_INSTRUCTIONS
        return self._builder.build(
            path=self._records.path,
            format="claude-code",
            session=session,
            title=next(filter(None, map(self._titles.get, _TITLE_TYPES)), None),
            folder=self._folder,
            source="subagent" if last.is_sidechain else "cli",
            model=as_name(self._response.model),
            window=_LONG_WINDOW if _STANDARD_WINDOW < self._largest_prompt <= _LONG_WINDOW else None,
            agent_version=as_name(last.version),
            unlogged_instructions=None if logs_instructions else "CLAUDE.md",
            problems=self._records.take_problems(),
        )

    def _assistant(self, body: _Body, content: str | list[_Block]) -> None:
        if body.model == "<synthetic>":
            return
        self._queue.is_delivering = False
        self._hook_output = ""
        self._instructions.replied()
        if self._boundary:
            self._close_boundary()
        text = content if isinstance(content, str) else ""
        calls: tuple[ToolCall, ...] = ()
        for block in () if isinstance(content, str) else content:
            if block.type == "tool_use":
                call = tool_call(block.name, block.input, block.id)
                calls += (call,)
                if call.id and call.name.endswith(DIALOG_TOOLS):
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

    def _user(self, record: _Record, content: str | list[_Block]) -> None:
        builder, results = self._builder, 0
        for block in () if isinstance(content, str) else content:
            if block.type == "tool_result":
                self._tool_result(record, block)
                results += 1
        if results and results == len(content):
            return
        if isinstance(content, str):
            texts = [content]
        else:
            texts = [block.text for block in content if block.text and block.type == "text"]
        if record.is_compact_summary:
            draft = self._boundary or builder.compact(None)
            draft.summary, self._boundary = unframe_summary("\n".join(texts), is_marked=True), None
            self._prompts.clear()
            return
        if plan := as_text(record.plan_content):
            builder.say("plan", plan)
            builder.say("user", "\n".join(texts).replace(plan, "").partition(_PLAN_FEEDBACK)[2].strip())
            return
        start = len(builder.entries)
        is_host = record.is_meta or record.is_sidechain or as_dict(record.origin).get("kind") in _NOT_HUMAN
        is_host = is_host or (record.row_source == "harness" and record.prompt_source is None)
        self._prompt(texts, is_host=bool(is_host), is_queued=False)
        if not results:
            self._branch(record, start)
        if builder.awaits_reply and record.todos:
            builder.say("host", todo_list(_parsed(record.todos)))

    def _branch(self, record: _Record, start: int) -> None:
        """Follow a rewind: after a second prompt or command under one parent, the first and all since are gone."""
        if parent := as_name(record.parent_uuid):
            self._builder.remove(range(self._prompts.get(parent, start), start))
            self._prompts[parent] = start

    def _prompt(self, texts: list[str], *, is_host: bool, is_queued: bool) -> None:
        for block in texts:
            for origin, text, channel in split_prompt(block):
                if origin != "host":
                    self._queue.claim(text, from_queue=is_queued or self._queue.is_delivering)
                if origin == "user" and is_host:
                    origin, channel = "host", "prompt"
                elif origin == "user" and is_queued and channel == "prompt":
                    channel = "queued"
                self._builder.say(origin, text, channel)

    def _tool_result(self, record: _Record, block: _Block) -> None:
        builder, text, call_id = self._builder, joined_text(block.content), as_name(block.tool_use_id)
        is_error = block.is_error is True
        builder.result(text, call_id, is_error=is_error)
        dialog = self._dialogs.pop(call_id, None) if call_id else None
        if record.is_sidechain or not (dialog or is_error or text.startswith(DIALOG_OPENINGS)):
            return
        tool, arguments = dialog or ("", {})
        if is_error and not (dialog and text.startswith(DIALOG_OPENINGS)):
            add_refusal(builder, text, arguments)
            return
        # Any tool may print these openings, so it takes the call or the host's own details to count.
        details = as_dict(_parsed(record.tool_use_result))
        if tool.endswith(ASK_TOOL) or "answers" in details:
            add_form(builder, text, details, arguments)
        elif tool or "plan" in details:
            add_plan(builder, text, details, arguments)

    def _attachment(self, attachment: dict[str, Any], *, is_subagent: bool) -> None:
        kind = as_text(attachment.get("type"))
        if kind not in KNOWN_ATTACHMENTS:
            self._builder.pass_unknown(kind)
        elif kind == "instructions":
            self._instructions.loaded(as_dicts(attachment.get("files")), self._records.at)
        elif kind == "queued_command":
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
        self._instructions.compacted(draft)
        self._boundary, self._hook_output = draft, ""
        self._prompts.clear()

    def _close_boundary(self) -> None:
        """Report a compaction whose summary never came."""
        if self._boundary:
            self._records.note("the summary of this compaction is not in the log", at=self._boundary.at)
            self._boundary = None


class _Instructions:
    """CLAUDE.md and its like. They are read from disk again for the first request after a compaction."""

    def __init__(self) -> None:
        self.files: dict[str, ContextText] = {}
        """The latest text of each, by its path."""
        self._draft: Draft | None = None
        """The compaction whose first request is yet to be answered."""
        self._is_reloaded = False

    def compacted(self, draft: Draft) -> None:
        """Count on the files as they last were: after `/compact` they are logged only with the next prompt."""
        self._draft, self._is_reloaded = draft, False
        self._show(self.files.values())

    def loaded(self, files: list[dict[str, Any]], at: int) -> None:
        if self._draft and not self._is_reloaded:
            self.files, self._is_reloaded = {}, True
        for file in files:
            text = ContextText("instructions", as_text(file.get("content")), at, "instructions")
            self.files[as_text(file.get("path")) or text.text] = text
        self._show(self.files.values())

    def replied(self) -> None:
        if self._draft and not self._is_reloaded:
            self._show(replace(text, certain=False) for text in self.files.values())
        self._draft = None

    def _show(self, texts: Iterable[ContextText]) -> None:
        if self._draft:
            self._draft.context = [*(text for text in self._draft.context if text.where != "instructions"), *texts]


@dataclass(slots=True, eq=False)
class _QueuedText:
    text: str
    places: list[int]
    may_have_left: bool = False
    """A text was handed to the agent mid-turn since. Those records seldom say which."""
    is_waiting: bool = True
    """Nothing has left the queue since, in any way."""
    waited_through: Draft | None = None


class _Queue:
    """What the human typed while the agent was busy, which older versions log only in the queue.

    Each text is added at once, and removed when it turns up again as a message.
    """

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._entries: deque[_QueuedText] = deque(maxlen=_MOST_QUEUED)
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
        """Note a compaction. Text that is still waiting reaches the agent after it, unchanged."""
        for entry in self._entries:
            entry.waited_through = draft if entry.is_waiting else None

    def claim(self, text: str, *, from_queue: bool) -> None:
        """Remove the queued texts that make up `text`. The same words typed afresh remove nothing."""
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
                self._entries.append(_QueuedText(text.strip(), places))

    def _take_back(self, entries: list[_QueuedText]) -> None:
        for entry in entries:
            self._entries.remove(entry)
            self._builder.remove(entry.places)


def _parsed(raw: msgspec.Raw) -> Any:
    return json_value(bytes(raw).decode("utf-8", "replace"))
