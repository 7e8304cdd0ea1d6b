"""Claude Code session logs."""

from compaction_audit.readers.claude_code.session import read, recognises

__all__ = ["read", "recognises"]
