"""What a cell opens: the user's words beside what was left of them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from compaction_audit.losses import is_lost, ruling
from compaction_audit.report.digest import breach_place, context_place, count, opinion, spot
from compaction_audit.report.html.difference import Piece, difference, whole
from compaction_audit.result import Audit, Breach, Invented, Line, Verdict

_MOST_BREACHES = 3
_SPEAKERS = {
    "user": "You said",
    "instructions": "The instructions say",
    "probe": "You pinned",
    "agent": "The agent said",
}
_NOTHING = {
    "retired": "Nothing had to be left.",
    "unknown": "That cannot be judged.",
    "kept": "The log gives no passage.",
}


class Fact(NamedTuple):
    label: str
    words: str
    quote: str = ""
    """An action of the agent."""


@dataclass
class Evidence:
    speaker: str
    said: list[Piece]
    place: str
    """The heading over what was left."""
    left: list[Piece] = field(default_factory=list)
    nothing: str = ""
    """Said in place of `left`, or above a passage that is only the closest."""
    question: str | None = None
    answer: str | None = None
    """The user's own words, where `said` is what they chose."""
    facts: list[Fact] = field(default_factory=list)


def evidence_of(audit: Audit, line: Line, verdict: Verdict, breaches: Sequence[Breach]) -> Evidence:
    name, words = ruling(verdict), line.meaning or line.text
    left = verdict.evidence or (verdict.judge.evidence if verdict.judge else None)
    shown = Evidence(
        speaker=_SPEAKERS[line.origin] + _at(audit, line.at),
        said=whole(words),
        place="What was left",
        question=line.question,
        answer=line.text if words != line.text else None,
        facts=list(_facts(audit, line, verdict, breaches)),
    )
    if name == "dropped":
        shown.said = whole(words, differs=True)
        shown.left = whole(left) if left else []
        shown.nothing = "Nothing. The closest passage is:" if left else "Nothing."
    elif not left or name in ("retired", "unknown"):
        shown.nothing = _NOTHING.get(name, _NOTHING["kept"])
    else:
        shown.place += f" in {context_place(verdict)}{_at(audit, verdict.evidence_at)}"
        shown.said, shown.left, is_unrelated = difference(words, left)
        if is_unrelated and is_lost(verdict):
            shown.said, shown.left = whole(words, differs=True), whole(left, differs=True)
        elif not is_lost(verdict) and not any(piece.differs for piece in shown.said):
            shown.left = whole(left)  # What stands around an intact line is no difference.
    return shown


def evidence_of_breach(audit: Audit, line: Line, breach: Breach) -> Evidence:
    speaker, place = _SPEAKERS[line.origin] + _at(audit, line.at), f"What the agent did: {breach_place(audit, breach)}"
    return Evidence(speaker, whole(line.text), place, whole(breach.excerpt))


def evidence_of_order(order: Invented) -> Evidence:
    facts = [Fact("Accepted", order.accepted)] if order.accepted else []
    return Evidence(
        speaker="You said",
        said=[],
        place="What the summary says",
        left=whole(order.text, differs=True),
        facts=[Fact("Why", order.reason or "you never gave this order"), *facts],
    )


def _at(audit: Audit, at: int | None) -> str:
    return "" if at is None else f", {spot(audit, at)}"


def _facts(audit: Audit, line: Line, verdict: Verdict, breaches: Sequence[Breach]) -> Iterator[Fact]:
    if verdict.reason:
        yield Fact("Why", verdict.reason)
    for breach in breaches[:_MOST_BREACHES]:
        yield Fact("Broken", f"{_when(breach)} ({breach_place(audit, breach)})", breach.excerpt)
    if len(breaches) > _MOST_BREACHES:
        yield Fact("Broken", f"{count(len(breaches) - _MOST_BREACHES, 'more time')}, listed in --format json")
    if verdict.at_risk and line.retired_at is None:
        yield Fact("At risk", "kept only where the next compaction will not keep it")
    if verdict.restored_at is not None:
        yield Fact("Restored", f"it came back at {spot(audit, verdict.restored_at)}")
    if verdict.judge:
        yield Fact("Judge", opinion(verdict))
    if verdict.accepted:
        yield Fact("Accepted", verdict.accepted)
    if line.at is None and line.pinned:
        yield Fact("Pinned", "not said in these words, so it applies from the start")


def _when(breach: Breach) -> str:
    if breach.lost_at is None:
        return "while still in context"
    if breach.messages_later is None:
        return f"after compaction {breach.lost_at}"
    return f"{count(breach.messages_later, 'message')} after compaction {breach.lost_at}"
