"""What a profile's database and cache say about the settings. Each part is read once, when a rule asks for it."""

from __future__ import annotations

import sqlite3
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from compaction_audit.errors import AuditError
from compaction_audit.files import load_yaml, read_text
from compaction_audit.lint.hermes.history import History, read_history
from compaction_audit.readers.hermes import open_database
from compaction_audit.readers.hermes.database import columns, holds_conversations

_LATER_COLUMNS = frozenset({"_compressed_summary", "message_uid", "system_prompt_hash"})


@dataclass(frozen=True)
class Model:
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
    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._database = folder / "state.db" if folder and (folder / "state.db").is_file() else None
        self.notes: list[str] = []

    @property
    def has_later_columns(self) -> bool | None:
        """None without a database."""
        return self._sessions.has_later_columns

    @property
    def models(self) -> tuple[Model, ...]:
        """The latest first."""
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
            history = read_history(self._database)
        except AuditError as error:
            self._note(error.message)
            return None
        if history.unread:
            self.notes.append(f"{self._database}: {history.unread:,} of its conversations cannot be read in full.")
        if history.unsearched:
            self.notes.append("Long messages were not searched for rules: the lexical scorer cannot be loaded.")
        return history

    def window_of(self, model: Model) -> tuple[int, str] | None:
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
        failing = connection.execute("SELECT count(*) FROM sessions WHERE compression_fallback_streak > 0").fetchone()[
            0
        ]
    return _Sessions(
        has_later_columns=not _LATER_COLUMNS.isdisjoint(present | columns(connection, "messages")),
        models=tuple(models.values()),
        failing=failing,
        has_cron=connection.execute("SELECT 1 FROM sessions WHERE source = 'cron' LIMIT 1").fetchone() is not None,
    )
