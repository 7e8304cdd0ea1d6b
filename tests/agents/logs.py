"""Small logs of each format, built record by record."""

import json
from itertools import count

from compaction_audit.agents.logs import read_traces

RULE = "Never push to main."
OPENING = (
    "This session is being continued from a previous conversation that ran out of context. "
    "The summary below covers the earlier portion of the conversation.\n\n"
)
CLOSING = (
    "\n\nIf you need specific details from before compaction (like exact code snippets), "
    "read the full transcript at: /logs/a.jsonl\n"
    "Continue the conversation from where it left off without asking the user any further questions. "
    "Resume directly — do not acknowledge the summary."
)
_numbers = count(1)


def jsonl(records):
    """Bytes stand for themselves, so that a test can put damage among sound records."""
    lines = [line if isinstance(line, bytes) else json.dumps(line, ensure_ascii=False).encode() for line in records]
    return b"\n".join(lines) + b"\n"


def write(folder, content, name="log.jsonl"):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else jsonl(content))
    return path


def read(folder, content):
    (trace,) = read_traces(write(folder, content))
    return trace


def said(trace, origin="user"):
    return [message.text for message in trace.messages if message.origin == origin]


def context(trace, index=1):
    return [(text.where, text.text) for text in trace.context_after(trace.compactions[index - 1])]


def text(words):
    return {"type": "text", "text": words}


class Claude:
    @staticmethod
    def record(kind, **keys):
        return {"type": kind, "uuid": f"u{next(_numbers)}", "parentUuid": None, "sessionId": "s1", **keys}

    @classmethod
    def user(cls, content, **keys):
        return cls.record("user", message={"role": "user", "content": content}, **keys)

    @classmethod
    def assistant(cls, content="Done.", *, message=(), **keys):
        blocks = [text(content)] if isinstance(content, str) else content
        body = {"role": "assistant", "model": "claude-x", "content": blocks, **dict(message)}
        return cls.record("assistant", message=body, **keys)

    @classmethod
    def call(cls, name="Bash", arguments=None, **keys):
        return cls.assistant([{"type": "tool_use", "id": "t1", "name": name, "input": arguments or {}}], **keys)

    @classmethod
    def result(cls, output, *, is_error=False, beside=(), **keys):
        block = {"type": "tool_result", "tool_use_id": "t1", "content": output, "is_error": is_error}
        return cls.user([block, *map(text, beside)], **keys)

    @classmethod
    def attachment(cls, kind, **keys):
        return cls.record("attachment", attachment={"type": kind, **keys})

    @staticmethod
    def queue(operation, content=None):
        return {"type": "queue-operation", "operation": operation, **({"content": content} if content else {})}

    @classmethod
    def compaction(cls, summary="Work goes on.", **metadata):
        metadata = {"trigger": "auto", "preTokens": 160_000, **metadata}
        return [
            cls.record("system", subtype="compact_boundary", logicalParentUuid="gone", compactMetadata=metadata),
            cls.user(OPENING + summary + CLOSING, isCompactSummary=True),
        ]


