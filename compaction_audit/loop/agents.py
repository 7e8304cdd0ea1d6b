"""Running an agent, and collecting what it leaves: logs to audit, and other files as evidence."""

from __future__ import annotations

import glob
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from compaction_audit.agents.logs import find_logs, read_traces
from compaction_audit.core.errors import AuditError, NotALogError
from compaction_audit.core.trace import Trace
from compaction_audit.loop.commands import Completed, Shell
from compaction_audit.loop.harness import has_prompt, unknown_finding
from compaction_audit.loop.package import expand_names
from compaction_audit.loop.records import Agent, Finding

_CLOCK_SLACK_SECONDS = 0.05

_Stamp = tuple[tuple[int, int], ...]


@dataclass
class AgentRun:
    """One run of an agent: how it ended, and the logs that it left."""

    done: Completed
    out: Path
    traces: list[Trace] = field(default_factory=list)
    unreadable: list[Finding] = field(default_factory=list)
    logs: list[Path] = field(default_factory=list)

    @property
    def files(self) -> list[Path]:
        """The files in $GOAL_OUT that are not logs. A Hermes home counts as a log as a whole, with its keys."""
        found = (path for path in sorted(self.out.rglob("*")) if path.is_file() and not path.is_symlink())
        return [path for path in found if not any(_belongs_to(path, log) for log in self.logs)]


@contextmanager
def run_agent(
    shell: Shell, agent: Agent, prompt: bytes, *, places: Sequence[str], root: Path, keep_logs_in: Path
) -> Iterator[AgentRun]:
    """Run an agent and yield what it left. On exit its logs are kept, and $GOAL_OUT is deleted.

    $GOAL_OUT lies outside the repository, so that its name tells the agent nothing.
    """
    earlier = _stamps(places, root)
    started = time.time()
    out = Path(tempfile.mkdtemp(prefix="out-")).resolve()
    try:
        run = AgentRun(shell.run(agent, stdin=prompt, out=out), out)
        out.mkdir(exist_ok=True)
        for log in find_logs(out):
            kept = keep_logs_in / log.relative_to(out)
            run.traces += (replace(trace, path=str(kept)) for trace in _read(log, agent, run))
        elsewhere = [
            trace
            for log, stamp in _stamps(places, root).items()
            if stamp != earlier.get(log)
            for trace in _read(log, agent, run)
            if not (trace.in_store and log in earlier and _ended_before(trace, started))
        ]
        # A person may be using the same agent meanwhile, and their conversations are none of the loop's business.
        text = prompt.decode("utf-8-sig", "replace")
        run.traces += [trace for trace in elsewhere if has_prompt(trace, text)] or elsewhere
        yield run
        _keep_logs(run, keep_logs_in)
    finally:
        shutil.rmtree(out, ignore_errors=True)


def expand(place: str, root: Path) -> list[Path]:
    """Return the paths that a setting names, with `~`, variables and wildcards expanded."""
    pattern = expand_names(place)
    found = glob.glob(pattern, root_dir=root, recursive=True, include_hidden=True)  # noqa: PTH207 (it may be absolute)
    return [root / name for name in sorted(found)]


def _stamps(places: Sequence[str], root: Path) -> dict[Path, _Stamp]:
    paths = [path for place in places for path in expand(place, root)]
    return {log: _stamp(log) for path in paths for log in (find_logs(path) if path.is_dir() else [path])}


def _stamp(log: Path) -> _Stamp:
    """Return the times and sizes of a log's files, which change when it is written."""
    parts = [*log.glob("state.db*"), *log.glob("profiles/*/state.db*")] if log.is_dir() else [log, Path(f"{log}-wal")]
    stamps = []
    for part in sorted(parts):
        with suppress(OSError):
            facts = part.stat()
            stamps.append((facts.st_ctime_ns, facts.st_size))
    return tuple(stamps)


def _read(log: Path, agent: Agent, run: AgentRun) -> Iterator[Trace]:
    try:
        yield from read_traces(log)
    except NotALogError:
        return
    except AuditError as error:
        run.unreadable.append(unknown_finding(agent, str(log), error))
    run.logs.append(log)


def _ended_before(trace: Trace, moment: float) -> bool:
    times = [message.time for message in trace.messages if message.time is not None]
    return bool(times) and max(times) < moment - _CLOCK_SLACK_SECONDS


def _belongs_to(path: Path, log: Path) -> bool:
    return path.is_relative_to(log) or str(path) in (f"{log}-wal", f"{log}-shm")


def _keep_logs(run: AgentRun, folder: Path) -> None:
    """Move the run's logs to `folder`, where no commit takes them, since logs hold secrets."""
    shutil.rmtree(folder, ignore_errors=True)
    if any(log.is_relative_to(run.out) for log in run.logs):
        for path in run.files:
            path.unlink()
        folder.parent.mkdir(parents=True, exist_ok=True)
        with suppress(shutil.Error):  # Sockets and pipes cannot be copied.
            shutil.move(run.out, folder)
