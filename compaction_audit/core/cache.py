"""A disk cache of model results, keyed by content. A failure here costs time, never a result."""

from __future__ import annotations

import contextlib
import hashlib
import json
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from compaction_audit.core.files import cache_dir

_MOST_BYTES = 512 * 2**20
_KEYS_PER_QUERY = 500


def key_of(*parts: str) -> bytes:
    """Return a 16-byte hash of the parts."""
    return hashlib.blake2b("\0".join(parts).encode("utf-8", "replace"), digest_size=16).digest()


def answer_of(library: str, question: str, compute: Callable[[], Any]) -> Any:
    """Return the plain data that `compute` gets from a library that is slow to load, cached by its version."""
    stored, key = ResultCache("libraries"), key_of(library, _version_of(library), question)
    with contextlib.suppress(KeyError, ValueError):
        return json.loads(stored.read([key])[key])
    answer = compute()
    stored.write({key: json.dumps(answer).encode()})
    return answer


_version_of = cache(version)


class ResultCache:
    """A bounded map from hashes to bytes. SQLite makes it safe under concurrent runs and after a kill."""

    def __init__(self, name: str, most_bytes: int = _MOST_BYTES) -> None:
        self._name = name
        self._most_bytes = most_bytes

    def read(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """Return the values of those keys that are cached."""
        found: dict[bytes, bytes] = {}
        with self._ignoring_errors() as path, contextlib.closing(self._connect(path)) as database:
            for start in range(0, len(keys), _KEYS_PER_QUERY):
                batch = keys[start : start + _KEYS_PER_QUERY]
                marks = ",".join("?" * len(batch))
                found.update(database.execute(f"select key, value from results where key in ({marks})", batch))
        return found

    def write(self, values: Mapping[bytes, bytes]) -> None:
        """Store the values. Over the size limit, the older half of the cache is dropped."""
        with self._ignoring_errors() as path, contextlib.closing(self._connect(path)) as database, database:
            database.executemany("insert or replace into results values (?, ?)", values.items())
            pages, free, size = (
                database.execute(f"pragma {name}").fetchone()[0]
                for name in ("page_count", "freelist_count", "page_size")
            )
            if (pages - free) * size > self._most_bytes:
                database.execute(
                    "delete from results where rowid <= (select (min(rowid) + max(rowid)) / 2 from results)"
                )

    @staticmethod
    def _connect(path: Path) -> sqlite3.Connection:
        if not path.exists():
            path.touch(mode=0o600)
        database = sqlite3.connect(path, timeout=10)
        try:
            database.execute("pragma synchronous = off")
            database.execute("create table if not exists results (key blob unique, value blob)")
        except sqlite3.Error:
            database.close()
            raise
        return database

    @contextlib.contextmanager
    def _ignoring_errors(self) -> Iterator[Path]:
        """Yield the database's path. Errors are ignored, and a damaged file is deleted."""
        path = cache_dir() / f"{self._name}-1.sqlite"
        try:
            yield path
        except (sqlite3.OperationalError, OSError):  # locked, full or read-only
            pass
        except sqlite3.DatabaseError:  # damaged
            with contextlib.suppress(OSError):
                path.unlink()
