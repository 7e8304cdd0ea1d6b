"""The tables of a history, as numbered steps. A released step never changes: add one. See docs/history.md."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sqlite_utils import Database

_TOKENS = {"requests": int, "prompt_tokens": int, "cached_tokens": int, "peak_tokens": int}


def m001_audits(db: Database) -> None:
    db.table("signatures").create(
        {"id": int, "signature": str, "only_probes": int, "scorer": str, "last_used": str}, pk="id"
    )
    db.table("signatures").create_index(["signature", "only_probes"], unique=True)
    db.table("settings").create({"id": int, "agent": str, "trigger_tokens": int, "settings": str}, pk="id")
    db.table("settings").create_index(["settings"], unique=True)
    db.table("audits").create(
        {"id": int, "session": str, "format": str, "path": str, "floor": str, "signature_id": int}
        | {"title": str, "profile": str, "source": str, "job": str, "model": str, "agent_version": str}
        | {"started": str, "ended": str, "messages": int, "compactions": int, "window_tokens": int, **_TOKENS}
        | {"settings_id": int, "settings_file": str, "stored": str, "tool_version": str, "probes_hash": str}
        | {"digest": str, "seen_digest": str, "details": str},
        pk="id",
        foreign_keys=[("signature_id", "signatures", "id"), ("settings_id", "settings", "id")],
    )
    db.table("audits").create_index(["path", "session"])
    db.table("audits").create_index(["digest"])
    of_audit = ("audit_id", "audits", "id")
    db.table("compactions").create(
        {"audit_id": int, "compaction": int, "at": int, "time": str, "status": str, "defect": str, "trigger": str}
        | {"carried": int, "survived": int, "kept": int, "lost": int, "unknown": int, "alarms": int}
        | {"tokens_before": int, "tokens_after": int, **_TOKENS}
        | {"settings_id": int, "stored": str, "seen": int, "digest": str, "details": str},
        pk=("audit_id", "compaction"),
        foreign_keys=[of_audit, ("settings_id", "settings", "id")],
    )
    db.table("lines").create(
        {"id": int, "audit_id": int, "line": str, "text": str, "kind": str, "origin": str, "at": int}
        | {"pinned": int, "meaning": str, "binding": float, "retired_at": int, "details": str},
        pk="id",
        foreign_keys=[of_audit],
    )
    db.table("lines").create_index(["audit_id"])
    db.table("verdicts").create(
        {"line_id": int, "compaction": int, "verdict": str, "alarm": int, "carried": int, "place": str}
        | {"evidence": str, "reason": str, "confidence": float, "at_risk": int, "accepted": str, "details": str},
        pk=("line_id", "compaction"),
        foreign_keys=[("line_id", "lines", "id")],
    )
    db.table("invented").create(
        {"id": int, "audit_id": int, "compaction": int, "text": str, "alarm": int, "reason": str, "details": str},
        pk="id",
        foreign_keys=[of_audit],
    )
    db.table("invented").create_index(["audit_id"])
    db.table("_marks").create({"mark": str, "is_last": int, "audit_id": int}, pk=("mark", "is_last", "audit_id"))
    db.table("_marks").create_index(["audit_id"])
    db.table("_logs").create(
        {"path": str, "signature_id": int, "stamp": str, "digests": str, "placed": str}, pk=("path", "signature_id")
    )
    # Unlike a cascading key, a trigger also works for a user's own `delete`, with foreign keys left off.
    db.execute("""
        create trigger delete_audit after delete on audits begin
            delete from verdicts where line_id in (select id from lines where audit_id = old.id);
            delete from lines where audit_id = old.id;
            delete from invented where audit_id = old.id;
            delete from compactions where audit_id = old.id;
            delete from _marks where audit_id = old.id;
        end""")


MIGRATIONS: list[Callable[[Database], None]] = [m001_audits]
"""A database's schema version is the number of these that it has had."""
