"""The `Agent` base class, and the registry of agents. It imports nothing heavy, so `--help` can list them."""

from __future__ import annotations

import importlib
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from compaction_audit.agents.shared.config import Linter
    from compaction_audit.agents.shared.hooks import Hook
    from compaction_audit.agents.shared.records import Records
    from compaction_audit.core.asking.program import Call
    from compaction_audit.core.files import StrPath
    from compaction_audit.core.trace import Trace

AGENTS = {
    "hermes": "compaction_audit.agents.hermes",
    "claude-code": "compaction_audit.agents.claude_code",
    "codex": "compaction_audit.agents.codex",
    "pi": "compaction_audit.agents.pi",
    "openclaw": "compaction_audit.agents.openclaw",
    "opencode": "compaction_audit.agents.opencode",
    "gemini": "compaction_audit.agents.gemini",
    "copilot": "compaction_audit.agents.copilot",
    "neutral": "compaction_audit.agents.neutral",
}
"""Each name with the module that defines its `AGENT`, imported on first use. A log is offered to them in this order."""


class Selection(NamedTuple):
    """The conversations that the user asked for. `session` is an id or the start of one."""

    session: str | None = None
    profile: str | None = None
    source: str | None = None

    def includes(self, trace: Trace) -> bool:
        """Whether the trace passes all three filters."""
        names = ((self.profile, trace.profile), (self.source, trace.source))
        if any(wanted is not None and wanted.casefold() != (name or "").casefold() for wanted, name in names):
            return False
        return self.session is None or any(name.startswith(self.session) for name in (trace.session, *trace.aliases))


class Agent(ABC):
    """All that the rest of the package knows of one agent. Only `name`, `title`, `recognises` and `read` are required.

    Every command loads this object, so its methods import the reader, the linter and the hook on use.
    """

    name: str
    """Its key in `AGENTS`, and the `format` of its traces."""
    title: str
    logs_title: str | None = None
    """What the list of readable formats calls its logs, if not `title`."""
    store_title: str | None = None
    """What messages call its database, if it has one."""
    log_names: tuple[str, ...] = ("*.jsonl*",)
    """Patterns for the end of a log's path. They tell its logs from the other files in its `log_folders`."""
    hook_help: str | None = None
    """The first line of `hook NAME --help`. An agent that sets it defines `hook`."""
    can_be_asked: bool = False
    """It defines `ask`, so `--ask NAME` reaches its model."""
    has_rows: bool = False
    """A place in its logs is a row of its database, even in a file that it exported."""
    has_profiles: bool = False
    """One home holds several profiles, and its hook is installed for a profile, not for a project."""
    carries_prompts: bool = False
    """A compaction of its own quotes or keeps the user's messages of the window that it closes."""
    splits_replies: bool = False
    """It writes one reply as several records."""
    interleaves_results: bool = False
    """It puts a call's result between the records of one reply."""

    @abstractmethod
    def recognises(self, record: dict[str, Any]) -> bool:
        """Whether this JSON record, one of the first of a file, shows that the file is this agent's log."""

    @abstractmethod
    def read(self, records: Records) -> Iterator[Trace]:
        """Yield the conversations of a file that it recognised."""

    def recognises_header(self, record: dict[str, Any]) -> bool:
        """Whether its logs may open with this record. It decides only when no agent recognises any record."""
        return False

    def is_store(self, path: StrPath) -> bool:
        """Whether this database file or home folder holds its conversations. It is asked of any path: never raise."""
        return False

    def read_store(self, path: StrPath, selection: Selection) -> Iterator[Trace]:
        """Yield the selected conversations of a path that `is_store` accepted, each with `in_store` set."""
        raise NotImplementedError

    def log_folders(self) -> list[Path]:
        """Return where `--latest` and a run without a path look: folders of logs, or stores. They need not exist."""
        return []

    def files_of(self, log: Path) -> list[Path]:
        """Return the files that change when a log or store in `log_folders` does."""
        return [log, *filter(Path.exists, [Path(f"{log}-wal")])] if self.store_title else [log]

    def settings_beside(self, log: Path, profile: str | None) -> list[Path]:
        """Return where the settings behind a log may lie, the likeliest first. Only its surroundings count."""
        return []

    def ask(self, call: Call) -> str:
        """Return its model's answer. Run it headless, with tools and hooks off, and leave no conversation behind."""
        raise NotImplementedError

    def linter(self) -> Linter | None:
        """Return what `lint` needs to check its settings."""
        return None

    def hook(self) -> Hook:
        """Return its hook, which puts lines back after a compaction."""
        raise NotImplementedError


def load_agent(name: str) -> Agent:
    """Return the agent of this name or trace format. Any other format is a home-made agent's, and counts as neutral."""
    agent: Agent = importlib.import_module(AGENTS.get(name, AGENTS["neutral"])).AGENT
    return agent


def all_agents() -> list[Agent]:
    """Return the agents in the registry's order."""
    return [load_agent(name) for name in AGENTS]


def agents_with_hooks() -> list[Agent]:
    """Return the agents that have a hook, by name."""
    return sorted((agent for agent in all_agents() if agent.hook_help), key=lambda agent: agent.name)


def hook_titles(*, has_profiles: bool) -> str:
    """Return, for a message, the agents whose hook takes `--profile`, or those whose hook takes `--project`."""
    return joined((agent.title for agent in agents_with_hooks() if agent.has_profiles == has_profiles), "and")


def folder_from(variable: str, default: str) -> Path:
    """Return the folder that an environment variable names, else `default` in the user's home."""
    return Path(os.environ.get(variable) or Path.home() / default).expanduser()


def joined(titles: Iterable[str], word: str) -> str:
    """Return a list for a message, such as "a, b or c"."""
    *first, last = titles
    return f"{', '.join(first)} {word} {last}" if first else last
