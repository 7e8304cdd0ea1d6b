"""What a profile's database and files say about its settings. Each part is read once, when a rule asks for it."""

from __future__ import annotations

import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from compaction_audit.agents.hermes.home import holds_conversations
from compaction_audit.agents.hermes.reader import read_hermes
from compaction_audit.agents.shared.config import FindLines
from compaction_audit.agents.shared.database import columns, open_database
from compaction_audit.core.errors import AuditError, InputError
from compaction_audit.core.files import load_yaml, read_text
from compaction_audit.core.trace import Trace

_SEPARATOR = "\n§\n"
_EXPORT_START = re.compile(rb'\{"id": ?"[^"]*", ?"source"')
_LONG_MESSAGE = 6000
_SEEN_START = 4000
_SEEN_END = 1500
_RECENT_ROWS = 200
_LATER_COLUMNS = frozenset({"_compressed_summary", "message_uid", "system_prompt_hash"})


def memory_size(folder: Path, name: str) -> int:
    """Return a memory file's characters as Hermes counts them: the distinct entries, trimmed and joined."""
    entries = (entry.strip() for entry in _text(folder / "memories" / name).split(_SEPARATOR))
    return len(_SEPARATOR.join(dict.fromkeys(filter(None, entries))))


def exports(folder: Path) -> list[str]:
    """Return the export files in the home, and the jobs and scripts that make them."""
    logs = _files(folder, "*.jsonl", "exports/*.jsonl", "session-exports/*.jsonl", "backups/*.jsonl")
    jobs = _files(folder, "cron/jobs.json", "scripts/*")
    found = [*filter(_is_export, logs), *(job for job in jobs if re.search(r"sessions\s+export", _text(job)))]
    return [path.relative_to(folder).as_posix() for path in found]


def quick_snapshots(folder: Path) -> int:
    """Return how many quick snapshots the home holds."""
    return len(_files(folder, "state-snapshots/*/manifest.json"))


def has_full_backup(folder: Path) -> bool:
    """Whether a backup zip exists. `hermes backup` writes beside the home, and `hermes update` into its `backups`."""
    folder = folder.absolute()
    root = folder.parents[1] if folder.parent.name == "profiles" else folder
    zips = [_files(home, "hermes-backup-*.zip", "backups/*.zip") for home in (folder, root)]
    return any(zips) or bool(_files(root.parent, "hermes-backup-*.zip"))


def _files(folder: Path, *patterns: str) -> list[Path]:
    try:
        return sorted(path for pattern in patterns for path in folder.glob(pattern) if path.is_file())
    except OSError:
        return []


def _text(path: Path) -> str:
    try:
        return read_text(path)
    except InputError:
        return ""


