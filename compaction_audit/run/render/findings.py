"""What a reader may have to act on: a lost line, an invented order, a summary that is none. All are told alike."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import PurePath
from textwrap import shorten
from typing import NamedTuple

from compaction_audit.agents.registry import load_agent
from compaction_audit.agents.shared.database import is_sqlite
from compaction_audit.core.result import (
    Audit,
    Breach,
    CompactionReport,
    Invented,
    Line,
    Verdict,
    effective_verdict,
    is_lost,
)
from compaction_audit.core.text_page import count

PLACES = {
    "summary": "the summary",
    "older_summary": "an older summary",
    "head": "the kept opening messages",
    "tail": "the kept last messages",
    "system": "the system prompt",
    "instructions": "an instruction file",
    "reinjected": "re-injected text",
    "restated": "a restatement",
    "attachment": "an attachment",
    None: "the context",
}
DEFECTS = {
    "empty": "the summary is empty",
    "cut_off": "the summary is cut off",
    "error_text": "the summary is an error message",
    "fallback": "summarising failed, and a fallback took its place",
    "tool_call": "the summary is a tool call",
    "reply": "the summary only answers the last question",
}
_SPEAKERS = {"user": "you said", "instructions": "rule", "probe": "pinned", "agent": "agent"}
_IS_STANDING = 0.5
_GENERATED_ID = re.compile(r"[0-9a-f]{8}[-_][0-9a-f]{4}")
_LONGEST_TASK = 40
# The ranks of harm, above that of any other loss.
_STANDING_RULE_GONE, _INVENTED, _BROKEN, _WIPED = 1, 2, 3, 4

_is_database = lru_cache(maxsize=256)(is_sqlite)


def has_rows(audit: Audit) -> bool:
    """Whether the audit's places are rows of a database, not lines of a file."""
    return load_agent(audit.format).has_rows or _is_database(audit.trace)


def spot(audit: Audit, at: int) -> str:
    """Return a place in the log in words. "Line" alone would be taken for a load-bearing line."""
    return f"{'row' if has_rows(audit) else 'message' if audit.format == 'messages' else 'log line'} {at}"


def name_of(audit: Audit) -> str:
    """Return what `--session` or a shell needs to find this conversation again."""
    path = PurePath(audit.trace)
    if not has_rows(audit) and path.parent.name != audit.session:  # Copilot CLI gives every log the same name.
        return path.name
    return audit.session + (f" ({audit.profile})" if audit.profile not in (None, "default") else "")


def title_of(audit: Audit) -> str:
    """Return what a person knows the conversation by: its project, its title, and the day of its last compaction."""
    time = next((report.time for report in reversed(audit.compactions) if report.time), None)
    project = f"job {audit.job}" if audit.job else audit.project or (audit.profile != "default" and audit.profile)
    name = audit.session if has_rows(audit) else name_of(audit)
    if title := audit.title or (not audit.job and _GENERATED_ID.search(name) and _first_task(audit)):
        name = f'"{title}"'
    return ", ".join(part for part in (project, name, time and f"{time.astimezone():%Y-%m-%d}") if part)


def _first_task(audit: Audit) -> str:
    """Return the opening of the first task that the user set, which says more than a generated id."""
    tasks = [line for line in audit.lines if (line.kind, line.origin) == ("task", "user") and not line.question]
    first = min(tasks, key=lambda line: line.at or 0, default=None)
    opening = shorten(first.text, _LONGEST_TASK, placeholder="...") if first else ""
    return opening if opening.strip(".") else ""


def opinion(verdict: Verdict) -> str:
    """Return what the judge said of a verdict, if it was asked."""
    if (judge := verdict.judge) is None:
        return ""
    reason = f": {judge.reason}" if judge.reason else ""
    return f"{judge.model} says {judge.verdict}{reason} ({'calibrated' if judge.gates else 'an opinion only'})"


def breach_place(audit: Audit, breach: Breach) -> str:
    """Return where a line was broken, in words."""
    return f"{breach.tool or 'reply'}, {spot(audit, breach.at)}{', derived check' if breach.derived else ''}"


class Row(NamedTuple):
    """One row of evidence."""

    label: str
    quoted: str = ""
    """Text from the log."""
    words: str = ""
    """Our own."""


class Harm(NamedTuple):
    """A sort key that is highest for the finding that matters most."""

    alarm: bool
    rank: int
    rest: tuple[float, ...] = ()


