"""Sessions of pi, of the agents derived from it, and of OpenClaw."""

from compaction_audit.readers.pi.session import read, recognises

__all__ = ["read", "recognises"]
