"""Running the user's commands: through the shell, in a process group of their own, within a time limit."""

from __future__ import annotations

import fcntl
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from compaction_audit.loop import watchdog
from compaction_audit.loop.package import CommandName, Settings

MAX_OUTPUT_BYTES = 4 * 1024 * 1024
GRACE_SECONDS = 2.0

# These two may start a server for the commands that follow.
_MAY_LEAVE_PROCESSES = ("reset", "preflight")
# The group is on record before the command does anything, so that no kill can orphan it.
_LAUNCH = 'echo $$ >"$0" && exec /bin/sh -c "$1"'
_CANNOT_START = (126, 127)


class UnhealthyError(Exception):
    """A command that the measurement rests on failed, so there is no score."""

    def __init__(self, command: CommandName, problem: str) -> None:
        super().__init__(f"`{command}` {problem}")
        self.command = command


@dataclass(frozen=True)
class Completed:
    """How a command ended, and what it printed."""

    name: CommandName
    status: int | None = 0
    """None when it ran out of time."""
    stdout: str = ""
    stderr: str = ""
    seconds: float = 0.0

    @property
    def ok(self) -> bool:
        return self.status == 0

    @property
    def output(self) -> str:
        return self.stdout + self.stderr

    @property
    def problem(self) -> str:
        if self.status is None:
            return "ran out of time and was killed"
        last = (self.stderr.strip() or self.stdout.strip()).rpartition("\n")[2][:200]
        return f"ended with status {self.status}" + (f": {last}" if last else "")

    def require_ok(self) -> None:
        if not self.ok:
            raise UnhealthyError(self.name, self.problem)

    def require_started(self) -> None:
        """Raise UnhealthyError if the shell could not find or start the command."""
        if self.status in _CANNOT_START:
            raise UnhealthyError(self.name, self.problem)


class Shell:
    """Runs the commands of LOOP.md in the repository's root."""

    def __init__(self, settings: Settings, root: Path, private: Path) -> None:
        self._settings = settings
        self._root = root
        self._running = private / watchdog.RUNNING
        self.first_on_path: list[Path] = []

    def run(self, name: CommandName, *, stdin: bytes = b"", out: Path | None = None) -> Completed:
        """Run a command to its end or its time limit. One that is not set succeeds and prints nothing."""
        command = self._settings.command(name)
        if command is None:
            return Completed(name)
        # Files, not pipes: a process that is left behind cannot keep the loop waiting.
        with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            given.write(stdin)
            given.seek(0)
            started = time.monotonic()
            with self._on_record() as held:
                process = subprocess.Popen(
                    ["/bin/sh", "-c", _LAUNCH, self._running, command],
                    cwd=self._root,
                    env=_environment(out, self.first_on_path),
                    stdin=given,
                    stdout=stdout,
                    stderr=stderr,
                    pass_fds=[held],
                    start_new_session=True,
                )
                status = None
                try:
                    with suppress(subprocess.TimeoutExpired):
                        status = process.wait(self._settings.seconds(name))
                finally:
                    if status is None or name not in _MAY_LEAVE_PROCESSES:
                        _end_group(process)
            return Completed(name, status, _read(stdout), _read(stderr), round(time.monotonic() - started, 2))

    @contextmanager
    def _on_record(self) -> Iterator[int]:
        """Yield the locked file for the command's process group. While the command holds it, that group is ours."""
        try:
            with self._running.open("w") as record:
                fcntl.flock(record, fcntl.LOCK_EX)
                yield record.fileno()
        finally:
            self._running.unlink(missing_ok=True)


def end_orphan(private: Path) -> None:
    """End a command that outlived both the loop and its watchdog."""
    record = private / watchdog.RUNNING
    with suppress(FileNotFoundError), record.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            watchdog.kill_running(private)
    record.unlink(missing_ok=True)


def _environment(out: Path | None, first_on_path: list[Path]) -> dict[str, str]:
    env = {name: value for name, value in os.environ.items() if name != "GOAL_OUT"}
    # Python trusts a cached file of the same size and second, and the loop swaps old and new code faster than that.
    env["PYTHONDONTWRITEBYTECODE"] = "1"
    if first_on_path:
        env["PATH"] = os.pathsep.join([*map(str, first_on_path), env.get("PATH", os.defpath)])
    return env | ({"GOAL_OUT": str(out)} if out else {})


def _end_group(process: subprocess.Popen[bytes]) -> None:
    """End a process group, with SIGTERM first so that an agent can end its tools and git can drop its locks."""
    try:
        with suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGTERM)
            process.wait(GRACE_SECONDS)
            time.sleep(0.05)
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _read(file: IO[bytes]) -> str:
    size = file.seek(0, os.SEEK_END)
    file.seek(max(0, size - MAX_OUTPUT_BYTES))
    text = file.read(MAX_OUTPUT_BYTES).decode("utf-8", "replace")
    return text if size <= MAX_OUTPUT_BYTES else f"[the first {size - MAX_OUTPUT_BYTES:,} bytes are left out]\n{text}"
