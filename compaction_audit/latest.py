"""Find the newest compacted conversation of the agents that are installed, for a first try with no path."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from compaction_audit.errors import AuditError, InputError
from compaction_audit.progress import Progress
from compaction_audit.readers import find_logs, read_traces
from compaction_audit.trace import Trace


@dataclass(frozen=True)
class Latest:
    path: Path
    active_at: float
    session: str | None = None
    """Set where the path holds many conversations."""
    profile: str | None = None


def log_folders() -> list[Path]:
    """Where Hermes, Claude Code, Codex, pi and OpenClaw keep their logs."""
    home = Path.home()
    windows = os.environ.get("LOCALAPPDATA") if os.name == "nt" else None
    codex = _named("CODEX_HOME", home / ".codex")
    return [
        _named("HERMES_HOME", Path(windows, "hermes") if windows else home / ".hermes"),
        _named("CLAUDE_CONFIG_DIR", home / ".claude") / "projects",
        codex / "sessions",
        codex / "archived_sessions",
        home / ".pi" / "agent" / "sessions",
        *sorted(home.glob(".openclaw/agents/*/sessions")),
    ]


def find_latest(*, session: str | None = None, profile: str | None = None, source: str | None = None) -> Latest:
    """Reads logs from the newest back, and stops when no older one can win."""
    folders = log_folders()
    logs = sorted(((_changed_at(log), log) for folder in folders for log in _logs_in(folder)), reverse=True)
    best: Latest | None = None
    unread = 0
    progress = Progress(len(logs))
    try:
        for changed_at, log in logs:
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
        raise InputError(
            f"found no compacted log{seen}",
            hint=f"name one; these folders were searched: {', '.join(map(str, folders))}",
        )
    return best


def _candidate(trace: Trace, log: Path, changed_at: float) -> Latest | None:
    if not trace.compactions:
        return None
    if not trace.in_store:
        return Latest(log, changed_at)
    # A store changes with each of its conversations, so its own time says little about this one.
    times = [message.time for message in trace.messages] + [compaction.time for compaction in trace.compactions]
    return Latest(log, max(filter(None, times), default=changed_at), trace.session, trace.profile)


def _named(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default).expanduser()


def _logs_in(folder: Path) -> Iterator[Path]:
    with suppress(AuditError, OSError):
        if folder.is_dir():
            yield from find_logs(folder)


def _changed_at(log: Path) -> float:
    try:
        files = [*log.glob("state.db*"), *log.glob("profiles/*/state.db*")] if log.is_dir() else [log]
        return max((file.stat().st_mtime for file in files), default=0)
    except OSError:
        return 0