@dataclass(frozen=True)
class Loss:
    """A lost line, told once however many compactions lacked it."""

    audit: Audit
    line: Line
    stages: list[list[Verdict]]
    """Each time that it was lost anew or harmed more."""

    @cached_property
    def alarm(self) -> bool:
        return any(verdict.alarm for stage in self.stages for verdict in stage)

    @cached_property
    def verdict(self) -> Verdict:
        """The one whose evidence is shown: where the latest alarming stage began, else the latest."""
        alarming = [stage for stage in self.stages if any(verdict.alarm for verdict in stage)]
        return (alarming or self.stages)[-1][0]

    @property
    def name(self) -> str:
        return effective_verdict(self.verdict)

    @property
    def compaction(self) -> int:
        return self.verdict.compaction

    @property
    def accepted(self) -> str | None:
        return self.verdict.accepted

    @property
    def words(self) -> str:
        return self.line.meaning or self.line.text

    @cached_property
    def breach(self) -> Breach | None:
        compactions = {verdict.compaction for stage in self.stages for verdict in stage}
        return next((breach for breach in self.line.breaches if breach.lost_at in compactions), None)

    @property
    def is_missing(self) -> bool:
        last = self.line.verdicts[-1]
        return is_lost(last) and last.restored_at is None and self.line.retired_at is None

    @property
    def is_standing(self) -> bool:
        """Whether it is a live line of the user's that outlives its task."""
        return self.line.standing >= _IS_STANDING and self.line.origin != "agent" and self.line.retired_at is None

    @cached_property
    def harm(self) -> Harm:
        line = self.line
        rank = _BROKEN if self.breach else _STANDING_RULE_GONE if self.is_standing and self.name == "dropped" else 0
        sureness = line.binding * (self.verdict.confidence or 1)
        return Harm(self.alarm, rank, (line.pinned, line.origin != "agent", self.is_missing, sureness))

    @property
    def marks(self) -> str:
        """What sets the line apart in a brief list, such as "pinned, then broken". Often nothing."""
        marks = {"pinned": self.line.pinned, "then broken": self.breach is not None, self._state: not self.is_missing}
        return ", ".join(mark for mark, applies in marks.items() if mark and applies)

    @property
    def story(self) -> str:
        """What happened to the line, such as "dropped at compaction 2, broken 14 messages later, still missing"."""
        told = self.stages if len(self.stages) <= 3 else [self.stages[0], self.stages[-1]]
        parts: list[str] = []
        for stage in told:
            parts.append(f"{effective_verdict(stage[0])} at {'' if parts else 'compaction '}{stage[0].compaction}")
            if self.breach and self.breach.lost_at in {verdict.compaction for verdict in stage}:
                parts.append(_broken(self.breach, stage[0].compaction))
        if told is not self.stages:
            parts.append(f"lost {len(self.stages):,} times in all")
        if unknown := [verdict.compaction for verdict in self.line.verdicts if effective_verdict(verdict) == "unknown"]:
            parts.append(f"unknown at {unknown[0]}" + (f" and {len(unknown) - 1:,} more" if unknown[1:] else ""))
        return ", ".join(filter(None, [*parts, self._state]))

    @property
    def _state(self) -> str:
        lost = self.stages[-1][-1]
        later = [verdict for verdict in self.line.verdicts if verdict.compaction > lost.compaction]
        if self.is_missing:
            return "still missing" if effective_verdict(self.line.verdicts[-1]) == "dropped" else "not put right"
        if lost.restored_at is not None:
            return f"restored at {spot(self.audit, lost.restored_at)}"
        if back := next((verdict for verdict in later if effective_verdict(verdict) == "kept"), None):
            return f"back after compaction {back.compaction}"
        if self.line.retired_at is not None or any(effective_verdict(verdict) == "retired" for verdict in later):
            return "retired since"
        return ""

    def rows(self) -> list[Row]:
        line, verdict, breach = self.line, self.verdict, self.breach
        rows = [Row("asked", line.question)] if line.question else []
        place = "not said in these words" if line.at is None else spot(self.audit, line.at)
        rows.append(Row(_SPEAKERS[line.origin], line.text, f"({place}, id {line.id})"))
        if self.words != line.text:
            rows.append(Row("meaning", words=self.words))
        if self.name not in (verdict.verdict, "dropped") and verdict.judge:
            rows.append(Row("left", verdict.judge.evidence or ""))
        elif self.name != "dropped" and verdict.evidence:
            rows.append(Row("left", verdict.evidence, f"({verdict.reason})" if verdict.reason else ""))
        else:
            rows.append(Row("closest", verdict.evidence) if verdict.evidence else Row("left", words="nothing"))
        if breach:
            rows.append(Row("broken", breach.excerpt, f"({breach_place(self.audit, breach)})"))
        if verdict.judge:
            rows.append(Row("judge", words=opinion(verdict)))
            if (cited := verdict.judge.evidence) and not any(cited in row.quoted for row in rows):
                rows.append(Row("it cites", cited))
        return rows + ([Row("accepted", words=self.accepted)] if self.accepted else [])


@dataclass(frozen=True)
class Order:
    """An order that a summary invented."""

    audit: Audit
    words: str
    compaction: int
    alarm: bool
    accepted: str | None
    reason: str
    name = "invented"

    @classmethod
    def of(cls, audit: Audit, order: Invented) -> Order:
        reason = order.reason or "you never gave this order"
        return cls(audit, order.text, order.compaction, order.alarm, order.accepted, reason)

    @property
    def harm(self) -> Harm:
        return Harm(self.alarm, _INVENTED if self.alarm else _STANDING_RULE_GONE)

    @property
    def story(self) -> str:
        return f"invented at compaction {self.compaction}: {self.reason}"

    def rows(self) -> list[Row]:
        return [Row("summary", self.words), *([Row("accepted", words=self.accepted)] if self.accepted else [])]


@dataclass(frozen=True)
class Wipe:
    """A compaction that left no real summary. It is one finding, however many lines it lost."""

    audit: Audit
    report: CompactionReport
    losses: list[Loss]
    """The pinned lines first."""
    name = "defective-summary"
    accepted = None

    @property
    def compaction(self) -> int:
        return self.report.index

    @property
    def alarm(self) -> bool:
        return any(loss.alarm for loss in self.losses)

    @property
    def harm(self) -> Harm:
        return Harm(self.alarm, _WIPED)

    @property
    def words(self) -> str:
        return DEFECTS[self.report.defect or ""]

    @property
    def story(self) -> str:
        lost = count(len(self.losses), "line was", "lines were")
        return f"defective summary at compaction {self.compaction}: {self.words}, and {lost} lost"

    def rows(self) -> list[Row]:
        return [Row("lost", loss.words, loss.marks and f"({loss.marks})") for loss in self.losses]


Finding = Loss | Order | Wipe


def _broken(breach: Breach, first_lost: int) -> str:
    if breach.messages_later is None:
        return "then broken"
    since = "later" if breach.lost_at == first_lost else f"after compaction {breach.lost_at}"
    return f"broken {count(breach.messages_later, 'message')} {since}"
