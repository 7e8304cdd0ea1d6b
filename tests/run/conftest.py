import os
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.history.support import RIG


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """A policy is looked up from the working folder, and the report follows the terminal."""
    (tmp_path / ".git").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    for name in ("NO_COLOR", "FORCE_COLOR", "COMPACTION_AUDIT_DEBUG"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def assessed(monkeypatch):
    """The sessions that this process has scored, as opposed to reused."""
    from compaction_audit.run import runner

    sessions, assess = [], runner.assess

    def counting(trace, *args, **options):
        sessions.append(trace.session)
        return assess(trace, *args, **options)

    monkeypatch.setattr(runner, "assess", counting)
    return sessions


@pytest.fixture
def start():
    """Start the command, with the faults of `rig.py`, in a process group of its own."""
    if os.name != "posix":
        pytest.skip("needs signals")
    started = []

    def start(*args):
        command = [sys.executable, RIG, *map(str, args)]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen(command, text=True, start_new_session=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.communicate()
