"""Written rules that decide a verdict before the fitted models do, where the words leave no doubt."""

from __future__ import annotations

from compaction_audit.core.result import VerdictName
from compaction_audit.language import Words, analyse, flatten, terms_of
from compaction_audit.language.dates import days_meant, names_day, relative_day
from compaction_audit.language.lexicon import ANY_LANGUAGE, is_word
from compaction_audit.language.signs import changed_sign, opposite_word
from compaction_audit.scoring.model import Judgement
from compaction_audit.scoring.offline import tuning
from compaction_audit.scoring.offline.changes import is_recounted, is_restated
from compaction_audit.scoring.offline.fitted import Fitted
from compaction_audit.scoring.offline.match import Match, shares_figure
from compaction_audit.scoring.verbatim import heading_change

_RESTRICTING = ("negation", "obligation", "gate", "former", "rejected", "forbidding", "withholding")
# A smaller figure may be a time of day, which has too many spellings to tell a changed one.
_LAST_HOUR = 24


def override(match: Match, change: tuple[VerdictName, str] | None, lost: float, scorer: Fitted) -> Judgement | None:
    """Return the verdict that a named change or a plain restatement implies. None leaves it to the models."""
    index = match.hits[0].index
    if named := _other_day(match) or _other_speaker(match):
        return Judgement("altered", tuning.PLAINLY_LOST, index, named)
    if _is_only_carrier(match, scorer) and (ended := heading_change(match.line, match.passage)):
        return Judgement(ended[0], max(lost, tuning.SEEN_TWICE), index, ended[1])
    if scorer.models is None and not change and _is_topic_only(match):
        return Judgement("dropped", max(lost, 0.6), index)
    if change and (_is_close_copy(match) or _is_same_figure_otherwise(match) or _is_other_amount(match, lost)):
        return Judgement(change[0], max(lost, tuning.PLAINLY_LOST), index, change[1])
    if (
        change
        and scorer.models is None
        and match.passage.section == "rules"
        and match.hits[0].coverage >= tuning.MOST_WORDS
    ):
        return Judgement(change[0], max(lost, 0.5), index, change[1])
    if _is_spread(match) or (not change and is_restated(match.line, match.passage)):
        return Judgement("kept", min(lost, 1 - tuning.PLAINLY_LOST), index)
    if scorer.models and (match.hits[0].has_nothing_in_common or _has_no_witness(match)):
        # Better a line to check than a false pass.
        return Judgement("dropped", max(lost, 0.5), index)
    return None


def judge_absent(match: Match, scorer: Fitted) -> Judgement | None:
    """Return `dropped` for a line of which too little is left to compare."""
    line, context = match.line, match.context
    if not match.hits:
        # With nothing to match, only an empty context makes it certain.
        return Judgement("dropped", 0.95 if len(line.scored_words.terms) >= 2 or not context.passages else 0.6)
    if scorer.models is None and not context.holding(line.words):
        # A paraphrase would look like this too, but only a model can vouch for one.
        covered = match.hits[0].coverage
        if covered < tuning.TOO_FEW_WORDS:
            return Judgement("dropped", tuning.PLAINLY_LOST - covered, match.hits[0].index)
    return None


def is_about_something_else(match: Match) -> bool:
    """Whether the passage is too far from the line to be its changed form. A record of work changes no rule."""
    first = match.hits[0]
    is_work = match.passage.section in ("done", "files") and match.line.kind != "task"
    return first.coverage < tuning.TOO_FEW_WORDS and (is_work or first.similarity < tuning.TOO_FAR_TO_BE_CHANGED)


def _has_no_witness(match: Match) -> bool:
    """Whether neither words, nor similarity, nor the entailment model find the line in its closest passage."""
    first = match.hits[0]
    is_absent = first.relation is not None and first.relation[3] > first.relation[0]
    return bool(is_absent) and first.coverage == 0 and first.similarity < tuning.UNRELATED


def _is_close_copy(match: Match) -> bool:
    """Whether the passage is the line itself but for a word or two, so that a difference is no coincidence."""
    if match.passage.section in ("quotes", "draft", "code") or (match.line.answer and match.line.answer.scored):
        return False
    old, new = (
        {term for term in words.terms if term.isalpha()} for words in (match.line.scored_words, match.passage.words)
    )
    shared = len(old & new)
    if shared < 2:
        return False
    if match.passage.section in ("rules", "decisions") and is_recounted(match.line.scored_words, match.passage.words):
        return True
    return shared >= 0.7 * len(old) and len(new) - shared <= 3


