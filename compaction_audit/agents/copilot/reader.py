"""Reading the events of a Copilot CLI session."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from compaction_audit.agents.copilot.quoting import quoted
from compaction_audit.agents.shared.builder import Builder, Draft, Question, add_answers, without_repair_blocks
from compaction_audit.agents.shared.records import OBJECTS, Records
from compaction_audit.agents.shared.values import (
    as_count,
    as_dict,
    as_dicts,
    as_list,
    as_name,
    as_text,
    inside,
    split_tags,
    tag_pattern,
    tool_call,
)
from compaction_audit.core.trace import Channel, ContextText, Problem, ToolCall, Trace

_HARMLESS = re.compile(rb'\A\{"type": ?"(?:assistant|model|hook)\.')
_INSTRUCTIONS = tag_pattern("custom_instruction")
_ANSWER = re.compile(r"User (?:selected|responded): (.*)", re.DOTALL)
_FEEDBACK = re.compile(
    r"(?:The user rejected this tool call|Plan not approved)\. User feedback:\s*(.*?)(?:\n\nPlease update the plan.*)?",
    re.DOTALL,
)
# The events that put no words of the user's into the context, and take none out.
_PASSED_OVER = re.compile(
    r"abort|(?:assistant|external_tool|hook|human_response|mcp|model|permission|skill|subagent|tool|tool_search)\..+"
    r"|session\.(?:auto_mode_resolved|autopilot_objective_changed|binary_asset|canvas\..+|completion_receipt"
    r"|context_changed|error|fusion_.+|handoff|info|mode_.+|model_.+|permissions?_.+|plan_changed|resume|schedule_.+"
    r"|remote_steerable_changed|request_body_.+|session_limits_changed|shutdown|task_complete|usage_.+|warning"
    r"|workspace_file_changed)"
)
_TRUNCATED = "messages were cut from a request to fit the window, and the log does not say which"


def read(records: Records) -> Iterator[Trace]:
    """Yield the session's trace, and one more each time that the context was cleared on purpose."""
    path = PurePath(records.path)
    about: dict[str, Any] = {"session": path.parent.name if path.stem == "events" and path.parent.name else path.stem}
    conversations = [_Conversation([])]
    for event in records.decode(OBJECTS, _HARMLESS):
        kind, data = event.get("type"), event.get("data")
        if not isinstance(kind, str) or not isinstance(data, dict):
            records.skip("it lacks a type or data")
        elif event.get("agentId") or data.get("parentToolCallId"):
            continue  # A subagent's events share the file.
        elif kind == "session.start":
            about["session"] = as_name(data.get("sessionId")) or about["session"]
            about["agent_version"] = as_name(data.get("copilotVersion"))
        elif kind == "session.context_cleared":
            conversations.append(_Conversation(conversations[-1].system))
        else:
            conversations[-1].builder.start(as_name(event.get("id")), records.at, event.get("timestamp"))
            conversations[-1].take(kind, data, records)
    name, problems = about.pop("session"), records.take_problems()
    for number, conversation in enumerate(conversations, start=1):
        yield conversation.builder.build(
            path=records.path,
            format="copilot",
            session=name if number == 1 else f"{name}#{number}",
            source="cli",
            model=conversation.model,
            window=conversation.window,
            unlogged_instructions=None if conversation.system else "AGENTS.md",
            in_store=len(conversations) > 1,
            problems=problems,
            **about,
        )


