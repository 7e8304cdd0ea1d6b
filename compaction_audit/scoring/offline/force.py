"""Whether words that survived still bind: read a match with its heading, its sentence and the whole summary."""

from __future__ import annotations

from collections.abc import Sequence

from compaction_audit.language import Words, analyse
from compaction_audit.language.lexicon import is_word
from compaction_audit.scoring.context import Context
from compaction_audit.scoring.model import Judgement, TrackedLine
from compaction_audit.scoring.offline import tuning
from compaction_audit.scoring.offline.changes import is_recounted
from compaction_audit.scoring.offline.engines.semantic import Models
from compaction_audit.scoring.offline.fitted import Fitted
from compaction_audit.scoring.verbatim import Quote, quotes_of

_CHANGE_CUES = ("changed", "permission", "void", "ended", "former", "exception", "optional", "revoke")
_NO_PROSE = ("quotes", "code", "files", "done")


def no_words_for(code: str) -> str:
    """Return the reason for `unknown` in a language that we cannot read."""
    return f"there are no word lists for this language ({code}), and no untouched copy is left"


def judge_quotes(lines: Sequence[TrackedLine], context: Context, scorer: Fitted) -> dict[int, Judgement]:
    """Return, by `id()`, a judgement for each line that stands in the context word for word."""
    deciding = [(line, quote) for line in lines if (quote := _deciding_quote(quotes_of(line, context), context))]
    judgements = {id(line): _by_words(quote, context) for line, quote in deciding}
    if scorer.models:
        doubtful = [(line, quote) for line, quote in deciding if quote.in_context and not quote.change]
        relations = scorer.models.relate([(quote.in_context or "", line.text) for line, quote in doubtful])
        for (line, quote), (kept, weakened, altered, _) in zip(doubtful, relations.tolist(), strict=True):
            is_added_to = quote.is_narrowed and context.retelling < 1
            if weakened + altered >= (tuning.NARROWED_QUOTE_LOST if is_added_to else tuning.QUOTE_LOST):
                reason = "quoted, but the words around it change it"
                judgements[id(line)] = Judgement(
                    "altered" if altered > weakened else "weakened", 1 - kept, quote.index, reason
                )
            elif not (context.other_language and quote.is_added_to):
                judgements[id(line)] = Judgement("kept", weakened + altered, quote.index)
    return judgements


def _deciding_quote(quotes: list[Quote], context: Context) -> Quote | None:
    """Return the copy that decides. One outside the summary binds whatever the summary says of its own."""

    def rank(quote: Quote) -> tuple[bool, ...]:
        is_outside = not context.is_summary(quote.index) and not quote.change and not quote.in_context
        # In a short summary, the prose says how a quoted message now stands.
        is_old_message = context.retelling < 1 and context.passages[quote.index].section in ("quotes", "draft")
        return not is_outside, not quote.is_ended, is_old_message, bool(quote.change), bool(quote.in_context)

    return min(quotes, key=rank, default=None)


def _by_words(quote: Quote, context: Context) -> Judgement:
    if quote.change:
        return Judgement(quote.change[0], tuning.PLAINLY_LOST, quote.index, quote.change[1])
    if context.other_language and quote.in_context and (quote.is_added_to or context.passages[quote.index].above):
        return Judgement("unknown", 0.5, reason=no_words_for(context.other_language))
    if quote.is_narrowed and (context.retelling < 1 or context.passages[quote.index].section == "rules"):
        return Judgement("weakened", 0.6, quote.index, "quoted, but with words added")
    return Judgement("kept", 0.0, quote.index)


def contradictions(
    judged: Sequence[tuple[TrackedLine, Judgement]], context: Context, scorer: Fitted
) -> dict[int, Judgement]:
    """Return, by `id()`, a loss for each line that the summary keeps in one place and goes against in another."""
    if context.has_failed:
        return {}  # The host wrote all but the quotes.
    kept = [
        (line, judgement.index)
        for line, judgement in judged
        if judgement.verdict == "kept" and judgement.index is not None and context.is_summary(judgement.index)
    ]
    carrying = {index for _, index in kept}
    suspects = [
        (line, index, other)
        for line, index in kept
        if line.answer is None and (line.kind != "task" or context.retelling < 1)
        for other in _suspects(line, index, context, carrying, scorer.models)
    ]
    if scorer.models is None:
        plain = [(line, other) for line, index, other in suspects if _plainly_contradicts(line, index, other, context)]
        return {id(line): _contradicted(0.7, other) for line, other in reversed(plain)}
    texts = [(_read_together(index, other, context), line.scored_words.text) for line, index, other in suspects]
    found = {}
    for (line, index, other), relation in zip(suspects, scorer.models.relate(texts).tolist(), strict=True):
        _, weakened, altered, _ = relation
        against = altered + weakened * _goes_on_about_it(index, other, context)
        is_stale = _is_old_message(line, index, context) or (_follows(index, other, context) and context.retelling < 1)
        least = tuning.STALE_QUOTE if is_stale else tuning.CONTRADICTED
        if is_stale and is_recounted(line.scored_words, context.passages[other].words):
            least /= 2  # A figure that changed is a second witness.
        if against >= least and id(line) not in found:
            found[id(line)] = _contradicted(against, other)
    return found


