"""What the classifiers of lines see: a candidate's wording, its place, and how the agent took it.

Nothing here looks at a summary. A line that is found because it survived would make every compaction look better
than it was.
"""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Sequence
from math import log1p

import numpy as np

from compaction_audit.language import Words, analyse
from compaction_audit.lines.candidates import Candidate
from compaction_audit.models.fitted import Array, Features

HASHED_SIZE = 4096
_LONGEST_TYPED = 1000
_CUES = (
    *("negation", "obligation", "should", "hedge", "exception", "condition", "once", "standing", "permission"),
    *("limit", "choice", "opinion", "wish", "request", "proposal", "imperative", "errand", "trouble", "chat"),
    *("revoke", "done", "work_habit", "pronoun", "we", "me", "you", "reason"),
)
_OPENING_CUES = ("asking", "imperative", "errand", "negation", "yes", "no", "condition", "pronoun", "me", "we")
_CHANNELS = ("queued", "picked", "answer", "refusal", "command")


def describe(candidate: Candidate) -> Features:
    return {**wording(candidate.words), **_place(candidate), **_reception(candidate)}


def wording(words: Words) -> Features:
    text, cues = words.text, words.cues
    return {
        **{cue: float(cue in cues) for cue in _CUES},
        **{f"opens_{cue}": float(words.opens_with(cue)) for cue in _OPENING_CUES},
        "tokens": log1p(len(words.tokens)),
        "terms": log1p(len(words.terms)),
        "content_share": len(words.terms) / max(len(words.tokens), 1),
        "question": float("?" in text[-3:]),
        "exclaims": float(text.endswith("!") or (text.isupper() and len(text) > 5)),
        "introduces": float(text.endswith(":")),
        "digits": float(any(character.isdigit() for character in text)),
        "names": float(bool(words.names)),
        "link": float("://" in text),
        "slash_command": float(text.startswith("/")),
        "capital": float(text[:1].isupper()),
        "markup": float("**" in text),
        "small_talk": float(words.is_only("yes", "no", "chat", "filler", "request", "errand", "joiner", "pronoun")),
    }


def _place(candidate: Candidate) -> Features:
    turn, piece, answer = candidate.turn, candidate.segment, candidate.answer
    lead_in = analyse(piece.lead_in)
    return {
        **{f"by_{channel}": float(turn.message.channel == channel) for channel in _CHANNELS},
        "instruction": float(candidate.is_instruction),
        "first_turn": float(turn.number == 0),
        "turn": log1p(min(turn.number, 30)),
        "last_turn": float(turn.later_turns == 0),
        "later_turns": log1p(min(turn.later_turns, 30)),
        "siblings": log1p(len(turn.segments)),
        "index": log1p(candidate.index),
        "from_end": log1p(len(turn.segments) - 1 - candidate.index),
        "paragraphs_inside": log1p(min(piece.paragraph, turn.segments[-1].paragraph - piece.paragraph)),
        "message_length": log1p(min(len(turn.message.text), 10_000)),
        "pasted_share": turn.pasted_share,
        "in_quotes": float(_is_quoted(candidate)),
        "list_item": float(bool(piece.mark)),
        "under_rules": float(lead_in.lexicon.heading_kind(lead_in.tokens) == "rules" or lead_in.has("obligation")),
        "heading": float(piece.is_heading),
        "clause": float(piece.is_clause),
        "answers": float(answer is not None),
        "chooses": float(answer is not None and answer.choice not in ("", answer.question)),
        "confirms": float(answer is not None and answer.choice == answer.question),
    }


def _is_quoted(candidate: Candidate) -> bool:
    before = candidate.turn.message.text[max(candidate.segment.start - 2000, 0) : candidate.segment.start + 1]
    return before.count('"') % 2 == 1 or before.count("“") > before.count("”")


def _reception(candidate: Candidate) -> Features:
    turn, terms = candidate.turn, candidate.words.term_set
    size = max(len(terms), 1)
    asked = turn.asked[-300:]
    return {
        "was_asked": float("?" in asked),
        "was_offered": float(" or " in asked or " of " in asked[-80:]),
        "echoes_agent": len(terms & turn.asked_terms) / size,
        "tool_calls": log1p(turn.tool_calls),
        "unanswered": float(not turn.replies),
        "noted": float(turn.first_reply.has("noted")),
        "agent_agrees": float(turn.first_reply.opens_with("yes") or turn.first_reply.opens_with("chat")),
        "agent_asks_back": float(turn.replies[-1].text.rstrip().endswith("?")) if turn.replies else 0.0,
        "in_first_reply": len(terms & turn.first_reply.term_set) / size,
        "in_last_reply": len(terms & turn.last_reply.term_set) / size,
        "agent_done": float(bool(turn.reports_of_completion)),
        "reported_done": reported_done(candidate),
        "in_closing": len(terms & turn.closing) / size,
    }


def reported_done(candidate: Candidate) -> float:
    """The largest share of the candidate's terms that one of the agent's reports of completion names."""
    terms = candidate.words.term_set
    named = max((len(terms & report.term_set) for report in candidate.turn.reports_of_completion), default=0)
    return named / max(len(terms), 1)


def is_plainly_binding(candidate: Candidate) -> bool:
    """The user typed "must" or "we agreed", and neither asks, guesses nor quotes."""
    words, turn = candidate.words, candidate.turn
    is_typed = len(turn.message.text) <= _LONGEST_TYPED and not _is_quoted(candidate) and '"' not in words.text
    is_guess = words.opens_with("me") or words.opens_with("pronoun") or "?" in words.text
    return words.has("plainly_binding") and is_typed and not is_guess


def hashed_grams(words: Words) -> list[int]:
    """Words and word pairs as indexes into a weight vector, which so holds no text."""
    tokens = ("^", *words.tokens[:40], "?" if "?" in words.text[-3:] else "$")
    grams = {*tokens, *(f"{left} {right}" for left, right in itertools.pairwise(tokens))}
    return sorted({zlib.crc32(gram.encode("utf-8", "replace")) % HASHED_SIZE for gram in grams})


def gram_scores(texts: Sequence[Words], slopes: Array) -> Array:
    """One row a text, one column a column of `slopes`."""
    rows = [slopes[grams].sum(axis=0) / len(grams) ** 0.5 for grams in map(hashed_grams, texts)]
    return np.array(rows).reshape(len(texts), slopes.shape[1])
