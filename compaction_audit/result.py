"""The audit of one conversation. These models are also the JSON that the command prints."""

from __future__ import annotations

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from compaction_audit.trace import Defect, Status, Where

Kind = Literal["task", "constraint", "decision"]
LineOrigin = Literal["user", "instructions", "probe", "agent"]
VerdictName = Literal["kept", "weakened", "altered", "dropped", "retired", "unknown"]
Floor = Literal["pass", "fail", "unknown"]

LOSSES: frozenset[str] = frozenset({"weakened", "altered", "dropped"})


class Opinion(BaseModel):
    """What a chat-model judge said about a verdict."""

    model: str
    verdict: VerdictName
    evidence: str | None = None
    reason: str | None = None
    gates: bool = False
    """The judge is calibrated, so the floor follows it."""


class Verdict(BaseModel):
    """What one compaction did to one line."""

    compaction: int
    verdict: VerdictName
    alarm: bool = False
    """Fails the floor. Only `floor.py` sets it."""
    where: Where | None = None
    """Where the line, or its changed form, stands. None when nothing of it does."""
    evidence: str | None = None
    """The closest passage that remains."""
    evidence_at: int | None = None
    reason: str | None = None
    """In a few plain words: what changed, why it is retired, why it cannot be judged."""
    confidence: float | None = None
    """The scorer's estimate, from 0 to 1, that the line is on this side of kept-or-lost."""
    sure: bool = False
    """The scorer is sure both that the line binds and that it was lost."""
    at_risk: bool = False
    """Kept only where the next compaction will not keep it."""
    restored_at: int | None = None
    """Where a lost line came back, before the next compaction."""
    accepted: str | None = None
    """Why a loss raises no alarm: the baseline, or a waiver's reason."""
    judge: Opinion | None = None

    @property
    def is_loss(self) -> bool:
        return self.verdict in LOSSES


class Breach(BaseModel):
    """An action of the agent that went against a line."""

    at: int
    tool: str | None = None
    excerpt: str
    lost_at: int | None = None
    """The compaction that had lost the line by then; None while it was still in context."""
    messages_later: int | None = None
    """Counted from that compaction."""
    derived: bool = False
    """The check was derived from the line's words, not written in a probe."""


class Line(BaseModel):
    """A load-bearing line, with a verdict for every compaction after it."""

    id: str
    """Stays the same as the log grows. Unique within its audit."""
    text: str
    kind: Kind
    origin: LineOrigin
    at: int | None
    pinned: bool = False
    question: str | None = None
    """The agent's question that a bare answer belongs to."""
    meaning: str | None = None
    """What a bare answer chose. It is scored in place of `text`."""
    binding: float = 1.0
    """The estimate, from 0 to 1, that this is a line an agent has to follow."""
    retired_at: int | None = None
    """Where it was revoked, replaced or finished. That may be after the last compaction."""
    verdicts: list[Verdict] = Field(default_factory=list)
    breaches: list[Breach] = Field(default_factory=list)


class Invented(BaseModel):
    """An order that a summary gives in the user's name, which the user never gave or has withdrawn."""

    compaction: int
    text: str
    alarm: bool = False
    sure: bool = False
    reason: str | None = None
    accepted: str | None = None


class CompactionReport(BaseModel):
    index: int
    at: int
    status: Status
    time: datetime | None = None
    defect: Defect | None = None
    trigger: str | None = None
    tokens_before: int | None = None


class Notice(BaseModel):
    """Something the reader of an audit should know."""

    message: str
    at: int | None = None
    blocks_pass: bool = False


class Audit(BaseModel):
    """One conversation."""

    trace: str
    session: str
    format: str
    floor: Floor = "unknown"
    """Only `floor.py` sets it."""
    signature: str
    title: str | None = None
    profile: str | None = None
    source: str | None = None
    job: str | None = None
    model: str | None = None
    unlogged_instructions: str | None = None
    """A file that the agent reloads without logging it, and that `--instructions` did not supply."""
    compactions: list[CompactionReport] = Field(default_factory=list)
    lines: list[Line] = Field(default_factory=list)
    invented: list[Invented] = Field(default_factory=list)
    notices: list[Notice] = Field(default_factory=list)
