"""What had been said before a compaction: all that a summary could truthfully draw on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from compaction_audit.core.trace import Compaction, ContextText, Trace
from compaction_audit.language import Words, analyse, lexicon_for, term_set_of
from compaction_audit.scoring.answers import last_question, resolve
from compaction_audit.scoring.model import Judgement, TrackedLine
from compaction_audit.scoring.segment import is_forwarded, segment

_MOST_SENTENCES = 150
_MOST_OF_A_MESSAGE = 20
_SAMPLE = 4000
_ANSWER_SAMPLE = 100


@dataclass(frozen=True)
class Question:
    """Something that the agent asked or proposed."""

    words: Words
    is_approved: bool
    """The user's next message says yes, or picks one of its options."""


class Sources:
    """What was said so far, by whom."""

    def __init__(self, trace: Trace, has_instructions: bool) -> None:
        self.user_terms: set[str] = set()
        self.other_terms: set[str] = set()
        self.pasted_terms: set[str] = set()
        self.sentences: list[Words] = []
        """The user's lines and latest sentences, and their answers with the questions."""
        self.questions: list[Question] = []
        self.language = "any"
        self.may_be_incomplete = bool(trace.unlogged_instructions) and not has_instructions
        """A rule may come from a file that the log does not show."""
        self.revoked: list[TrackedLine] = []
        """The lines that the user has taken back, which a summary must not state as if they held."""
        self.judgements: Sequence[Judgement] = ()
        """What became of the live lines. A passage that carries one of them is not invented."""
        self._trace = trace
        self._position = 0
        self._asked = ""
        self._recent: list[Words] = []
        self._loaded: dict[str, list[frozenset[str]]] = {}

    def advance(self, compaction: Compaction, lines: Sequence[TrackedLine], texts: Sequence[ContextText]) -> None:
        """Take in the messages up to the next compaction."""
        self.revoked = [
            line
            for line in lines
            if line.retirement and line.retirement.is_revoked and line.retirement.position < compaction.position
        ]
        others = []
        for position in range(self._position, compaction.position):
            message = self._trace.messages[position]
            if message.origin == "user":
                self._hear(position)
            elif message.origin in ("instructions", "reinjected", "plan") or message.role == "system":
                self.user_terms.update(term_set_of(message.text))
            elif message.role != "tool" and message.text.strip():
                others.append(message.text[:_SAMPLE])
                if message.role == "assistant":
                    self._close_question(is_approved=False)
                    self._asked = message.text
        self._close_question(is_approved=False)
        self.other_terms.update(term_set_of(" ".join(others)))
        self._position = compaction.position
        for text in texts:
            if text.where in ("system", "instructions") and text.text not in self._loaded:
                self._loaded[text.text] = [term_set_of(row) for row in text.text.splitlines()]
                self.user_terms.update(term_set_of(text.text))
        self._recent, self.questions = self._recent[-_MOST_SENTENCES:], self.questions[-_MOST_SENTENCES:]
        scored = [line.scored_words for line in lines[-_MOST_SENTENCES:]]
        self.user_terms.update(term for words in scored for term in words.terms)
        self.sentences = list({words.text: words for words in (*scored, *self._recent) if words.terms}.values())
        self.language = lexicon_for([token for words in self.sentences[-20:] for token in words.tokens]).name

    def loaded_share(self, terms: frozenset[str]) -> float:
        """Return the largest share of the terms that one row of an instruction file or system prompt has."""
        shared = (len(terms & row) for rows in self._loaded.values() for row in rows)
        return max(shared, default=0) / max(len(terms), 1)

    def _hear(self, position: int) -> None:
        message = self._trace.messages[position]
        pieces = segment(message.text[:_SAMPLE])[0]
        pasted = [piece for piece in pieces if is_forwarded(message.text, piece)]
        own = [piece for piece in pieces if piece not in pasted]
        self.pasted_terms.update(term_set_of(" ".join(piece.text for piece in pasted)))
        said = " ".join(piece.text for piece in own) if pasted else message.text
        self.user_terms.update(term_set_of(f"{message.answers or ''} {said}"))
        self._recent += [analyse(piece.text) for piece in own[:_MOST_OF_A_MESSAGE]]
        if own and (question := last_question(message.answers or self._asked)):
            reply, answer = analyse(own[0].text), resolve(own[0].text, message, self._asked, own[0].mark)
            has_chosen = answer is not None and answer.scored is not None and answer.choice != answer.question
            scored = answer.scored if answer and has_chosen else None
            self._recent.append(analyse(scored or f"{question} → {reply.text[:_ANSWER_SAMPLE]}"))
            opens_yes = reply.opens_with("yes", 2) or reply.opens_with("go_ahead") or reply.opens_with("permission", 2)
            is_approved = has_chosen or (opens_yes and not reply.opens_with("negation", 3))
            if is_approved:
                self.user_terms.update(term_set_of(scored or question))
            self._close_question(is_approved=is_approved)

    def _close_question(self, *, is_approved: bool) -> None:
        if "?" in self._asked[-_SAMPLE:] and (question := last_question(self._asked)):
            self.questions.append(Question(analyse(question), is_approved))
        self._asked = ""
