"""Record a run in a history: reuse what is stored, store the rest, and track what `--new` has reported."""

from __future__ import annotations

import json
import stat
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

from compaction_audit.agents.logs import is_store
from compaction_audit.core.files import STDIN
from compaction_audit.core.result import Audit
from compaction_audit.core.trace import Trace
from compaction_audit.gate.floor import Gate, apply_floor, audit_key
from compaction_audit.gate.probes import place
from compaction_audit.history.database import transaction
from compaction_audit.history.facts import Facts, Job, describe, digest_of
from compaction_audit.history.store import Store
from compaction_audit.run.outcome import Outcome
from compaction_audit.run.runner import Log, Task, audit_trace, note_untimed
from compaction_audit.run.settings import Settings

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


@dataclass
class _RecordedTask(Task):
    """A task that reuses stored audits, and brings back the facts of each conversation. It never opens the history."""

    recipe: str = ""
    stored: Mapping[str, Audit] = field(default_factory=dict)
    """What the history holds of this log, by `Facts.digest`."""
    facts: list[Facts] = field(default_factory=list)
    """One for each audit of the outcome."""

    def audit(self, trace: Trace, settings: Settings) -> Audit:
        placed = (number for number, probe in enumerate(settings.probes) if place(probe, trace) is not None)
        facts = describe(trace, self.recipe, placed)
        # `since` selects the conversations, but leaves no mark on what is stored.
        timeless = replace(settings, gate=replace(settings.gate, since=None))
        if stored := self.stored.get(facts.digest):
            audit = apply_floor(stored.model_copy(update={"trace": trace.path}, deep=True), timeless.gate)
        else:
            audit = audit_trace(trace, timeless)
        self.facts.append(facts)
        return audit


