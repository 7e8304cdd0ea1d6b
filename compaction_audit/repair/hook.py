"""Run a hook so that it cannot hold up or break the agent.

The work is done in a second process: only that can be stopped whatever it hangs in, and a crash or a stray print
there never reaches the agent. This module imports nothing heavy.
"""

from __future__ import annotations

import json
import os
import queue
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import Any

from compaction_audit import limits
from compaction_audit.errors import AuditError, InputError
from compaction_audit.repair.hook_log import log
from compaction_audit.repair.options import HookOptions

# -P keeps the user's project, in which a hook runs, off the import path.
WORKER = (sys.executable, "-P", "-m", "compaction_audit.repair.worker")

_INPUT_SECONDS = 5.0
_CHUNK = 1 << 20
_PAUSE_SECONDS = 0.05
"""After a pause this long, what has come so far is tried as a whole event."""


def run_hook(agent: str, options: HookOptions) -> str:
    """Read the agent's event from standard input, and return the answer to print. Empty on any failure."""
    deadline = time.monotonic() + options.seconds
    try:
        event = _read_event(min(_INPUT_SECONDS, options.seconds))
        is_due = event.get("hook_event_name", "SessionStart") == "SessionStart" and event.get("source") == "compact"
        if agent != "hermes" and not is_due:
            log(agent, "no block: the event is not SessionStart after a compaction")
            return ""
        reply = _ask_worker({"agent": agent, "event": event, "options": asdict(options)}, deadline, options.seconds)
    except BaseException as error:
        log(agent, f"no block: {describe(error)}")
        return ""
    log(agent, reply["note"])
    return str(reply["answer"])


def describe(error: BaseException) -> str:
    """A fault's own text is left out, since it may quote a log."""
    if isinstance(error, AuditError):
        return str(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {frame.filename}:{frame.lineno}"


def _read_event(seconds: float) -> dict[str, Any]:
    """Stops at the end of the object, so an agent that leaves the pipe open loses nothing."""
    chunks: queue.Queue[bytes] = queue.Queue(maxsize=4)
    threading.Thread(target=_pump, args=(_stdin_reader(), chunks), daemon=True).start()
    deadline, data = time.monotonic() + seconds, bytearray()
    while time.monotonic() < deadline:
        try:
            chunk = chunks.get(timeout=_PAUSE_SECONDS)
        except queue.Empty:
            chunk = None
        data += chunk or b""
        if len(data) > limits.MAX_LINE_BYTES:
            raise InputError(f"standard input is larger than {limits.MAX_LINE_BYTES // limits.MIB} MiB")
        if not chunk:
            with suppress(ValueError, RecursionError):
                if isinstance(event := json.loads(data), dict):
                    return event
        if chunk == b"":
            raise InputError("standard input holds no JSON object")
    raise InputError(f"no whole JSON object came on standard input within {seconds:g} s")


def _stdin_reader() -> Callable[[], bytes]:
    if sys.stdin is None:
        return bytes
    try:
        # A thread that waits in the buffered stream holds its lock, and Python aborts on that when it exits.
        return partial(os.read, sys.stdin.fileno(), _CHUNK)
    except (OSError, ValueError):
        return partial(sys.stdin.buffer.read, _CHUNK)


def _pump(read: Callable[[], bytes], chunks: queue.Queue[bytes]) -> None:
    with suppress(OSError, ValueError):
        for chunk in iter(read, b""):
            chunks.put(chunk)
    chunks.put(b"")


def _ask_worker(job: dict[str, Any], deadline: float, seconds: float) -> dict[str, str]:
    worker = subprocess.Popen(
        WORKER,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"HF_HUB_OFFLINE": "1", "TRANSFORMERS_OFFLINE": "1"},
    )
    try:
        output, _ = worker.communicate(json.dumps(job).encode(), timeout=max(deadline - time.monotonic(), 0))
    except subprocess.TimeoutExpired:
        raise InputError(f"the work took longer than {seconds:g} s", hint="raise --timeout") from None
    finally:
        worker.kill()
        with suppress(subprocess.TimeoutExpired):
            worker.communicate(timeout=0.5)
    if worker.returncode:
        raise InputError(f"the worker ended with status {worker.returncode}")
    reply = json.loads(output.splitlines()[-1])
    return {"answer": reply["answer"], "note": reply["note"]}
