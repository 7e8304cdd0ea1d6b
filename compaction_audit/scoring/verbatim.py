"""Where a line's words stand word for word, and whether they still bind there. This needs no model."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from compaction_audit.core.result import VerdictName
from compaction_audit.language import Words, analyse, terms_of, tokens_of
from compaction_audit.language.lexicon import is_word, pattern
from compaction_audit.language.signs import changed_sign, spells_out
from compaction_audit.scoring.context import Context
from compaction_audit.scoring.model import TrackedLine
from compaction_audit.scoring.passages import Passage

Change = tuple[VerdictName, str]
"""A loss, with its reason."""

_SHORTEST_QUOTE = 3
_BAREST_ANSWER = 3
_LONGEST_REMARK = 7
_MOST_PASSAGES = 8
_NEGATION_REACH = 7
_WORD = re.compile(r"[^\W_]+(?:['’`´][^\W_]+)*")
_SYMBOLS_BEFORE = re.compile(r"[-+~./€$£¥<>=*]*$")
_SYMBOLS_AFTER = re.compile(r"[+#%/*]*")
_GOES_ON = re.compile(r"\s+\w")
_CLOSES_QUOTATION = re.compile(r"[?.!]*[\"”]")
_POINTS_UP = re.compile(rf"\b{pattern('pointing_up')}\b", re.I)
_RULE_CUES = ("negation", "obligation", "standing", "should", "limit", "choice", "condition")


@dataclass(frozen=True)
class Quote:
    """One place where all the words of a line stand in their order."""

    index: int
    change: Change | None = None
    """What its heading, its signs or the words around it plainly do to the line."""
    is_ended: bool = False
    """The summary says here that the line no longer holds, which outweighs any other copy in it."""
    in_context: str | None = None
    """The quote with the heading and words around it, where those may matter but no word list says how."""
    is_narrowed: bool = False
    """Words that the user did not write go on in the same clause."""
    is_added_to: bool = False
    """Its sentence has any words that the user did not write."""


def quotes_of(line: TrackedLine, context: Context) -> list[Quote]:
    """Return each place that holds the line word for word, the lasting ones first."""
    if line.answer and line.answer.meaning and len(line.words.terms) <= _BAREST_ANSWER:
        return []  # "B" means nothing once the question is gone.
    places = sorted(dict.fromkeys(context.holding(line.words)), key=context.is_temporary)
    return [quote for index in places if (quote := _read(line, context, index))]


def heading_change(line: TrackedLine, passage: Passage) -> Change | None:
    """Return the loss that a heading or lead-in over the passage implies. The nearest one that says anything counts."""
    for title in map(analyse, reversed(passage.above)):
        is_own = title.flat in line.surroundings.flat
        if is_own or title.lexicon.heading_kind(title.tokens) == "quotes" or _tells_of_work(title, passage):
            continue
        if change := _effect_of_title(line, passage, title):
            return None if change[0] == "kept" else change
    return None


def _tells_of_work(title: Words, passage: Passage) -> bool:
    """Whether a lead-in such as "User rejected the edit" tells what happened, and says nothing of what follows it."""
    return (passage.section == "draft" or title.opens_with("the_user", 2)) and len(_subject(title)) > 0


def _subject(words: Words) -> set[str]:
    """Return the terms beside those that end a rule or name one."""
    cues = (words.cues.get(cue, ()) for cue in ("ended", "rejected", "void", "optional", "rule_noun", "changed"))
    return set(words.term_set).difference(*(terms_of(phrase) for found in cues for _, phrase in found))


def _read(line: TrackedLine, context: Context, index: int) -> Quote | None:
    source, passage = context.sources[index], context.passages[index]
    is_whole = passage.words.flat == line.words.flat
    if not context.is_summary(index) and source.at is not None and source.at == line.at:
        return Quote(index)
    if len(line.words.tokens) < _SHORTEST_QUOTE and not is_whole:
        return None
    before, quoted, after, following = _cut(line, context, index)
    if context.is_summary(index) and (quoted.startswith("~~") or before.rstrip().endswith("~~")):
        return Quote(index, ("altered", "it is struck through"), is_ended=True)
    if sign := changed_sign(line.words, analyse(quoted + after.partition(",")[0][:12])):
        return Quote(index, ("altered", f"{sign[0]} became {sign[1]}"))
    if not context.is_summary(index) and source.origin not in ("agent", "tool"):
        return Quote(index)
    change = heading_change(line, passage) or _ending(line, before, after, following)
    if change := change or _ended_from_below(line, context, index):
        return Quote(index, change, is_ended=change[0] == "altered")
    if spells_out(line.words, after):
        quoted, after = quoted + after, ""
    is_narrowed = bool(_GOES_ON.match(after)) and not _is_harmless(analyse(after)) and not _is_said(line, after)
    is_message = passage.section in ("quotes", "draft")
    if is_message and not is_narrowed:
        return Quote(index)
    if change := _added_before(line, before) or _added_after(line, after) or _shown_as_done(line, passage):
        return Quote(index, change)
    is_plain = all(map(_is_usual_heading, passage.above)) and _is_harmless(analyse(after)) and _is_plain_opening(before)
    text = ": ".join([*(title for title in passage.above[-2:] if title not in before), f"{before}{quoted}{after}"])
    return Quote(
        index,
        None,
        False,
        None if is_plain and not context.other_language else text,
        is_narrowed,
        bool(tokens_of(before + after)),
    )


def _cut(line: TrackedLine, context: Context, index: int) -> tuple[str, str, str, list[Words]]:
    """Return the text before the quote, the quote, the rest of its sentence, and the next sentences of its row.

    Words that stand around the line in the user's message too are part of the quote.
    """
    passages = [context.passages[other] for other in context.neighbours(index, _MOST_PASSAGES) if other >= index]
    text = "\n".join(passage.text for passage in passages)
    words = [(token, match) for match in _WORD.finditer(text) for token in tokens_of(match[0])]
    tokens, size = tuple(token for token, _ in words), len(line.words.tokens)
    first = next((at for at in range(len(tokens)) if tokens[at : at + size] == line.words.tokens), None)
    if first is None:
        return "", line.text, "", []
    last, said = first + size, line.surroundings.flat
    while last < len(tokens) and f" {' '.join(tokens[first : last + 1])} " in said:
        last += 1
    while first and f" {' '.join(tokens[first - 1 : last])} " in said:
        first -= 1
    opening, closing = (
        _SYMBOLS_BEFORE.search(text, 0, words[first][1].start()),
        _SYMBOLS_AFTER.match(text, words[last - 1][1].end()),
    )
    assert opening and closing
    start, end = opening.start(), closing.end()
    if not _WORD.search(rest := text[end:].partition("\n")[0]):
        end += len(rest)
    end += text[start:end].count("`") % 2 and text[end : end + 1] == "`"
    ending = text.count("\n", 0, end)
    following = [passage.words for passage in passages[ending + 1 : ending + 3] if passage.row == passages[ending].row]
    return text[:start], text[start:end], text[end:].partition("\n")[0], following


def _new_cues(line: TrackedLine, words: Words, *cues: str) -> Iterator[tuple[int, str]]:
    """Yield the cues in `words` that are not the line's own, and that nothing negates, each with its place."""
    negations = [index for index, _ in words.cues.get("negation", ())]
    for cue in cues:
        for index, phrase in words.cues.get(cue, ()):
            if f" {phrase} " not in line.words.flat and not any(
                0 < index - other <= _NEGATION_REACH for other in negations
            ):
                yield index, phrase


