"""What the user was talking about around a line. A summary that forgot all of that has forgotten the line too."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from functools import cache

from compaction_audit.language import Words, lexicon_for
from compaction_audit.trace import Trace

_REACH = 2
_SAMPLE = 600


@dataclass(frozen=True)
class Surroundings:
    window: int = 0
    """How many compactions came before the line."""
    message: Words | None = None
    nearby: tuple[Words, ...] = ()
    """The user's messages just before and after."""
    language: str = "any"


class Surveyor:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._spoken = [position for position, message in enumerate(trace.messages) if message.origin == "user"]
        self._cuts = [compaction.position for compaction in trace.compactions]
        self._words = cache(lambda position: Words(trace.messages[position].text[:_SAMPLE]))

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
        return Surroundings(window, own, nearby, language)
