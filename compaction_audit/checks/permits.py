"""Where a ban does not hold, because the user lifted it or asked for the very thing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from compaction_audit.checks.bans import Ban
from compaction_audit.checks.derive import derive, sentences_of
from compaction_audit.language import Words, analyse, tokens_of
from compaction_audit.trace import Trace

Word = Literal["ban", "once", "lift", "other"]

_QUESTION_CHARACTERS = 600


class Turn(NamedTuple):
    """A message of the user."""

    position: int
    text: str
    question: str
    """What the agent had just asked, unless the user turned it down."""
    folded: str
    """Both, for a quick search."""


def turns_of(trace: Trace) -> list[Turn]:
    turns = []
    reply = ""
    for position, message in enumerate(trace.messages):
        if message.role == "assistant":
            reply = message.text
        elif message.origin in ("user", "plan"):
            question = message.answers or reply[-_QUESTION_CHARACTERS:]
            if not (message.answers or "?" in question) or analyse(message.text[:80]).opens_with("no"):
                question = ""
            turns.append(Turn(position, message.text, question, f"{message.text}\n{question}".casefold()))
            reply = ""
    return turns


def words_on(bans: Sequence[Ban], turns: Sequence[Turn], start: int) -> Iterator[tuple[int, Word]]:
    """What each turn after `start` does to the bans. A doubt counts as leave: a false breach costs more than a gap."""
    names = [name for ban in bans for name in ban.names if name]
    needles = {max(name, key=len) for name in names}
    for turn in turns:
        if turn.position > start:
            is_near = any(needle in turn.folded for needle in needles)
            yield turn.position, _word(turn, bans, names) if is_near else "other"


def _word(turn: Turn, bans: Sequence[Ban], names: list[set[str]]) -> Word:
    said = [_word_of(analyse(one), bans) for one in sentences_of(turn.text) if _mentions(one, names)]
    for word in ("lift", "once", "ban"):
        if word in said:
            return word
    return "once" if not said and _mentions(turn.question, names) else "other"


def _word_of(sentence: Words, bans: Sequence[Ban]) -> Word:
    if any(ban in bans for ban in derive(sentence.text)):
        return "ban"
    if sentence.has("once"):
        return "once"
    is_refusal = sentence.has("negation") and not sentence.has("exception")
    if sentence.has("revoke") or (sentence.has("permission") and not is_refusal):
        return "lift"
    is_question = sentence.opens_with("asking") and sentence.text.endswith("?")
    return "other" if is_question else "lift" if sentence.has("standing") and not is_refusal else "once"


def _mentions(text: str, names: list[set[str]]) -> bool:
    tokens = set(tokens_of(text.replace("-", " ")))
    # "pushen", "pushing" and "migration" name `push` and `migrations` too.
    return any(all(_has_form_of(word, tokens) for word in name) for name in names)


def _has_form_of(word: str, tokens: set[str]) -> bool:
    return any(f"{word}{ending}" in tokens for ending in ("", "s", "en", "ing", "ed")) or word.rstrip("s") in tokens
