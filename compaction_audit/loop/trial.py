"""What a dry run finds."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Iterator
from typing import Literal

from pydantic import Field

from compaction_audit.core.errors import ExitStatus
from compaction_audit.loop.authority import matches
from compaction_audit.loop.context import RoundContext
from compaction_audit.loop.records import Record, Round, Stop
from compaction_audit.loop.standing import exit_status

_PROGRAM = re.compile(r"(?:\w+=[\w./-]*\s+)*([\w./-]+)(?:\s|$)")


class DryRun(Record):
    """The next round, up to its brief."""

    schema_version: int = Field(default=1, alias="schema")
    dry_run: Literal[True] = True
    stopped: Stop | None
    """Why a batch would stop before it has a brief."""
    rounds: list[Round]
    brief: str | None
    evidence: str
    """The folder, which is not committed."""

    @property
    def status(self) -> ExitStatus:
        return exit_status(self.rounds[0])


def doubts(context: RoundContext) -> Iterator[str]:
    """Yield what looks wrong in the settings that a dry run does not exercise."""
    settings, files = context.settings, context.repo.entries(context.workspace.head)
    if program := _PROGRAM.match(settings.develop or ""):
        look_up = ["/bin/sh", "-c", 'command -v "$0"', program[1]]
        if subprocess.run(look_up, cwd=context.goals.root, capture_output=True).returncode:
            yield f"`develop` starts {program[1]}, which the shell does not find."
    if not settings.free:
        yield "`free` is empty, so every change will wait for you as a proposal."
    for name in ("free", "checks", "frozen", "fixture", "contract"):
        for pattern in getattr(settings, name):
            if not any(matches(path, [pattern]) for path in files):
                yield f"`{name}`: {pattern} matches no committed file."
