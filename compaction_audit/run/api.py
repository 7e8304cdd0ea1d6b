"""The library: `audit(path).assert_floor()`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Unpack

from compaction_audit.agents.neutral.messages import trace_from_messages
from compaction_audit.core.errors import AuditError
from compaction_audit.core.files import StrPath
from compaction_audit.core.result import Audit
from compaction_audit.core.trace import Trace
from compaction_audit.run.batch import Batch, run
from compaction_audit.run.outcome import Outcome, Result, raise_if_nothing_read
from compaction_audit.run.runner import audit_trace
from compaction_audit.run.settings import Options, Settings, make_settings


def audit(*paths: StrPath, **options: Unpack[Options]) -> Result:
    """Audit logs, folders of logs, or Hermes homes.

    An input that cannot be read is recorded in `Result.failures`, and the others are still audited.
    Raises AuditError when an option is wrong, or when no input can be read.
    """
    result = run(paths, make_settings(**options))
    raise_if_nothing_read(result)
    return result


def audit_messages(before: Sequence[Any], after: Sequence[Any], **options: Unpack[Options]) -> Result:
    """Audit one compaction, from the OpenAI, Anthropic or LangChain message lists before and after it."""
    return audit_conversation(trace_from_messages(before, after), make_settings(**options))


def audit_conversation(trace: Trace, settings: Settings) -> Result:
    """Audit a conversation that comes from no file."""
    outcome = Outcome([audit_trace(trace, settings)])
    outcome.note_probes(settings.probes, trace)
    return Result.of([outcome], settings)


def iter_audits(
    *paths: StrPath, on_error: Callable[[AuditError], object] | None = None, **options: Unpack[Options]
) -> Iterator[tuple[Trace, Audit]]:
    """Yield each conversation with its audit, holding one at a time.

    Inputs that cannot be read do not stop the others. At the end their errors go to `on_error`, or the first is raised.
    """
    batch = Batch(paths, make_settings(**options))
    for pair in batch.stream(keep_audits=False):
        batch.hide_progress()
        yield pair
    for failure in batch.result().failures:
        if on_error is None:
            raise failure.as_error()
        on_error(failure.as_error())
