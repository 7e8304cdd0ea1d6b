"""Worker processes on this machine: how many it can hold, whether they would pay, and running tasks on them."""

from __future__ import annotations

import math
import multiprocessing
import os
import re
import signal
import sys
import threading
from collections import Counter, deque
from collections.abc import Generator, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from compaction_audit.core.errors import NoScoreError
from compaction_audit.run.runner import Task
from compaction_audit.run.settings import Settings

if TYPE_CHECKING:
    from pebble import ProcessPool

ATTEMPTS = 3
"""How often a log may kill its worker, and how often in a row the pool may fail to start."""

WORKER_BYTES = {"semantic": 1200 * 2**20, "lexical": 300 * 2**20}
"""A worker's memory, by scorer. A scorer that is not listed is taken to need as much as the largest."""

_TASKS_A_WORKER = 2
_LOOK_SECONDS = 0.5
_START_SECONDS = 1.0
_SECONDS_TO_LOAD = {"onnxruntime": 3.0, "torch": 11.0}
"""What the models add to a start, by the module that runs them."""
_WHEN_MEMORY_IS_UNKNOWN = 4 * 2**30
_SAMPLE = 3

# A container's limits, in version 2 and version 1 of control groups.
_CGROUP = Path("/sys/fs/cgroup")
_CPU_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])
_MEMORY_FILES = ("memory.max", "memory/memory.limit_in_bytes")


_worker_settings: Settings
"""Set once in each worker, so that a large baseline is not sent with every log."""


def run_in_processes(tasks: Iterator[Task], settings: Settings, count: int) -> Generator[Task]:
    """Yield each task when a worker has done it. The log of a worker that dies goes to a fresh one."""
    from pebble import ProcessExpired

    waiting = deque(islice(tasks, count))
    count = len(waiting)
    deaths: Counter[int] = Counter()
    false_starts = 0
    # A pool breaks as a whole when a worker dies while none is at work. A new one takes over.
    while waiting:
        if false_starts == ATTEMPTS:
            hint = 'use --jobs 1; in a script, make the call under `if __name__ == "__main__":`'
            raise NoScoreError("the worker processes end as soon as they start", hint=hint)
        false_starts += 1
        running: dict[Future[Task], Task] = {}
        with _pool(settings, count) as pool:
            while (waiting or running) and pool.active:
                with suppress(RuntimeError):  # It has just broken.
                    while waiting:
                        running[pool.schedule(_perform, [waiting[0]])] = waiting[0]
                        waiting.popleft()
                for future in wait(running, _LOOK_SECONDS, FIRST_COMPLETED).done:
                    task, error = running.pop(future), future.exception()
                    deaths[task.number] += isinstance(error, ProcessExpired)
                    if deaths[task.number] == ATTEMPTS:
                        yield task.give_up()
                    elif isinstance(error, ProcessExpired | BrokenExecutor):
                        waiting.append(task)
                    else:
                        false_starts = 0
                        yield future.result()
                waiting += islice(tasks, max(count * _TASKS_A_WORKER - len(running) - len(waiting), 0))
        waiting += running.values()


def cores() -> int:
    """Return the number of cores that this process may use: a container often gets fewer than it sees."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in _CPU_FILES:
        with suppress(OSError, ValueError, ZeroDivisionError):
            quota, period = (int(word) for name in files for word in (_CGROUP / name).read_text().split())
            count = min(count, math.ceil(quota / period)) if quota > 0 else count
    return count


def free_memory() -> int:
    """Return the bytes that are free, within a container's limit."""
    free = _WHEN_MEMORY_IS_UNKNOWN
    with suppress(AttributeError, OSError, ValueError):
        free = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    with suppress(OSError):
        if found := re.search(r"MemAvailable:\s*(\d+) kB", Path("/proc/meminfo").read_text()):
            free = int(found[1]) * 1024
    for name in _MEMORY_FILES:
        with suppress(OSError, ValueError):
            limit = _CGROUP / name
            held = re.search(r"^(?:anon|total_rss) (\d+)", limit.with_name("memory.stat").read_text(), re.MULTILINE)
            free = min(free, int(limit.read_text()) - (int(held[1]) if held else 0))
    return free


def room_for(scorer: str) -> int:
    """Return how many workers the free memory holds."""
    return max(free_memory() // WORKER_BYTES.get(scorer, max(WORKER_BYTES.values())), 1)


class Pace:
    """Times the first logs, which this process audits, to tell whether workers would pay for the rest."""

    def __init__(self, scorer: str) -> None:
        self._scorer = scorer
        self._count = 0
        self._seconds = 0.0
        self._slowest = 0.0

    def add(self, seconds: float) -> None:
        self._count += 1
        self._seconds += seconds
        self._slowest = max(self._slowest, seconds)

    def workers_for(self, logs_left: int) -> int:
        """Return the number of workers that would pay. 1 is to go on in this process."""
        engines = _SECONDS_TO_LOAD.keys() & sys.modules.keys() if self._scorer != "lexical" else set()
        if self._count < _SAMPLE or ("torch" in engines and sys.modules["torch"].cuda.is_initialized()):
            return 1
        # The slowest log may be the one that loaded the models.
        seconds_left = (self._seconds - self._slowest) / (self._count - 1) * logs_left
        start = _START_SECONDS + max((_SECONDS_TO_LOAD[engine] for engine in engines), default=0)
        # Each worker has to get twice its start-up in work.
        worth = min(int(seconds_left / (2 * start)), logs_left)
        return min(worth, cores(), room_for(self._scorer)) if worth > 1 else 1


def thread_limits(workers: int) -> dict[str, str]:
    """Return the environment that gives each worker its share of the cores. Else each would take them all."""
    names = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS")
    share = max(cores() // workers, 1)
    given = {name: os.environ.get(name, "") for name in names}
    return {name: str(min(int(text) or 1, share) if text.isdecimal() else share) for name, text in given.items()}


@contextmanager
def _pool(settings: Settings, count: int) -> Iterator[ProcessPool]:
    """Start the workers, and stop them at the end. The standard pools hang or fail every task when one is killed."""
    from pebble import ProcessPool

    # Never fork: a copy of a process that has loaded the models can deadlock.
    pool = ProcessPool(
        count, initializer=_start_worker, initargs=(settings,), context=multiprocessing.get_context("spawn")
    )
    # For the pool's whole life: a worker needs its limits before its first import, and so does its replacement.
    with _environment(thread_limits(count)):
        try:
            with _ctrl_c_blocked():
                _ = pool.active  # The first look starts it.
            yield pool
        finally:
            pool.stop()  # type: ignore[no-untyped-call]
            pool.join()


def _start_worker(settings: Settings) -> None:
    global _worker_settings
    _worker_settings = settings
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _perform(task: Task) -> Task:
    return task.perform(_worker_settings)


def _end_with_parent() -> None:
    """Exit when the parent does. Else a killed run would leave its workers behind, models and all."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)


@contextmanager
def _ctrl_c_blocked() -> Iterator[None]:
    """Block SIGINT, so that the threads and workers started inside never get it, not even while they import."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    from multiprocessing import resource_tracker

    resource_tracker.ensure_running()  # Starting it lifts the block, so it starts first.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
