"""What `rehearse` finds. These models are also its JSON."""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel

from compaction_audit.core.errors import ExitStatus
from compaction_audit.core.result import Floor, VerdictName
from compaction_audit.fidelity.model import Span, Survival


class LostLine(BaseModel):
    """A line that a variant lost, or an order that it made up."""

    trace: str
    session: str
    id: str | None
    """None for an invented order."""
    text: str
    verdict: VerdictName | Literal["invented"]
    compaction: int
    """The first that lost it."""
    alarm: bool
    evidence: str | None = None


class Intact(BaseModel):
    """Of the user's live lines that met a compaction, those that are intact after the last."""

    kept: int
    total: int
    interval: Span


class Figures(BaseModel):
    """The audit of one variant, with or without the repair hook."""

    floor: Floor
    survival: list[Survival]
    at_end: Intact | None
    tokens_left: int | None
    """The mean size of what a compaction leaves, an estimate."""
    lost: list[LostLine]


class Variant(Figures):
    name: str
    compactions: int
    tokens_read: int
    """By the summariser, an estimate."""
    errors: list[str]
    """Why summaries are missing. Their compactions are in no figure."""
    with_hook: Figures


class RehearsalData(BaseModel):
    """All the variants, as plain data."""

    floor: Floor
    status: ExitStatus
    signature: str
    runs: int
    variants: list[Variant]
    winner: str | None
    """The variant whose interval at the end lies above all the others."""
    questions: dict[str, int]
    notices: list[str]