def _is_export(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return _EXPORT_START.match(file.read(400)) is not None
    except OSError:
        return False


class CutLine(NamedTuple):
    """A line in the middle of a long message, which the summariser never saw."""

    session: str
    at: int
    text: str


@dataclass
class History:
    """What has happened in a profile's conversations."""

    compactions: int = 0
    compacted_twice: int = 0
    unread: int = 0
    unsearched: int = 0
    """Conversations with a long message, when the lexical scorer cannot be loaded."""
    fallbacks: list[tuple[str, int]] = field(default_factory=list)
    """Session and compaction."""
    cut_lines: list[CutLine] = field(default_factory=list)
    windows: dict[str, int] = field(default_factory=dict)
    """By model, from its latest conversation."""
    recent_rows: dict[tuple[str, int], list[int]] = field(default_factory=dict)
    """By session and compaction, the rows just before it, the newest last."""


def _read_history(database: Path, find_lines: FindLines | None) -> History:
    history = History()
    for trace in read_hermes(database):
        full = [compaction for compaction in trace.compactions if compaction.trigger != "micro"]
        history.compactions += len(full)
        history.compacted_twice += len(full) > 1
        history.unread += any(problem.blocks_pass for problem in trace.problems)
        history.fallbacks += [(trace.session, each.index) for each in trace.compactions if each.defect == "fallback"]
        try:
            history.cut_lines += _cut_lines(trace, find_lines) if find_lines else ()
        except (AuditError, OSError):
            history.unsearched += 1
        for compaction in full:
            recent = trace.messages[max(0, compaction.position - _RECENT_ROWS) : compaction.position]
            history.recent_rows[trace.session, compaction.index] = list(dict.fromkeys(each.at for each in recent))
        if trace.model and trace.window:
            history.windows[trace.model] = trace.window
    return history


def _cut_lines(trace: Trace, find_lines: FindLines) -> Iterator[CutLine]:
    long_rows = _long_summarised_rows(trace)
    if not long_rows:
        return
    for line in find_lines(trace):
        text = long_rows.get(line.at or 0, "")
        is_seen = line.text in text[:_SEEN_START] or line.text in text[-_SEEN_END:]
        if line.at and line.origin == "user" and line.text in text and not is_seen:
            yield CutLine(trace.session, line.at, line.text)


def _long_summarised_rows(trace: Trace) -> dict[int, str]:
    if not trace.compactions:
        return {}
    last = trace.compactions[-1]
    kept = set(last.kept)
    rows: dict[int, str] = defaultdict(str)
    for message in trace.messages[: last.position]:
        if message.role == "user" and message.id not in kept:
            rows[message.at] += message.text
    return {at: text for at, text in rows.items() if len(text) > _LONG_MESSAGE}


@dataclass(frozen=True)
class Model:
    """A model, and the route by which Hermes reaches it."""

    name: str
    provider: str | None = None
    base_url: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class _Sessions:
    has_later_columns: bool | None = None
    models: tuple[Model, ...] = ()
    failing: int = 0
    has_cron: bool = False


class Home:
    """The evidence in one profile's folder. Without `find_lines`, long messages are not searched."""

    def __init__(self, folder: Path | None, find_lines: FindLines | None = None) -> None:
        self._find_lines = find_lines
        self._folder = folder
        self._database = folder / "state.db" if folder and (folder / "state.db").is_file() else None
        self.notes: list[str] = []

    @property
    def has_later_columns(self) -> bool | None:
        """Whether the database has the columns of a later Hermes. None without a database."""
        return self._sessions.has_later_columns

    @property
    def models(self) -> tuple[Model, ...]:
        """The models that its sessions used, the latest first."""
        return self._sessions.models

    @property
    def failing_sessions(self) -> int:
        return self._sessions.failing

    @property
    def has_cron(self) -> bool:
        return self._sessions.has_cron

    @cached_property
    def history(self) -> History | None:
        if self._database is None or self.has_later_columns is None:
            return None
        try:
            history = _read_history(self._database, self._find_lines)
        except AuditError as error:
            self._note(error.message)
            return None
        if history.unread:
            self.notes.append(f"{self._database}: {history.unread:,} of its conversations cannot be read in full.")
        if history.unsearched:
            self.notes.append("Long messages were not searched for rules: the lexical scorer cannot be loaded.")
        return history

    def window_of(self, model: Model) -> tuple[int, str] | None:
        """Return a model's window, and the file that gives it."""
        entries = {key: size for key, size in self._cached_windows.items() if key.startswith(f"{model.name}@")}
        if size := entries.get(f"{model.name}@{model.base_url or ''}".rstrip("/")):
            return size, "context_length_cache.yaml"
        if len(set(entries.values())) == 1 and not model.base_url:
            return next(iter(entries.values())), "context_length_cache.yaml"
        size = self.history.windows.get(model.name) if self.history else None
        return (size, "logs/agent.log") if size else None

    @cached_property
    def _cached_windows(self) -> dict[str, int]:
        if self._folder is None:
            return {}
        path = self._folder / "context_length_cache.yaml"
        try:
            sizes = load_yaml(read_text(path), path)["context_lengths"].items()
        except (AuditError, AttributeError, LookupError, TypeError):
            return {}
        return {str(key).rstrip("/"): int(size) for key, size in sizes if isinstance(size, int) and 0 < size < 10**15}

    @cached_property
    def _sessions(self) -> _Sessions:
        if self._database is None:
            return _Sessions()
        try:
            with open_database(self._database) as connection:
                if holds_conversations(connection):
                    return _read_sessions(connection)
            self._note("it holds no Hermes conversations")
        except AuditError as error:
            self._note(error.message)
        return _Sessions()

    def _note(self, reason: str) -> None:
        self.notes.append(f"{self._database} was left out, and with it the counts from this home: {reason}.")


def _read_sessions(connection: sqlite3.Connection) -> _Sessions:
    present = columns(connection, "sessions")
    route = ", ".join(name if name in present else "NULL" for name in ("model", "billing_provider", "billing_base_url"))
    rows = connection.execute(f"SELECT {route} FROM sessions GROUP BY 1, 2, 3 ORDER BY max(started_at) DESC").fetchall()
    if {"model", "billing_provider", "billing_base_url", "task"} <= columns(connection, "session_model_usage"):
        # A session's own row names one model; those it switched to are here.
        query = "SELECT DISTINCT model, billing_provider, billing_base_url FROM session_model_usage WHERE task = ''"
        rows += connection.execute(query).fetchall()
    models: dict[str, Model] = {}
    for name, provider, base_url in rows:
        if name:
            models.setdefault(str(name), Model(str(name), provider and str(provider), base_url and str(base_url)))
    failing = 0
    if "compression_fallback_streak" in present:
        query = "SELECT count(*) FROM sessions WHERE compression_fallback_streak > 0"
        (failing,) = connection.execute(query).fetchone()
    return _Sessions(
        has_later_columns=not _LATER_COLUMNS.isdisjoint(present | columns(connection, "messages")),
        models=tuple(models.values()),
        failing=failing,
        has_cron=connection.execute("SELECT 1 FROM sessions WHERE source = 'cron' LIMIT 1").fetchone() is not None,
    )
