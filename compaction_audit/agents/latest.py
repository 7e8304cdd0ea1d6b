"""Find the newest compacted conversation of the agents that are installed, for a first try with no path."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from compaction_audit.agents.installed import installed_logs, none_found
from compaction_audit.agents.logs import read_traces
from compaction_audit.core.errors import AuditError
from compaction_audit.core.progress import Progress
from compaction_audit.core.trace import Trace


@dataclass(frozen=True)
class Latest:
    """A compacted conversation, and when it was last active."""

    path: Path
    active_at: float
    session: str | None = None
    """Set where the path holds many conversations."""
    profile: str | None = None


def find_latest(*, session: str | None = None, profile: str | None = None, source: str | None = None) -> Latest:
    """Return the newest compacted conversation. Logs are read from the newest back, until no older one can win."""
    logs = installed_logs()
    best: Latest | None = None
    unread = 0
    progress = Progress(len(logs))
    try:
        for log, changed_at in ((one.path, one.changed_at) for one in logs):
            if best and best.active_at >= changed_at:
                break
            progress.working_on(log.name)
            try:
                for trace in read_traces(log, session=session, profile=profile, source=source):
                    found = _candidate(trace, log, changed_at) if source or trace.source != "subagent" else None
                    if found and (best is None or found.active_at > best.active_at):
                        best = found
            except AuditError:
                unread += 1
            progress.log_done()
    finally:
        progress.clear()
    if best is None:
        seen = f" among {len(logs):,}" + (f", of which {unread:,} could not be read" if unread else "") if logs else ""
        raise none_found(f"found no compacted log{seen}")
    return best


def _candidate(trace: Trace, log: Path, changed_at: float) -> Latest | None:
    if not trace.compactions:
        return None
    if not trace.in_store:
        return Latest(log, changed_at)
    # A store changes with each of its conversations, so its own time says little about this one.
    times = [message.time for message in trace.messages] + [compaction.time for compaction in trace.compactions]
    return Latest(log, max(filter(None, times), default=changed_at), trace.session, trace.profile)
