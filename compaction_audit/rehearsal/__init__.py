"""Replay conversations through compactions that have not happened, and audit the result."""

from compaction_audit.rehearsal.compare import rehearse
from compaction_audit.rehearsal.text import Rehearsal

__all__ = ["Rehearsal", "rehearse"]
