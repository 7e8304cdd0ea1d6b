"""The audit of one conversation, as models that are also the command's JSON, and the losses among its verdicts."""

from __future__ import annotations

from collections import Counter
from datetime import datetime
from functools import lru_cache
from typing import Literal

from pydantic import BaseModel, Field

from compaction_audit.core.masking import KnownSecrets, mask_secrets
from compaction_audit.core.trace import Defect, Status, Trace, Where

Kind = Literal["task", "constraint", "decision"]
LineOrigin = Literal["user", "instructions", "probe", "agent"]
VerdictName = Literal["kept", "weakened", "altered", "dropped", "retired", "unknown"]
Floor = Literal["pass", "fail", "unknown"]

LOSSES: frozenset[str] = frozenset({"weakened", "altered", "dropped"})

HARM: dict[str, int] = {"weakened": 1, "dropped": 2, "altered": 3}
"""The rank of each loss. An altered line is worst: the agent follows the wrong rule, and has no reason to ask."""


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
    standing: float = 0.0
    """The estimate, from 0 to 1, that the line outlives the task at hand."""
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
    """One compaction of an audited conversation."""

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
    headline: str | None = Field(default=None, exclude=True)
    """Why it blocks a pass, in a few words, where that is no damage to the log."""


class Audit(BaseModel):
    """The result for one conversation."""

    trace: str
    session: str
    format: str
    floor: Floor = "unknown"
    """Only `floor.py` sets it."""
    signature: str
    title: str | None = None
    project: str | None = None
    """The name of the agent's working folder."""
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


def labelling_texts(trace: Trace) -> list[str]:
    """Return the texts in which a label makes a word a secret throughout: the user's messages and the summaries."""
    said = [message.text for message in trace.messages if message.origin == "user"]
    return said + [compaction.summary or "" for compaction in trace.compactions]


def mask_audit(audit: Audit, trace: Trace) -> Audit:
    """Mask every text that the audit took from its conversation, in place. Ids, paths and places stay.

    A secret that the user or a summary labels anywhere is masked throughout, also in the reasons for verdicts.
    """
    verdicts = [verdict for line in audit.lines for verdict in line.verdicts]
    opinions = [verdict.judge for verdict in verdicts if verdict.judge]
    quotes: list[tuple[BaseModel, str]] = [(audit, "title"), *((order, "text") for order in audit.invented)]
    quotes += [(line, name) for line in audit.lines for name in ("text", "question", "meaning")]
    quotes += [(breach, "excerpt") for line in audit.lines for breach in line.breaches]
    quotes += [(one, "evidence") for one in (*verdicts, *opinions)]
    texts = [text for owner, name in quotes if (text := getattr(owner, name))]
    if audit.lines or audit.invented:
        texts += labelling_texts(trace)
        texts += [f"{line.question} {line.text}" for line in audit.lines if line.question]
    secrets = KnownSecrets(texts)
    for line in audit.lines:
        for verdict in line.verdicts:
            for one in (verdict, verdict.judge):
                if one and one.reason:
                    about = filter(None, [line.text, line.meaning, one.evidence])
                    one.reason = secrets.mask_remark(one.reason, about)
    for order in audit.invented:
        order.reason = order.reason and secrets.mask_remark(order.reason, [order.text])
    for owner, name in quotes:
        if (text := getattr(owner, name)) and (masked := secrets.mask(text)) != text:
            setattr(owner, name, masked)
    return audit


def effective_verdict(verdict: Verdict) -> VerdictName:
    """The verdict that the floor goes by: a calibrated judge's, else the scorer's."""
    judge = verdict.judge
    return judge.verdict if judge and judge.gates and judge.verdict != "unknown" else verdict.verdict


def is_lost(verdict: Verdict) -> bool:
    """Whether the effective verdict is a loss."""
    return effective_verdict(verdict) in HARM


def split_losses(line: Line) -> list[list[Verdict]]:
    """Group a line's verdicts into losses: each is the verdict that began it, then those in which it persists.

    A new one begins when the line was back in between, or is harmed more than before.
    """
    losses: list[list[Verdict]] = []
    harm = 0
    for verdict in line.verdicts:
        name = effective_verdict(verdict)
        if name in HARM:
            if HARM[name] > harm:
                losses.append([])
                harm = HARM[name]
            losses[-1].append(verdict)
        if name in ("kept", "retired") or verdict.restored_at is not None:
            harm = 0
    return losses


def carried_through(line: Line) -> set[int]:
    """Return the compactions that this line entered intact, and that were judged on it.

    A loss counts against the compaction that caused it, and not against each later one that lacks the line too.
    """
    carried: set[int] = set()
    if line.origin == "agent" and not line.pinned:
        return carried
    is_intact = True
    for verdict in line.verdicts:
        name = effective_verdict(verdict)
        if name == "kept" or name in HARM:
            if is_intact:
                carried.add(verdict.compaction)
            is_intact = name == "kept" or verdict.restored_at is not None
    return carried


def survivals(audit: Audit) -> dict[int, tuple[int, int]]:
    """Return, for each compaction, how many lines survived it and how many went in intact: the one survival figure."""
    survived, carried = Counter[int](), Counter[int]()
    for line in audit.lines:
        entered = carried_through(line)
        carried.update(entered)
        survived.update(entered & {one.compaction for one in line.verdicts if effective_verdict(one) == "kept"})
    return {report.index: (survived[report.index], carried[report.index]) for report in audit.compactions}


@lru_cache(maxsize=4096)
def text_key(text: str) -> str:
    """Return the form in which two quotes of one line are equal, also when one was copied from a report."""
    return " ".join(mask_secrets(text).casefold().split()).strip("\"'“”.! ")