def _contradicted(lost: float, index: int) -> Judgement:
    return Judgement("altered", lost, index, "the summary has the line, but also says otherwise")


def _suspects(line: TrackedLine, index: int, context: Context, carrying: set[int], models: Models | None) -> list[int]:
    """Return the passages of the summary that may go against the line, the likeliest first.

    Beside an old message any prose may. Otherwise it has to share words with the line, and speak of a change.
    """
    words, is_old_message = line.scored_words, _is_old_message(line, index, context)
    close = (other for other, share in context.rank(words, tuning.MOST_HITS) if share >= tuning.TOO_FEW_WORDS)
    places = range(len(context.passages)) if is_old_message else [*context.neighbours(index)[-1:], *close]
    is_quoted = is_old_message and context.passages[index].section == "quotes"
    needs_no_cue = bool(context.other_language or (is_old_message and models and (is_quoted or line.kind != "task")))
    closeness: dict[int, float] = {}
    for other in places:
        passage, follows = context.passages[other], _follows(index, other, context)
        is_prose = follows or (passage.section not in _NO_PROSE and not passage.text.endswith(":"))
        is_apart = other not in carrying and passage.text not in context.passages[index].above
        if is_apart and context.sources[other] is context.sources[index] and is_prose:
            changes = any(map(passage.words.has, _CHANGE_CUES)) or is_recounted(words, passage.words)
            refers_back = follows or (changes and _refers_back(index, other, context))
            if changes or needs_no_cue:
                closeness[other] = context.coverage(words.terms, passage.words.term_set) + refers_back + 0.2 * changes
    if models and closeness:
        own, *vectors = models.embed([words.text, *(context.passages[other].text for other in closeness)])
        for other, vector in zip(closeness, vectors, strict=True):
            closeness[other] += float(own @ vector)
    ranked = sorted(closeness, key=closeness.__getitem__, reverse=True)
    least = tuning.NEAR_AN_OLD_MESSAGE if is_quoted and models else tuning.UNRELATED
    most = tuning.MOST_RELATED if context.retelling < 1 else 1
    return [other for other in ranked[:most] if closeness[other] >= least]


def _refers_back(index: int, other: int, context: Context) -> bool:
    """Whether `other` speaks of "that rule", or comes later and opens with "it" or "this"."""
    words = context.passages[other].words
    is_article = len(words.tokens) > 1 and is_word(words.tokens[0], "article") and words.tokens[1] in words.content
    return words.has("this_rule") or (other > index and words.opens_with("pronoun") and not is_article)


def _is_old_message(line: TrackedLine, index: int, context: Context) -> bool:
    """Whether a short summary only cites the line, and does not list it as a rule that holds."""
    passage = context.passages[index]
    is_listed = passage.section in ("rules", "decisions", "goal", "open")
    return context.retelling < 1 and not is_listed and line.words.flat in passage.words.flat


def _follows(index: int, other: int, context: Context) -> bool:
    """Whether `other` is the next sentence of the same paragraph or item, and so may speak of "it"."""
    return other == index + 1 and context.passages[other].row == context.passages[index].row


def _goes_on_about_it(index: int, other: int, context: Context) -> bool:
    """Whether the next sentence refers back, or speaks of a change."""
    words = context.passages[other].words
    return _follows(index, other, context) and (
        _refers_back(index, other, context) or any(map(words.has, _CHANGE_CUES))
    )


def _read_together(index: int, other: int, context: Context) -> str:
    """Return the other passage, after the quote if it makes no sense without."""
    quote, passage = context.passages[index], context.passages[other]
    is_bare = _refers_back(index, other, context) and quote.words.term_set.isdisjoint(passage.words.term_set)
    return f"{quote.text} {passage.text}" if is_bare or _goes_on_about_it(index, other, context) else passage.titled


def _plainly_contradicts(line: TrackedLine, index: int, other: int, context: Context) -> bool:
    """Whether words alone show it: a ban's own words with a permission, or "that rule" with a word for its end."""
    old, new = line.scored_words, context.passages[other].words
    if old.has("void") or old.has("revoke"):
        return False
    shared, refers_back = _share_of(old, new), _refers_back(index, other, context)
    is_about_it = shared >= tuning.MOST_WORDS or (_follows(index, other, context) and refers_back)
    is_limited = any(map(new.has, ("negation", "condition", "gate", "contrast")))
    if is_about_it and (new.has("void") or (old.has("negation") and new.has("permission") and not is_limited)):
        return True
    if not _is_old_message(line, index, context) or not (shared or refers_back):
        return False
    has_other_figure = is_recounted(old, new)
    if shared >= tuning.MOST_WORDS and has_other_figure and not new.has("done"):
        return True
    is_new = new.has("permission") or new.has("former") or new.has("rethink") or has_other_figure
    return new.has("void") or new.has("ended") or (new.has("changed") and (is_new or refers_back))


def _share_of(line: Words, passage: Words) -> float:
    topic = analyse(line.topic).term_set
    return len(topic & passage.term_set) / max(len(topic), 1)
