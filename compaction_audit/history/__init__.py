"""Audits in SQLite, and runs over many cores or machines. See docs/history.md and docs/fleet.md."""

from compaction_audit.history.fleet import audit

__all__ = ["audit"]
