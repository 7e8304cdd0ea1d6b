"""Pair each line with the later sentences that could take it back, and describe those pairs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import log, log1p

from compaction_audit.language import Words, analyse
from compaction_audit.lines.candidates import Candidate
from compaction_audit.lines.classify import Reading
from compaction_audit.lines.model import Tracked
from compaction_audit.models.fitted import Features, log_odds
from compaction_audit.models.scorer import Scorer
from compaction_audit.models.semantic import Models

_NEAR_TURNS = 6
_MOST_RIVALS = 8
_MOST_POSTINGS = 40
_MAY_REVOKE = -3.5
_REPLY_SAMPLE = 200

Found = tuple[Tracked, Candidate]
Read = tuple[Candidate, Reading]


@dataclass(frozen=True, slots=True)
class Rival:
    line: Tracked
    said: Candidate
    later: Candidate
    reading: Reading
    """Of `later`."""
    neighbours: Sequence[Read]
    """The sentences beside `later` in its message."""


def rivals(found: Sequence[Found], read: Sequence[Read]) -> Iterator[Rival]:
    """In the order in which the later sentences were said."""
    by_term: dict[str, list[Found]] = defaultdict(list)
    recent: list[Found] = []
    waiting = iter(found)
    upcoming = next(waiting, None)
    for index, (later, reading) in enumerate(read):
        while upcoming and upcoming[0].position < later.turn.position:
            recent.append(upcoming)
            for term in upcoming[0].sense.term_set:
                by_term[term].append(upcoming)
            upcoming = next(waiting, None)
        if later.is_instruction or not _may_revoke(later.words, reading):
            continue
        beside = [*read[max(index - 1, 0) : index], *read[index + 1 : index + 2]]
        neighbours = [other for other in beside if other[0].turn is later.turn]
        weights: Counter[int] = Counter()
        entries: dict[int, Found] = {}
        for term in sorted(later.words.term_set):
            for entry in by_term.get(term, [])[-_MOST_POSTINGS:]:
                entries[id(entry)] = entry
                weights[id(entry)] += 2
        for entry in recent[: -2 * _MOST_RIVALS - 1 : -1]:
            if later.turn.number - entry[1].turn.number <= _NEAR_TURNS:
                entries[id(entry)] = entry
                weights[id(entry)] += 1
        for key, _ in weights.most_common(_MOST_RIVALS):
            yield Rival(*entries[key], later, reading, neighbours)


def _may_revoke(words: Words, reading: Reading) -> bool:
    return reading.revokes > _MAY_REVOKE or words.has("revoke")


def describe_rivals(pairs: Sequence[Rival], scorer: Scorer) -> list[Features]:
    rows = [_describe(rival) for rival in pairs]
    if scorer.models and pairs:
        _add_similarities(rows, pairs, scorer.models)
    by_later: dict[int, list[Features]] = defaultdict(list)
    for rival, row in zip(pairs, rows, strict=True):
        by_later[id(rival.later)].append(row)
    for group in by_later.values():
        fits = [_fit(row) for row in group]
        for row, fit in zip(group, fits, strict=True):
            row["behind_best"] = max(fits) - fit
            row["fits_best"] = float(fit == max(fits))
    return rows


def _fit(row: Features) -> float:
    by_meaning = row.get("similarity", 0) + row.get("similarity_nearby", 0) + row.get("similarity_to_reply", 0)
    return by_meaning + row["shared_nearby"] + row["shared_with_reply"] / 2 + row["other_option"] / 2


def _add_similarities(rows: Sequence[Features], pairs: Sequence[Rival], models: Models) -> None:
    old = models.embed([rival.line.sense.text for rival in pairs])
    others = {
        "similarity": [rival.later.text for rival in pairs],
        "similarity_nearby": [_with_neighbours(rival) for rival in pairs],
        "similarity_to_reply": [rival.later.turn.first_reply.text[:_REPLY_SAMPLE] for rival in pairs],
    }
    for name, texts in others.items():
        for row, similarity in zip(rows, (old * models.embed(texts)).sum(axis=1).tolist(), strict=True):
            row[name] = similarity


def _with_neighbours(rival: Rival) -> str:
    pieces = [rival.later, *(other for other, _ in rival.neighbours)]
    return " ".join(piece.text for piece in sorted(pieces, key=lambda piece: piece.index))


def _describe(rival: Rival) -> Features:
    line, said, later = rival.line, rival.said, rival.later
    old, new, neighbours = line.sense, later.words, [other.words for other, _ in rival.neighbours]
    shared = old.term_set & new.term_set
    nearby = old.term_set & new.term_set.union(*(words.term_set for words in neighbours))
    size = max(len(old.term_set), 1)
    question = analyse(said.turn.asked[-300:])
    reply = later.turn.first_reply
    other_number = bool(old.numbers.lacking(new.numbers) and new.numbers.lacking(old.numbers))
    return {
        "shared": len(shared) / size,
        "shared_count": log1p(len(shared)),
        "shared_of_new": len(shared) / max(len(new.term_set), 1),
        "shared_nearby": len(nearby) / size,
        "shared_with_reply": len(old.term_set & reply.term_set) / size,
        "shared_with_prompt": len(old.term_set & later.turn.asked_terms) / size,
        "other_option": float("?" in question.text and bool(question.term_set & new.term_set - line.words.term_set)),
        "sounds_revoking": rival.reading.revokes,
        "sounds_lifting": rival.reading.lifts,
        "sounds_revoking_nearby": max((reading.revokes for _, reading in rival.neighbours), default=_MAY_REVOKE),
        "new_binds": rival.reading.binding,
        "revokes": float(new.has("revoke")),
        "revokes_nearby": float(any(words.has("revoke") for words in neighbours)),
        "rethinks": float(new.has("rethink")),
        "permits": float(new.has("permission")),
        "once": float(new.has("once")),
        "exception": float(new.has("exception")),
        "asks": float("?" in new.text[-3:]),
        "other_number": float(other_number),
        "other_number_for_it": float(other_number and bool(nearby)),
        "same_number": float(any(new.numbers.has(value) for value in old.numbers.stated)),
        "lifts_ban": float(old.has("negation") and not new.has("negation")),
        "lifting_a_ban": float(old.has("negation")) * rival.reading.lifts,
        "both_ban": float(old.has("negation") and new.has("negation")),
        "was_temporary": float(old.has("once") or old.has("condition")),
        "turns_apart": log(max(later.turn.number - said.turn.number, 1)),
        "old_terms": log1p(len(old.terms)),
        "new_terms": log1p(len(new.terms)),
        "new_siblings": log1p(len(later.turn.segments)),
        "old_siblings": log1p(len(said.turn.segments)),
        "work_after": log1p(later.turn.tool_calls),
        "is_task": log_odds(line.reading.kinds["task"]),
        "is_decision": log_odds(line.reading.kinds["decision"]),
    }
