"""Judge lines against one context: first whether a line is still there, then how it changed."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from compaction_audit.language import Words, analyse
from compaction_audit.language.lexicon import is_word, other_language
from compaction_audit.scoring.context import Context
from compaction_audit.scoring.model import Judgement, TrackedLine
from compaction_audit.scoring.offline import tuning
from compaction_audit.scoring.offline.changes import missing_part, plain_change
from compaction_audit.scoring.offline.features import describe
from compaction_audit.scoring.offline.fitted import Classifier, Features, Fitted, sigmoid
from compaction_audit.scoring.offline.force import contradictions, judge_quotes, no_words_for
from compaction_audit.scoring.offline.match import Match, match_lines
from compaction_audit.scoring.offline.overrides import is_about_something_else, judge_absent, override
from compaction_audit.scoring.pins import check_exact_strings
from compaction_audit.scoring.segment import rule_parts

_OTHER_LANGUAGE = "the summary is in another language, which needs the default scorer"


def judge_lines(lines: Sequence[TrackedLine], context: Context, scorer: Fitted) -> list[Judgement]:
    """Return one judgement a line."""
    judgements = judge_quotes(lines, context, scorer)
    quoting = {judgement.index for judgement in judgements.values() if judgement.index is not None}
    paraphrased = [line for line in lines if id(line) not in judgements]
    judgements |= _judge_paraphrases(paraphrased, context, scorer, quoting)
    judgements |= _missing_parts(
        [line for line in paraphrased if judgements[id(line)].verdict == "kept"], context, scorer
    )
    for line in paraphrased:
        if reason := _why_unreadable(line, judgements[id(line)], context, scorer):
            judgements[id(line)] = Judgement("unknown", 0.5, reason=reason)
    judgements |= contradictions([(line, judgements[id(line)]) for line in lines], context, scorer)
    _mark_risks([(line, judgements[id(line)]) for line in lines], context, scorer)
    return [check_exact_strings(line, judgements[id(line)], context) for line in lines]


def _judge_paraphrases(
    lines: Sequence[TrackedLine], context: Context, scorer: Fitted, quoting: Collection[int | None] = ()
) -> dict[int, Judgement]:
    """Return, by each line's `id()`, the judgement on its closest passages."""
    matches = match_lines(lines, context, scorer.models, quoting)
    judgements = {id(match.line): judgement for match in matches if (judgement := judge_absent(match, scorer))}
    matches = [match for match in matches if id(match.line) not in judgements]
    rows = [describe(match, scorer.models is not None) for match in matches]
    odds = (Classifier(scorer.weights, name).probability(rows).tolist() for name in ("dropped", "altered"))
    for match, lost, dropped, altered in zip(matches, _loss_probabilities(matches, rows, scorer), *odds, strict=True):
        judgements[id(match.line)] = _decide(match, lost, dropped, altered, scorer)
    return judgements


def _missing_parts(kept: Sequence[TrackedLine], context: Context, scorer: Fitted) -> dict[int, Judgement]:
    """Return `weakened` for each line of several rules of which one is gone, though the line as a whole seems kept."""
    parts = [(line, replace(line, text=part)) for line in kept for part in _rules_lacking_words(line, context)]
    judgements = _judge_paraphrases([part for _, part in parts], context, scorer)
    return {
        id(line): Judgement("weakened", judgement.lost, context.rank(line.words, 1)[0][0], f'missing: "{part.text}"')
        for line, part in parts
        if (judgement := judgements[id(part)]).verdict == "dropped" and judgement.lost >= tuning.PART_IS_GONE
    }


def _rules_lacking_words(line: TrackedLine, context: Context) -> list[str]:
    """Return, of a line of several rules, the stretches of which the context has no word, while it has the rest."""
    words = line.scored_words
    parts = [analyse(part) for part in rule_parts(words.text)] if line.answer is None else []
    has_several = len(parts) >= 2 or all(map(words.has, ("limit", "obligation", "negation")))
    is_run_on = has_several and not re.search(r"[,;:.] ", words.text)
    if sum(map(_is_rule, parts)) < 2 and not (is_run_on and context.retelling < 1):
        return []
    present = {
        term for index, _ in context.rank(words, tuning.MOST_RELATED) for term in context.passages[index].words.term_set
    }
    if len(words.term_set & present) < 2:
        return []
    # Where the rest is paraphrased or translated, some words are missing from every part.
    if not any(context.coverage(part.terms, present) >= tuning.CLOSE_BY_WORDS for part in parts):
        return []
    lacking = [
        part.text
        for part in parts
        if _stands_alone(part) and context.coverage(part.terms, present) <= tuning.TOO_FEW_WORDS
    ]
    for part in parts if is_run_on and not context.is_foreign(line.language) else ():
        lacking += _absent_stretches(part, present)
    return list(dict.fromkeys(lacking))


