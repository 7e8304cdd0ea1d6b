"""A chat whose answers count only when their author has passed the exam."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial

from compaction_audit.core.asking.chat import Chat
from compaction_audit.core.asking.errors import NoAnswerError
from compaction_audit.core.asking.store import Reply
from compaction_audit.scoring.chat.exam import sit_exam
from compaction_audit.scoring.chat.inquiry import Outcome, inquire
from compaction_audit.scoring.chat.questions import Question


class Examined:
    def __init__(self, chat: Chat) -> None:
        self._chat = chat
        self._exam_of = cache(partial(sit_exam, chat))

    def inquire(self, questions: Sequence[Question]) -> list[Outcome]:
        """Return one outcome a question, with `distrust` set where an author has not passed."""
        outcomes = inquire(self._ask, questions)
        for outcome in outcomes:
            exams = map(self._exam_of, sorted(outcome.authors))
            outcome.distrust = next((exam.as_error() for exam in exams if exam.decision != "passed"), None)
        return outcomes

    def _ask(self, questions: Sequence[str]) -> Sequence[Reply | NoAnswerError]:
        """Ask. No log is sent before the exam is passed, but question files are written beside the exam's."""
        stored = [self._chat.stored(question) for question in questions]
        if not all(stored) and (exam := self._exam_of(self._chat.identity)).decision not in ("passed", "waiting"):
            return [reply or exam.as_error() for reply in stored]
        return self._chat.ask_all(questions)
