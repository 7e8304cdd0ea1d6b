"""Write audits to a history as rows, each conversation once a signature, and read them back."""

from __future__ import annotations

import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, fields
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from compaction_audit._version import __version__
from compaction_audit.agents.registry import load_agent
from compaction_audit.core.errors import AuditError
from compaction_audit.core.files import STDIN
from compaction_audit.core.masking import mask_secrets
from compaction_audit.core.result import (
    HARM,
    Audit,
    CompactionReport,
    Invented,
    Line,
    Verdict,
    carried_through,
    effective_verdict,
    split_losses,
    text_key,
)
from compaction_audit.history.database import stamp
from compaction_audit.history.facts import Facts, Job, Tokens

if TYPE_CHECKING:
    from sqlite_utils import Database


Row = dict[str, Any]

_FIELDS: dict[type[BaseModel], tuple[str, ...]] = {
    Audit: ("session", "format", "floor", "title", "profile", "source", "job", "model"),
    CompactionReport: ("index", "at", "time", "status", "defect", "trigger", "tokens_before"),
    Line: ("id", "text", "kind", "origin", "at", "pinned", "meaning", "binding", "retired_at"),
    Verdict: ("compaction", "verdict", "alarm", "where", "evidence", "reason", "confidence", "at_risk", "accepted"),
    Invented: ("compaction", "text", "alarm", "reason"),
}
_COLUMNS = {"index": "compaction", "where": "place", "id": "line"}
_STORED_APART = {"trace", "signature", "compactions", "lines", "invented", "verdicts"}
_NAMES = ("session", "id")
_LARGEST_INTEGER = 2**63 - 1
_TOKENS = tuple(field.name for field in fields(Tokens))
_EACH = "(select value from json_each(?))"

_mask = lru_cache(maxsize=4096)(mask_secrets)


