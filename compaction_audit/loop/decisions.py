"""What a person records, in goals/rounds/decisions.json: decisions, answers to proposals, and rankings."""

from __future__ import annotations

from datetime import datetime
from typing import Literal

from pydantic import Field

from compaction_audit.loop.records import GAP_CLASSES, Gap, Record, Stored, now

Choice = Literal["continue", "redirect", "stop"]


class Target(Record):
    """A request, a gap in any request, or a gap in one."""

    request: str | None = None
    gap: str | None = None
    """A class, or words of a claim."""

    def __str__(self) -> str:
        return ":".join(part for part in (self.request, self.gap) if part)

    def covers(self, request: str, gap: Gap) -> bool:
        if self.request not in (None, request):
            return False
        if self.gap in GAP_CLASSES:
            return self.gap == gap.gap_class
        return (self.gap or "").casefold() in gap.claim.casefold()


class Steering(Record):
    """What a person wants worked on."""

    first: list[Target] = Field(default_factory=list)
    only: list[Target] = Field(default_factory=list)
    parked: list[Target] = Field(default_factory=list)

    def allows(self, request: str, gap: Gap | None = None) -> bool:
        """Whether this gap may be worked on, or without one, whether any of the request's may."""
        if gap is None:
            chosen = any(target.request in (None, request) for target in self.only)
            return (chosen or not self.only) and Target(request=request) not in self.parked
        chosen = any(target.covers(request, gap) for target in self.only)
        return (chosen or not self.only) and not any(target.covers(request, gap) for target in self.parked)

    def place(self, request: str, gap: Gap | None = None) -> int | None:
        """Return the place of a gap or a request in the person's order. None when it has none."""
        named = (one.covers(request, gap) if gap else one.request == request for one in (*self.first, *self.only))
        return next((index for index, found in enumerate(named) if found), None)


class Decision(Steering):
    """A person's choice after a batch, with all the steering that holds for the next."""

    batch: int
    choice: Choice
    note: str | None = None
    time: datetime = Field(default_factory=now)


class Reply(Record):
    """A person's answer to a proposal."""

    proposal: str
    accepted: bool
    note: str | None = None
    time: datetime = Field(default_factory=now)


class Calibration(Record):
    """A person's ranking of runs, and how far the judge agreed."""

    judge: str
    ranking: list[str]
    pairs: int
    agreed: int
    trusted: bool
    """Whether the judge counts after this ranking."""
    repeated_pairs: int = 0
    """The pairs that the person had ranked before."""
    repeated_alike: int = 0
    time: datetime = Field(default_factory=now)


class Direction(Stored):
    """All that a person has recorded."""

    decisions: list[Decision] = Field(default_factory=list)
    calibrations: list[Calibration] = Field(default_factory=list)
    replies: list[Reply] = Field(default_factory=list)

    @property
    def steering(self) -> Steering:
        return self.decisions[-1] if self.decisions else Steering()

    def decision_on(self, batch: int) -> Decision | None:
        return next((decision for decision in reversed(self.decisions) if decision.batch == batch), None)

    def trusts(self, judge: str | None) -> bool:
        return next((entry.trusted for entry in reversed(self.calibrations) if entry.judge == judge), False)
