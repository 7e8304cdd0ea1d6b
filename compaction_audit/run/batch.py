"""The loop over the logs of a run: in this process, on this machine's cores, or on a cluster."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from compaction_audit.agents.installed import none_found
from compaction_audit.agents.logs import is_store
from compaction_audit.core.errors import InputError
from compaction_audit.core.files import STDIN, StrPath
from compaction_audit.core.progress import Progress
from compaction_audit.core.result import Audit, is_lost
from compaction_audit.core.trace import Trace
from compaction_audit.run import pool
from compaction_audit.run.data import Failure
from compaction_audit.run.outcome import Outcome, Result, raise_if_nothing_read
from compaction_audit.run.runner import Log, Task, list_installed_logs, list_logs, no_logs_in
from compaction_audit.run.settings import Settings
from compaction_audit.scoring.assess import blank_audit

if TYPE_CHECKING:
    from compaction_audit.lint import Finding


class Recorder(Protocol):
    """Remembers audits from run to run. It is called in this process only."""

    def prepare(self, number: int, log: Log) -> Task:
        """Return the task for a log. It is done already if all of it is remembered."""

    def keep(self, task: Task) -> None:
        """Store the task's newest audit, so that a run that stops inside a large store has not worked for nothing."""

    def finish(self, task: Task) -> None:
        """Store what `keep` was not given, and that this log is done."""


def run(paths: Sequence[StrPath], settings: Settings) -> Result:
    """Audit these logs in this process, and return the result."""
    batch = Batch(paths, settings)
    batch.finish()
    return batch.result()


class Reader:
    """Yields the selected conversations without auditing them. Afterwards `failures` has the inputs that failed."""

    def __init__(self, paths: Sequence[StrPath], settings: Settings) -> None:
        self._batch = Batch(paths, settings, task_type=_Read)
        self.failures: list[Failure] = []

    def __iter__(self) -> Iterator[Trace]:
        """Raises the error of an input when none could be read."""
        yield from (trace for trace, _ in self._batch.stream())
        result = self._batch.result()
        self.failures = result.failures
        raise_if_nothing_read(result)


class _Read(Task):
    def audit(self, trace: Trace, settings: Settings) -> Audit:
        return blank_audit(trace, "")


