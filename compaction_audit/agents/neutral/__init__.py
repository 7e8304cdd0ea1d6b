"""Home-made agents: the neutral log, and plain message lists."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from compaction_audit.agents.registry import Agent

if TYPE_CHECKING:
    from compaction_audit.agents.shared.records import Records
    from compaction_audit.core.trace import Trace


class Neutral(Agent):
    name = "neutral"
    title = "A home-made agent"
    logs_title = "the neutral log (docs/formats.md)"

    def recognises(self, record: dict[str, Any]) -> bool:
        from compaction_audit.agents.neutral.reader import recognises

        return recognises(record)

    def read(self, records: Records) -> Iterator[Trace]:
        from compaction_audit.agents.neutral.reader import read

        return read(records)

    def recognises_header(self, record: dict[str, Any]) -> bool:
        return record.get("type") == "session"


AGENT = Neutral()
