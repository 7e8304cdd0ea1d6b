"""A line's verdicts, grouped into losses: what one compaction lost, later ones go on lacking."""

from __future__ import annotations

from compaction_audit.masking import mask_secrets
from compaction_audit.result import Line, Verdict, VerdictName

HARM: dict[str, int] = {"weakened": 1, "dropped": 2, "altered": 3}
"""An altered line is worst: the agent follows the wrong rule, and has no reason to ask."""


def ruling(verdict: Verdict) -> VerdictName:
    """The verdict that the floor goes by: a calibrated judge's, else the scorer's."""
    judge = verdict.judge
    return judge.verdict if judge and judge.gates and judge.verdict != "unknown" else verdict.verdict


def is_lost(verdict: Verdict) -> bool:
    return ruling(verdict) in HARM


def split_losses(line: Line) -> list[list[Verdict]]:
    """Each loss as the verdict that began it and those in which it persists.

    A new one begins when the line was back in between, or is harmed more than before.
    """
    losses: list[list[Verdict]] = []
    harm = 0
    for verdict in line.verdicts:
        name = ruling(verdict)
        if name in HARM:
            if HARM[name] > harm:
                losses.append([])
                harm = HARM[name]
            losses[-1].append(verdict)
        if name in ("kept", "retired") or verdict.restored_at is not None:
            harm = 0
    return losses


def text_key(text: str) -> str:
    """What two quotes of one line share, also when one was copied from a report."""
    return " ".join(mask_secrets(text).casefold().split()).strip("\"'“”.! ")