def _first_cue(line: TrackedLine, words: Words, *cues: str) -> str | None:
    return next((phrase for _, phrase in _new_cues(line, words, *cues)), None)


def _effect_of_title(line: TrackedLine, passage: Passage, title: Words) -> Change | None:
    """Return what one heading does to a line under it: a loss, `kept` if it says that the line holds, or None."""
    under = f'it stands under "{title.text}"'
    is_ending = _first_cue(line, title, "ended", "rejected")
    if _first_cue(line, title, "in_force") and not any(" " in phrase for _, phrase in _new_cues(line, title, "ended")):
        return "kept", ""
    if title.has("negation") and (title.has("lapse") or title.has("ended")) and not is_ending:
        return "kept", ""
    is_denied = title.has("optional") and not title.has("rejected") and not _first_cue(line, title, "optional")
    if is_denied and len(title.terms) <= 3:
        return "kept", ""  # "No longer optional"
    if is_ending and _names_a_topic(title, is_ending):
        return None
    if _first_cue(line, title, "ended"):
        return "altered", under
    # "No Redis" is kept by "Rejected: Redis", and by "Never: use Redis".
    if is_ending and line.scored_words.has("negation") == passage.words.has("negation"):
        return "altered", under
    if _first_cue(line, title, "optional"):
        if title.lexicon.heading_kind(title.tokens) == "open":
            return None  # Claude Code's "Optional Next Step" holds the task at hand.
        return None if line.words.has("hedge") or line.words.has("opinion") else ("weakened", under)
    is_positive = not any(words.has("negation") or words.has("gate") for words in (line.scored_words, passage.words))
    is_list_of_bans = len(title.terms) <= 2 and not title.has("conjunction") and not title.has("standing_order")
    return ("altered", under) if is_positive and is_list_of_bans and _first_cue(line, title, "forbidding") else None


def _names_a_topic(title: Words, cue: str) -> bool:
    """Whether the cue only says what the rules are about, as in "Rules for cancelled orders"."""
    before, _, after = title.flat.partition(f" {cue} ")
    opening = analyse(before)
    is_linked = any(
        is_word(word, "title_link")
        for index, _ in opening.cues.get("rule_noun", ())
        for word in opening.tokens[index + 1 : index + 2]
    )
    return is_linked and len(opening.tokens) <= 5 and f" {cue} " in title.text.lower() and bool(analyse(after).terms)


