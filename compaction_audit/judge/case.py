"""What a judge gets to see of a log. A label stores the same, so that calibrating needs no log."""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel

from compaction_audit.result import Kind

Ruling = Literal["kept", "weakened", "altered", "dropped", "retired"]


class Excerpt(BaseModel):
    source: str
    heading: str | None = None
    text: str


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
