"""How sure we are both that a line binds and that it was lost."""

from __future__ import annotations

from compaction_audit.lines.model import Tracked
from compaction_audit.survival.verdicts import Finding


def certainty(line: Tracked, finding: Finding) -> float:
    return line.reading.binding * (1 - line.doubt) * finding.lost
