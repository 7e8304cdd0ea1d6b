"""Where the loop stands, worked out from its records: the status, the queue of requests, and the proposals."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal

from pydantic import Field

from compaction_audit.core.errors import ExitStatus
from compaction_audit.loop.decisions import Decision, Direction
from compaction_audit.loop.gaps import has_gap, mostly_fails, steady_gaps
from compaction_audit.loop.package import Package
from compaction_audit.loop.records import Gap, Measurement, Proposal, Record, Round, Stop

State = Literal["new", "open", "awaiting-decision", "ready", "stopped"]

_DECIDE = "`audit-compaction loop decide continue|redirect|stop`"
_BEFORE_DECIDING: dict[Stop, str] = {
    "budget": "Read the evidence",
    "done": "No request shows a gap: add requests, or stop",
    "parked": "Only what you set aside is left: take it up again, or stop",
    "unhealthy": "Mend the environment",
    "not-reproducible": "Make the failure steady, or take more samples",
    "not-attributable": "Find the cause, or have the score command name it",
    "propose": "Read the proposal",
    "frozen": "Change the frozen file yourself if the fix needs it",
}

_IN_WORDS = {"new": "not scored yet", "open": "has a gap", "passed": "passed earlier", "passes": "passes"}


class Queued(Record):
    """One request in the queue."""

    request: str
    state: Literal["new", "open", "passed", "passes"] = "new"
    """`passes` holds for the present code and batch; `passed` is older, and has to be shown again."""
    score: float | None = None
    failed_rounds: int = 0
    """Since the last round that was kept for it."""
    gaps: list[Gap] = Field(default_factory=list)
    """Those that most of its latest samples showed, largest first."""
    won: bool = False
    """It mostly passed when last sent, in some wording. A change has to keep that."""
    parked: bool = False
    """A person's steering leaves nothing in it to work on."""

    @property
    def in_words(self) -> str:
        return _IN_WORDS[self.state] + (", set aside" if self.parked else "")

    @property
    def is_due(self) -> bool:
        return self.state != "passes" and not self.parked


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
    """Of this batch, and the requests of earlier ones that still wait."""
    decisions: list[Decision] = Field(default_factory=list)
    next_action: str

    @property
    def waiting(self) -> list[Proposal]:
        """The proposals that `loop accept` or `loop reject` has yet to answer."""
        return [proposal for proposal in self.proposals if proposal.id and proposal.accepted is None]

    @property
    def advice(self) -> str:
        """What to do before deciding."""
        is_answered = self.stopped == "propose" and any(one.accepted is not None for one in self.proposals)
        return f"{_BEFORE_DECIDING['budget' if is_answered and not self.waiting else self.stopped or 'budget']}."

    @property
    def status(self) -> ExitStatus:
        """What `loop run` exits with. Scores steer, so only a red floor fails."""
        return exit_status(self.rounds[-1]) if self.rounds else ExitStatus.PASS


def exit_status(last: Round) -> ExitStatus:
    """Return the exit status of a run that ended with this round."""
    if last.floor == "fail":
        return ExitStatus.FAIL
    return ExitStatus.PASS if last.stopped in (None, "budget", "done", "parked") else ExitStatus.NO_SCORE


def status_of(goals: Package, rounds: Sequence[Round]) -> Status:
    """Return the status after these rounds."""
    decisions = goals.direction.decisions
    if not rounds:
        action = "Fill in goals/, commit, and start a batch with `audit-compaction loop run`."
        return Status(state="new", queue=make_queue(goals, [], 1), next_action=action)
    last = rounds[-1]
    batch = [round_ for round_ in rounds if round_.batch == last.batch]
    state, action = _state_and_action(last, goals.direction.decision_on(last.batch))
    earlier = proposals_of([round_ for round_ in rounds if round_.batch != last.batch], goals.direction)
    status = Status(
        state=state,
        batch=last.batch,
        stopped=last.stopped,
        rounds=batch,
        queue=make_queue(goals, rounds, last.batch),
        proposals=[
            *(proposal for proposal in earlier if proposal.kind == "request" and proposal.accepted is None),
            *proposals_of(batch, goals.direction),
        ],
        decisions=decisions,
        next_action=action,
    )
    if state == "awaiting-decision":
        names = " ".join(proposal.id or "" for proposal in status.waiting)
        answer = f"`audit-compaction loop accept|reject {names}`; " if names else ""
        status.next_action = f"{status.advice.removesuffix('.')}; {answer}then {_DECIDE}."
    return status


