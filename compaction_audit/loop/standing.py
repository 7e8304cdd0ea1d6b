"""Where the loop stands, worked out from the files alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from compaction_audit.errors import ExitStatus
from compaction_audit.loop.package import Package
from compaction_audit.loop.queue import Queued, make_queue
from compaction_audit.loop.records import Decision, Proposal, Record, Round, Stop

State = Literal["new", "open", "awaiting-decision", "ready", "stopped"]

_DECIDE = "`audit-compaction loop decide continue|redirect|stop`"
_BEFORE_DECIDING: dict[Stop, str] = {
    "budget": "Read the evidence",
    "done": "No request shows a gap: add requests, or stop",
    "unhealthy": "Mend the environment",
    "not-reproducible": "Make the failure steady, or take more samples",
    "not-attributable": "Find the cause, or have the score command name it",
    "propose": "Read the proposal, and `git apply` it if you agree",
    "frozen": "Change the frozen file yourself if the fix needs it",
}


class Status(Record):
    """The latest batch, and what comes next."""

    schema_version: int = Field(default=1, alias="schema")
    state: State
    batch: int | None = None
    stopped: Stop | None = None
    rounds: list[Round] = Field(default_factory=list)
    """Of this batch. The last one may be open."""
    queue: list[Queued]
    proposals: list[Proposal] = Field(default_factory=list)
    """Of this batch."""
    decisions: list[Decision] = Field(default_factory=list)
    next_action: str

    @property
    def status(self) -> ExitStatus:
        """What `loop run` exits with. Scores steer, so only a red floor fails."""
        if self.rounds and self.rounds[-1].floor == "fail":
            return ExitStatus.FAIL
        return ExitStatus.PASS if self.stopped in (None, "budget", "done") else ExitStatus.NO_SCORE


def status_of(goals: Package, rounds: Sequence[Round]) -> Status:
    decisions = goals.direction.decisions
    if not rounds:
        action = "Fill in goals/, commit, and start a batch with `audit-compaction loop run`."
        return Status(state="new", queue=make_queue(goals, [], 1), next_action=action)
    last = rounds[-1]
    batch = [round_ for round_ in rounds if round_.batch == last.batch]
    state, action = _next(last, goals.direction.decision_on(last.batch))
    return Status(
        state=state,
        batch=last.batch,
        stopped=last.stopped,
        rounds=batch,
        queue=make_queue(goals, rounds, last.batch),
        proposals=[proposal for round_ in batch for proposal in round_.proposals],
        decisions=decisions,
        next_action=action,
    )


def _next(last: Round, decision: Decision | None) -> tuple[State, str]:
    if last.stopped is None:
        place = f"round {last.number + 1}" if last.outcome else f"round {last.number}, step {last.step}"
        return "open", f"Unless it is running, `audit-compaction loop run` goes on at {place}."
    if decision is None:
        return "awaiting-decision", f"{_BEFORE_DECIDING[last.stopped]}; then {_DECIDE}."
    if decision.choice == "stop":
        return "stopped", "A person stopped the loop. `audit-compaction loop decide continue` opens it again."
    return "ready", f"`audit-compaction loop run` starts batch {last.batch + 1}."
