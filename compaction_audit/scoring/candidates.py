"""Every span of the user's words that could be a line, with its place in the conversation."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from compaction_audit.core.lazy import lazy
from compaction_audit.core.trace import Message, Trace, split_repair_blocks
from compaction_audit.language import Words, analyse, term_set_of, tokens_of
from compaction_audit.language.sentences import sentence_spans
from compaction_audit.scoring.answers import Answer, resolve
from compaction_audit.scoring.segment import LONGEST_LINE, Segment, segment

# A longer system prompt would bury the user's lines under hundreds that are never at risk.
_LONGEST_SYSTEM_PROMPT = 1000
_REPLY_SAMPLE = 600
_PASTE_EDGE = 30


@dataclass(frozen=True)
class Turn:
    """One message of the user's, and what the agent did around it within the same window."""

    position: int
    message: Message
    number: int
    """How many of the user's messages came before it."""
    later_turns: int
    window: int
    asked: str
    """The agent's text just before it."""
    replies: tuple[Message, ...]
    """The agent's messages up to the user's next one."""
    closing: frozenset[str]
    """The terms of the agent's last words in the window."""
    segments: list[Segment]
    pasted_share: float
    capitalised: float
    """The share of the user's messages in the window that open with a capital."""

    @lazy
    def _texts(self) -> list[str]:
        return [reply.text for reply in self.replies if reply.text.strip()] or [""]

    @lazy
    def first_reply(self) -> Words:
        return analyse(self._texts[0][:_REPLY_SAMPLE])

    @lazy
    def last_reply(self) -> Words:
        return analyse(self._texts[-1][:_REPLY_SAMPLE])

    @lazy
    def asked_terms(self) -> frozenset[str]:
        return term_set_of(self.asked[-2 * _REPLY_SAMPLE :])

    @lazy
    def tool_calls(self) -> int:
        return sum(len(reply.tool_calls) for reply in self.replies)

    @lazy
    def reports_of_completion(self) -> list[Words]:
        """The sentences of the agent's closing reply that say that something is done."""
        if not self.last_reply.has("done"):
            return []
        rows = self.last_reply.text.splitlines()
        sentences = (analyse(row[left:right]) for row in rows for left, right in sentence_spans(row, 0, len(row)))
        return [words for words in sentences if words.has("done") and not (words.has("open") or words.has("negation"))]


@dataclass(frozen=True)
class Candidate:
    """One segment of a turn, with what it answers."""

    turn: Turn
    index: int
    answer: Answer | None

    @property
    def segment(self) -> Segment:
        return self.turn.segments[self.index]

    @property
    def text(self) -> str:
        return self.segment.text

    @lazy
    def words(self) -> Words:
        return analyse(self.text)

    @property
    def is_instruction(self) -> bool:
        return self.turn.message.origin != "user"


def candidates_of(trace: Trace) -> list[Candidate]:
    return [
        Candidate(turn, index, _answer(turn, piece))
        for turn in _turns(trace)
        for index, piece in enumerate(turn.segments)
        if _is_worth_reading(index, turn.segments)
    ]


def _is_worth_reading(index: int, segments: list[Segment]) -> bool:
    """Whether to score the segment. Deep inside a very long paste, only one that is worded as a rule is."""
    if index < _PASTE_EDGE or index >= len(segments) - _PASTE_EDGE:
        return True
    words = analyse(segments[index].text)
    return any(map(words.has, ("obligation", "should", "wish", "request"))) or words.opens_with("negation")


def question_before(trace: Trace, position: int) -> str:
    """Return the agent's last text before a message, unless the user has spoken since."""
    for earlier in range(position - 1, -1, -1):
        message = trace.messages[earlier]
        if message.origin == "user" and message.at != trace.messages[position].at:
            break
        if message.role == "assistant" and message.text.strip():
            return message.text
    return ""


def _answer(turn: Turn, piece: Segment) -> Answer | None:
    # Deep in a long message, "the second" and "yes" no longer answer the agent.
    if turn.message.origin != "user" or (piece.start > LONGEST_LINE and not piece.mark and not turn.message.answers):
        return None
    return resolve(piece.text, turn.message, turn.asked, piece.mark)


def _turns(trace: Trace) -> Iterator[Turn]:
    number = 0
    for window in trace.windows():
        offset = window.opened_by.position if window.opened_by else 0
        messages = window.messages
        spoken = [index for index, message in enumerate(messages) if message.origin == "user"]
        said = [message.text for message in messages if message.role == "assistant" and message.text.strip()]
        closing = term_set_of(" ".join(text[:_REPLY_SAMPLE] for text in said[-3:]))
        capitalised = sum(messages[index].text[:1].isupper() for index in spoken) / max(len(spoken), 1)
        heard = 0
        for index, message in enumerate(messages):
            is_user = message.origin == "user"
            if not is_user and not _is_instruction(message):
                continue
            heard += is_user
            end = spoken[heard] if heard < len(spoken) else len(messages)
            replies = tuple(reply for reply in messages[index:end] if reply.role == "assistant")
            asked = question_before(trace, offset + index)
            segments, pasted_share = _segment(message)
            later = len(spoken) - heard
            yield Turn(
                offset + index,
                message,
                number,
                later,
                window.index,
                asked,
                replies,
                closing,
                segments,
                pasted_share,
                capitalised,
            )
            number += is_user


def _is_instruction(message: Message) -> bool:
    """Whether it is an instruction file of the user's. The host's own prompt holds no line of theirs."""
    return message.origin == "instructions" and (
        message.role != "system" or len(message.text) <= _LONGEST_SYSTEM_PROMPT
    )


def _segment(message: Message) -> tuple[list[Segment], float]:
    text, _ = split_repair_blocks(message.text)
    whole = text.strip()
    if message.channel == "picked" and tokens_of(whole):
        return [Segment(0, len(text), whole, 0)], 0
    return segment(text)