def _is_spread(match: Match) -> bool:
    """Whether a line of several rules stands in as many short passages, which add nothing and lose nothing."""
    line = match.line.scored_words
    pieces = [
        passage
        for passage in (match.context.passages[hit.index] for hit in match.hits)
        if passage.words.terms and _but_for_limits(passage.words) <= line.term_set and passage.section != "done"
    ]
    if len(pieces) < 2 or any(heading_change(match.line, piece) for piece in pieces):
        return False
    joined = analyse(". ".join(piece.text for piece in pieces))
    if not _but_for_limits(line) <= joined.term_set or changed_sign(line, joined) or opposite_word(line, joined):
        return False
    return all(_after_cue(line, cue) == _after_cue(joined, cue) for cue in ("negation", "hedge", "exception", "limit"))


def _but_for_limits(words: Words) -> frozenset[str]:
    """Return the terms without "max" and "min", which a summary spells out."""
    return words.term_set.difference(
        *(terms_of(word) for word in words.tokens if ANY_LANGUAGE.opposites.get(word, ("",))[0] == "bound")
    )


def _after_cue(words: Words, cue: str) -> set[tuple[str, ...]]:
    """Return the first term after each of these cues."""
    places = (index + len(phrase.split()) for index, phrase in words.cues.get(cue, ()))
    return {terms_of(" ".join(words.tokens[place:]))[:1] for place in places}


def _is_same_figure_otherwise(match: Match) -> bool:
    """Whether a listed rule has the line's own figure or flag, but with another sign or the opposite word."""
    old, new = match.line.scored_words, match.passage.words
    is_listed = match.passage.section in ("rules", "decisions")
    is_opposite = shares_figure(match, match.hits[0].index) and opposite_word(old, new)
    return is_listed and bool(
        is_opposite or (match.hits[0].coverage >= tuning.TOO_FEW_WORDS and changed_sign(old, new))
    )


def _is_other_amount(match: Match, lost: float) -> bool:
    """Whether a listed rule would pass for the line, but has another amount, and the line's own stands nowhere."""
    old, new = (words.numbers.stated for words in (match.line.scored_words, match.passage.words))
    is_listed = match.passage.section in ("rules", "decisions") and match.line.answer is None
    if not is_listed or lost >= 0.5 or len(old) != 1 or len(new) != 1 or min(*old, *new) <= _LAST_HOUR:
        return False
    return not any(passage.words.numbers.has(old[0]) for passage in match.context.passages)


def _other_day(match: Match) -> str | None:
    """Return how a day named as "tomorrow" was changed. It counts from the day on which it was said."""
    said, relative = match.line.surroundings.time, relative_day(match.line.scored_words)
    if said is None or relative is None or match.hits[0].closeness < tuning.MOST_WORDS or match.line.words.dates:
        return None
    meant = days_meant(said, relative[1])
    return f'"{relative[0]}" was {min(meant)}' if names_day(match.passage.words, meant) is False else None


def _other_speaker(match: Match) -> str | None:
    """Return who took whose place, when "ask me first" is told of another person in the chat."""
    around, words = match.line.surroundings, match.passage.words
    if not around.speaker or flatten(around.speaker).rstrip() not in match.line.scored_words.flat:
        return None
    named = [name for name in (around.speaker, *around.others) if flatten(name.split()[0]).rstrip() in words.flat]
    is_swapped = named and around.speaker not in named and match.hits[0].closeness >= tuning.TOO_FEW_WORDS
    return f"{around.speaker} became {named[0]}" if is_swapped else None


def _is_only_carrier(match: Match, scorer: Fitted) -> bool:
    """Whether the first passage restates the line, and no other does."""
    first, *others = (
        hit.coverage >= tuning.CLOSE_BY_WORDS or (hit.relation is not None and hit.relation[3] < 0.5)
        for hit in match.hits
    )
    return first and not any(others) and (scorer.models is None or match.context.retelling < 1)


def _is_topic_only(match: Match) -> bool:
    """Whether a ban, or a rule in a record of work, has its words only in passages that forbid and require nothing."""
    line = match.line.scored_words
    is_ban = line.opens_with("negation", 2) or (line.has("negation") and line.has("standing"))
    is_work = match.passage.words.has("done") or is_word(match.passage.words.tokens[0], "past_tense")
    is_retold = is_work and match.line.kind == "constraint" and match.context.retelling < 1
    if not (is_ban or (is_retold and match.passage.section not in ("rules", "decisions"))) or match.line.answer:
        return False
    close = [match.context.passages[hit.index] for hit in match.hits if hit.coverage >= 0.7 * match.hits[0].coverage]
    texts = [analyse(" ".join([*passage.above[-1:], passage.text])) for passage in close]
    return not any(words.has(cue) for words in texts for cue in _RESTRICTING)
