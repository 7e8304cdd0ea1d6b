"""Logs -> traces. The format is recognised from the content, and all knowledge of one stays in its module."""

from compaction_audit.readers.logs import find_logs, read_traces
from compaction_audit.readers.messages import trace_from_messages
from compaction_audit.readers.neutral import neutral_lines

__all__ = ["find_logs", "neutral_lines", "read_traces", "trace_from_messages"]
