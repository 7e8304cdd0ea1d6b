"""The library: `audit(path).assert_floor()`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Unpack

from compaction_audit.errors import AuditError
from compaction_audit.files import StrPath
from compaction_audit.lines.probes import place
from compaction_audit.outcome import Outcome, Result
from compaction_audit.progress import Progress
from compaction_audit.readers import trace_from_messages
from compaction_audit.result import Audit
from compaction_audit.runner import audit_trace, gather, list_logs, run, stream_log
from compaction_audit.settings import Options, make_settings
from compaction_audit.trace import Trace


def audit(*paths: StrPath, **options: Unpack[Options]) -> Result:
    """Audit logs, folders of logs, or Hermes homes.

    An input that cannot be read is recorded in `Result.failures`, and the others are still audited.
    Raises AuditError when an option is wrong, or when no input can be read.
    """
    result = run(paths, make_settings(**options))
    if result.failures and not (result.audits or result.left_out):
        raise min(result.failures, key=lambda failure: failure.status).as_error()
    return result


def audit_messages(before: Sequence[Any], after: Sequence[Any], **options: Unpack[Options]) -> Result:
    """Audit one compaction, from the OpenAI- or Anthropic-style message lists before and after it."""
    settings = make_settings(**options)
    trace = trace_from_messages(before, after)
    placed = {number for number, probe in enumerate(settings.probes) if place(probe, trace) is not None}
    return Result.of([Outcome([audit_trace(trace, settings)], placed=placed)], settings)


def iter_audits(
    *paths: StrPath, on_error: Callable[[AuditError], object] | None = None, **options: Unpack[Options]
) -> Iterator[tuple[Trace, Audit]]:
    """Yield each conversation with its audit, holding one at a time.

    Inputs that cannot be read do not stop the others. At the end their errors go to `on_error`, or the first is raised.
    """
    settings = make_settings(**options)
    logs, failures = list_logs(paths)
    outcomes = [Outcome() for _ in logs]
    progress = Progress(len(logs))
    try:
        for log, outcome in zip(logs, outcomes, strict=True):
            for trace, one in stream_log(log, settings, outcome, progress):
                progress.clear()
                yield trace, one
    finally:
        progress.clear()
    for failure in gather(logs, outcomes, failures, settings).failures:
        if on_error is None:
            raise failure.as_error()
        on_error(failure.as_error())
