"""Time whole child processes, as a user would start them."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

AUDIT = ("-m", "compaction_audit")

Command = Sequence[str | Path]
"""The arguments of `python`."""


class BenchmarkError(Exception):
    """A command did not do its work, so its time would mean nothing."""


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    megabytes: float
    stdout: str = ""
    stderr: str = ""

    def __str__(self) -> str:
        return f"{self.wall:.2f} s wall, {self.cpu:.2f} s CPU, {self.megabytes:.0f} MB"


@dataclass(frozen=True)
class Bench:
    folder: Path
    repeat: int = 1
    scale: float = 1.0
    real_logs: Path | None = None

    def scaled(self, number: int) -> int:
        return max(1, round(number * self.scale))

    def compare(self, *commands: Command, cache: Path | None = None) -> list[Cost]:
        """The median cost of each. They take turns, so that a busy spell of the machine hits all alike.

        Each run gets its own copy of the result cache `cache`, so that none profits from the one before.
        """
        rounds = [[self._run_on_copy(command, cache) for command in commands] for _ in range(self.repeat)]
        return [
            Cost(
                median(cost.wall for cost in costs),
                median(cost.cpu for cost in costs),
                max(cost.megabytes for cost in costs),
                costs[0].stdout,
            )
            for costs in zip(*rounds, strict=True)
        ]

    def _run_on_copy(self, command: Command, cache: Path | None) -> Cost:
        with tempfile.TemporaryDirectory() as copy:
            return self.run(command, cache and shutil.copytree(cache, Path(copy, "cache")))

    def run(self, command: Command, cache: Path | None = None) -> Cost:
        """Without `cache` the command starts with an empty result cache. Downloaded models stay where they are."""
        models = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "huggingface")
        arguments = [sys.executable, *map(str, command)]
        with tempfile.TemporaryDirectory() as scratch:
            figures = Path(scratch, "figures")
            own_folders = {"XDG_CACHE_HOME": str(cache or scratch), "XDG_CONFIG_HOME": scratch}
            done = subprocess.run(
                [sys.executable, "-IS", Path(__file__).with_name("stopwatch.py"), figures, *arguments],
                cwd=scratch,
                env={"HF_HOME": str(models), **os.environ, **own_folders},
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                check=True,
            )
            status, wall, cpu, peak = map(float, figures.read_text().split())
        # Status 1 is a failed floor, unless Python itself gave it.
        if status not in (0, 1) or "Traceback (most recent call last)" in done.stderr:
            raise BenchmarkError(f"{shlex.join(arguments)} ended with status {status:.0f}:\n{done.stderr[-2000:]}")
        return Cost(wall, cpu, peak / 1e6, done.stdout, done.stderr)

    def imports(self, command: Command, cache: Path | None = None) -> set[str]:
        """The top-level packages that the command imports."""
        rows = self.run(["-X", "importtime", *command], cache).stderr.splitlines()
        return {row.rpartition("|")[2].strip().partition(".")[0] for row in rows if row.startswith("import time:")}
