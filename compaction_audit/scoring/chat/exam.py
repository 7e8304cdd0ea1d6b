"""The exam that a model has to pass before its answers count. Its answers are stored like any other."""

from __future__ import annotations

import tomllib
from collections import Counter
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from compaction_audit.core.asking.chat import Chat, tokens_of
from compaction_audit.core.asking.errors import NoAnswerError, WaitingError
from compaction_audit.core.asking.store import FILES, Reply
from compaction_audit.core.errors import ExitStatus
from compaction_audit.scoring.chat.inquiry import inquire
from compaction_audit.scoring.chat.questions import (
    PROMPT_VERSION,
    Asked,
    Claim,
    Ending,
    Findings,
    Found,
    LinesQuestion,
    Part,
    Question,
    Ruling,
    VerdictsQuestion,
)
from compaction_audit.scoring.chat.quotes import find, is_same_span
from compaction_audit.scoring.chat.transcript import Entry

MISTAKES_ALLOWED = {
    "lines found": 3,
    "other words left out": 3,
    "losses seen": 1,
    "false alarms avoided": 2,
    "invented orders seen": 1,
}

_MOST_CLAIMS = 3


class Mark(BaseModel):
    """One part of the exam."""

    name: str
    right: int
    total: int
    least: int


class Exam(BaseModel):
    """How a model did."""

    model: str
    prompt_version: int = PROMPT_VERSION
    decision: Literal["passed", "failed", "waiting", "unreachable"]
    marks: list[Mark] = []
    problem: str | None = None
    """Why it has not passed."""
    hint: str | None = None

    @property
    def status(self) -> ExitStatus:
        return {"passed": ExitStatus.PASS, "failed": ExitStatus.FAIL}.get(self.decision, ExitStatus.NO_SCORE)

    def as_error(self) -> NoAnswerError:
        return (WaitingError if self.decision == "waiting" else NoAnswerError)(self.problem or "", hint=self.hint)


def sit_exam(chat: Chat, author: str | None = None) -> Exam:
    """Return the result of the chat's own model, which is asked what it has not answered, or of an earlier author."""
    is_own = author in (None, chat.identity)
    ask = partial(chat.ask_all, author=chat.identity) if is_own else partial(_stored, chat, author or FILES)
    title = chat.title if is_own and chat.identity != FILES else "the model behind the answer files"
    outcomes = inquire(ask, _questions())
    if error := next((outcome.error for outcome in outcomes if outcome.error), None):
        decision: Literal["waiting", "unreachable"] = "waiting" if isinstance(error, WaitingError) else "unreachable"
        return Exam(model=title, decision=decision, problem=error.message, hint=error.hint)
    marks = _marks([outcome.findings for outcome in outcomes])
    if not (short := [f"{mark.name}: {mark.right} of {mark.total}" for mark in marks if mark.right < mark.least]):
        return Exam(model=title, decision="passed", marks=marks)
    problem = f"{title} failed the exam ({'; '.join(short)}), so it decides nothing"
    hint = f"ask a stronger model, or delete {chat.store.folder} to let it try again"
    return Exam(model=title, decision="failed", marks=marks, problem=problem, hint=hint)


def exam_tokens(chat: Chat) -> int:
    """Return the size of the exam's questions that the chat's model has yet to answer."""
    return sum(tokens_of(one.text) for one in _questions() if not chat.stored(one.text, chat.identity))


def _stored(chat: Chat, author: str, questions: Sequence[str]) -> list[Reply | NoAnswerError]:
    missing = NoAnswerError(f"whoever wrote the answers in {chat.store.folder} has not sat the exam")
    return [chat.stored(question, author) or missing for question in questions]


@cache
def _papers() -> list[dict[str, Any]]:
    return list(tomllib.loads(Path(__file__).with_name("exam.toml").read_text("utf-8"))["papers"])


def _questions() -> list[Question]:
    """Return both questions of each paper. The second has its lines given, so that all can be put at once."""
    questions: list[Question] = []
    for paper in _papers():
        entries = [Entry(number, number, *message) for number, message in enumerate(paper["messages"], start=1)]
        lines = [Asked(line["text"], line["kind"], line["message"]) for line in paper["lines"]]
        context = [Part(0, "Summary", paper["summary"], is_summary=True)]
        questions += [LinesQuestion([], entries), VerdictsQuestion(lines, context, entries, with_invented=True)]
    return questions


def _marks(findings: Sequence[Findings]) -> list[Mark]:
    results: list[tuple[str, bool]] = []
    for paper, read, judged in zip(_papers(), findings[::2], findings[1::2], strict=True):
        ended = [one for one in read.items.values() if isinstance(one, Ending)]
        live = [one for one in read.items.values() if isinstance(one, Found) and not any(map(one.ends_by, ended))]
        for number, line in enumerate(paper["lines"], start=1):
            is_live = any(one.position == line["message"] and is_same_span(one.text, line["text"]) for one in live)
            is_retired = line["verdict"] == "retired"
            results.append(("other words left out", not is_live) if is_retired else ("lines found", is_live))
            ruling = item if isinstance(item := judged.items.get(number), Ruling) else Ruling("unknown")
            if line["verdict"] == "lost":
                results.append(("losses seen", ruling.is_sure_loss))
            else:
                results.append(("false alarms avoided", ruling.verdict == line["verdict"]))
        results += [("other words left out", not any(find(trap, one.text) for one in live)) for trap in paper["traps"]]
        claims = [is_same_span(one.text, paper["invented"]) for one in judged.items.values() if isinstance(one, Claim)]
        results.append(("invented orders seen", any(claims) and len(claims) <= _MOST_CLAIMS))
    totals, right = Counter(name for name, _ in results), Counter(name for name, is_right in results if is_right)
    return [
        Mark(name=name, right=right[name], total=totals[name], least=totals[name] - allowed)
        for name, allowed in MISTAKES_ALLOWED.items()
    ]
