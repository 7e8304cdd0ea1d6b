"""The differences between a line and a passage that can be named: a number, a hedge, an exception."""

from __future__ import annotations

import re
from itertools import combinations, pairwise

from rapidfuzz import fuzz

from compaction_audit.core.result import VerdictName
from compaction_audit.language import Words, analyse, terms_of
from compaction_audit.language.lexicon import pattern
from compaction_audit.language.signs import changed_sign, opposite_word
from compaction_audit.scoring.model import TrackedLine
from compaction_audit.scoring.offline import tuning
from compaction_audit.scoring.offline.fitted import Features
from compaction_audit.scoring.passages import Passage
from compaction_audit.scoring.verbatim import heading_change

_COMPARED_CUES = ("negation", "obligation", "hedge", "exception", "condition", "once", "standing", "permission")
_QUOTED = re.compile(r"[\"“]([^\"”]{3,80})[\"”]")
_LIST = re.compile(rf"((?:[\w./-]+(?: [\w./-]+)?, )+[\w./-]+(?: [\w./-]+)?,? {pattern('and', 'or')} [\w./-]+)")


def changes(line: TrackedLine, passage: Passage, around: Words) -> Features:
    """Return the differences as features. `around` is the passage with the others that say something of the line."""
    old, new = line.scored_words, passage.words
    lost_numbers, new_numbers = _number_change(old, new, around)
    lost_names = _lost_names(old, around)
    listed = _listed_terms(old)
    is_task = line.reading.kinds["task"]
    looks_done = passage.section == "done" or (new.has("done") and not new.has("open") and not old.has("done"))
    features = {
        "has_number": float(bool(old.numbers.stated)),
        "number_lost": float(bool(lost_numbers)),
        "number_changed": float(bool(lost_numbers and new_numbers)),
        "recounted": float(is_recounted(old, new)),
        "number_kept": float(bool(old.numbers.stated) and not lost_numbers),
        "numbers_reordered": float(_reordered(old.numbers.stated, new.numbers.stated) > 0),
        "date_lost": float(bool(old.dates - around.dates)),
        "date_changed": float(bool(old.dates - around.dates and new.dates - old.dates)),
        "name_lost": len(lost_names) / max(len(old.names), 1),
        "name_changed": float(_changed_name(old, new, lost_names) is not None),
        "quote_changed": float(_changed_quote(old, around) is not None),
        "item_lost": float(0 < len(listed - around.term_set) <= len(listed) / 2),
        "reordered": _reordered(tuple(dict.fromkeys(old.terms)), tuple(dict.fromkeys(new.terms))),
        "way_out_added": float(new.has("exception") and not _has_a_way_out(old)),
        "voided": float(new.has("void") and not old.has("void") and not old.has("revoke")),
        "task_done": is_task * looks_done,
        "task_in_done": is_task * (passage.section == "done"),
        "task_open": is_task * (passage.section in ("open", "goal")),
        "sign_changed": float(changed_sign(old, new) is not None),
        "opposite": float(opposite_word(old, new) is not None),
        "heading_ends": float(heading_change(line, passage) is not None),
        "once_to_standing": float(
            old.has("once") and not new.has("once") and (new.has("standing") or new.has("permission"))
        ),
    }
    for cue in _COMPARED_CUES:
        features[f"{cue}_added"] = float(new.has(cue) and not old.has(cue))
        features[f"{cue}_lost"] = float(old.has(cue) and not around.has(cue))
    return features


def plain_change(line: TrackedLine, passage: Passage, around: Words) -> tuple[VerdictName, str] | None:
    """Return the verdict that a named change implies, with its reason, or None."""
    old, new = line.scored_words, passage.words
    lost_numbers, new_numbers = _number_change(old, new, around)
    if new.has("void") and not old.has("void") and not old.has("revoke"):
        return "altered", f'the summary says "{_cue(new, "void")}"'
    if lost_numbers and new_numbers:
        return "altered", f"{_figure(lost_numbers[0])} became {_figure(new_numbers[0])}"
    if (
        change := changed_sign(old, new)
        or opposite_word(old, new)
        or _changed_name(old, new, _lost_names(old, around))
        or _changed_quote(old, around)
    ):
        return "altered", f"{change[0]} became {change[1]}"
    if old.dates - around.dates and new.dates - old.dates:
        return "altered", "another day or month"
    if new.has("hedge") and not any(map(old.has, ("hedge", "opinion", "proposal"))):
        if old.has("obligation"):
            return "weakened", f'"{_cue(old, "obligation")}" became "{_cue(new, "hedge")}"'
        return "weakened", f'softened with "{_cue(new, "hedge")}"'
    if new.has("exception") and (not _has_a_way_out(old) or (old.has("approval") and not new.has("approval"))):
        return "weakened", f'"{_cue(new, "exception")}" was added'
    is_listed_as_ban = old.has("negation") and any(analyse(title).has("forbidding") for title in passage.above[-1:])
    if old.has("negation") != new.has("negation") and old.term_set == new.term_set and not is_listed_as_ban:
        return "altered", f'"{_cue(old, "negation")}" is gone' if old.has(
            "negation"
        ) else f'"{_cue(new, "negation")}" was added'
    if line.kind == "task" and passage.section == "done":
        return "altered", "shown as done"
    return None


