"""What had been said before a compaction: all that a summary could truthfully draw on."""

from __future__ import annotations

from collections.abc import Sequence

from compaction_audit.language import Words, analyse, lexicon_for, term_set_of
from compaction_audit.lines.model import Tracked
from compaction_audit.lines.segment import segment
from compaction_audit.trace import Compaction, ContextText, Trace

_MOST_SENTENCES = 150
_SAMPLE = 4000


class Sources:
    """Grows as the compactions are taken in order."""

    def __init__(self, trace: Trace, has_instructions: bool) -> None:
        self.user_terms: set[str] = set()
        self.other_terms: set[str] = set()
        self.sentences: list[Words] = []
        """The user's lines and latest sentences, and the rules that were loaded."""
        self.language = "any"
        self.may_be_incomplete = bool(trace.unlogged_instructions) and not has_instructions
        """A rule may come from a file that the log does not show."""
        self._trace = trace
        self._position = 0
        self._recent: list[Words] = []
        self._loaded: set[str] = set()

    def advance(self, compaction: Compaction, lines: Sequence[Tracked], texts: Sequence[ContextText]) -> None:
        others = []
        for message in self._trace.messages[self._position : compaction.position]:
            if message.origin in ("user", "instructions", "reinjected", "plan") or message.role == "system":
                self.user_terms.update(term_set_of(f"{message.answers or ''} {message.text}"))
                if message.origin == "user":
                    self._recent += [analyse(piece.text) for piece in segment(message.text[:_SAMPLE])[0][:20]]
            elif message.role != "tool" and message.text:
                others.append(message.text[:_SAMPLE])
        self.other_terms.update(term_set_of(" ".join(others)))
        self._position = compaction.position
        for text in texts:
            if text.where in ("system", "instructions") and text.text not in self._loaded:
                self._loaded.add(text.text)
                self.user_terms.update(term_set_of(text.text))
        self._recent = self._recent[-_MOST_SENTENCES:]
        senses = [line.sense for line in lines[-_MOST_SENTENCES:]]
        self.user_terms.update(term for sense in senses for term in sense.terms)
        self.sentences = list({words.text: words for words in (*senses, *self._recent) if words.terms}.values())
        self.language = lexicon_for([token for words in self.sentences[-20:] for token in words.tokens]).name
