"""List the logs of the agents that are installed, from where each of them keeps its own."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from compaction_audit.agents.logs import find_logs
from compaction_audit.agents.registry import Agent, all_agents
from compaction_audit.core.errors import InputError


@dataclass(frozen=True)
class InstalledLog:
    """A log or a store in an agent's own folder."""

    agent: Agent
    folder: Path
    """The one of the agent's `log_folders` that holds it, or is it."""
    path: Path
    changed_at: float
    """Infinite if that cannot be told, so that the log is opened and gives its error."""


def installed_logs() -> list[InstalledLog]:
    """Return every log and store of every installed agent, each once, the most recently changed first."""
    found = {
        os.path.realpath(path): InstalledLog(agent, folder, path, _changed_at(agent, path))
        for agent in all_agents()
        for folder in agent.log_folders()
        for path in _logs_in(agent, folder)
    }
    return sorted(found.values(), key=lambda log: log.changed_at, reverse=True)


def none_found(message: str) -> InputError:
    """Return the error for a search that found nothing to audit."""
    folders = (str(folder) for agent in all_agents() for folder in agent.log_folders())
    return InputError(message, hint=f"name one; these places were searched: {', '.join(folders)}")


def _logs_in(agent: Agent, folder: Path) -> Iterator[Path]:
    if not os.path.exists(folder):  # noqa: PTH110 - Path.exists can raise
        return
    for path in find_logs(folder):
        # A folder that `find_logs` gives is a store, or cannot be opened.
        if path == folder or any(map(path.match, agent.log_names)) or os.path.isdir(path):  # noqa: PTH112
            yield path


def _changed_at(agent: Agent, log: Path) -> float:
    try:
        return max((file.stat().st_mtime for file in agent.files_of(log)), default=0)
    except OSError:
        return float("inf")
