"""The neutral log: for home-made agents, and what `convert` writes."""

from compaction_audit.readers.neutral.reader import read, recognises
from compaction_audit.readers.neutral.writer import neutral_lines

__all__ = ["neutral_lines", "read", "recognises"]
