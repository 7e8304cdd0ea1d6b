"""How sure we are both that a line binds and that it was lost."""

from __future__ import annotations

from compaction_audit.lines.model import Tracked
from compaction_audit.survival.context import Context
from compaction_audit.survival.verdicts import Finding

_DOUBT_WEIGHT = 3
_FINISHED_UNSEEN = 0.3


def certainty(line: Tracked, finding: Finding, context: Context, position: int) -> float:
    """`position` is the compaction's."""
    if line.lifts:
        return 0.0
    doubt = max((doubt.probability for doubt in line.doubts_before(position)), default=0)
    # A request along the way is often finished without anyone saying so.
    finished = 0 if line.is_opening or line.pinned else _FINISHED_UNSEEN * line.reading.kinds["task"]
    # A short summary leaves out every aside, so there a loss says nothing for the line, which has to stand by itself.
    binds: float = line.reading.binding ** (1.5 - context.retelling / 2)
    return binds * max(1 - _DOUBT_WEIGHT * doubt, 0) * (1 - finished) * finding.lost