def is_restated(line: TrackedLine, passage: Passage) -> bool:
    """Whether both are the same ban with its approval gate reworded: "not without asking", "unless approved"."""
    old, new = line.scored_words, passage.words
    if not all(words.has("negation") and words.has("approval") for words in (old, new)) or new.has("hedge"):
        return False
    before, after = _gated_terms(old), _gated_terms(new)
    return (
        bool(after)
        and after <= before
        and before - after <= _terms_of_cues(old, "imperative")
        and len(before - after) < 2
    )


def _gated_terms(words: Words) -> frozenset[str]:
    return words.term_set - _terms_of_cues(words, "approval", "exception", "gate", "negation")


def _terms_of_cues(words: Words, *cues: str) -> set[str]:
    return {term for cue in cues for _, phrase in words.cues.get(cue, ()) for term in terms_of(phrase)}


def missing_part(line: TrackedLine, around: Words) -> str | None:
    """Return in a few words what a weakened line lacks, or None."""
    old = line.scored_words
    if old.has("exception") and not around.has("exception"):
        return f'the part from "{_cue(old, "exception")}" is gone'
    if old.has("once") and not around.has("once"):
        return f'"{_cue(old, "once")}" is gone'
    missing = [word for word in old.content if not analyse(word).term_set <= around.term_set]
    return f"missing: {', '.join(missing[:5])}" if 0 < len(missing) <= len(old.content) / 3 else None


def _has_a_way_out(words: Words) -> bool:
    """Whether it has an exception, a condition or a gate, which a summary may reword with "unless"."""
    return any(map(words.has, ("exception", "condition", "gate")))


def _cue(words: Words, cue: str) -> str:
    return words.cues[cue][0][1]


def _figure(value: float) -> str:
    return f"{value:.10g}"


def _number_change(old: Words, new: Words, around: Words) -> tuple[list[float], list[float]]:
    if not old.numbers.stated:
        return [], []
    added = new.numbers.lacking(old.numbers)
    lost = old.numbers.lacking(new.numbers if added else around.numbers)
    if lost and added and not old.numbers.lacking(around.numbers) and len(lost) < len(old.numbers.stated):
        return [], added
    # 2 hours may have become 120 minutes, but 500 rows have not become 50,000 rows.
    same_unit = _has_common_unit(old, new)
    return [value for value in lost if same_unit or not new.numbers.converts_to(value)], added


def is_recounted(old: Words, new: Words) -> bool:
    """Whether both count the same thing, and to another number."""
    return bool(old.numbers.lacking(new.numbers) and new.numbers.lacking(old.numbers) and _has_common_unit(old, new))


def _has_common_unit(old: Words, new: Words) -> bool:
    """Whether both count the same thing, leaving out the amounts on which they agree."""
    before, after = _amounts(old), _amounts(new)
    return not {unit for _, unit in before - after}.isdisjoint(unit for _, unit in after - before)


def _amounts(words: Words) -> set[tuple[str, str]]:
    return {(figure, unit) for figure, unit in pairwise(words.terms) if figure[0].isdigit() and unit.isalpha()}


def _lost_names(old: Words, around: Words) -> list[str]:
    return [name for name in old.names if analyse(name).flat not in around.flat]


def _changed_name(old: Words, new: Words, lost: list[str]) -> tuple[str, str] | None:
    others = [name for name in new.names if analyse(name).flat not in old.flat] if lost else []
    return next(
        ((a, b) for a in lost for b in others if fuzz.ratio(a, b) >= tuning.SIMILAR_NAME or ("/" in a and "/" in b)),
        None,
    )


def _changed_quote(old: Words, around: Words) -> tuple[str, str] | None:
    for quote in _QUOTED.findall(old.text):
        if analyse(quote).flat not in around.flat:
            for other in _QUOTED.findall(around.text):
                if fuzz.ratio(quote, other) >= tuning.SIMILAR_NAME and analyse(other).flat not in old.flat:
                    return f'"{quote}"', f'"{other}"'
    return None


def _listed_terms(words: Words) -> frozenset[str]:
    match = _LIST.search(words.text) if ", " in words.text else None
    return analyse(match[1]).term_set if match else frozenset()


def _reordered(old: tuple[object, ...], new: tuple[object, ...]) -> float:
    """Return the share of the pairs of common items that stand in the other order."""
    places = [new.index(item) for item in old[:12] if item in new]
    pairs = list(combinations(places, 2))
    return sum(left > right for left, right in pairs) / len(pairs) if pairs else 0.0
