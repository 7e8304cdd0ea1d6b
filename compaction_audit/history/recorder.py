"""A run's dealings with its history: what need not be done again, storing the rest, and what `--new` has seen."""

from __future__ import annotations

import json
import stat
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from compaction_audit.files import STDIN
from compaction_audit.floor import Gate, apply_floor, audit_key
from compaction_audit.history.database import transaction
from compaction_audit.history.facts import Facts, digest_of
from compaction_audit.history.store import Store
from compaction_audit.history.task import Done, Job, Task
from compaction_audit.outcome import Outcome
from compaction_audit.readers.hermes import is_hermes
from compaction_audit.result import Audit
from compaction_audit.runner import Log, note_untimed

if TYPE_CHECKING:
    from sqlite_utils import Database

COMMIT_SECONDS = 0.5
"""Writes are gathered for this long, since each commit waits for the disk. A kill costs at most this much work."""


@dataclass(frozen=True)
class _Entry:
    """One audit of this run, as the history knows it."""

    audit_id: int | None
    digest: str
    compactions: tuple[str, ...] | None = None
    """Their digests, where they may differ from the stored ones."""


class Recorder:
    def __init__(self, db: Database, job: Job) -> None:
        self._db = db
        self._job = job
        with transaction(db, write=True):
            self._store = Store(db, job)
        self._waiting: list[Callable[[], None]] = []
        self._committed_at = time.monotonic()
        self._states: dict[int, str | None] = {}
        self._entries: dict[int, list[_Entry]] = {}
        self._reported: list[tuple[_Entry, list[int]]] = []

    def prepare(self, number: int, log: Log) -> Task | Done:
        """A file that has not changed since it was stored is done without being opened."""
        state = self._states[number] = self._state(log)
        if self._job.settings.judge:  # It may have been silent last time. Its answers have a cache of their own.
            return Task(number, log)
        with transaction(self._db):
            entry = self._store.file_entry(log.path)
            digests = json.loads(entry["digests"]) if entry else []
            stored = self._store.audits_of(log.path, digests)
        if not entry or entry["stamp"] != state or not stored.keys() >= set(digests):
            return Task(number, log, {digest: audit for digest, (_, audit) in stored.items()})
        self._entries[number] = [_Entry(stored[digest][0], digest) for digest in digests]
        audits = [stored[digest][1] for digest in digests]
        return Done(number, Outcome(audits, conversations=len(audits), placed=set(json.loads(entry["placed"]))))

    def keep(self, number: int, audit: Audit, facts: Facts) -> None:
        self._write(partial(self._save, self._entries.setdefault(number, []), audit, facts))

    def finish(self, log: Log, done: Done) -> None:
        """Store what `keep` was not given, and that this log is done."""
        outcome, state = done.outcome, self._states.pop(done.number)
        if done.number not in self._entries:
            for audit, facts in zip(outcome.audits, done.facts, strict=True):
                self.keep(done.number, audit, facts)
        if state and done.facts and not outcome.failure:
            digests = [facts.digest for facts in done.facts]
            self._write(partial(self._store.note_file, log.path, state, digests, outcome.placed))

    def commit(self) -> None:
        waiting, self._waiting = self._waiting, []
        if waiting:
            with transaction(self._db, write=True):
                for write in waiting:
                    write()
        self._committed_at = time.monotonic()

    def judge(self, finished: Sequence[Done], *, new: bool) -> Gate:
        """Set this run's floor on every audit. With `new`, leave out the conversations that have nothing new."""
        gate = self._job.settings.gate
        seen: dict[object, frozenset[int]] = {}
        for done in finished:
            outcome, news = done.outcome, []
            for audit, entry in zip(outcome.audits, self._entries.get(done.number, []), strict=True):
                indexes, is_unchanged = self._seen(entry) if new else (frozenset(), False)
                old = gate.old(audit) | indexes
                if new and not _has_news(audit, old, is_unchanged, is_empty=entry.audit_id is None):
                    outcome.left_out += 1
                    continue
                seen[audit_key(audit)] = seen.get(audit_key(audit), indexes) & indexes
                self._reported.append((entry, self._settled(audit, old)))
                news.append(audit)
            outcome.audits = news
        final = replace(gate, seen=seen) if new else gate
        for done in finished:
            for audit in done.outcome.audits:
                note_untimed(audit, final)
                apply_floor(audit, final)
        return final

    def mark_reported(self) -> None:
        """Only now are the compactions seen. Had storing them been enough, a killed run would hide their alarms."""
        with transaction(self._db, write=True):
            for entry, indexes in self._reported:
                query = "update audits set seen_digest = ?2 where id = ?1 and digest = ?2 and seen_digest is not ?2"
                self._db.execute(query, [entry.audit_id, entry.digest])
                query = "update compactions set seen = 1 where audit_id = ? and compaction = ? and not seen"
                for index in indexes:
                    digest = entry.compactions and entry.compactions[index - 1]
                    self._db.execute(f"{query} and digest = coalesce(?, digest)", [entry.audit_id, index, digest])

    def _write(self, write: Callable[[], None]) -> None:
        self._waiting.append(write)
        if time.monotonic() - self._committed_at >= COMMIT_SECONDS:
            self.commit()

    def _save(self, entries: list[_Entry], audit: Audit, facts: Facts) -> None:
        compactions = tuple(compaction.digest for compaction in facts.compactions)
        entries.append(_Entry(self._store.save(audit, facts), facts.digest, compactions))

    def _settled(self, audit: Audit, old: set[int]) -> list[int]:
        """What a gating judge may have left open stays new, so that the next run asks again."""
        judge, waiting = self._job.settings.judge, set()
        if judge and judge.gates:
            waiting = {one.compaction for line in audit.lines for one in line.verdicts if one.verdict == "unknown"}
        readable = (one.index for one in audit.compactions if one.status != "opaque")
        unsettled = old | waiting.intersection(readable)
        return [one.index for one in audit.compactions if one.index not in unsettled]

    def _seen(self, entry: _Entry) -> tuple[frozenset[int], bool]:
        """The compactions that were reported, and whether the conversation as it is now was."""
        row = self._db.execute("select seen_digest from audits where id = ?", [entry.audit_id]).fetchone()
        if row is None:
            return frozenset(), False
        query = "select compaction, digest from compactions where audit_id = ? and seen"
        seen = dict(self._db.execute(query, [entry.audit_id]).fetchall())
        if entry.compactions is not None:
            seen = {index: one for index, one in enumerate(entry.compactions, start=1) if seen.get(index) == one}
        return frozenset(seen), row[0] == entry.digest

    def _state(self, log: Log) -> str | None:
        """None where a file's size and times do not tell what reading it would give."""
        settings = self._job.settings
        if settings.gate.since or (settings.session, settings.profile, settings.source) != (None, None, None):
            return None
        try:
            status = Path(log.path).stat()
        except (OSError, ValueError):
            return None
        if log.path == STDIN or not stat.S_ISREG(status.st_mode) or is_hermes(log.path):
            return None
        place = str(Path(log.path).absolute())  # A probe's `trace` also matches a link's own name.
        return digest_of(self._job.recipe, place, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _has_news(audit: Audit, old: set[int], is_unchanged: bool, *, is_empty: bool) -> bool:
    if len(old) < len(audit.compactions):
        return True
    # An uncompacted run counts among the runs, and damage may hide a compaction.
    is_damaged = any(notice.blocks_pass for notice in audit.notices)
    return not is_unchanged and (is_damaged or not (audit.compactions or is_empty))
