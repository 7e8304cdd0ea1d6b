"""Writing audits to a history, each conversation once a signature, and reading them back."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, fields
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from compaction_audit._version import __version__
from compaction_audit.errors import AuditError
from compaction_audit.files import STDIN
from compaction_audit.history.agents import settings_file
from compaction_audit.history.database import stamp
from compaction_audit.history.facts import Facts, Tokens
from compaction_audit.history.rows import Row, carried_through, from_row, storable, tallies, to_row
from compaction_audit.history.task import Job
from compaction_audit.result import Audit, CompactionReport, Invented, Line, Verdict

if TYPE_CHECKING:
    from sqlite_utils import Database

_TOKENS = tuple(field.name for field in fields(Tokens))
_EACH = "(select value from json_each(?))"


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
        """An audit takes the place of the one before it, unless it comes from an older copy. Returns the row's id."""
        if not facts.marks:
            return None
        related = self._related(audit, facts)
        own = next((row for row in related if row["signature_id"] == self._signature_id), None)
        if own and own["digest"] == facts.digest and own["id"] not in self._edited and not self._job.settings.judge:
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
        """What was last stored from this path, or has one of these digests: by digest, with its row's id."""
        query = f"select * from audits where signature_id = ? and (path = ? or digest in {_EACH})"
        found = {}
        for row in self._rows(query, self._signature_id, real_path(path), json.dumps(digests)):
            try:
                found[row["digest"]] = row["id"], self._load(row, path)
            except (ValueError, TypeError):
                self._edited.add(row["id"])  # It is judged again, and stored anew.
        return found

    def file_entry(self, path: str) -> Row | None:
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
        """This conversation's audits under any signature, the closest first: it is one of them, grown or not yet."""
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
        is_one_profile = audit.format != "hermes" or not os.path.isdir(audit.trace)  # noqa: PTH112
        names = {"profile": storable(audit.profile), "has_own_id": facts.has_own_id, "is_one_profile": is_one_profile}
        return list(self._db.query(query, {**values, **place, **names}))

    def _audit_row(self, audit: Audit, facts: Facts, related: Sequence[Row], own: Row | None) -> Row:
        file = settings_file(audit)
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
        # A state.db that was copied out of its home no longer shows whose it is.
        if audit.profile == "default" and audit.format == "hermes" and file is None:
            row["profile"] = _first(related, "profile") or row["profile"]
        return row | _fullest(facts.tokens, related)

    def _write_compactions(self, audit_id: int, audit: Audit, facts: Facts, earlier: Sequence[Row]) -> None:
        """What was first stored of a compaction stays: the agent has since changed its settings, and cut its logs."""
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
        if (file := settings_file(audit)) is None:
            return None
        if file not in self._settings:
            self._settings[file] = _read_settings(file)
        if (found := self._settings[file]) is None:
            return None
        about = {"agent": found["agent"], "trigger_tokens": found["trigger_tokens"]}
        return int(self._db.table("settings").lookup({"settings": json.dumps(found, sort_keys=True)}, about))

    def _rows(self, query: str, *values: object) -> list[Row]:
        return list(self._db.query(query, values))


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
    """Hermes keeps its counts in a log that it rotates, so a later reading may know fewer requests."""
    readings = [storable(asdict(tokens)), *({name: row[name] for name in _TOKENS} for row in earlier)]
    return dict(max(readings, key=lambda reading: reading["requests"] or 0))


def _first(rows: Iterable[Row], column: str) -> Any:
    return next((row[column] for row in rows if row[column] is not None), None)


def _ids(rows: Iterable[Row]) -> str:
    return json.dumps([row["id"] for row in rows])