class Codex:
    @staticmethod
    def record(kind, **payload):
        return {"timestamp": "2026-03-01T10:00:00Z", "type": kind, "payload": payload}

    @classmethod
    def meta(cls, **payload):
        return cls.record("session_meta", **{"id": "thread-1", "cli_version": "0.140.0", "source": "cli", **payload})

    @staticmethod
    def item(role, *texts):
        kind = "output_text" if role == "assistant" else "input_text"
        return {"type": "message", "role": role, "content": [{"type": kind, "text": words} for words in texts]}

    @classmethod
    def message(cls, role, *texts):
        return cls.record("response_item", **cls.item(role, *texts))

    @classmethod
    def compacted(cls, *history, message=""):
        return cls.record("compacted", message=message, replacement_history=list(history))

    @classmethod
    def tokens(cls, prompt, total):
        usage = {"input_tokens": prompt, "cached_input_tokens": prompt // 2}
        info = {"last_token_usage": usage, "total_token_usage": {"input_tokens": total}, "model_context_window": 258400}
        return cls.record("event_msg", type="token_count", info=info)


class Pi:
    HEADER = {"type": "session", "version": 3, "id": "pi-1", "cwd": "/project"}  # noqa: RUF012

    @staticmethod
    def message(key, role, content, **keys):
        return {"type": "message", "id": key, "message": {"role": role, "content": content, **keys}}

    @staticmethod
    def compaction(key, first_kept, summary="Work goes on.", **keys):
        return {"type": "compaction", "id": key, "summary": summary, "firstKeptEntryId": first_kept, **keys}

    @classmethod
    def log(cls, *entries):
        """Each entry follows the one before it, unless it names its parent."""
        parents = [None, *(entry["id"] for entry in entries)]
        return [cls.HEADER, *({"parentId": parent, **entry} for parent, entry in zip(parents, entries, strict=False))]


class OpenCode:
    @staticmethod
    def message(key, role, *parts, **info):
        parts = [text(part) if isinstance(part, str) else part for part in parts]
        return {"info": {"role": role, "id": key, **info}, "parts": parts}

    @classmethod
    def compaction(cls, summary="Work goes on.", *, info=(), **part):
        marker = cls.message("marker", "user", {"type": "compaction", "auto": True, **part})
        info = {"parentID": "marker", "summary": True, "finish": "stop", **dict(info)}
        return [marker, cls.message("summary", "assistant", {"type": "reasoning", "text": "Hm."}, summary, **info)]

    @staticmethod
    def export(*messages, **info):
        return {"info": {"id": "ses_1", "version": "1.4.3", **info}, "messages": list(messages)}


class Gemini:
    HEADER = {"sessionId": "gem-1", "projectHash": "0295af", "kind": "main"}  # noqa: RUF012

    @staticmethod
    def user(key, *parts, **keys):
        parts = [{"text": part} if isinstance(part, str) else part for part in parts]
        return {"id": key, "type": "user", "content": parts, **keys}

    @staticmethod
    def reply(key, words="Done.", **keys):
        return {"id": key, "type": "gemini", "content": words, "model": "gemini-x", **keys}

    @staticmethod
    def copy(key, words, *parts):
        """A message in the model's role that the host wrote."""
        return {"id": key, "type": "gemini", "content": [{"text": words}, *parts]}

    @classmethod
    def environment(cls, loaded=""):
        files = f"<loaded_context>\n<project_context>\n{loaded}\n</project_context>\n</loaded_context>"
        return cls.user("env", f"<session_context>\nToday is Friday.\n{files}\n</session_context>")

    @classmethod
    def summary(cls, key="s", words="<state_snapshot>Work goes on.</state_snapshot>"):
        return [cls.user(key, words), cls.copy(f"{key}-reply", "Got it. Thanks for the additional context!")]


class Copilot:
    @staticmethod
    def event(kind, **data):
        return {"type": kind, "data": data, "id": f"e{next(_numbers)}", "timestamp": "2026-03-01T10:00:00Z"}

    @classmethod
    def start(cls, version="1.0.102"):
        return cls.event("session.start", sessionId="cop-1", copilotVersion=version)

    @classmethod
    def user(cls, words, **data):
        return cls.event("user.message", content=words, transformedContent=f"<now>Friday</now>\n{words}", **data)

    @classmethod
    def reply(cls, words="Done.", **data):
        return cls.event("assistant.message", content=words, **data)

    @classmethod
    def call(cls, name="bash", **arguments):
        return cls.reply("Calling.", toolRequests=[{"toolCallId": "t", "name": name, "arguments": arguments}])

    @classmethod
    def result(cls, output):
        return cls.event("tool.execution_complete", toolCallId="t", success=True, result={"content": output})

    @classmethod
    def system(cls, loaded):
        return cls.event("system.message", content=f"Be brief.\n<custom_instruction>\n{loaded}\n</custom_instruction>")

    @classmethod
    def compaction(cls, *meanwhile, **data):
        data = {"success": True, "summaryContent": "Work goes on.", "trigger": "threshold", **data}
        return [cls.event("session.compaction_start"), *meanwhile, cls.event("session.compaction_complete", **data)]


def neutral(role, content, key=None, **keys):
    return {"type": "message", **({"id": key} if key else {}), "role": role, "content": content, **keys}


ACCENTED = "Zet de cliënt nooit op ‘privé’."
FORM = {"questions": [{"question": "Which store?", "options": [{"label": "SQLite", "description": "One file"}]}]}

SAMPLES = {
    "claude-code": [
        Claude.user(RULE, uuid="a", timestamp="2026-03-01T10:00:00Z"),
        Claude.call("AskUserQuestion", FORM, message={"id": "r1", "usage": {"input_tokens": 9}}),
        Claude.result("User has answered", toolUseResult={**FORM, "answers": {"Which store?": "SQLite"}}, uuid="b"),
        Claude.queue("enqueue", ACCENTED),
        Claude.queue("remove"),
        *Claude.compaction(preservedMessages={"uuids": ["b"]}),
        Claude.attachment("hook_additional_context", content=["Use tabs."]),
        Claude.attachment("invoked_skills", skills=[{"content": "A skill."}]),
        Claude.assistant(),
    ],
    "codex": [
        Codex.meta(base_instructions={"text": "You are Codex."}),
        Codex.message("user", RULE),
        Codex.record("response_item", type="function_call", name="shell", arguments='{"cmd": "ls"}', call_id="c"),
        Codex.record("response_item", type="function_call_output", call_id="c", output="a.py"),
        Codex.tokens(100, 100),
        Codex.message("user", ACCENTED),
        Codex.compacted(Codex.item("user", ACCENTED), {"type": "compaction"}),
        Codex.message("user", "Undo this."),
        Codex.record("event_msg", type="thread_rolled_back", num_turns=1),
    ],
    "pi": Pi.log(
        Pi.message("a", "user", RULE),
        Pi.message("b", "assistant", [{"type": "toolCall", "id": "t", "name": "bash", "arguments": {"command": "ls"}}]),
        Pi.message("c", "toolResult", [text("a.py")], toolCallId="t"),
        Pi.message("d", "user", ACCENTED),
        {"type": "context_edit", "id": "e", "targetId": "b", "replacement": None},
        Pi.compaction("f", "b"),
    ),
    "opencode": [
        OpenCode.export(
            OpenCode.message("a", "user", RULE, time={"created": 1772359200000}),
            OpenCode.message("b", "assistant", {"type": "tool", "tool": "bash", "state": {"output": "a.py"}}),
            OpenCode.message("c", "user", ACCENTED),
            *OpenCode.compaction(tail_start_id="b"),
        )
    ],
    "gemini": [
        Gemini.HEADER,
        Gemini.user("a", RULE, timestamp="2026-03-01T10:00:00Z"),
        Gemini.reply("b", toolCalls=[{"id": "t", "name": "ls", "args": {}, "result": "a.py"}], tokens={"input": 9}),
        Gemini.user("c", ACCENTED),
        {"$set": {"messages": [Gemini.environment("Use tabs."), *Gemini.summary(), Gemini.user("d", ACCENTED)]}},
        Gemini.user("e", "Undo this."),
        {"$rewindTo": "e"},
        {"$patch": {"updates": [{"id": "d", "content": ACCENTED}], "removeIds": ["x"], "orderIds": ["s-reply", "d"]}},
    ],
    "copilot": [
        Copilot.start(),
        Copilot.user(ACCENTED, source="user"),
        Copilot.system("Use tabs."),
        Copilot.event("session.usage_record", usage={"inputTokens": 9}),
        Copilot.call("ask_user", question="Which branch?", choices=["main"]),
        Copilot.result(f"User responded: {RULE}"),
        Copilot.call(),
        *Copilot.compaction(Copilot.result("a.py")),
    ],
    "neutral": [
        {"type": "session", "version": 1, "id": "run-7", "window": 200000},
        neutral("user", RULE, "m1", time=1772359200),
        neutral("assistant", "", "m2", prompt_tokens=5, tool_calls=[{"name": "shell", "arguments": {"cmd": "ls"}}]),
        neutral("tool", "a.py", "m3"),
        neutral("user", ACCENTED, "m4"),
        {"type": "compaction", "id": "c1", "summary": "Work goes on.", "kept": ["m3"], "context": ["A plan."]},
    ],
}