def _ending(line: TrackedLine, before: str, after: str, following: list[Words]) -> Change | None:
    """Return `altered` when a remark at the quote says that the line no longer holds."""
    if line.words.has("void") or line.words.has("revoke"):
        return None
    remarks: list[tuple[Words, tuple[str, ...]]] = [
        (analyse(text), ("void", "ended", "rejected")) for text in (before, after)
    ]
    # "(rejected the edit)" tells what the user did with these words.
    remarks = [(words, cues[:2] if _subject(words) else cues) for words, cues in remarks]
    remarks += [(words, ("void", "ended") if words.opens_with("pronoun") else ("void",)) for words in following]
    for words, cues in remarks:
        # A longer remark with "withdrawn" in it is about something else.
        is_short = len(words.term_set - line.words.term_set) <= _LONGEST_REMARK
        is_reason = words.opens_with("reason") or words.opens_with("reinforcing")
        if (
            is_short
            and not is_reason
            and not _first_cue(line, words, "in_force")
            and (cue := _first_cue(line, words, *cues))
        ):
            return "altered", f'quoted, but with "{cue}"'
    return None


def _ended_from_below(line: TrackedLine, context: Context, index: int) -> Change | None:
    """Return `altered` when the sentence that closes the line's list says that the rules above no longer hold."""
    heading = context.passages[index].heading
    for other in context.neighbours(index, _MOST_PASSAGES):
        passage = context.passages[other]
        if other > index and passage.heading == heading and _POINTS_UP.search(passage.text):
            is_about_all = len(_subject(passage.words)) <= 4 and not passage.words.has("exception")
            cue = is_about_all and _first_cue(line, passage.words, "void", "ended")
            if cue and not _first_cue(line, passage.words, "in_force"):
                return "altered", f'the summary goes on: "{passage.text}"'
    return None


def _added_before(line: TrackedLine, before: str) -> Change | None:
    clause = analyse(re.split(r"[;.] ", before)[-1])
    if _is_said(line, before) or (clause.has("the_user") and before.endswith(tuple('"“'))):
        return None
    if cue := _first_cue(line, clause, "hedge", "optional", "exception"):
        return "weakened", f'softened with "{cue}"'
    is_scope = clause.opens_with("condition") or (clause.opens_with("scope") and before.rstrip().endswith(","))
    if is_scope and not (_is_harmless(clause) or clause.has("attribution")):
        return "weakened", f'"{before.strip(" ,:")}" was added'
    is_attached = bool(re.search(r"\w $", before))
    negated = [phrase for index, phrase in clause.cues.get("negation", ()) if len(clause.tokens) - index <= 4]
    if is_attached and negated and not line.words.has("negation") and not clause.has("lapse"):
        return "altered", f'"{negated[0]}" was added'
    return None


def _added_after(line: TrackedLine, after: str) -> Change | None:
    words = analyse(after)
    cue = _first_cue(line, words, "exception")
    # After a quotation, "when" and "and I proposed" tell the story on.
    if not cue and not (_is_harmless(words) or _CLOSES_QUOTATION.match(after) or _is_said(line, after)):
        opening = (phrase for index, phrase in _new_cues(line, words, "condition", "once") if index <= 2)
        is_own_sentence = after.startswith(";") or (is_word(words.tokens[0], "and") and not words.has("contrast"))
        cue = _first_cue(line, words, "hedge", "optional") or (None if is_own_sentence else next(opening, None))
        is_way_out = is_word(words.tokens[0], "or") and not line.words.has("negation")
        if is_way_out or (words.opens_with("contrast") and words.has("permission")):
            cue = words.tokens[0]
    return ("weakened", f'"{after.strip(" ,;.()")}" was added') if cue else None


def _shown_as_done(line: TrackedLine, passage: Passage) -> Change | None:
    is_request = line.kind == "task" or not any(map(line.words.has, _RULE_CUES))
    return ("altered", "shown as done") if is_request and passage.section == "done" else None


def _is_said(line: TrackedLine, added: str) -> bool:
    """Whether the added words are the user's own, give or take a typing error."""
    content = analyse(added).content[:10]
    return bool(content) and sum(f" {word} " in line.surroundings.flat for word in content) >= 0.7 * len(content)


def _is_harmless(added: Words) -> bool:
    """Whether the added words say nothing, give a reason, or only stress the line."""
    stresses = added.opens_with("reinforcing") or added.opens_with("reason")
    stresses |= added.opens_with("conjunction") and added.opens_with("reinforcing", 2)
    return (stresses and not added.has("contrast")) or not added.tokens


def _is_plain_opening(before: str) -> bool:
    return _is_harmless(analyse(before)) or _is_usual_heading(before)


def _is_usual_heading(title: str) -> bool:
    """Whether it is a heading of rules, decisions or open work, and says no more than that."""
    words = analyse(title)
    kind = words.lexicon.heading_kind(words.tokens)
    return (
        not words.tokens
        or words.is_only("usual_heading", "conjunction", "in_force")
        or (kind is not None and len(words.terms) <= 1)
    )
