"""Run tasks on a Dask cluster. Its workers read the logs themselves, at the paths that they have here."""

from __future__ import annotations

import logging
import os
import pickle
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import lru_cache
from queue import Empty, SimpleQueue
from typing import Any

from compaction_audit._version import __version__
from compaction_audit.core.errors import AuditError, InputError, NoScoreError
from compaction_audit.run.runner import Task, signature_of
from compaction_audit.run.settings import Settings

CONNECT_SECONDS = 10
WORKER_SECONDS = 120
"""How long a cluster may be without workers."""

_TASKS_A_THREAD = 4
_LOOK_SECONDS = 1.0
_SAME_VERSION = "install the same compaction-audit, with its dask extra, on the scheduler and on every worker"


@contextmanager
def connect(address: str) -> Iterator[Any]:
    """Yield a client of the Dask scheduler at this address."""
    try:
        import distributed
    except ImportError:
        hint = "install the extra: pip install '.[dask]' in a clone of compaction-audit, or pip install distributed"
        raise InputError("--scheduler needs Dask, which is not installed", hint=hint) from None
    hint = "give the address that `dask scheduler` prints, such as tcp://127.0.0.1:8786"
    if not address.strip():  # Dask would start a cluster of its own.
        raise InputError("--scheduler got no address", hint=hint)
    with _dask_kept_quiet():
        try:
            client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False, name="compaction-audit")
        except Exception as error:  # Dask raises a different error for every way of failing to connect.
            raise InputError(f"no Dask scheduler answers at {address} ({type(error).__name__})", hint=hint) from None
        try:
            yield client
        finally:
            with suppress(Exception):
                client.close(timeout=CONNECT_SECONDS)


@contextmanager
def _dask_kept_quiet() -> Iterator[None]:
    """Hide the traceback that Dask logs for each broken connection. Our own error names the cause."""

    def is_shown(record: logging.LogRecord) -> bool:
        return not record.exc_info or bool(os.environ.get("COMPACTION_AUDIT_DEBUG"))

    with ExitStack() as stack:
        for handler in logging.getLogger("distributed").handlers:
            handler.addFilter(is_shown)
            stack.callback(handler.removeFilter, is_shown)
        yield


def run_on_cluster(tasks: Iterator[Task], settings: Settings, client: Any) -> Generator[Task]:
    """Yield each task when a worker has done it. Dask gives a killed worker's tasks to the others."""
    from distributed import KilledWorker

    build = __version__, signature_of(settings)
    common = (pickle.dumps(settings), build, os.path.join(os.getcwd(), ""))  # noqa: PTH109, PTH118
    running: dict[Any, Task] = {}
    suspects: list[Task] = []
    tried_alone: set[int] = set()
    finished: SimpleQueue[Any] = SimpleQueue()
    threads = _Threads(client)

    def submit(task: Task) -> None:
        future = client.submit(_perform_there, pickle.dumps(task), *common, pure=False)
        running[future] = task
        future.add_done_callback(finished.put)

    try:
        while True:
            room = threads.count() * _TASKS_A_THREAD
            while len(running) < room and (task := next(tasks, None)):
                submit(task)
            if not running and suspects:
                # Dask blames every task that a dying worker held. Alone, only the guilty one fails again.
                tried_alone.add(suspects[-1].number)
                submit(suspects.pop())
            if not running:
                return
            try:
                future = finished.get(timeout=_LOOK_SECONDS)
            except Empty:
                continue
            task = running.pop(future)
            try:
                answer = pickle.loads(future.result())
            except KilledWorker:
                if task.number not in tried_alone:
                    suspects.append(task)
                    continue
                answer = task.give_up()
            if isinstance(answer, AuditError):
                raise answer
            yield answer
    except AuditError:
        raise
    except Exception as error:
        if os.environ.get("COMPACTION_AUDIT_DEBUG"):
            raise
        hint = f"check that its scheduler runs, and {_SAME_VERSION}; with --db, the next run goes on from here"
        raise NoScoreError(f"the cluster failed ({type(error).__name__})", hint=hint) from None


class _Threads:
    """The cluster's size, which changes as workers come and go."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._count = 0
        self._asked_at = -_LOOK_SECONDS
        self._had_workers_at = time.monotonic()

    def count(self) -> int:
        if (now := time.monotonic()) - self._asked_at >= _LOOK_SECONDS:
            self._count, self._asked_at = sum(self._client.nthreads().values()), now
            if self._count:
                self._had_workers_at = now
            elif now - self._had_workers_at > WORKER_SECONDS:
                raise NoScoreError("the cluster has no workers", hint="start some: dask worker ADDRESS")
        return max(self._count, 1)


def _perform_there(task_data: bytes, settings_data: bytes, build: tuple[str, str], folder: str) -> bytes:
    """Do one task on a worker. It takes and returns bytes, which keeps the text of logs out of Dask's own log."""
    answer: Task | AuditError
    try:
        if build[0] != __version__ or build[1] != signature_of(settings := _load_settings(settings_data)):
            raise NoScoreError("a worker has another version of compaction-audit, or other weights", hint=_SAME_VERSION)
        answer = _perform_in(folder, pickle.loads(task_data), settings)
    except AuditError as error:
        answer = error
    return pickle.dumps(answer)


def _perform_in(folder: str, task: Task, settings: Settings) -> Task:
    """Do the task as if `folder` were the working folder. The outcome names the log as it was given."""
    given = task.log.path
    whole = os.path.join(folder, given)  # noqa: PTH118 (pathlib would respell it)
    done = replace(task, log=replace(task.log, path=whole)).perform(settings)
    done.log = task.log
    for audit in done.outcome.audits:
        audit.trace = given
    if failure := done.outcome.failure:
        path = failure.path.removeprefix(folder) if failure.path and whole != given else failure.path
        hint = (
            failure.hint
            if os.path.lexists(whole)
            else "check the path; every worker has to see it, as on a shared disk"
        )
        done.outcome.failure = replace(failure, path=path, hint=hint)
    return done


@lru_cache(maxsize=4)
def _load_settings(data: bytes) -> Settings:
    settings: Settings = pickle.loads(data)
    return settings