def make_queue(goals: Package, rounds: Sequence[Round], batch: int) -> list[Queued]:
    """Return the requests in a person's order, then lowest score first.

    One that a round failed on waits, so as not to starve the others.
    """
    items = {name: Queued(request=name) for name in goals.requests}
    target, steering, code = goals.settings.target, goals.direction.steering, None

    def enter(measurements: Iterable[Measurement | None]) -> None:
        for one in measurements:
            if one and (item := items.get(one.request)):
                item.score, item.gaps = one.score, steady_gaps(one, target)
                item.won = not all(mostly_fails(runs, target) for runs in one.wordings)
                item.state = "open" if has_gap(one, target) else "passes"

    for round_ in rounds:
        if round_.code != code:
            _expire_passes(items.values())
        enter([*round_.passed, *round_.skipped, round_.before])
        if round_.outcome == "kept":
            _expire_passes(items.values())
            unscored = [item for item in items.values() if item.state == "new" and item.request != round_.request]
            enter([round_.after, *round_.rechecked])
            # One sample confirms a pass, and does not establish one.
            _expire_passes(unscored)
        if round_.outcome and round_.request in items and round_.outcome != "no-gap":
            item = items[round_.request]
            item.failed_rounds = 0 if round_.outcome == "kept" else item.failed_rounds + 1
        if round_.batch != batch:
            _expire_passes(items.values())
        code = round_.code_after or round_.code

    decided = goals.direction.decisions[-1].batch if goals.direction.decisions else 0
    failed_since = Counter(one.request for one in rounds if one.batch > decided and one.gap and one.outcome != "kept")
    for item in items.values():
        allowed = [steering.allows(item.request, gap) for gap in item.gaps]
        item.parked = not (any(allowed) if allowed else steering.allows(item.request))

    def rank(item: Queued) -> tuple[object, ...]:
        gaps = [gap for gap in item.gaps if steering.allows(item.request, gap)]
        places = [place for gap in (None, *gaps) if (place := steering.place(item.request, gap)) is not None]
        chosen = (0, failed_since[item.request], min(places)) if places else (1,)
        score = float("-inf") if item.score is None else item.score
        return item.parked, item.state == "passes", chosen, item.state == "passed", item.failed_rounds, score

    return sorted(items.values(), key=rank)


def proposals_of(rounds: Sequence[Round], direction: Direction) -> list[Proposal]:
    """Return the rounds' proposals. A change or a request gets its id, and the person's answer."""
    answers = {reply.proposal: reply.accepted for reply in direction.replies}
    found = []
    for round_ in rounds:
        for number, proposal in enumerate(round_.proposals, 1):
            name = f"{round_.number}.{number}" if proposal.kind in ("change", "request") else None
            found.append(proposal.model_copy(update={"id": name, "accepted": answers.get(name or "")}))
    return found


def _state_and_action(last: Round, decision: Decision | None) -> tuple[State, str]:
    if last.stopped is None:
        place = f"round {last.number + 1}" if last.outcome else f"round {last.number}, step {last.step}"
        return "open", f"Unless it is running, `audit-compaction loop run` goes on at {place}."
    if decision is None:
        return "awaiting-decision", _DECIDE
    if decision.choice == "stop":
        return "stopped", "A person stopped the loop. `audit-compaction loop decide continue` opens it again."
    return "ready", f"`audit-compaction loop run` starts batch {last.batch + 1}."


def _expire_passes(items: Iterable[Queued]) -> None:
    for item in items:
        if item.state == "passes":
            item.state = "passed"
