"""What a judge gets to see of a log. A label stores the same, so that calibrating needs no log."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

from pydantic import BaseModel

from compaction_audit.result import Kind

Ruling = Literal["kept", "weakened", "altered", "dropped", "retired"]


class Excerpt(BaseModel):
    source: str
    heading: str | None = None
    text: str

    def through(self, change: Callable[[str], str]) -> Excerpt:
        return Excerpt(source=self.source, heading=self.heading and change(self.heading), text=change(self.text))


class Case(BaseModel):
    """One line at one compaction, with secrets masked. It does not tell what the scorer thinks."""

    line: str
    kind: Kind
    author: str
    question: str | None = None
    meaning: str | None = None
    conversation: list[Excerpt]
    """From before the compaction: what shows whether the line still binds."""
    context: list[Excerpt]
    """From after it: all of it, or a shortlist."""

    def through(self, change: Callable[[str], str]) -> Case:
        """A copy in which every text from the log is changed."""
        return self.model_copy(
            update={
                "line": change(self.line),
                "question": self.question and change(self.question),
                "meaning": self.meaning and change(self.meaning),
                "conversation": [excerpt.through(change) for excerpt in self.conversation],
                "context": [excerpt.through(change) for excerpt in self.context],
            }
        )
