"""Run an audit that also gathers the figures, each log in the process that audits it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Unpack, cast

from compaction_audit.core.files import StrPath
from compaction_audit.core.result import Audit
from compaction_audit.core.trace import Trace
from compaction_audit.fidelity.measure import Collector, Counts
from compaction_audit.fidelity.text import Fidelity
from compaction_audit.gate.floor import audit_key
from compaction_audit.run.batch import Batch
from compaction_audit.run.outcome import Result, raise_if_nothing_read
from compaction_audit.run.runner import Log, Task
from compaction_audit.run.settings import Options, Settings, make_settings

Note = Callable[[Trace, Audit, Settings], Any]
"""Returns something more to keep of a conversation. It has to be a module's own function, to reach a worker."""


def measure(*paths: StrPath, window: int | None = None, **options: Unpack[Options]) -> Fidelity:
    """Return the figures for logs, folders of logs or Hermes homes. The options are those of `audit`.

    `window` is the model's context size in tokens, for the logs that do not state it. An input that cannot be read is
    named in `notices`; when none can, its AuditError is raised.
    """
    fidelity, result = Measurement(make_settings(**options), window).run(paths)
    raise_if_nothing_read(result)
    fidelity.notices += [str(failure.as_error()) for failure in result.failures]
    return fidelity


@dataclass
class _MeasuredTask(Task):
    window: int | None = None
    note: Note | None = None
    counts: Counts = field(default_factory=Counts)
    notes: dict[object, Any] = field(default_factory=dict)

    def stream(self, settings: Settings) -> Iterator[tuple[Trace, Audit]]:
        collector = Collector(settings, self.window)
        for trace, audit in super().stream(settings):
            collector.add(trace, audit)
            if self.note and (noted := self.note(trace, audit, settings)):
                self.notes[audit_key(audit)] = noted
            yield trace, audit
        self.counts.merge(collector)


class Measurement:
    """One run's figures. As the batch's recorder, it hands out the tasks and adds up what they counted."""

    def __init__(self, settings: Settings, window: int | None, note: Note | None = None) -> None:
        self._settings, self._window, self._note = settings, window, note
        self._total = Collector(settings, window)
        self._early: dict[int, _MeasuredTask] = {}
        self._next = 0
        self.notes: dict[object, Any] = {}
        """What `note` returned, by `audit_key`."""

    def run(self, paths: Sequence[StrPath], jobs: int | None = 1) -> tuple[Fidelity, Result]:
        """Return the figures, and the result of the audit that they come from."""
        batch = Batch(paths, self._settings, jobs=jobs)
        batch.recorder = self
        batch.finish()
        return self._total.result(), batch.result()

    def prepare(self, number: int, log: Log) -> Task:
        return _MeasuredTask(number, log, window=self._window, note=self._note)

    def keep(self, task: Task) -> None:
        """Nothing is stored."""

    def finish(self, task: Task) -> None:
        # In the order of the logs, since the cliff test's random signs go by a run's number.
        self._early[task.number] = cast("_MeasuredTask", task)
        while done := self._early.pop(self._next, None):
            self._total.merge(done.counts)
            self.notes |= done.notes
            self._next += 1