class Recorder:
    """The `run.batch.Recorder` that stores audits in a history."""

    def __init__(self, db: Database, settings: Settings) -> None:
        self._db = db
        self._job = Job(settings)
        with transaction(db, write=True):
            self._store = Store(db, self._job)
        self._waiting: list[Callable[[], None]] = []
        self._committed_at = time.monotonic()
        self._states: dict[int, str | None] = {}
        self._entries: dict[int, list[_Entry]] = {}
        self._reported: list[tuple[_Entry, list[int]]] = []

    def prepare(self, number: int, log: Log) -> Task:
        """Return the task for a log. A file that has not changed since it was stored is done without being opened."""
        state = self._states[number] = self._state(log)
        if self._job.settings.asks:  # The model may have been silent last time. Its answers are stored elsewhere.
            return _RecordedTask(number, log, recipe=self._job.recipe)
        with transaction(self._db):
            entry = self._store.file_entry(log.path)
            digests = json.loads(entry["digests"]) if entry else []
            stored = self._store.audits_of(log.path, digests)
        if not entry or entry["stamp"] != state or not stored.keys() >= set(digests):
            known = {digest: audit for digest, (_, audit) in stored.items()}
            return _RecordedTask(number, log, recipe=self._job.recipe, stored=known)
        self._entries[number] = [_Entry(stored[digest][0], digest) for digest in digests]
        audits = [stored[digest][1] for digest in digests]
        outcome = Outcome(audits, conversations=len(audits), placed=set(json.loads(entry["placed"])))
        return _RecordedTask(number, log, outcome, is_done=True)

    def keep(self, task: Task) -> None:
        """Store the task's newest audit."""
        self._keep(task.number, task.outcome.audits[-1], cast("_RecordedTask", task).facts[-1])

    def finish(self, task: Task) -> None:
        """Store what `keep` was not given, and that this log is done."""
        outcome, facts, state = task.outcome, cast("_RecordedTask", task).facts, self._states.pop(task.number)
        if task.number not in self._entries:
            for audit, one in zip(outcome.audits, facts, strict=True):
                self._keep(task.number, audit, one)
        if state and facts and not outcome.failure:
            digests = [one.digest for one in facts]
            self._write(partial(self._store.note_file, task.log.path, state, digests, outcome.placed))

    def commit(self) -> None:
        """Write what is waiting, in one transaction."""
        waiting, self._waiting = self._waiting, []
        if waiting:
            with transaction(self._db, write=True):
                for write in waiting:
                    write()
        self._committed_at = time.monotonic()

    def apply_floor(self, outcomes: Sequence[Outcome], *, new: bool) -> Gate:
        """Set this run's floor on every audit, and return its gate. `new` leaves out those with nothing new."""
        gate = self._job.settings.gate
        seen: dict[object, frozenset[int]] = {}
        for number, outcome in enumerate(outcomes):
            news = []
            for audit, entry in zip(outcome.audits, self._entries.get(number, []), strict=True):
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
        for outcome in outcomes:
            for audit in outcome.audits:
                note_untimed(audit, final)
                apply_floor(audit, final)
        return final

    def mark_reported(self) -> None:
        """Mark the compactions as seen. Were storing them enough, a killed run would hide their alarms."""
        with transaction(self._db, write=True):
            for entry, indexes in self._reported:
                query = "update audits set seen_digest = ?2 where id = ?1 and digest = ?2 and seen_digest is not ?2"
                self._db.execute(query, [entry.audit_id, entry.digest])
                query = "update compactions set seen = 1 where audit_id = ? and compaction = ? and not seen"
                for index in indexes:
                    digest = entry.compactions and entry.compactions[index - 1]
                    self._db.execute(f"{query} and digest = coalesce(?, digest)", [entry.audit_id, index, digest])

    def _keep(self, number: int, audit: Audit, facts: Facts) -> None:
        self._write(partial(self._save, self._entries.setdefault(number, []), audit, facts))

    def _write(self, write: Callable[[], None]) -> None:
        self._waiting.append(write)
        if time.monotonic() - self._committed_at >= COMMIT_SECONDS:
            self.commit()

    def _save(self, entries: list[_Entry], audit: Audit, facts: Facts) -> None:
        compactions = tuple(compaction.digest for compaction in facts.compactions)
        entries.append(_Entry(self._store.save(audit, facts), facts.digest, compactions))

    def _settled(self, audit: Audit, old: set[int]) -> list[int]:
        """Return the compactions to mark as seen. What a model that decides left open stays new, to be asked again."""
        settings, waiting = self._job.settings, set()
        if settings.asking and any(notice.blocks_pass for notice in audit.notices):
            return []
        if settings.asking or (settings.judge and settings.judge.gates):
            waiting = {one.compaction for line in audit.lines for one in line.verdicts if one.verdict == "unknown"}
        readable = (one.index for one in audit.compactions if one.status != "opaque")
        unsettled = old | waiting.intersection(readable)
        return [one.index for one in audit.compactions if one.index not in unsettled]

    def _seen(self, entry: _Entry) -> tuple[frozenset[int], bool]:
        """Return the compactions that were reported, and whether the conversation as it is now was."""
        row = self._db.execute("select seen_digest from audits where id = ?", [entry.audit_id]).fetchone()
        if row is None:
            return frozenset(), False
        query = "select compaction, digest from compactions where audit_id = ? and seen"
        seen = dict(self._db.execute(query, [entry.audit_id]).fetchall())
        if entry.compactions is not None:
            seen = {index: one for index, one in enumerate(entry.compactions, start=1) if seen.get(index) == one}
        return frozenset(seen), row[0] == entry.digest

    def _state(self, log: Log) -> str | None:
        """Return a digest of the file's size and times, or None where they do not tell what reading it would give."""
        settings = self._job.settings
        if settings.gate.since or (settings.session, settings.profile, settings.source) != (None, None, None):
            return None
        if any(probe.check and probe.check.tool for probe in settings.probes):  # The tools called are not stored.
            return None
        try:
            status = Path(log.path).stat()
        except (OSError, ValueError):
            return None
        if log.path == STDIN or not stat.S_ISREG(status.st_mode) or is_store(log.path):
            return None
        where = str(Path(log.path).absolute())  # A probe's `trace` also matches a link's own name.
        folder = log.folder if settings.probes else None  # It decides where a pin applies.
        return digest_of(self._job.recipe, where, folder, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _has_news(audit: Audit, old: set[int], is_unchanged: bool, *, is_empty: bool) -> bool:
    if len(old) < len(audit.compactions):
        return True
    # An uncompacted run counts among the runs, and damage may hide a compaction.
    is_damaged = any(notice.blocks_pass for notice in audit.notices)
    return not is_unchanged and (is_damaged or not (audit.compactions or is_empty))
