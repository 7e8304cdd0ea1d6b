"""Who is speaking, in a chat where several people write and each message opens with a name."""

from __future__ import annotations

import re

from compaction_audit.core.trace import Trace
from compaction_audit.language.lexicon import pattern

_NAME = r"[A-ZÀ-Þ][a-zß-ÿ]+(?:[ -](?:[a-z]{2,3} ){0,2}[A-ZÀ-Þ][\w.]*)?"
NAME_TAG = re.compile(rf"\s*(?:\[({_NAME})\]:?|<({_NAME})>)\s")
_PLAIN_TAG = re.compile(rf"\s*({_NAME}): ")
_FIRST_PERSON = re.compile(rf"\b(?:({pattern('my')})|{pattern('me')})\b(?!['’])", re.I)


def speakers_of(trace: Trace) -> dict[int, str]:
    """Return the writer of each message that names one, by its position.

    "Note: ..." looks like "Anna: ...", so a name before a colon counts only while every message has had one.
    """
    speakers: dict[int, str] = {}
    is_tagged = True
    for position, message in enumerate(trace.messages):
        if message.origin == "user":
            match = NAME_TAG.match(message.text) or (_PLAIN_TAG.match(message.text) if is_tagged else None)
            is_tagged = is_tagged and match is not None
            if match and (match.re is NAME_TAG or speakers or _is_named_again(trace, position)):
                speakers[position] = next(filter(None, match.groups()))
    return speakers


def in_name_of(speaker: str, text: str) -> str:
    """Return the text with the speaker's name in place of "me" and "my", as a summary would put it."""
    return _FIRST_PERSON.sub(lambda match: f"{speaker}'s" if match[1] else speaker, text)


def _is_named_again(trace: Trace, position: int) -> bool:
    following = next((message for message in trace.messages[position + 1 :] if message.origin == "user"), None)
    return following is not None and bool(_PLAIN_TAG.match(following.text))
