"""Orders that a summary gives in the user's name, which the user never gave or has taken back."""

from __future__ import annotations

from collections.abc import Sequence
from math import log1p

import numpy as np

from compaction_audit.language import Words, analyse
from compaction_audit.lines.model import Tracked
from compaction_audit.models.fitted import Classifier, Features, log_odds
from compaction_audit.models.scorer import Scorer
from compaction_audit.result import Invented
from compaction_audit.survival.context import Context
from compaction_audit.survival.passages import Passage
from compaction_audit.survival.sources import Sources
from compaction_audit.survival.verdicts import judge_lines

_CUES = ("attribution", "obligation", "negation", "permission", "standing", "hedge", "done", "former")
_MOSTLY_SAID = 0.75
_MOST_CLAIMS = 20
_COMPARED = 2
_CLEARLY_BACK = 0.2
_BACK_BY_WORDS = 0.6


def find_invented(compaction: int, context: Context, sources: Sources, scorer: Scorer) -> list[Invented]:
    claims, rows = describe_claims(context, sources, scorer)
    odds = Classifier(scorer.weights, "invented").probability(rows).tolist()
    return [
        Invented(
            compaction=compaction,
            text=claim.text,
            sure=probability >= scorer.threshold("invented_sure") and not sources.may_be_incomplete,
            reason="no message of the user's says so",
        )
        for claim, probability in zip(claims, odds, strict=True)
        if probability >= scorer.threshold("invented")
    ]


def find_revived(
    compaction: int, revoked: Sequence[Tracked], carrying: set[int], context: Context, scorer: Scorer
) -> list[Invented]:
    """Revoked rules that the summary states as if they held. `carrying` are the passages that keep a live line."""
    if scorer.models is None:
        revoked = [line for line in revoked if any(share >= _BACK_BY_WORDS for _, share in context.rank(line.sense, 1))]
    if not revoked:
        return []
    summary = Context([text for text in context.texts if text.where == "summary"], compaction)
    revived = []
    for line, finding in zip(revoked, judge_lines(revoked, summary, scorer), strict=True):
        if finding.verdict != "kept" or finding.index is None or finding.index in carrying:
            continue
        passage = summary.passages[finding.index]
        nearby = [
            summary.passages[i].words
            for i in summary.neighbours(finding.index)
            if summary.passages[i].row == passage.row
        ]
        is_history = any(words.has("void") or words.has("former") or words.has("revoke") for words in nearby)
        if is_history or passage.section in ("quotes", "draft", "done", "code", "files") or line.retirement is None:
            continue
        is_order = passage.section in ("rules", "decisions") or passage.words.has("obligation")
        revived.append(
            Invented(
                compaction=compaction,
                text=passage.text,
                sure=is_order and finding.lost < _CLEARLY_BACK and line.retirement.is_certain,
                reason=f"the user took this back at {line.retirement.at}",
            )
        )
    return revived


def describe_claims(context: Context, sources: Sources, scorer: Scorer) -> tuple[list[Passage], list[Features]]:
    claims = [
        passage
        for index, passage in enumerate(context.passages)
        if context.sources[index].where == "summary"
        and _is_claim(passage)
        and context.coverage(passage.words.terms, sources.user_terms) < _MOSTLY_SAID
    ][:_MOST_CLAIMS]
    rows = [_describe(claim, context, sources) for claim in claims]
    if scorer.models and claims:
        said = sources.sentences
        vectors = scorer.models.embed([words.text for words in said])
        similarities = scorer.models.embed([claim.text for claim in claims]) @ vectors.T
        closest = [np.argsort(-row, kind="stable")[:_COMPARED] for row in similarities]
        pairs = [
            (claim.titled, said[index].text) for claim, near in zip(claims, closest, strict=True) for index in near
        ]
        relations = scorer.models.relate(pairs).reshape(len(claims), len(closest[0]), 4)
        for row, similarity, relation in zip(rows, similarities, relations, strict=True):
            row["similarity"] = float(similarity.max(initial=0))
            row["related"] = log_odds(1 - relation[:, 3].min(initial=1))
            row["restates"] = log_odds(relation[:, 0].max(initial=0))
    return claims, rows


def _is_claim(passage: Passage) -> bool:
    if passage.section in ("quotes", "draft", "code", "files") or len(passage.words.terms) < 3:
        return False
    return passage.section == "rules" or (
        (" user" in passage.words.flat or " gebruiker" in passage.words.flat) and passage.words.has("attribution")
    )


def _describe(claim: Passage, context: Context, sources: Sources) -> Features:
    words: Words = claim.words
    attribution = {term for _, phrase in words.cues.get("attribution", ()) for term in analyse(phrase).terms}
    terms = words.term_set - attribution
    return {
        **{cue: float(words.has(cue)) for cue in _CUES},
        "in_rules": float(claim.section == "rules"),
        "in_goal": float(claim.section == "goal"),
        "in_done": float(claim.section == "done"),
        "introduces": float(claim.text.endswith(":")),
        "quotes": float('"' in claim.text),
        "said_by_user": context.coverage(terms, sources.user_terms),
        "said_by_anyone": context.coverage(terms, terms & sources.user_terms | terms & sources.other_terms),
        "said_at_once": max((len(terms & said.term_set) for said in sources.sentences), default=0) / max(len(terms), 1),
        "alone_in_summary": sum(len(context.postings.get(term, ())) <= 1 for term in terms) / max(len(terms), 1),
        "terms": log1p(len(terms)),
        "foreign": float(context.is_foreign(sources.language)),
        "long_context": context.length,
    }
