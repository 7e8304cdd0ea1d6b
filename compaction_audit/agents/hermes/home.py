"""A Hermes home: its profiles, their small files, and their databases."""

from __future__ import annotations

import json
import os
import sqlite3
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from compaction_audit.agents.shared.database import SQLITE_HEADER, columns, open_database
from compaction_audit.core.errors import AuditError
from compaction_audit.core.files import StrPath, load_yaml, read_text, unreadable

DATABASE = "state.db"
DEFAULT_PROFILE = "default"


class Profile(NamedTuple):
    """A Hermes profile, and the folder that holds its files."""

    name: str
    folder: Path


def default_home() -> Path:
    """Return Hermes's home: `HERMES_HOME`, else the platform's usual place."""
    windows = os.environ.get("LOCALAPPDATA") if os.name == "nt" else None
    usual = Path(windows, "hermes") if windows else Path.home() / ".hermes"
    return Path(os.environ.get("HERMES_HOME") or usual).expanduser().absolute()


def is_hermes(path: StrPath) -> bool:
    """Whether this is a home, a profile or a database of Hermes. A damaged one counts, so that it is reported."""
    try:
        return any(_is_database(database) for _, database in databases(path))
    except (OSError, AuditError):
        return False


def profiles(path: StrPath) -> list[Profile]:
    """Return a home's profiles, the default one first. A profile's folder, or a file in it, gives that one alone."""
    path = Path(path)
    try:
        if path.is_file():
            return [Profile(_profile_name(path.parent), path.parent)]
        named = sorted((path / "profiles").iterdir()) if (path / "profiles").is_dir() else []
        return [Profile(_profile_name(folder), folder) for folder in (path, *named) if _is_profile(folder)]
    except OSError as error:
        raise unreadable(error.filename or path, error) from None


def databases(path: StrPath) -> list[tuple[Profile, Path]]:
    """Return each profile that has a database, with the database's path."""
    if Path(path).is_file():
        return [(profiles(path)[0], Path(path))]
    return [(found, found.folder / DATABASE) for found in profiles(path) if (found.folder / DATABASE).is_file()]


def setting(config: object, key: str) -> Any:
    """Return the value at a dotted key, or None."""
    for name in key.split("."):
        config = config.get(name) if isinstance(config, Mapping) else None
    return config


class ProfileFiles:
    """A profile's model windows and cron jobs, from its files. A broken file is ignored: `lint` reports those."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def window(self, model: str | None, base_url: str | None) -> int | None:
        """Return a model's window from the config or from Hermes's cache, or None."""
        configured = setting(self._config, "model.default") or setting(self._config, "model.model")
        if configured in (None, model) and (size := _window_size(setting(self._config, "model.context_length"))):
            return size
        if size := self._cached_windows.get(f"{model}@{base_url or ''}".rstrip("/")):
            return size
        sizes = {size for key, size in self._cached_windows.items() if key.startswith(f"{model}@")}
        return sizes.pop() if len(sizes) == 1 and not base_url else None

    @cached_property
    def jobs(self) -> dict[str, Mapping[str, Any]]:
        """The scheduled jobs by id."""
        try:
            listed = json.loads(read_text(self._folder / "cron" / "jobs.json"), strict=False)
        except (AuditError, ValueError, RecursionError):
            return {}
        listed = listed.get("jobs") if isinstance(listed, dict) else listed
        return {str(job.get("id")): job for job in listed if isinstance(job, dict)} if isinstance(listed, list) else {}

    @cached_property
    def _config(self) -> object:
        return self._yaml("config.yaml")

    @cached_property
    def _cached_windows(self) -> dict[str, int | None]:
        sizes = setting(self._yaml("context_length_cache.yaml"), "context_lengths")
        return (
            {str(key).rstrip("/"): _window_size(size) for key, size in sizes.items()}
            if isinstance(sizes, Mapping)
            else {}
        )

    def _yaml(self, name: str) -> object:
        try:
            return load_yaml(read_text(self._folder / name), name)
        except AuditError:
            return None


def holds_conversations(connection: sqlite3.Connection) -> bool:
    """Whether the database has Hermes's `sessions` and `messages` tables."""
    has_sessions = {"id", "source", "started_at"} <= columns(connection, "sessions")
    return has_sessions and {"id", "session_id", "role", "content"} <= columns(connection, "messages")


def _profile_name(folder: Path) -> str:
    folder = folder.absolute()
    return folder.name if folder.parent.name == "profiles" else DEFAULT_PROFILE


def _is_profile(folder: Path) -> bool:
    return any((folder / name).exists() for name in (DATABASE, "config.yaml", "memories"))


def _is_database(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            start = file.read(len(SQLITE_HEADER))
        if start != SQLITE_HEADER:
            return path.name == DATABASE
        with open_database(path) as connection:
            return holds_conversations(connection)
    except (OSError, AuditError):
        return path.name == DATABASE


def _window_size(value: object) -> int | None:
    text = str(value).strip()
    return int(text) or None if text.isdecimal() and len(text) < 12 else None
