"""Score each candidate: is it a line, of what kind, and how surely does it bind?

The classifiers see its wording, its place and the agent's response, but never a summary: a line that is found because
it survived would make every compaction look better than it was.
"""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Sequence
from math import log1p

import numpy as np

from compaction_audit.core.result import Kind
from compaction_audit.language import Words, analyse
from compaction_audit.scoring.candidates import Candidate
from compaction_audit.scoring.model import KINDS, Reading
from compaction_audit.scoring.offline import tuning
from compaction_audit.scoring.offline.fitted import Array, Classifier, Features, Fitted, logits_of, sigmoid
from compaction_audit.scoring.segment import is_forwarded, is_in_letter

HASHED_SIZE = 4096
_AT_ONCE = 500
"""The features of one candidate take 10 kB."""
_CUES = (
    *("negation", "obligation", "should", "hedge", "exception", "condition", "once", "standing", "permission"),
    *("limit", "choice", "opinion", "wish", "request", "proposal", "imperative", "errand", "trouble", "chat"),
    *("revoke", "done", "work_habit", "pronoun", "we", "me", "you", "reason", "letter", "rethink", "rest_stays"),
)
_OPENING_CUES = ("asking", "imperative", "errand", "negation", "yes", "no", "condition", "pronoun", "me", "we")
_CHANNELS = ("queued", "picked", "answer", "refusal", "command")
TARGETS = ("line", "core", "pasted", "standing", *KINDS)
TEXT_TARGETS = (*TARGETS, "remark", "errand", "lifting", "revokes")


def describe(candidate: Candidate) -> Features:
    """Return the features of a candidate."""
    return {
        **wording(candidate.words),
        **_place(candidate),
        **_signs_of_pasting(candidate),
        **_agent_response(candidate),
    }


def wording(words: Words) -> Features:
    """Return the features that the words alone give."""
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


def _signs_of_pasting(candidate: Candidate) -> Features:
    """Return how far the candidate's paragraph looks like somebody else's text: how it is introduced, and its style."""
    turn, piece = candidate.turn, candidate.segment
    text = turn.message.text
    near = turn.segments[max(candidate.index - 8, 0) : candidate.index + 9]
    paragraph = [other for other in near if other.paragraph == piece.paragraph]
    colon = max(text.rfind(mark, max(piece.start - 1500, 0), piece.end) for mark in (":\n", ": "))
    lead_in = analyse(text[max(colon - 120, 0) : colon].rpartition("\n")[2] if colon > 0 else "")
    opening = analyse(turn.segments[0].text)
    is_formal = [other.text[:1].isupper() and other.text[-1:] in ".!" for other in paragraph]
    is_last = piece.paragraph == turn.segments[-1].paragraph
    return {
        "after_colon": float(0 < colon < piece.start),
        "after_forwarding": float(lead_in.has("forwarding") and colon < piece.start),
        "forwarded": float(is_forwarded(text, piece)),
        "opens_forwarding": float(opening.has("forwarding") and piece.paragraph > turn.segments[0].paragraph),
        "whole_quotation": float(piece.text[:1] in "\"“'" and piece.text[-1:] in "\"”'"),
        "holds_quotation": float(piece.text.count('"') + piece.text.count("“") > 0 and len(piece.text) > 60),
        "letter_words": log1p(sum(analyse(other.text).count("letter") for other in paragraph)),
        "formal": float(is_formal[paragraph.index(piece)]),
        "formal_paragraph": sum(is_formal) / len(is_formal),
        "unlike_user": sum(is_formal) / len(is_formal) * (1 - turn.capitalised),
        "paragraph_size": log1p(len(paragraph)),
        "closing_paragraph": float(is_last and piece.paragraph > turn.segments[0].paragraph + 1),
    }


def _is_quoted(candidate: Candidate) -> bool:
    before = candidate.turn.message.text[max(candidate.segment.start - 2000, 0) : candidate.segment.start + 1]
    return before.count('"') % 2 == 1 or before.count("“") > before.count("”")


