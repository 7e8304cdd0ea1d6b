"""A small process that outlives the loop: it ends the running command, and records when the loop stopped.

Run as `python watchdog.py FOLDER`, with a pipe from the loop as standard input. It imports nothing of ours.
"""

from __future__ import annotations

import os
import select
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

BEAT_SECONDS = 0.5

RUNNING = "running"
"""Holds the process group of the command that is running."""
ALIVE = "alive"
"""Touched at every beat."""
ENDED = "ended"
"""Touched once, when the loop and its command are gone."""
LAST_HEAD = "last-head"
"""The commit and the branch at the last beat."""


def kill_running(folder: Path) -> None:
    """Kill the process group of the command that is on record as running."""
    with suppress(OSError, ValueError):
        group = int((folder / RUNNING).read_text())
        if group > 1:
            os.killpg(group, signal.SIGKILL)


def _record_head(folder: Path) -> None:
    found = subprocess.run(["git", "rev-parse", "HEAD", "--symbolic-full-name", "HEAD"], capture_output=True)
    if found.returncode == 0:
        draft = folder / f"{LAST_HEAD}.new"
        draft.write_bytes(found.stdout)
        draft.replace(folder / LAST_HEAD)


def _watch(folder: Path) -> None:
    while not select.select([sys.stdin], [], [], BEAT_SECONDS)[0]:
        with suppress(OSError):  # A full disk must not end the watch.
            (folder / ALIVE).touch()
            _record_head(folder)
    kill_running(folder)
    with suppress(OSError):
        (folder / ENDED).touch()
        _record_head(folder)


if __name__ == "__main__":
    _watch(Path(sys.argv[1]))
