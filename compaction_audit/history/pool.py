"""Worker processes on this machine.

The standard pools will not do: when a worker is killed, one hangs and the other fails every task, and their workers
outlive a killed parent, models and all.
"""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
import traceback
from collections import Counter, deque
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, wait
from typing import cast

from compaction_audit.errors import AuditError, NoScoreError
from compaction_audit.history.capacity import thread_limits
from compaction_audit.history.task import Done, Job, Task, given_up, perform

ATTEMPTS = 3

_READY = "ready"


class _Worker:
    def __init__(self, job: Job, environment: Mapping[str, str]) -> None:
        # Never fork: a copy of a process that has loaded torch can deadlock.
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, job), daemon=True)
        self.task: Task | None = None
        self.is_ready = False
        with theirs, _inherited(environment):
            self.process.start()

    def give(self, task: Task) -> None:
        self.task = task
        with suppress(OSError):  # It has died, which `receive` will tell.
            self.connection.send(task)

    def receive(self) -> object:
        """None when it has died."""
        try:
            return self.connection.recv()
        except (EOFError, OSError):
            return None

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.connection.close()


def run_in_processes(tasks: Iterator[Task], job: Job, count: int) -> Generator[Done]:
    """Yield each task's result as it comes. The log of a worker that dies goes to a fresh one."""
    environment = thread_limits(count)
    waiting: deque[Task] = deque()
    deaths: Counter[int] = Counter()
    false_starts = 0
    workers: list[_Worker] = []
    try:
        while True:
            free = sum(worker.task is None for worker in workers) + count - len(workers)
            while len(waiting) <= free and (task := next(tasks, None)):
                waiting.append(task)
            for worker in workers:
                if waiting and worker.is_ready and worker.task is None:
                    worker.give(waiting.popleft())
            while len(workers) < count and len(waiting) > sum(not worker.is_ready for worker in workers):
                workers.append(_Worker(job, environment))
            if not waiting and all(worker.task is None for worker in workers):
                return
            speaking = wait([worker.connection for worker in workers])
            for worker in [worker for worker in workers if worker.connection in speaking]:
                answer, task = worker.receive(), worker.task
                worker.task = None
                if isinstance(answer, Exception):
                    raise answer
                if answer is None:
                    workers.remove(worker)
                    worker.stop()
                    false_starts += not worker.is_ready
                    if false_starts >= ATTEMPTS * count:
                        raise _cannot_start()
                    if task is not None:
                        deaths[task.number] += 1
                        if deaths[task.number] < ATTEMPTS:
                            waiting.append(task)
                        else:
                            yield given_up(task)
                elif isinstance(answer, Done):
                    if waiting:  # It works on while the caller stores this result.
                        worker.give(waiting.popleft())
                    yield answer
                else:
                    worker.is_ready, false_starts = True, 0
    finally:
        for worker in workers:
            worker.stop()


def _serve(connection: Connection, job: Job) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then stops its workers.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with suppress(EOFError, OSError):
        connection.send(_READY)
        while True:
            task = cast("Task", connection.recv())
            try:
                answer: Done | Exception = perform(task, job)
            except AuditError as error:
                answer = error
            except Exception:
                answer = RuntimeError(traceback.format_exc())
            connection.send(answer)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


@contextmanager
def _inherited(environment: Mapping[str, str]) -> Iterator[None]:
    """What a worker needs from its first instruction: its limit on threads, and no Ctrl-C while it imports."""
    before = {name: os.environ.get(name) for name in environment}
    os.environ.update(environment)
    blocked = None
    if hasattr(signal, "pthread_sigmask"):
        from multiprocessing import resource_tracker

        resource_tracker.ensure_running()  # Starting it lifts the block, so it starts first.
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
        if blocked is not None:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


def _cannot_start() -> NoScoreError:
    hint = 'use --jobs 1; in a script, make the call under `if __name__ == "__main__":`'
    return NoScoreError("the worker processes end as soon as they start", hint=hint)
