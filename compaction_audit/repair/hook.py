"""The hook's front process: it answers an agent's event so that it cannot hold up or break the agent.

It guards tool calls and delivers the rules by itself. A log is read in a second process: only that can be stopped
whatever it hangs in, and a crash or a stray print there never reaches the agent. This module imports nothing heavy.
"""

from __future__ import annotations

import json
import os
import queue
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from compaction_audit.agents.registry import load_agent
from compaction_audit.agents.shared.hooks import Event, Hook, HookOptions, Moment
from compaction_audit.core import limits
from compaction_audit.core.errors import InputError
from compaction_audit.repair.pins import Pins, load_pins
from compaction_audit.repair.runs import SETTINGS, describe, log, note_run

# -P keeps the user's project, in which a hook runs, off the import path.
WORKER = (sys.executable, "-P", "-m", "compaction_audit.repair.worker")

_INPUT_SECONDS = 5.0
_CHUNK = 1 << 20
_PAUSE_SECONDS = 0.05
"""After a pause this long, what has come so far is tried as a whole event."""


def run_hook(agent: str, options: HookOptions) -> None:
    """Answer the event on standard input. On any failure it prints nothing, and records why."""
    deadline = time.monotonic() + options.seconds
    profile, kind = None, SETTINGS
    try:
        hook = load_agent(agent).hook()
        event = _read_event(min(_INPUT_SECONDS, options.seconds))
        if (moment := hook.moment(event)) is None:
            log(agent, "no block: this event needs no answer")
            return
        profile, kind = hook.profile_of(event), moment
        folder = Path(cwd if isinstance(cwd := event.get("cwd"), str) else "").absolute()
        pins = load_pins(folder, options)
        note_run(agent, profile, SETTINGS, "; ".join(pins.problems))
        if moment == "call":
            _print(_guard(agent, hook, event, pins, folder))
        else:
            _print(_deliver(agent, hook, event, moment, options, pins, deadline))
    except BaseException as error:
        record_fault(agent, describe(error), profile, kind)


def record_fault(agent: str, problem: str, profile: str | None = None, kind: str = SETTINGS) -> None:
    log(agent, f"{'let a call through' if kind == 'call' else 'no block'}: {problem}")
    with suppress(Exception):
        note_run(agent, profile or load_agent(agent).hook().profile_of({}), kind, problem)


def _guard(agent: str, hook: Hook, event: Event, pins: Pins, folder: Path) -> str:
    """Return the denial of a call that breaks a guarded rule, or nothing."""
    profile, broken = hook.profile_of(event), None
    if guarded := [pin for pin in pins.for_profile(profile) if pin.bans]:
        from compaction_audit.checks.ban_kinds import from_json
        from compaction_audit.checks.calls import Call

        arguments = event.get("tool_input")
        call = Call(
            str(event.get("tool_name")), arguments if isinstance(arguments, dict) else {"input": arguments}, folder
        )
        broken = next((pin for pin in guarded if any(from_json(ban).breach_in(call) for ban in pin.bans)), None)
    note_run(agent, profile, "call")
    if broken is None:
        for problem in pins.problems:
            log(agent, problem)
        return ""
    log(agent, f"denied a call of {event.get('tool_name')}: {broken.text}")
    reason = f'The user has a standing rule against this: "{broken.text}" Only they can lift it. Do not work around it.'
    return json.dumps(hook.denial(reason), ensure_ascii=False)


def _deliver(
    agent: str, hook: Hook, event: Event, moment: Moment, options: HookOptions, pins: Pins, deadline: float
) -> str:
    """Return the answer with the block. If the log or a model fails, the block still holds the pinned lines."""
    from compaction_audit.repair.block import rules_only

    profile, reply = hook.profile_of(event), {}
    if moment != "start":
        try:
            job = {"agent": agent, "event": event, "options": options, "pins": pins.all}
            reply = _ask_worker(job, deadline, options.seconds)
        except Exception as error:
            reply = {"problem": describe(error)}
    problem = reply.get("problem")
    if "answer" not in reply:
        texts = (pin.text for pin in pins.for_profile(profile) if pin.is_rule or moment in ("before", "after"))
        block = rules_only(texts, moment)
        outcome = f"rules delivered: {len(block.quotes):,}" if block.text else "no block"
        reply = {"answer": {"context": block.text, "is_partial": bool(problem)}}
        reply["note"] = f"{outcome}: {problem}" if problem else outcome
    for message in (*pins.problems, reply["note"]):
        log(agent, message)
    note_run(agent, profile, moment, problem)
    warning = f"compaction-audit: {pins.problems[0]}"[:200] if pins.problems else None
    return hook.reply(event, reply["answer"], warning)


def _print(answer: str) -> None:
    if not answer:
        return
    try:
        sys.stdout.buffer.write(f"{answer}\n".encode("utf-8", "replace"))  # The agents read UTF-8, whatever the locale.
        sys.stdout.buffer.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python would report it again on exit.
        raise InputError(f"the answer could not be written: {error.strerror}") from None


def _read_event(seconds: float) -> dict[str, Any]:
    """Read standard input up to the end of one JSON object, so an agent that leaves the pipe open loses nothing."""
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


def _ask_worker(job: dict[str, Any], deadline: float, seconds: float) -> dict[str, Any]:
    import subprocess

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
    return dict(json.loads(output.splitlines()[-1]))
