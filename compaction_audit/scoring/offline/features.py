"""The features of a line and its closest passages, as the models for verdicts and alarms see them."""

from __future__ import annotations

import re
from itertools import pairwise
from math import log1p

import numpy as np
from rapidfuzz import fuzz

from compaction_audit.language import Words, analyse
from compaction_audit.language.lexicon import pattern
from compaction_audit.scoring.context import Context
from compaction_audit.scoring.offline import tuning
from compaction_audit.scoring.offline.changes import changes
from compaction_audit.scoring.offline.engines.semantic import RELATIONS
from compaction_audit.scoring.offline.fitted import Features, log_odds
from compaction_audit.scoring.offline.match import Match

_SECTIONS = ("quotes", "draft", "open", "done", "rules", "decisions", "goal", "files", "code")
_CLAUSE_BREAK = re.compile(rf"[,;:()\n]|\. | - | — | {pattern('and', 'but')} ")


def describe(match: Match, with_models: bool) -> Features:
    """Return every feature of a match. Those of meaning need the pretrained models."""
    features = {**_line(match), **_presence(match), **changes(match.line, match.passage, match.around())}
    return features | _meaning(match) if with_models else features


def _line(match: Match) -> Features:
    line, context = match.line, match.context
    sense, answer = line.scored_words, line.answer
    return {
        "terms": log1p(len(sense.term_set)),
        "is_task": line.reading.kinds["task"],
        "is_constraint": line.reading.kinds["constraint"],
        "is_resolved": float(sense.text != line.text and answer is not None),
        "is_question": float("?" in line.text[-3:]),
        "is_tentative": float(line.words.has("opinion") or line.words.has("proposal")),
        "is_ban": float(sense.has("negation")),
        "foreign": float(context.is_foreign(line.language)),
        "long_context": context.length,
        "has_quotes": float(context.has_quotes),
        **_surroundings(match),
    }


def _surroundings(match: Match) -> Features:
    """Return how much of the talk around the line the summary recalls. That says something only of a long summary."""
    around, context = match.line.surroundings, match.context
    nearby = [_recalled(words, context) for words in around.nearby if len(words.terms) >= 3]
    own = _recalled(around.message, context) if around.message else 0.5
    return {
        "older": context.length * (context.compaction - around.window > 1),
        "message_recalled": context.length * (own - 0.5),
        "nearby_recalled": context.length * (sum(nearby) / len(nearby) - 0.5 if nearby else 0),
    }


def _recalled(words: Words, context: Context) -> float:
    """Return the largest share of `words` that one passage holds."""
    return next((share for _, share in context.rank(words, 1)), 0.0)


def _presence(match: Match) -> Features:
    line, context, passage = match.line, match.context, match.passage
    sense, terms = line.scored_words, line.scored_words.terms
    passages = [context.passages[hit.index].words for hit in match.hits]
    by_words = max(match.hits, key=lambda hit: hit.coverage)
    nearby = {
        term for index in context.neighbours(by_words.index, 2) for term in context.passages[index].words.term_set
    }
    few = set().union(*(words.term_set for words in passages[:3]))
    clauses = [words.terms for part in _CLAUSE_BREAK.split(sense.text) if len((words := analyse(part)).terms) >= 2]
    clause_shares = [context.coverage(clause, few) for clause in clauses or [terms]]
    pairs = list(pairwise(terms))
    choice = analyse(line.answer.choice).terms if line.answer and line.answer.choice else terms
    own_words = [passages[0].flat, *(context.passages[index].words.flat for index, _ in context.rank(line.words, 2))]
    return {
        **{f"in_{section}": float(passage.section == section) for section in _SECTIONS},
        "in_summary": float(context.is_summary(match.hits[0].index)),
        "covered_first": match.hits[0].coverage,
        "covered_best": by_words.coverage,
        "covered_nearby": context.coverage(terms, nearby),
        "covered_few": context.coverage(terms, few),
        "covered_all": context.coverage(terms, context.postings),
        "covered_count": log1p(len(sense.term_set & context.passages[by_words.index].words.term_set)),
        "absent_count": log1p(len(sense.term_set - context.postings.keys())),
        "covered_pairs": sum(pair in context.pairs for pair in pairs) / len(pairs) if pairs else by_words.coverage,
        "covered_choice": context.coverage(choice, few),
        "covered_own_words": context.coverage(line.words.terms, few),
        "worst_clause": min(clause_shares),
        "best_clause": max(clause_shares),
        "precision": len(sense.term_set & passage.words.term_set) / max(len(passage.words.term_set), 1),
        "passage_terms": log1p(len(passage.words.terms)),
        "near_quote": max(_quoted_share(line.words.flat, flat) for flat in own_words),
        "quote_opening": float(
            len(line.words.tokens) > 5 and any(_opening(line.words.tokens) in flat for flat in own_words)
        ),
        "quoted": float(bool(context.holding(line.words))),
        "attributed": float(passage.words.has("attribution")),
    }


def _quoted_share(line: str, passage: str) -> float:
    return (
        fuzz.partial_ratio(line[:200], passage) if len(passage) >= len(line[:200]) else fuzz.ratio(line, passage)
    ) / 100


def _opening(tokens: tuple[str, ...]) -> str:
    return f" {' '.join(tokens[:4])} "


def _meaning(match: Match) -> Features:
    first = match.hits[0]
    relations = np.array([hit.relation for hit in match.hits if hit.relation is not None])
    joint = relations[0] if match.joint_relation is None else match.joint_relation
    in_first, in_any = match.word_similarities if match.word_similarities.size else np.zeros((2, 1))
    added = match.added_similarities if match.added_similarities.size else np.zeros(1)
    similarities = sorted((hit.similarity for hit in match.hits), reverse=True)
    return {
        **{f"first_{name}": log_odds(share) for name, share in zip(RELATIONS, relations[0], strict=True)},
        **{f"joint_{name}": log_odds(share) for name, share in zip(RELATIONS, joint, strict=True)},
        "most_kept": log_odds(max(relations[:, 0].max(), joint[0])),
        "most_altered": log_odds(relations[:, 2].max()),
        "second_present": log_odds(1 - relations[1, 3]) if len(relations) > 1 else 0.0,
        "similarity": first.similarity,
        "best_similarity": similarities[0],
        "third_similarity": similarities[:3][-1],
        "similarity_margin": similarities[0] - match.typical_similarity,
        "word_mean": float(in_first.mean()),
        "word_worst": float(in_first.min()),
        "word_mean_any": float(in_any.mean()),
        "word_worst_any": float(in_any.min()),
        "words_close": float((in_any >= tuning.CLOSE_WORD).mean()),
        "words_added": float((added < tuning.CLOSE_WORD).mean()),
    }