class Batch:
    """One run over many logs. Call `finish`, or go through `stream`, and then ask for the `result`.

    `paths` is None for the logs of every installed agent.
    `jobs` is the number of worker processes, or None for as many as pay. Where the work is done changes no verdict.
    """

    def __init__(
        self,
        paths: Sequence[StrPath] | None,
        settings: Settings,
        *,
        jobs: int | None = 1,
        scheduler: str | None = None,
        task_type: type[Task] = Task,
    ) -> None:
        if jobs is not None and jobs < 1:
            raise InputError("--jobs has to be 1 or more", hint="leave it out to use every core that pays")
        if jobs not in (None, 1) and scheduler is not None:
            raise InputError("--jobs and --scheduler exclude each other", hint="a cluster brings its own workers")
        if settings.asking and scheduler is not None:
            raise InputError("--ask and --scheduler exclude each other", hint="--ask-jobs asks in parallel")
        self.settings = settings
        self._is_search, self._paths = paths is None, [os.fspath(path) for path in paths or ()]
        self.logs, self._failures = ([], []) if paths is None else list_logs(paths)
        self._unchanged = 0
        if self._is_search:
            self.logs, self._unchanged = list_installed_logs(settings)
        self.recorder: Recorder | None = None
        self._jobs, self._scheduler, self._task_type = 1 if settings.asking else jobs, scheduler, task_type
        self._outcomes: dict[int, Outcome] = {}
        self._progress = Progress(0)

    def finish(self) -> None:
        """Audit every log."""
        for _ in self.stream():
            pass

    def stream(self, *, keep_audits: bool = True) -> Iterator[tuple[Trace, Audit]]:
        """Audit every log, and yield each conversation that this process audits: with one job, that is all of them.

        Without `keep_audits`, memory stays flat, and the result holds only the failures and counts.
        """
        self._progress = Progress(len(self.logs), shown=not self.settings.asking)  # Asking has a bar of its own.
        tasks, pace = self._open_tasks(), pool.Pace(self.settings.scorer)
        workers = 1 if self._scheduler is not None else self._workers_asked_for()
        # A judge's server sets the pace, and requests that queue up there time out.
        may_grow = self._jobs is None and not self.settings.judge
        try:
            while self._scheduler is None and workers == 1:
                if (task := next(tasks, None)) is None:
                    return
                began = time.perf_counter()
                yield from self._work_here(task, keep_audits)
                pace.add(time.perf_counter() - began)
                workers = pace.workers_for(len(self.logs) - len(self._outcomes)) if may_grow else 1
            self._work_elsewhere(self._portable(tasks), workers)
        finally:
            self._progress.clear()

    def hide_progress(self) -> None:
        """Take the progress line off the terminal until the next conversation, so that the caller can print."""
        self._progress.clear()

    def outcomes(self) -> list[Outcome]:
        """Return one outcome a log, in the order of the logs."""
        return [self._outcomes[number] for number in range(len(self.logs))]

    def result(self) -> Result:
        """Return the outcomes put together. Finding nothing to audit is a failure, since it would pass for ever."""
        settings, outcomes = self.settings, self.outcomes()
        result = Result.of(outcomes, settings)
        result.failures[:0], result.paths = self._failures, self._paths
        for log, outcome in zip(self.logs, outcomes, strict=True):
            result.findings += _explain(log, outcome.audits)
        result.left_out += self._unchanged
        with_logs = {log.folder for log, outcome in zip(self.logs, outcomes, strict=True) if not outcome.skipped}
        if not self._is_search:
            for folder in dict.fromkeys(log.folder for log in self.logs if log.folder not in with_logs):
                result.failures.append(Failure.of(no_logs_in(str(folder))))
        elif not with_logs and not self._unchanged:
            result.failures.append(Failure.of(none_found("found no agent's log")))
        wanted = {"--session": settings.session, "--profile": settings.profile, "--source": settings.source}
        flags = " ".join(f"{flag} {value}" for flag, value in wanted.items() if value is not None)
        if flags and not result.failures and not any(outcome.conversations for outcome in outcomes):
            hint = "without the flag, --format json lists them all"
            result.failures.append(Failure.of(InputError(f"no conversation matches {flags}", hint=hint)))
        return result

    def _open_tasks(self) -> Iterator[Task]:
        for number, log in enumerate(self.logs):
            task = self.recorder.prepare(number, log) if self.recorder else self._task_type(number, log)
            if task.is_done:
                self._close(task)
            else:
                yield task

    def _workers_asked_for(self) -> int:
        if (wanted := min(self._jobs or 1, len(self.logs))) <= 1:
            return 1
        workers = min(wanted, pool.room_for(self.settings.scorer))
        if workers < wanted:
            print(f"warning: the free memory allows --jobs {workers}, not {self._jobs}", file=sys.stderr)
        return workers

    def _work_here(self, task: Task, keep_audits: bool = True) -> Iterator[tuple[Trace, Audit]]:
        name = Path(task.log.path).name
        self._progress.working_on(name)
        for trace, audit in task.stream(self.settings):
            if keep_audits:
                task.outcome.audits.append(audit)
            if self.recorder:
                self.recorder.keep(task)
            yield trace, audit
            self._progress.conversation_done()
            self._progress.working_on(name)
        self._close(task)

    def _work_elsewhere(self, tasks: Iterator[Task], workers: int) -> None:
        with ExitStack() as stack:
            if self._scheduler is None:
                finished = pool.run_in_processes(tasks, self.settings, workers)
            else:
                from compaction_audit.run.cluster import connect, run_on_cluster

                finished = run_on_cluster(tasks, self.settings, stack.enter_context(connect(self._scheduler)))
            self._progress.working_on("starting the workers")
            for task in stack.enter_context(closing(finished)):
                self._close(task)

    def _portable(self, tasks: Iterator[Task]) -> Iterator[Task]:
        """Yield the tasks that another process can do, and do the others here."""
        for task in tasks:
            if _is_stream(task.log.path):
                for _ in self._work_here(task):
                    pass
            else:
                yield task

    def _close(self, task: Task) -> None:
        self._outcomes[task.number] = task.outcome
        if self.recorder:
            self.recorder.finish(task)
        self._progress.working_on(Path(task.log.path).name)
        self._progress.log_done()


def _explain(log: Log, audits: Sequence[Audit]) -> list[Finding]:
    """Return the agent's settings that may explain the losses which nobody has accepted."""
    losing = [
        audit
        for audit in audits
        if any(is_lost(verdict) and not verdict.accepted for line in audit.lines for verdict in line.verdicts)
    ]
    if not losing or _is_stream(log.path) or not is_store(log.path):
        return []
    from compaction_audit.lint import explain_losses

    return explain_losses(log.path, losing)


def _is_stream(path: str) -> bool:
    """Whether this is standard input, a pipe or an open descriptor, which only this process can read, and once."""
    is_ordinary = os.path.isfile(path) or os.path.isdir(path)  # noqa: PTH112, PTH113 (pathlib raises on long names)
    return path == STDIN or path.startswith(("/dev/fd/", "/dev/stdin", "/proc/")) or not is_ordinary