def _absent_stretches(part: Words, present: Collection[str]) -> Iterator[str]:
    """Yield the runs of words that are gone and may be a rule: those at either end, and those with a rule's cue."""
    runs = groupby(part.text.split(), key=lambda word: analyse(word).term_set.isdisjoint(present))
    stretches = [(is_absent, analyse(" ".join(run))) for is_absent, run in runs]
    for number, (is_absent, words) in enumerate(stretches):
        last = words.tokens[-1] if words.tokens else ""
        is_cut_off = is_word(last, "dangling") or (len(words.terms) < 2 and analyse(last).has("scope"))
        # "Dont use" is the start of a rule whose object is there.
        is_cut_off |= number == 0 and len(stretches) > 1 and len(words.terms) < 2 and words.opens_with("rule_start")
        is_placed = number in (0, len(stretches) - 1) or words.has("obligation")
        if is_absent and is_placed and _stands_alone(words) and not is_cut_off:
            yield words.text


def _stands_alone(words: Words) -> bool:
    is_short_rule = words.has("obligation") or (words.opens_with("negation") and not words.opens_with("reinforcing"))
    return len(words.terms) >= 2 or (bool(words.terms) and is_short_rule)


def _is_rule(words: Words) -> bool:
    return any(map(words.has, ("obligation", "limit"))) or any(
        map(words.opens_with, ("imperative", "errand", "rule_start"))
    )


def _why_unreadable(line: TrackedLine, judgement: Judgement, context: Context, scorer: Fitted) -> str | None:
    """Return why a line that is not quoted cannot be judged, when a language stands in the way."""
    code = context.other_language
    if code is None and (scorer.models is None or judgement.verdict != "kept"):
        code = other_language(line.text, line.words.tokens)
    if code and context.passages and not context.has_failed:
        return no_words_for(code)
    is_translated = scorer.models is None and judgement.verdict != "kept" and context.is_foreign(line.language)
    return _OTHER_LANGUAGE if is_translated else None


def _loss_probabilities(matches: Sequence[Match], rows: Sequence[Features], scorer: Fitted) -> list[float]:
    """Blend two models: one for a short summary, which restates rules, and one for a long one."""
    short, long = (Classifier(scorer.weights, name).logit(rows) for name in ("lost", "lost_in_long"))
    odds: list[float] = sigmoid(short + (long - short) * [_retelling(match) for match in matches]).tolist()
    return odds


def _retelling(match: Match) -> float:
    """Return the weight, from 0 to 1, of the model for long summaries."""
    return match.context.retelling * (tuning.RETOLD_UNDER_RULES if match.passage.section == "rules" else 1)


def _decide(match: Match, lost: float, dropped: float, altered: float, scorer: Fitted) -> Judgement:
    index, around = match.hits[0].index, match.around()
    change = plain_change(match.line, match.passage, around)
    if overridden := override(match, change, lost, scorer):
        return overridden
    # A long summary loses few lines, so there a smaller probability of loss is already worth a look.
    short = scorer.threshold("lost")
    long = scorer.threshold("lost_in_long") + tuning.WITHOUT_QUOTES * (not match.context.has_quotes)
    if lost < short + (long - short) * _retelling(match):
        return Judgement("kept", lost, index)
    if dropped >= 0.5 or (scorer.models and is_about_something_else(match)):
        return Judgement("dropped", lost, index)
    if change and _retelling(match) < 0.5:
        # The model and a change that can be named are two witnesses.
        lost = max(lost, tuning.SEEN_TWICE)
    if (change and change[0] == "altered" and altered >= 0.2) or altered >= 0.5:
        return Judgement("altered", lost, index, change[1] if change and change[0] == "altered" else None)
    reason = change[1] if change and change[0] == "weakened" else missing_part(match.line, around)
    return Judgement("weakened", lost, index, reason)


def _mark_risks(judged: list[tuple[TrackedLine, Judgement]], context: Context, scorer: Fitted) -> None:
    """Mark the kept lines that stand only where the next compaction discards them."""
    doubtful = []
    for line, judgement in judged:
        if judgement.verdict == "kept" and judgement.index is not None and context.is_temporary(judgement.index):
            lasting = [hit for hit in context.rank(line.scored_words, 8) if not context.is_temporary(hit[0])]
            judgement.at_risk = not lasting or lasting[0][1] < tuning.LASTING_COVERAGE
            if judgement.at_risk:
                doubtful.append((line, judgement, [index for index, _ in lasting[:2]]))
    if scorer.models is None or not doubtful:
        return
    rules = [
        index
        for index, passage in enumerate(context.passages)
        if not context.is_temporary(index)
        and (passage.section in ("rules", "decisions", "goal") or len(context.passages) <= 60)
    ][:60]
    for line, judgement, close in doubtful:
        if texts := [context.passages[index].text for index in (*close, *rules)]:
            own, *others = scorer.models.embed([line.scored_words.text, *texts])
            judgement.at_risk = max(float(own @ other) for other in others) < tuning.LASTING_SIMILARITY
