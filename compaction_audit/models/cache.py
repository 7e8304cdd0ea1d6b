"""Model results on disk, by content. Whatever goes wrong here costs time, never a result."""

from __future__ import annotations

import contextlib
import hashlib
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from compaction_audit.files import cache_dir

MOST_BYTES = 512 * 2**20
_KEYS_A_QUERY = 500


def key_of(*parts: str) -> bytes:
    return hashlib.blake2b("\0".join(parts).encode("utf-8", "replace"), digest_size=16).digest()


class ResultCache:
    """A bounded map from hashes to bytes. SQLite makes it safe under concurrent runs and after a kill."""

    def __init__(self, name: str, most_bytes: int = MOST_BYTES) -> None:
        self._name = name
        self._most_bytes = most_bytes

    def read(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        found: dict[bytes, bytes] = {}
        with self._guarded() as path, contextlib.closing(self._connect(path)) as database:
            for start in range(0, len(keys), _KEYS_A_QUERY):
                batch = keys[start : start + _KEYS_A_QUERY]
                marks = ",".join("?" * len(batch))
                found.update(database.execute(f"select key, value from results where key in ({marks})", batch))
        return found

    def write(self, values: Mapping[bytes, bytes]) -> None:
        with self._guarded() as path, contextlib.closing(self._connect(path)) as database, database:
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
    def _guarded(self) -> Iterator[Path]:
        path = cache_dir() / f"{self._name}-1.sqlite"
        try:
            yield path
        except (sqlite3.OperationalError, OSError):  # locked, full or read-only
            pass
        except sqlite3.DatabaseError:  # damaged
            with contextlib.suppress(OSError):
                path.unlink()
