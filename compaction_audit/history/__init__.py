"""Audits in SQLite, and runs over many cores or machines. See docs/history.md and docs/speed.md."""

from compaction_audit.history.api import audit

__all__ = ["audit"]
