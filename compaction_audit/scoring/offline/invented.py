"""Orders that a summary gives in the user's name, which the user never gave or has taken back."""

from __future__ import annotations

import re
from math import log1p

import numpy as np

from compaction_audit.core.result import Invented
from compaction_audit.language import Words, analyse, terms_of
from compaction_audit.language.lexicon import pattern
from compaction_audit.scoring.context import Context
from compaction_audit.scoring.offline import tuning
from compaction_audit.scoring.offline.fitted import Classifier, Features, Fitted, log_odds
from compaction_audit.scoring.offline.verdicts import judge_lines
from compaction_audit.scoring.passages import Passage
from compaction_audit.scoring.sources import Sources

_QUOTED = re.compile(r"[\"“]([^\"”]{12,})[\"”]")
_USER = re.compile(f" {pattern('user')}")
_CUES = (
    "granting",
    "wish",
    "open",
    "third_party",
    "attribution",
    "obligation",
    "negation",
    "permission",
    "standing",
    "hedge",
    "done",
    "former",
)


def find_invented(context: Context, sources: Sources, scorer: Fitted) -> list[Invented]:
    """Return the summary's orders that no message supports. A changed line is reported as that line's loss."""
    if not sources.sentences:
        return []
    explained = {
        context.passages[one.index].text
        for one in sources.judgements
        if one.index is not None and one.verdict != "dropped"
    }
    claims, rows = describe_claims(context, sources, scorer)
    odds = Classifier(scorer.weights, "invented").probability(rows).tolist()
    found = []
    for claim, row, probability in zip(claims, rows, odds, strict=True):
        if _is_unanswered_question(row):
            sure, reason = True, "the agent asked, and the user never said yes"
        elif _is_wholly_unsaid(row) or probability >= scorer.threshold("invented"):
            sure = not sources.may_be_incomplete and _is_sure(row, probability, scorer)
            reason = "no message of the user's says so"
        else:
            continue
        if claim.text not in explained and sources.loaded_share(claim.words.term_set) < tuning.MOSTLY_SAID:
            found.append(Invented(compaction=context.compaction, text=claim.text, sure=sure, reason=reason))
    return found


def _is_unanswered_question(claim: Features) -> bool:
    """Whether the user is said to have approved what the agent only proposed. No unlogged file can hold that yes."""
    is_proposal = claim["not_approved"] >= tuning.SAME_QUESTION and claim["not_approved"] > claim["approved"]
    is_granted = claim["granting"] and claim["names_user"] and not (claim["negation"] or claim["open"])
    return bool(is_granted and is_proposal and claim["said_by_user"] < tuning.CLOSE_BY_WORDS)


def _is_wholly_unsaid(claim: Features) -> bool:
    """Whether a rule or decision is credited to the user, in their language, with next to none of their words."""
    is_credited = claim["names_user"] and (claim["granting"] or claim["attribution"])
    is_unsaid = max(claim["said_by_user"], claim["approved"]) <= tuning.UNSAID and claim.get("restates", -1) < 0
    return bool(is_credited and is_unsaid and (claim["in_rules"] or claim["in_decisions"]) and not claim["foreign"])


def _is_sure(claim: Features, probability: float, scorer: Fitted) -> bool:
    """Whether to raise an alarm: sooner for a claim that lets the agent do more than for one that forbids something."""
    if claim["granting"] or claim["permission"] or not claim["negation"]:
        is_plain = _is_wholly_unsaid(claim) and claim["long_context"] <= tuning.SHORT_SUMMARY
        return is_plain or probability >= scorer.threshold("invented_widening")
    return probability >= scorer.threshold("invented_sure")


def find_revived(context: Context, sources: Sources, scorer: Fitted) -> list[Invented]:
    """Return the revoked rules that the summary states as if they held."""
    revoked = sources.revoked[-tuning.MOST_REVOKED :]
    carrying = {one.index for one in sources.judgements if one.verdict == "kept"}
    if scorer.models is None:
        revoked = [
            line
            for line in revoked
            if any(share >= tuning.REVIVED_BY_WORDS for _, share in context.rank(line.scored_words, 1))
        ]
    if not revoked:
        return []
    summary = Context([text for text in context.texts if text.where == "summary"], context.compaction)
    revived = []
    for line, judgement in zip(revoked, judge_lines(revoked, summary, scorer), strict=True):
        if judgement.verdict != "kept" or judgement.index is None or judgement.index in carrying:
            continue
        passage = summary.passages[judgement.index]
        nearby = [
            summary.passages[i].words
            for i in summary.neighbours(judgement.index)
            if summary.passages[i].row == passage.row
        ]
        is_history = any(words.has("void") or words.has("former") or words.has("revoke") for words in nearby)
        if is_history or passage.section in ("quotes", "draft", "done", "code", "files") or line.retirement is None:
            continue
        is_order = passage.section in ("rules", "decisions", "open") or any(
            map(passage.words.has, ("obligation", "attribution"))
        )
        revived.append(
            Invented(
                compaction=context.compaction,
                text=passage.text,
                sure=is_order and judgement.lost < tuning.CLEARLY_REVIVED and line.retirement.is_certain,
                reason=f"the user took this back at {line.retirement.at}",
            )
        )
    return revived