class Store:
    """One run's view of a history. The caller holds the transaction."""

    def __init__(self, db: Database, job: Job) -> None:
        self._db = db
        self._job = job
        self._settings: dict[Path, Row | None] = {}
        self._edited: set[int] = set()
        used = {"scorer": job.settings.scorer, "last_used": stamp(datetime.now(UTC))}
        # Pinned lines alone are another measure. Kept apart, they neither replace a full audit nor hide its alarms.
        key = {"signature": job.signature, "only_probes": job.settings.only_probes}
        self._signature_id = db.table("signatures").lookup(key)
        db.table("signatures").update(self._signature_id, used)

    def save(self, audit: Audit, facts: Facts) -> int | None:
        """Store an audit in place of the one before it, unless it comes from an older copy. Return the row's id."""
        if not facts.marks:
            return None
        related = self._related(audit, facts)
        own = next((row for row in related if row["signature_id"] == self._signature_id), None)
        if own and own["digest"] == facts.digest and own["id"] not in self._edited and not self._job.settings.asks:
            if own["path"] != (path := real_path(audit.trace)):
                self._db.table("audits").update(own["id"], {"path": path})
            return int(own["id"])
        if own and _is_older(facts, own):
            return int(own["id"])
        earlier = self._rows(f"select * from compactions where audit_id in {_EACH} order by stored", _ids(related))
        row = self._audit_row(audit, facts, related, own)
        if own:
            self._db.execute("delete from audits where id = ?", [own["id"]])
        audit_id = int(self._db.table("audits").insert(row).last_rowid or 0)
        self._write_compactions(audit_id, audit, facts, earlier)
        self._write_lines(audit_id, audit)
        marks = [{"mark": mark, "is_last": mark == facts.marks[-1], "audit_id": audit_id} for mark in facts.marks]
        self._db.table("_marks").insert_all(marks)
        return audit_id

    def audits_of(self, path: str, digests: Sequence[str] = ()) -> dict[str, tuple[int, Audit]]:
        """Return what was last stored from this path, or has one of these digests: by digest, with its row's id."""
        query = f"select * from audits where signature_id = ? and (path = ? or digest in {_EACH})"
        found = {}
        for row in self._rows(query, self._signature_id, real_path(path), json.dumps(digests)):
            try:
                found[row["digest"]] = row["id"], self._load(row, path)
            except (ValueError, TypeError):
                self._edited.add(row["id"])  # It is judged again, and stored anew.
        return found

    def file_entry(self, path: str) -> Row | None:
        """Return what `note_file` recorded for this file."""
        found = self._rows(
            "select * from _logs where path = ? and signature_id = ?", real_path(path), self._signature_id
        )
        return found[0] if found else None

    def note_file(self, path: str, state: str, digests: Sequence[str], placed: Iterable[int]) -> None:
        """Record that this file, in this state, gave these audits."""
        row = {"path": real_path(path), "signature_id": self._signature_id, "stamp": state}
        row |= {"digests": json.dumps(digests), "placed": json.dumps(sorted(placed))}
        self._db.table("_logs").insert(row, replace=True)

    def _related(self, audit: Audit, facts: Facts) -> list[Row]:
        """Return the stored audits of this conversation, at any length and under any signature, the closest first."""
        # Two profiles of one home never share a conversation: after a clone, each goes its own way.
        query = """
            select * from audits where id in (
                select audit_id from _marks where mark in (select value from json_each(:marks)) and is_last = 1
                union select audit_id from _marks where mark = :last
                union select id from audits where :has_own_id and path = :path and session = :session)
            and (path != :path or profile is :profile or :is_one_profile)
            order by digest = :digest desc, messages desc, id"""
        values = {"marks": json.dumps(facts.marks), "last": facts.marks[-1], "digest": facts.digest}
        place = {"path": real_path(audit.trace), "session": storable(audit.session, mask=False)}
        is_one_profile = not os.path.isdir(audit.trace)  # noqa: PTH112
        names = {"profile": storable(audit.profile), "has_own_id": facts.has_own_id, "is_one_profile": is_one_profile}
        return list(self._db.query(query, {**values, **place, **names}))

    def _audit_row(self, audit: Audit, facts: Facts, related: Sequence[Row], own: Row | None) -> Row:
        file = _settings_file(audit)
        earlier = next((row for row in related if row["compactions"] >= len(audit.compactions)), {})
        row = to_row(audit) | {
            "id": own and own["id"],
            "path": real_path(audit.trace),
            "signature_id": self._signature_id,
            "agent_version": storable(facts.agent_version),
            "started": stamp(facts.started),
            "ended": stamp(facts.ended),
            "messages": facts.messages,
            "compactions": len(audit.compactions),
            "window_tokens": storable(facts.window_tokens) or _first(related, "window_tokens"),
            "settings_id": earlier.get("settings_id") or self._settings_id(audit) or _first(related, "settings_id"),
            "settings_file": real_path(str(file)) if file else _first(related, "settings_file"),
            "stored": stamp(datetime.now(UTC)),
            "tool_version": __version__,
            "probes_hash": self._job.settings.probes_hash,
            "digest": facts.digest,
            "seen_digest": own and own["seen_digest"],
        }
        # A database that was copied out of its home no longer shows whose it is.
        if audit.profile == "default" and load_agent(audit.format).has_profiles and file is None:
            row["profile"] = _first(related, "profile") or row["profile"]
        return row | _fullest(facts.tokens, related)

    def _write_compactions(self, audit_id: int, audit: Audit, facts: Facts, earlier: Sequence[Row]) -> None:
        """Write the compactions. What was first stored stays: the agent may since have changed settings or cut logs."""
        versions = defaultdict(list)
        for row in earlier:
            versions[row["digest"]].append(row)
        counts, now, rows = tallies(audit), stamp(datetime.now(UTC)), []
        for report, fact in zip(audit.compactions, facts.compactions, strict=True):
            before = versions[fact.digest]
            row = to_row(report) | counts[report.index] | _fullest(fact.tokens, before)
            rows.append(
                row
                | {
                    "audit_id": audit_id,
                    "tokens_before": row["tokens_before"] or _first(before, "tokens_before"),
                    "tokens_after": storable(fact.tokens_after) or _first(before, "tokens_after"),
                    "settings_id": _first(before, "settings_id") or self._settings_id(audit),
                    "stored": _first(before, "stored") or now,
                    "seen": any(one["seen"] for one in before if one["audit_id"] == audit_id),
                    "digest": fact.digest,
                }
            )
        self._db.table("compactions").insert_all(rows)

    def _write_lines(self, audit_id: int, audit: Audit) -> None:
        first = self._db.execute("select coalesce(max(id), 0) + 1 from lines").fetchone()[0]
        lines, verdicts = [], []
        for line_id, line in enumerate(audit.lines, start=first):
            carried = carried_through(line)
            lines.append(to_row(line) | {"id": line_id, "audit_id": audit_id})
            verdicts += [to_row(v) | {"line_id": line_id, "carried": v.compaction in carried} for v in line.verdicts]
        self._db.table("lines").insert_all(lines)
        self._db.table("verdicts").insert_all(verdicts)
        self._db.table("invented").insert_all(to_row(order) | {"audit_id": audit_id} for order in audit.invented)

    def _load(self, row: Row, path: str) -> Audit:
        def children(table: str, order: str) -> list[Row]:
            return self._rows(f"select * from {table} where audit_id = ? order by {order}", row["id"])

        lines: dict[int, Row] = {
            line["id"]: from_row(Line, line) | {"verdicts": []} for line in children("lines", "id")
        }
        query = f"select * from verdicts where line_id in {_EACH} order by line_id, compaction"
        for verdict in self._rows(query, json.dumps(list(lines))):
            lines[verdict["line_id"]]["verdicts"].append(from_row(Verdict, verdict))
        compactions = children("compactions", "compaction")
        parts = {
            "trace": path,
            "signature": self._job.signature,
            "compactions": [from_row(CompactionReport, one) for one in compactions],
            "lines": list(lines.values()),
            "invented": [from_row(Invented, one) for one in children("invented", "id")],
        }
        audit = Audit.model_validate(from_row(Audit, row) | parts)
        counts = tallies(audit)
        if len(counts) != row["compactions"] or any(one | counts[one["compaction"]] != one for one in compactions):
            raise ValueError("the rows do not add up")
        return audit

    def _settings_id(self, audit: Audit) -> int | None:
        if (file := _settings_file(audit)) is None:
            return None
        if file not in self._settings:
            self._settings[file] = _read_settings(file)
        if (found := self._settings[file]) is None:
            return None
        about = {"agent": found["agent"], "trigger_tokens": found["trigger_tokens"]}
        return int(self._db.table("settings").lookup({"settings": json.dumps(found, sort_keys=True)}, about))

    def _rows(self, query: str, *values: object) -> list[Row]:
        return list(self._db.query(query, values))