class _Conversation:
    """Builds one trace from the main agent's events."""

    def __init__(self, system: list[ContextText]) -> None:
        self.builder = Builder()
        self.system = system
        """The latest system prompt, with the instruction files in it apart."""
        self.model: str | None = None
        self.window: int | None = None
        self._loaded: set[str] = set()
        self._prompts: list[tuple[str, list[int]]] = []
        """Each text that the host takes for the user's, and its places."""
        self._calls: dict[str | None, tuple[int, ToolCall]] = {}
        """By its id, each call that has no result yet, with the place of its reply."""
        self._skills: dict[str, ContextText] = {}
        """By name, the most recently used last."""
        self._usage: dict[str, Any] = {}
        self._tail_start: int | None = None
        """While a summary is being written, the first place that it does not cover."""
        self._draft: Draft | None = None

    def take(self, kind: str, data: dict[str, Any], records: Records) -> None:
        builder = self.builder
        if kind == "user.message" and isinstance(data.get("content"), str):
            self._prompt(data)
        elif kind.casefold() == "user.message":
            records.skip("its message has no content")
        elif kind == "assistant.message":
            self._reply(data)
        elif kind == "tool.execution_complete":
            self._result(data)
        elif kind == "system.message":
            self._system(data)
        elif kind == "system.notification":
            builder.say("host", as_text(data.get("content")))
        elif kind in ("skill.invoked", "skill.invoked_ref"):
            name, text = as_text(data.get("name")), ContextText("attachment", as_text(data.get("content")), builder.at)
            known = self._skills.pop(name, text)
            self._skills[name] = text if text.text else known
        elif kind == "session.usage_record":
            self._usage = as_dict(data.get("usage"))
        elif kind == "session.compaction_start":
            self._tail_start = len(builder.entries)
        elif kind == "session.compaction_complete":
            self._compaction(data)
        elif kind == "session.truncation":
            if not any(problem.message == _TRUNCATED for problem in builder.problems):
                builder.problems.append(Problem(_TRUNCATED, builder.at, blocks_pass=True))
        elif not _PASSED_OVER.fullmatch(kind):
            builder.pass_unknown(kind)

    def _prompt(self, data: dict[str, Any]) -> None:
        is_quoted = data.get("source") in (None, "", "user")
        is_typed = is_quoted and not data.get("isAutopilotContinuation")
        channel: Channel = "queued" if data.get("delivery") in ("queued", "steering") else "prompt"
        places = self.builder.say("user" if is_typed else "host", data["content"], channel)
        if is_quoted:
            self._prompts.append((data["content"], places))
        for block in without_repair_blocks(as_text(data.get("transformedContent")))[1]:
            if block not in data["content"]:  # A hook added it.
                self.builder.say("reinjected", block)

    def _reply(self, data: dict[str, Any]) -> None:
        requests = as_dicts(data.get("toolRequests"))
        calls = [tool_call(one.get("name"), one.get("arguments"), one.get("toolCallId")) for one in requests]
        usage, self._usage = self._usage if self._usage.get("apiCallId") == data.get("apiCallId") else {}, {}
        tokens, cached = as_count(usage.get("inputTokens")) or None, as_count(usage.get("cacheReadTokens"))
        place = self.builder.reply(as_text(data.get("content")), calls, tokens, cached)
        self._calls |= {call.id: (place, call) for call in calls}
        self.model = as_name(data.get("model")) or self.model
        self.window = as_count(usage.get("maxPromptTokens")) or self.window

    def _result(self, data: dict[str, Any]) -> None:
        builder, key = self.builder, as_name(data.get("toolCallId"))
        output = as_text(as_dict(data.get("result")).get("content") or as_dict(data.get("error")).get("message"))
        builder.result(output, key, is_error=data.get("success") is False)
        if key not in self._calls:
            return
        reply, call = self._calls.pop(key)
        if self._tail_start is not None:
            self._tail_start = min(self._tail_start, reply)  # A result is never parted from its call.
        if call.name == "ask_user" and (answer := _ANSWER.fullmatch(output)):
            options = tuple((as_text(choice), "") for choice in as_list(call.arguments.get("choices")))
            question = as_text(call.arguments.get("question", call.arguments.get("message")))
            add_answers(builder, Question(question, options), [answer[1]])
        elif (call.name == "exit_plan_mode" or data.get("success") is False) and (why := _FEEDBACK.fullmatch(output)):
            builder.say("user", why[1], "refusal")

    def _system(self, data: dict[str, Any]) -> None:
        builder, text = self.builder, as_text(data.get("content"))
        if data.get("role", "system") != "system":
            builder.say("host", text, role="system")
            return
        earlier, self.system = self.system, []
        for tag, piece in split_tags(text, _INSTRUCTIONS):
            if not tag:
                self.system.append(ContextText("system", piece, builder.at))
            elif loaded := inside(piece, tag):
                self.system.append(ContextText("instructions", loaded, builder.at, "instructions"))
                if loaded not in self._loaded:
                    self._loaded.add(loaded)
                    builder.say("instructions", loaded)
        if self._draft and builder.awaits_reply:
            self._draft.context = [*(one for one in self._draft.context if one not in earlier), *self.system]

    def _compaction(self, data: dict[str, Any]) -> None:
        """Add a compaction. It runs in the background, so all that was said since it started stays."""
        builder, start, self._tail_start = self.builder, self._tail_start, None
        if data.get("success") is False:
            builder.problems.append(Problem("this summary failed, so nothing was compacted", builder.at))
            return
        kept = [] if start is None else [place for place, _ in builder.messages(start)]
        context = [*self.system, *list(self._skills.values())[-1:]]
        for index, text in quoted([prompt for prompt, _ in self._prompts]).items():
            prompt, places = self._prompts[index]
            if text == prompt:
                kept += places
            else:
                context.append(ContextText("tail", text, builder.at, "user"))
        self.window = as_count(data.get("tokenLimit")) or self.window
        trigger = as_name(data.get("trigger"))
        self._draft = builder.compact(
            as_name(data.get("summaryContent")),
            kept,
            context=context,
            trigger=trigger and ("manual" if trigger == "manual" else "auto"),
            tokens_before=as_count(data.get("preCompactionTokens")),
        )
