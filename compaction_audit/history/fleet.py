"""A run over many logs: here, on this machine's cores or on a cluster, and with or without a history."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from compaction_audit.errors import InputError
from compaction_audit.files import STDIN, StrPath
from compaction_audit.history.capacity import Pace, room_for
from compaction_audit.history.task import Done, Job, Task, perform
from compaction_audit.outcome import Result
from compaction_audit.progress import Progress
from compaction_audit.runner import Log, gather, list_logs
from compaction_audit.settings import Options, Settings, make_settings

if TYPE_CHECKING:
    from compaction_audit.history.recorder import Recorder


@dataclass(frozen=True)
class Plan:
    """Where a run works, and what it remembers. None of it changes a verdict."""

    db: StrPath | None = None
    new: bool = False
    jobs: int | None = None
    """None is as many as pay."""
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.new and self.db is None:
            raise InputError("--new needs a history to tell what is new", hint="add --db FILE")
        if self.jobs is not None and self.jobs < 1:
            raise InputError("--jobs has to be 1 or more", hint="leave it out to use every core that pays")
        if self.jobs not in (None, 1) and self.scheduler is not None:
            raise InputError("--jobs and --scheduler exclude each other", hint="a cluster brings its own workers")


def audit(
    *paths: StrPath,
    db: StrPath | None = None,
    new: bool = False,
    jobs: int | None = 1,
    scheduler: str | None = None,
    **options: Unpack[Options],
) -> Result:
    """As `compaction_audit.audit`, with the flags `--db`, `--new`, `--jobs` and `--scheduler`.

    `jobs=None` takes as many cores as pay. Worker processes import the calling script, so guard the call with
    `if __name__ == "__main__":`.
    """
    with running(paths, make_settings(**options), Plan(db, new, jobs, scheduler)) as result:
        if result.failures and not (result.audits or result.left_out):
            raise min(result.failures, key=lambda failure: failure.status).as_error()
        return result


@contextmanager
def running(paths: Sequence[StrPath], settings: Settings, plan: Plan) -> Iterator[Result]:
    """Report the result inside the block: its compactions count as seen only when that has worked."""
    logs, failures = list_logs(paths)
    job = Job(settings, for_history=plan.db is not None)
    if plan.db is None:
        finished = _work(logs, job, plan)
        yield gather(logs, [done.outcome for done in finished], failures, settings)
        return
    from compaction_audit.history.database import open_history
    from compaction_audit.history.recorder import Recorder

    own = os.path.realpath(Path(plan.db).expanduser())
    logs = [log for log in logs if log.folder is None or os.path.realpath(log.path) not in (own, f"{own}-journal")]
    with open_history(plan.db, create=True) as db:
        recorder = Recorder(db, job)
        try:
            finished = _work(logs, job, plan, recorder)
        finally:
            recorder.commit()
        settings = replace(settings, gate=recorder.judge(finished, new=plan.new))
        yield gather(logs, [done.outcome for done in finished], failures, settings)
        recorder.mark_reported()


def _work(logs: Sequence[Log], job: Job, plan: Plan, recorder: Recorder | None = None) -> list[Done]:
    """One result a log, in the order of the logs."""
    run = _Run(logs, job, recorder)
    with ExitStack() as stack:
        stack.callback(run.progress.clear)
        if plan.scheduler is not None:
            from compaction_audit.history.cluster import connect, run_on_cluster

            results = run_on_cluster(run.portable_tasks(), job, stack.enter_context(connect(plan.scheduler)))
        elif (workers := run.begin_here(plan.jobs)) > 1:
            from compaction_audit.history.pool import run_in_processes

            results = run_in_processes(run.portable_tasks(), job, workers)
        else:
            return run.results()
        run.progress.working_on("starting the workers", slow=True)
        for done in stack.enter_context(closing(results)):
            run.finish(done)
            run.advance(done)
    return run.results()


class _Run:
    def __init__(self, logs: Sequence[Log], job: Job, recorder: Recorder | None) -> None:
        self.progress = Progress(len(logs))
        self._logs = logs
        self._job = job
        self._recorder = recorder
        self._finished: dict[int, Done] = {}
        self._tasks = self._open_tasks()

    def begin_here(self, jobs: int | None) -> int:
        """Work in this process for as long as that is best. Returns the number of workers that the rest is for."""
        if jobs is not None and (wanted := min(jobs, len(self._logs))) > 1:
            workers = min(wanted, room_for(self._job.settings.scorer))
            if workers < wanted:
                print(f"warning: the free memory allows --jobs {workers}, not {jobs}", file=sys.stderr)
            if workers > 1:
                return workers
        if self._job.settings.judge:  # Its server sets the pace, and requests that queue up there time out.
            jobs = 1
        pace = Pace(self._job.settings.scorer)
        for task in self._tasks:
            began = time.perf_counter()
            self._perform(task)
            pace.add(time.perf_counter() - began)
            if jobs is None and (workers := pace.workers_for(len(self._logs) - len(self._finished))) > 1:
                return workers
        return 1

    def portable_tasks(self) -> Iterator[Task]:
        for task in self._tasks:
            if _is_stream(task.log.path):
                self._perform(task)
            else:
                yield task

    def finish(self, done: Done) -> None:
        self._finished[done.number] = done
        if self._recorder:
            self._recorder.finish(self._logs[done.number], done)

    def advance(self, done: Done) -> None:
        self.progress.working_on(Path(self._logs[done.number].path).name)
        self.progress.log_done()

    def results(self) -> list[Done]:
        return [self._finished[number] for number in range(len(self._logs))]

    def _open_tasks(self) -> Iterator[Task]:
        for number, log in enumerate(self._logs):
            task = self._recorder.prepare(number, log) if self._recorder else Task(number, log)
            if isinstance(task, Done):
                self.finish(task)
                self.advance(task)
            else:
                yield task

    def _perform(self, task: Task) -> None:
        keep = partial(self._recorder.keep, task.number) if self._recorder else None
        self.finish(perform(task, self._job, self.progress, keep))


def _is_stream(path: str) -> bool:
    """Standard input, a pipe or an open descriptor: only this process can read it."""
    is_ordinary = os.path.isfile(path) or os.path.isdir(path)  # noqa: PTH112, PTH113 (pathlib raises on long names)
    return path == STDIN or path.startswith(("/dev/fd/", "/dev/stdin", "/proc/")) or not is_ordinary
