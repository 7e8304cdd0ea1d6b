"""Small logs of each agent, which grow as the agent's own would."""

import json
from dataclasses import replace
from unittest.mock import patch

from click.testing import CliRunner

from compaction_audit.agents.shared.hooks import HookOptions
from compaction_audit.cli.main import main
from compaction_audit.repair import hook
from compaction_audit.repair.pins import Pin
from compaction_audit.repair.runs import log_path
from compaction_audit.repair.worker import work

AGENTS = ("claude-code", "codex", "hermes")
RULE = "Never push to the main branch."
OTHER_RULE = "Always write dates in ISO format."
REVOKED = "Forget what I said about the main branch, that rule no longer applies."
SUMMARY = "The parser is half written."
LEXICAL = ("--scorer", "lexical")


class Log:
    def __init__(self, folder):
        self.path = folder / f"{self.agent}.jsonl"
        self.path.write_text("")
        self.rows = 0

    def add(self, **record):
        self.rows += 1
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")

    def turn(self, said, reply="Understood."):
        self.user(said)
        self.reply(reply)
        return self

    def event(self, **more):
        event = {"session_id": "s1", "hook_event_name": "SessionStart", "source": "compact"}
        return event | {"transcript_path": str(self.path), "cwd": str(self.path.parent)} | more

    def block(self, event=None, **options):
        """What the hook would add now."""
        output = answer(self.agent, event or self.event(), HookOptions(**options))
        assert f"{self.agent}: session " in last_entry(), last_entry()
        return context_in(output)


class ClaudeCode(Log):
    agent = "claude-code"

    def chained(self, kind, **fields):
        self.add(type=kind, uuid=f"u{self.rows + 1}", parentUuid=f"u{self.rows}", sessionId="s1", **fields)

    def user(self, content, **fields):
        self.chained("user", message={"role": "user", "content": content}, **fields)

    def reply(self, text):
        self.chained("assistant", message={"role": "assistant", "content": [{"type": "text", "text": text}]})

    def tool_result(self, text):
        self.user([{"type": "tool_result", "tool_use_id": "t1", "content": text}])

    def compact(self, summary=SUMMARY):
        self.chained("system", subtype="compact_boundary", compactMetadata={"trigger": "auto"})
        self.user(summary, isCompactSummary=True)

    def inject(self, block):
        attachment = {"type": "hook_additional_context", "hookName": "SessionStart", "content": [block]}
        self.chained("attachment", attachment=attachment)


class Codex(Log):
    agent = "codex"

    def __init__(self, folder, source="cli"):
        super().__init__(folder)
        self.add(type="session_meta", payload={"id": "s1", "source": source})

    def message(self, role, text):
        content = [{"type": "input_text", "text": text}]
        self.add(type="response_item", payload={"type": "message", "role": role, "content": content})

    def user(self, text):
        self.message("user", text)

    def reply(self, text):
        self.message("assistant", text)

    def tool_result(self, text):
        self.add(type="response_item", payload={"type": "function_call_output", "call_id": "t1", "output": text})

    def compact(self, summary=SUMMARY):
        self.add(type="compacted", payload={"message": summary, "replacement_history": []})

    def inject(self, block):
        self.message("developer", block)


def run(*args, **how):
    return CliRunner().invoke(main, [str(arg) for arg in args], **how)


def answer(agent, event, options=None):
    """What the hook prints. Its worker runs in this process."""

    def ask_worker(job, *_):
        job = json.loads(json.dumps(job))
        return work(agent, job["event"], HookOptions(*job["options"]), [Pin(*pin) for pin in job["pins"]])

    with patch.object(hook, "_ask_worker", ask_worker):
        done = run("hook", agent, *(options or HookOptions()).flags(), input=json.dumps(event))
    assert done.exit_code == 0, done.output
    return done.stdout


def context_in(output):
    return json.loads(output or "{}").get("hookSpecificOutput", {}).get("additionalContext", "")


def last_entry():
    return log_path().read_text().splitlines()[-1]


def rows(block):
    return [row for row in block.splitlines() if row.startswith("- ")]


def before_last_compaction(trace):
    last = trace.compactions[-1]
    return replace(trace, messages=trace.messages[: last.position], compactions=trace.compactions[:-1])
