"""An agent that lives outside the package, with a log, a store, a lint rule and a hook."""

import json
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from compaction_audit.agents.registry import Agent
from compaction_audit.agents.shared.config import Config, Linter, Schema, Setting, exactly
from compaction_audit.agents.shared.findings import Hit, rule
from compaction_audit.agents.shared.hooks import Change, Hook, current_text
from compaction_audit.agents.shared.records import OBJECTS
from compaction_audit.core.trace import Compaction, Message, Trace


def trace_of(path, session, entries):
    """Build a trace from (place, speaker, text), where the speaker `summary` marks a compaction."""
    messages, compactions = [], []
    for at, speaker, text in entries:
        if speaker == "summary":
            compactions.append(Compaction(len(compactions) + 1, at, len(messages), text))
        else:
            messages.append(Message(str(at), at, speaker, "user" if speaker == "user" else "agent", text))
    return Trace(str(path), "toy", session, tuple(messages), tuple(compactions))


class ToyConfig(Config):
    agent, title, syntax = "toy", "Toy", "json"
    schema = Schema({("keep",): Setting(exactly(int, "a whole number", "Toy ignores it"), 5)})
    bad_section = "Toy ignores it"

    def effective(self):
        return self.described(settings=self.values([("keep",)]), behaviour=[f"Toy keeps {self['keep']} messages."])


@rule("keeps-nothing")
def keeps_nothing(config):
    """No message outlives a compaction."""
    if config["keep"] == 0:
        yield Hit("warning", ("keep",), "Toy keeps no message.", "Set it to 5.")


class ToyHook(Hook):
    program, next_steps, events = "toy", "Restart Toy.", {"SessionStart": "start"}

    def home(self):
        return Path.home() / ".toy"

    def places(self, scope):
        return {None: self.home() / "after-compaction.json"} if scope == "user" else {}

    def install(self, place, command, seconds):
        return [Change(place, current_text(place), json.dumps(command), "write the command")]

    def uninstall(self, place):
        return [Change(place, current_text(place), None, "remove the file")]

    def installed(self, place):
        return json.loads(current_text(place) or "null")

    def reply(self, event, answer, warning=None):
        return json.dumps({"say": answer["context"]})


class MinimalToy(Agent):
    name, title = "toy", "Toy"

    def recognises(self, record):
        return "toy" in record

    def read(self, records):
        entries = [(records.at, record["toy"], record["text"]) for record in records.decode(OBJECTS)]
        yield trace_of(records.path, "only", entries)


class Toy(MinimalToy):
    hook_help = "Answer Toy."

    def is_store(self, path):
        return Path(path).name == "toy.db"

    def read_store(self, path, selection):
        with closing(sqlite3.connect(path)) as database:
            for (session,) in database.execute("select distinct session from said").fetchall():
                entries = database.execute("select rowid, speaker, text from said where session = ?", [session])
                trace = replace(trace_of(path, session, entries), in_store=True)
                if selection.includes(trace):
                    yield trace

    def log_folders(self):
        return [Path.home() / ".toy"]

    def linter(self):
        # The same file name as Claude Code's.
        return Linter(ToyConfig, (keeps_nothing,), "Toy's settings.json", files=("settings.json",), folder=".toy")

    def hook(self):
        return ToyHook()


AGENT = Toy()
