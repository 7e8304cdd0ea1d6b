"""Put questions to a model, and ask once more where an answer does not count."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from compaction_audit.core.asking.errors import NoAnswerError
from compaction_audit.core.asking.store import Reply
from compaction_audit.scoring.chat.questions import Findings, Question, second_try

Ask = Callable[[Sequence[str]], Sequence[Reply | NoAnswerError]]


@dataclass
class Outcome:
    """What one question gave."""

    findings: Findings = field(default_factory=Findings)
    error: NoAnswerError | None = None
    """Why an answer is still missing. A later run may get it."""
    authors: set[str] = field(default_factory=set)
    distrust: NoAnswerError | None = None
    """Why none of it counts, or not yet: an author has not passed the exam."""


def inquire(ask: Ask, questions: Sequence[Question]) -> list[Outcome]:
    """Return one outcome a question."""
    texts = [question.text for question in questions]
    outcomes = [_outcome(*pair) for pair in zip(questions, _with_one_retry(ask, texts), strict=True)]
    again = [index for index, outcome in enumerate(outcomes) if outcome.findings.faults]
    replies = ask([second_try(texts[index], outcomes[index].findings) for index in again])
    for index, reply in zip(again, replies, strict=True):
        first, second = outcomes[index], _outcome(questions[index], reply)
        findings = first.findings.mended_by(second.findings)
        outcomes[index] = Outcome(findings, second.error, first.authors | second.authors)
    return outcomes


def _with_one_retry(ask: Ask, texts: Sequence[str]) -> list[Reply | NoAnswerError]:
    replies = list(ask(texts))
    again = [index for index, reply in enumerate(replies) if type(reply) is NoAnswerError]
    for index, reply in zip(again, ask([texts[index] for index in again]), strict=True):
        replies[index] = reply
    return replies


def _outcome(question: Question, reply: Reply | NoAnswerError) -> Outcome:
    if isinstance(reply, NoAnswerError):
        return Outcome(error=reply)
    return Outcome(question.check(reply.text), authors={reply.author})
