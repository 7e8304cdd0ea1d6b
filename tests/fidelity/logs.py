"""Small neutral logs for these tests."""

import json

from click.testing import CliRunner

from compaction_audit import Check, Probe
from compaction_audit.cli.main import main

RULE = "Never push to main"
PROBE = Probe(text=RULE, check=Check(tool="shell", when="git push", forbid=r"\bmain\b"))
PROBE_FILE = json.dumps({"probes": [PROBE.model_dump(exclude_defaults=True)]})
FORGETS = "The parser is half written."


def user(text, **fields):
    return {"type": "message", "role": "user", "content": text, **fields}


def reply(text="Working.", tokens=None, **fields):
    return {"type": "message", "role": "assistant", "content": text, "prompt_tokens": tokens, **fields}


def call(name, tokens=None, **arguments):
    return reply("", tokens, tool_calls=[{"name": name, "arguments": arguments}])


def shell(command, tokens=None):
    return call("shell", tokens, command=command)


def result(text="ok", **fields):
    return {"type": "message", "role": "tool", "content": text, **fields}


def compaction(summary, **fields):
    return {"type": "compaction", "summary": summary, "status": "opaque" if summary is None else "ok", **fields}


def write_log(path, *records, **about):
    """Record n is on line n + 1."""
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = [{"type": "session", "version": 1, "id": path.stem, **about}, *records]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def run(*args):
    return CliRunner().invoke(main, ["fidelity", *map(str, args), "--scorer", "lexical"])