def to_row(model: BaseModel) -> Row:
    """Return a model as a row. A field without a column of its own goes in `details`, so that nothing is lost."""
    names = _FIELDS[type(model)]
    row = {_COLUMNS.get(name, name): storable(getattr(model, name), mask=name not in _NAMES) for name in names}
    rest = model.model_dump(exclude={*names, *_STORED_APART}, exclude_defaults=True)
    return row | {"details": json.dumps(storable(rest), ensure_ascii=False) if rest else None}


def from_row(kind: type[BaseModel], row: Mapping[str, Any]) -> Row:
    """Return a row as the fields of a model, not yet validated."""
    details: Row = json.loads(row["details"] or "{}")
    return details | {name: row[_COLUMNS.get(name, name)] for name in _FIELDS[kind]}


def storable(value: Any, *, mask: bool = True) -> Any:
    """Return a value with its secrets masked, and without what SQLite refuses: lone surrogates, huge numbers."""
    if isinstance(value, str):
        return (_mask(value) if mask else value).encode("utf-8", "backslashreplace").decode()
    if isinstance(value, dict):
        return {key: storable(item, mask=mask) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [storable(item, mask=mask) for item in value]
    if isinstance(value, datetime):
        return stamp(value)
    return None if isinstance(value, int) and abs(value) > _LARGEST_INTEGER else value


def tallies(audit: Audit) -> dict[int, Row]:
    """Return the counts of each compaction."""
    counts: Counter[tuple[int, str]] = Counter()
    for line in audit.lines:
        carried = carried_through(line)
        for verdict in line.verdicts:
            name, index = effective_verdict(verdict), verdict.compaction
            counts[index, "lost" if name in HARM else name] += 1
            counts[index, "carried"] += index in carried
            counts[index, "survived"] += index in carried and name == "kept"
        for loss in split_losses(line):
            counts.update((index, "alarms") for index in _first_alarm(loss))
    for key in {text_key(order.text) for order in audit.invented if order.alarm}:
        counts.update((index, "alarms") for index in _first_alarm(o for o in audit.invented if text_key(o.text) == key))
    names = ("carried", "survived", "kept", "lost", "unknown", "alarms")
    return {one.index: {name: counts[one.index, name] for name in names} for one in audit.compactions}


def _first_alarm(findings: Iterable[Verdict | Invented]) -> list[int]:
    return sorted(finding.compaction for finding in findings if finding.alarm)[:1]


def _settings_file(audit: Audit) -> Path | None:
    """Return the settings of the agent that wrote a log, if they lie beside it."""
    if audit.trace == STDIN:
        return None
    with suppress(AuditError, OSError, RuntimeError):
        files = load_agent(audit.format).settings_beside(Path(audit.trace), audit.profile)
        return next((file for file in files if file.is_file()), None)
    return None


def real_path(path: str) -> str:
    return path if path == STDIN else str(storable(os.path.realpath(path), mask=False))


def _read_settings(file: Path) -> Row | None:
    from compaction_audit.lint import compression_settings

    try:
        found: Row = storable(compression_settings(file))
    except AuditError:  # `lint` says what is wrong with them. The audit is worth storing without.
        return None
    return found


def _is_older(facts: Facts, stored: Row) -> bool:
    is_shorter = (len(facts.compactions), facts.messages) < (stored["compactions"], stored["messages"])
    return is_shorter and (stamp(facts.ended) or "") <= (stored["ended"] or "")


def _fullest(tokens: Tokens, earlier: Sequence[Row]) -> Row:
    """Return the token counts that cover most requests. An agent may rotate its log, so later ones may cover fewer."""
    readings = [storable(asdict(tokens)), *({name: row[name] for name in _TOKENS} for row in earlier)]
    return dict(max(readings, key=lambda reading: reading["requests"] or 0))


def _first(rows: Iterable[Row], column: str) -> Any:
    return next((row[column] for row in rows if row[column] is not None), None)


def _ids(rows: Iterable[Row]) -> str:
    return json.dumps([row["id"] for row in rows])
