"""What every scorer hands on: a tracked line, and a judgement on it."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from compaction_audit.core.lazy import lazy
from compaction_audit.core.result import Kind, LineOrigin, VerdictName
from compaction_audit.core.trace import Trace
from compaction_audit.language import Words, analyse, flatten, lexicon_for
from compaction_audit.scoring.answers import Answer
from compaction_audit.scoring.speakers import in_name_of, speakers_of

_REACH = 2
_SAMPLE = 600
_SHORTEST_RULE = 2
_SAYS_SO = 0.9
KINDS: tuple[Kind, ...] = ("task", "constraint", "decision")


@dataclass(frozen=True, slots=True)
class Exchange:
    """A message of the user's, and the agent's first words in reply to it within the same window."""

    position: int
    said: str
    reply: str


@dataclass(frozen=True)
class Surroundings:
    """What the user was talking about around a line. A summary that forgot all that has forgotten the line too."""

    window: int = 0
    """How many compactions came before the line."""
    message: Words | None = None
    nearby: tuple[Words, ...] = ()
    """The user's messages just before and after."""
    language: str = "any"
    flat: str = ""
    """All the words of the line's message, as `flatten` gives them."""
    time: float | None = None
    speaker: str | None = None
    """Who wrote the message, in a chat whose messages open with a name."""
    others: tuple[str, ...] = ()
    """The other people who have written in that chat."""
    exchanges: Sequence[Exchange] = field(default=(), repr=False, compare=False)
    """All those of the conversation, in order."""


class SurroundingsFinder:
    """Looks up the surroundings of the messages of one trace."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._spoken = [position for position, message in enumerate(trace.messages) if message.origin == "user"]
        self._cuts = [compaction.position for compaction in trace.compactions]
        self._words = cache(lambda position: Words(trace.messages[position].text[:_SAMPLE]))
        self._flat = cache(lambda position: flatten(trace.messages[position].text))
        self._speakers = speakers_of(trace)
        self._exchanges = exchanges_of(trace)

    def around(self, position: int) -> Surroundings:
        window = bisect_right(self._cuts, position)
        turn = bisect_left(self._spoken, position)
        # Only within its window, so that nothing changes when the log grows.
        nearby = tuple(
            self._words(other)
            for other in self._spoken[max(turn - _REACH, 0) : turn + _REACH + 1]
            if other != position and bisect_right(self._cuts, other) == window
        )
        own = self._words(position)
        language = lexicon_for([token for words in (own, *nearby) for token in words.tokens]).name
        speaker = self._speakers.get(position)
        names = (name for other, name in self._speakers.items() if bisect_right(self._cuts, other) <= window)
        others = tuple(sorted(set(names) - {speaker})) if speaker else ()
        time = self._trace.messages[position].time
        return Surroundings(window, own, nearby, language, self._flat(position), time, speaker, others, self._exchanges)


def exchanges_of(trace: Trace) -> list[Exchange]:
    """Return each message of the user's with its reply."""
    exchanges: list[Exchange] = []
    cuts, is_open = {compaction.position for compaction in trace.compactions}, False
    for position, message in enumerate(trace.messages):
        is_open = is_open and position not in cuts
        if message.origin == "user":
            exchanges.append(Exchange(position, message.text, ""))
            is_open = True
        elif is_open and message.role == "assistant" and message.text.strip():
            exchanges[-1], is_open = replace(exchanges[-1], reply=message.text), False
    return exchanges


@dataclass(frozen=True, slots=True)
class Reading:
    """A scorer's estimates for one candidate line."""

    line: float
    """The probability that a careful reader could list it."""
    core: float
    """The probability that every careful reader would."""
    kinds: dict[Kind, float]
    revokes: float = 0.0
    """How much it sounds like taking something back or replacing it. In log odds, like `lifts`."""
    lifts: float = 0.0
    """How much it sounds like taking something back, with nothing in its place."""
    standing: float = 0.0
    """The probability that it outlives the task."""

    @classmethod
    def of_kind(cls, kind: Kind, *, line: float, core: float) -> Reading:
        return cls(line, core, {other: float(other == kind) for other in KINDS}, standing=float(kind == "constraint"))

    @property
    def binding(self) -> float:
        return (self.line + self.core) / 2

    @property
    def kind(self) -> Kind:
        return max(KINDS, key=self.kinds.__getitem__)


@dataclass(frozen=True, slots=True)
class Retirement:
    """When and why a line stopped binding."""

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


@dataclass(frozen=True, slots=True)
class Amendment:
    """The user changed one part of a line. The new part is a line of its own."""

    position: int
    rest: str
    """The parts that still hold."""


@dataclass
class TrackedLine:
    """A line before it has verdicts."""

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
    amendments: list[Amendment] = field(default_factory=list)
    seems_done: bool = False
    """The agent reported something done in reply to it, though not in the line's words."""
    is_opening: bool = False
    """It is in the user's first message."""
    lifts: bool = False
    """It takes another line back, and probably says no more than that."""
    surroundings: Surroundings = field(default_factory=Surroundings)

    def as_of(self, position: int) -> TrackedLine:
        """Return the line as it binds at a message: without the parts that the user has changed by then."""
        rests = [amendment.rest for amendment in self.amendments if amendment.position < position]
        return replace(self, text=rests[-1], answer=None, amendments=[]) if rests else self

    @property
    def standing(self) -> float:
        """How surely it outlives its task. "Always" and "never" say so, whatever the scorer makes of its place."""
        return max(self.reading.standing, _SAYS_SO * is_worded_as_rule(self.text, self.kind))

    def doubts_before(self, position: int) -> list[Doubt]:
        return [doubt for doubt in self.doubts if doubt.position < position]

    @lazy
    def language(self) -> str:
        """The line's language. A short line takes that of the messages around it."""
        own, around = self.scored_words.lexicon.name, self.surroundings.language
        return (
            own
            if own != "any" and (len(self.scored_words.tokens) >= 4 or self.at is None or around == "any")
            else around
        )

    @lazy
    def words(self) -> Words:
        return analyse(self.text)

    @lazy
    def scored_words(self) -> Words:
        """The words that are judged: the meaning of a bare answer, else the line without its reason."""
        if self.answer and self.answer.scored:
            return analyse(self.answer.scored)
        speaker = self.surroundings.speaker
        return without_reason(analyse(in_name_of(speaker, self.text)) if speaker else self.words)


def is_worded_as_rule(text: str, kind: Kind) -> bool:
    """Whether a line is a ban, or an order for every time. "Skip the third" is neither."""
    words = analyse(text)
    is_ban = words.opens_with("negation", 2) and words.opens_with("opener")
    is_order = words.has("standing") and words.has("obligation")
    return kind == "constraint" and (is_ban or is_order) and not words.has("once")


def without_reason(words: Words) -> Words:
    """Return the words without their "because" part, which a summary may leave out."""
    for _, phrase in words.cues.get("reason", ()):
        cut = words.text.lower().find(f" {phrase} ")
        rule, reason = analyse(words.text[:cut].rstrip(" ,;(-")), analyse(words.text[cut:])
        if cut > 0 and len(rule.terms) >= _SHORTEST_RULE and not reason.has("exception") and not reason.has("proposal"):
            return rule
    return words


@dataclass(slots=True)
class Judgement:
    """What one context holds of one line."""

    verdict: VerdictName
    lost: float
    """The probability that the line is lost."""
    index: int | None = None
    """The closest passage."""
    reason: str | None = None
    at_risk: bool = False
    sure: bool = False
    """The scorer is sure both that the line binds and that it was lost."""
