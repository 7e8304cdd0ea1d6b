"""A line as the stages pass it on, before it has verdicts."""

from __future__ import annotations

from dataclasses import dataclass, field

from compaction_audit.language import Words, analyse
from compaction_audit.lazy import lazy
from compaction_audit.lines.answers import Answer
from compaction_audit.lines.classify import Reading
from compaction_audit.lines.surroundings import Surroundings
from compaction_audit.result import Kind, LineOrigin

_SHORTEST_RULE = 2


@dataclass(frozen=True, slots=True)
class Retirement:
    position: int
    """The message from which the line no longer binds."""
    at: int
    reason: str
    is_revoked: bool = False
    """The user took it back, so a summary must not repeat it."""
    is_certain: bool = False


@dataclass(frozen=True, slots=True)
class Doubt:
    """A later sentence of the user's that may take a line back, but not surely enough to retire it."""

    position: int
    at: int
    words: Words
    probability: float


@dataclass
class Tracked:
    text: str
    kind: Kind
    origin: LineOrigin
    at: int | None
    position: int
    """The index of its message. It meets every compaction after that."""
    reading: Reading
    answer: Answer | None = None
    pinned: bool = False
    must_contain: tuple[str, ...] = ()
    retirement: Retirement | None = None
    doubts: list[Doubt] = field(default_factory=list)
    is_opening: bool = False
    """It is in the user's first message."""
    lifts: bool = False
    """It takes another line back, and probably says no more than that."""
    surroundings: Surroundings = field(default_factory=Surroundings)

    def doubts_before(self, position: int) -> list[Doubt]:
        return [doubt for doubt in self.doubts if doubt.position < position]

    @lazy
    def language(self) -> str:
        """A short line takes the language of the messages around it."""
        own, around = self.sense.lexicon.name, self.surroundings.language
        return own if own != "any" and (len(self.sense.tokens) >= 4 or self.at is None or around == "any") else around

    @lazy
    def words(self) -> Words:
        return analyse(self.text)

    @lazy
    def sense(self) -> Words:
        """What is scored: the meaning of a bare answer, else the line without the reason that it gives."""
        if self.answer and self.answer.scored:
            return analyse(self.answer.scored)
        return without_reason(self.words)


def without_reason(words: Words) -> Words:
    """A summary that keeps the rule and leaves out the "because" has lost nothing."""
    for _, phrase in words.cues.get("reason", ()):
        cut = words.text.lower().find(f" {phrase} ")
        rule, reason = analyse(words.text[:cut].rstrip(" ,;(-")), analyse(words.text[cut:])
        if cut > 0 and len(rule.terms) >= _SHORTEST_RULE and not reason.has("exception") and not reason.has("proposal"):
            return rule
    return words