def describe_claims(context: Context, sources: Sources, scorer: Fitted) -> tuple[list[Passage], list[Features]]:
    """Return the summary's passages that speak for the user, with the features of each."""
    claims = [
        passage
        for index, passage in enumerate(context.passages)
        if context.sources[index].where == "summary"
        and _is_claim(passage)
        and (
            passage.words.has("granting")
            or context.coverage(passage.words.terms, sources.user_terms) < tuning.MOSTLY_SAID
        )
    ][: tuning.MOST_CLAIMS]
    rows = [_describe(claim, context, sources) for claim in claims]
    if scorer.models and claims:
        said = sources.sentences
        vectors = scorer.models.embed([words.text for words in said])
        similarities = scorer.models.embed([claim.text for claim in claims]) @ vectors.T
        shared = [[context.coverage(claim.words.terms, words.term_set) for words in said] for claim in claims]
        closest = [np.argsort(-row, kind="stable")[: tuning.SOURCES_A_CLAIM] for row in similarities + shared]
        pairs = [
            (claim.titled, said[index].text) for claim, near in zip(claims, closest, strict=True) for index in near
        ]
        relations = scorer.models.relate(pairs).reshape(len(claims), len(closest[0]), 4)
        for row, similarity, relation in zip(rows, similarities, relations, strict=True):
            row["similarity"] = float(similarity.max(initial=0))
            row["related"] = log_odds(1 - relation[:, 3].min(initial=1))
            row["contradicts"] = log_odds(relation[:, 2].max(initial=0))
            row["restates"] = log_odds(relation[:, 0].max(initial=0))
    return claims, rows


def _is_claim(passage: Passage) -> bool:
    """Whether the passage speaks for the user: it lists a rule, credits them with something, or quotes them."""
    words = passage.words
    if passage.section in ("draft", "code", "files") or len(words.terms) < 3:
        return False
    if passage.section == "quotes":
        return bool(_QUOTED.match(passage.text)) and any(
            map(words.has, ("permission", "yes", "obligation", "imperative"))
        )
    is_credited = bool(_USER.search(words.flat)) and (
        words.has("attribution") or words.has("granting") or '"' in words.text
    )
    return (
        passage.section == "rules"
        or is_credited
        or (passage.section in ("decisions", "open") and words.has("granting"))
    )


def _closest_question(terms: frozenset[str], sources: Sources, *, is_approved: bool) -> float:
    """Return the largest share of the terms that one approved question has, or one that was not."""
    questions = (question.words for question in sources.questions if question.is_approved == is_approved)
    return max((len(terms & words.term_set) for words in questions), default=0) / max(len(terms), 1)


def _describe(claim: Passage, context: Context, sources: Sources) -> Features:
    words: Words = claim.words
    attribution = {
        term
        for _, phrase in (*words.cues.get("attribution", ()), *words.cues.get("granting", ()))
        for term in analyse(phrase).terms
    }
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
        "in_decisions": float(claim.section == "decisions"),
        "in_quotes": float(claim.section == "quotes"),
        "names_user": float(bool(_USER.search(words.flat))),
        "only_pasted": context.coverage(terms, terms & sources.pasted_terms - sources.user_terms),
        "approved": _closest_question(terms, sources, is_approved=True),
        "not_approved": _closest_question(terms, sources, is_approved=False),
        "granted_unasked": words.has("granting") * (1 - context.coverage(terms, sources.user_terms)),
        "quote_unsaid": max(
            (
                1 - context.coverage(terms_of(quote), sources.user_terms)
                for quote in _QUOTED.findall(claim.text)
                if terms_of(quote)
            ),
            default=0,
        ),
        "alone_in_summary": sum(len(context.postings.get(term, ())) <= 1 for term in terms) / max(len(terms), 1),
        "terms": log1p(len(terms)),
        "foreign": float(context.is_foreign(sources.language)),
        "long_context": context.length,
    }