def _agent_response(candidate: Candidate) -> Features:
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
    """Return the largest share of the candidate's terms that one of the agent's reports of completion names."""
    terms = candidate.words.term_set
    named = max((len(terms & report.term_set) for report in candidate.turn.reports_of_completion), default=0)
    return named / max(len(terms), 1)


def is_plainly_binding(candidate: Candidate) -> bool:
    """Whether the user typed "must" or "we agreed", and neither asks, guesses nor quotes."""
    words, turn = candidate.words, candidate.turn
    is_typed = (
        len(turn.message.text) <= tuning.LONGEST_TYPED_MESSAGE and not _is_quoted(candidate) and '"' not in words.text
    )
    is_guess = words.opens_with("me") or words.opens_with("pronoun") or "?" in words.text
    return words.has("plainly_binding") and is_typed and not is_guess


def hashed_grams(words: Words) -> list[int]:
    """Return the words and word pairs as indexes into a weight vector. Hashing keeps text out of the weights."""
    tokens = ("^", *words.tokens[:40], "?" if "?" in words.text[-3:] else "$")
    grams = {*tokens, *(f"{left} {right}" for left, right in itertools.pairwise(tokens))}
    return sorted({zlib.crc32(gram.encode("utf-8", "replace")) % HASHED_SIZE for gram in grams})


def gram_scores(texts: Sequence[Words], slopes: Array) -> Array:
    """Return the n-gram scores: a row for each text, and a column for each column of `slopes`."""
    rows = [slopes[grams].sum(axis=0) / len(grams) ** 0.5 for grams in map(hashed_grams, texts)]
    return np.array(rows).reshape(len(texts), slopes.shape[1])


def classify(candidates: Sequence[Candidate], scorer: Fitted) -> list[Reading]:
    """Return one reading a candidate."""
    starts = range(0, len(candidates), _AT_ONCE)
    return [reading for start in starts for reading in _classify(candidates[start : start + _AT_ONCE], scorer)]


def _classify(candidates: Sequence[Candidate], scorer: Fitted) -> list[Reading]:
    rows = [describe(candidate) for candidate in candidates]
    add_text_scores(rows, [candidate.words for candidate in candidates], scorer)
    logits = logits_of(scorer.weights, TARGETS, rows)
    bonus = [tuning.FORMAL_RULE_BONUS * is_plainly_binding(candidate) for candidate in candidates]
    own = (1 - sigmoid(logits["pasted"])) * [not is_in_letter(c.turn.message.text, c.segment) for c in candidates]
    scores = {target: sigmoid(logit).tolist() for target, logit in logits.items()}
    scores |= {target: (own * sigmoid(logits[target] + bonus)).tolist() for target in ("line", "core")}
    return [
        Reading(
            scores["line"][number],
            scores["core"][number],
            {kind: scores[kind][number] for kind in KINDS},
            _by_text(row, "revokes"),
            _by_text(row, "lifting"),
            scores["standing"][number],
        )
        for number, row in enumerate(rows)
    ]


def _by_text(row: Features, target: str) -> float:
    return (row[f"grams_{target}"] + row.get(f"meaning_{target}", row[f"grams_{target}"])) / 2


def add_text_scores(rows: Sequence[Features], texts: Sequence[Words], scorer: Fitted) -> None:
    """Add to each row what its words alone say about each target, by n-grams and by embedding."""
    tables = {"grams": gram_scores(texts, scorer.weights["grams"])}
    if scorer.models:
        tables["meaning"] = scorer.models.manner([words.text for words in texts]) @ scorer.weights["meaning"]
    for source, table in tables.items():
        names = [f"{source}_{target}" for target in TEXT_TARGETS]
        for row, scores in zip(rows, (table + scorer.weights[f"{source}.intercepts"]).tolist(), strict=True):
            row.update(zip(names, scores, strict=True))


def guess_kinds(texts: Sequence[Words], scorer: Fitted) -> list[Kind]:
    """Return the likeliest kind of each pinned line. It may stand nowhere in the log, so only its words count."""
    rows = [wording(words) for words in texts]
    scores = {kind: Classifier(scorer.weights, f"worded_{kind}").logit(rows) for kind in KINDS}
    return [max(KINDS, key=lambda kind: scores[kind][row]) for row in range(len(rows))]
