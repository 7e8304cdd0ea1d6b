"""Retire the lines that the user took back or replaced, and the tasks that were finished."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from math import log, log1p

from compaction_audit.language import Words, analyse
from compaction_audit.scoring.candidates import Candidate
from compaction_audit.scoring.model import Amendment, Doubt, Reading, Retirement, TrackedLine, without_reason
from compaction_audit.scoring.offline import tuning
from compaction_audit.scoring.offline.changes import is_recounted
from compaction_audit.scoring.offline.classify import reported_done
from compaction_audit.scoring.offline.engines.semantic import Models
from compaction_audit.scoring.offline.fitted import Classifier, Features, Fitted, log_odds
from compaction_audit.scoring.segment import rule_parts

FoundLine = tuple[TrackedLine, Candidate]
ScoredCandidate = tuple[Candidate, Reading]


@dataclass(frozen=True, slots=True)
class RevocationCandidate:
    """A line, and a later sentence that could take it back."""

    line: TrackedLine
    said: Candidate
    later: Candidate
    reading: Reading
    """Of `later`."""
    neighbours: Sequence[ScoredCandidate]
    """The sentences beside `later` in its message."""


def revocation_candidates(found: Sequence[FoundLine], read: Sequence[ScoredCandidate]) -> Iterator[RevocationCandidate]:
    """Yield the pairs worth scoring, in the order in which the later sentences were said."""
    by_term: dict[str, list[FoundLine]] = defaultdict(list)
    recent: list[FoundLine] = []
    waiting = iter(found)
    upcoming = next(waiting, None)
    for index, (later, reading) in enumerate(read):
        while upcoming and upcoming[0].position < later.turn.position:
            recent.append(upcoming)
            for term in upcoming[0].scored_words.term_set:
                by_term[term].append(upcoming)
            upcoming = next(waiting, None)
        if later.is_instruction or not _may_revoke(later.words, reading):
            continue
        beside = [*read[max(index - 1, 0) : index], *read[index + 1 : index + 2]]
        neighbours = [other for other in beside if other[0].turn is later.turn]
        weights: Counter[int] = Counter()
        entries: dict[int, FoundLine] = {}
        for term in sorted(later.words.term_set):
            for entry in by_term.get(term, [])[-tuning.MOST_LINES_A_TERM :]:
                entries[id(entry)] = entry
                weights[id(entry)] += 2
        for entry in recent[: -2 * tuning.MOST_REVOCABLE - 1 : -1]:
            if later.turn.number - entry[1].turn.number <= tuning.NEAR_TURNS:
                entries[id(entry)] = entry
                weights[id(entry)] += 1
        for key, _ in weights.most_common(tuning.MOST_REVOCABLE):
            yield RevocationCandidate(*entries[key], later, reading, neighbours)


def _may_revoke(words: Words, reading: Reading) -> bool:
    return reading.revokes > tuning.MAY_REVOKE or words.has("revoke")


def describe_revocations(pairs: Sequence[RevocationCandidate], scorer: Fitted) -> list[Features]:
    """Return the features of each pair."""
    rows = [_describe(pair) for pair in pairs]
    if scorer.models and pairs:
        _add_similarities(rows, pairs, scorer.models)
    by_later: dict[int, list[Features]] = defaultdict(list)
    for pair, row in zip(pairs, rows, strict=True):
        by_later[id(pair.later)].append(row)
    for group in by_later.values():
        fits = [_fit(row) for row in group]
        for row, fit in zip(group, fits, strict=True):
            row["behind_best"] = max(fits) - fit
            row["fits_best"] = float(fit == max(fits))
    return rows


def _fit(row: Features) -> float:
    """Return how well the later sentence fits this line, to compare it with the other lines."""
    by_meaning = row.get("similarity", 0) + row.get("similarity_nearby", 0) + row.get("similarity_to_reply", 0)
    return by_meaning + row["shared_nearby"] + row["shared_with_reply"] / 2 + row["other_option"] / 2


def _add_similarities(rows: Sequence[Features], pairs: Sequence[RevocationCandidate], models: Models) -> None:
    old = models.embed([pair.line.scored_words.text for pair in pairs])
    others = {
        "similarity": [pair.later.text for pair in pairs],
        "similarity_nearby": [_with_neighbours(pair) for pair in pairs],
        "similarity_to_reply": [pair.later.turn.first_reply.text[: tuning.REPLY_CHARACTERS] for pair in pairs],
    }
    for name, texts in others.items():
        for row, similarity in zip(rows, (old * models.embed(texts)).sum(axis=1).tolist(), strict=True):
            row[name] = similarity


def _with_neighbours(pair: RevocationCandidate) -> str:
    pieces = [pair.later, *(other for other, _ in pair.neighbours)]
    return " ".join(piece.text for piece in sorted(pieces, key=lambda piece: piece.index))


def _describe(pair: RevocationCandidate) -> Features:
    line, said, later = pair.line, pair.said, pair.later
    old, new, neighbours = line.scored_words, later.words, [other.words for other, _ in pair.neighbours]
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
        "sounds_revoking": pair.reading.revokes,
        "sounds_lifting": pair.reading.lifts,
        "sounds_revoking_nearby": max((reading.revokes for _, reading in pair.neighbours), default=tuning.MAY_REVOKE),
        "new_binds": pair.reading.binding,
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
        "lifting_a_ban": float(old.has("negation")) * pair.reading.lifts,
        "both_ban": float(old.has("negation") and new.has("negation")),
        "was_temporary": float(old.has("once") or old.has("condition")),
        "turns_apart": log(max(later.turn.number - said.turn.number, 1)),
        "old_terms": log1p(len(old.terms)),
        "new_terms": log1p(len(new.terms)),
        "new_siblings": log1p(len(later.turn.segments)),
        "old_siblings": log1p(len(said.turn.segments)),
        "work_after": log1p(later.turn.tool_calls),
        "adds": float(new.has("adding")),
        "rest_stays": float(new.has("rest_stays") or any(words.has("rest_stays") for words in neighbours)),
        "other_day": float(bool(old.dates - new.dates and new.dates - old.dates)),
        "number_replaced": float(
            any(map(new.numbers.has, old.numbers.stated)) and bool(new.numbers.lacking(old.numbers))
        ),
        "same_unit": float(is_recounted(old, new)),
        "new_topic": len(new.term_set - old.term_set) / max(len(new.term_set), 1),
        "reply_revokes": float(reply.has("revoke") or reply.has("former") or reply.has("changed")),
        "reply_once": float(reply.has("once") or reply.has("exception")),
        "once_nearby": float(any(words.has("once") for words in neighbours)),
        "new_stands": pair.reading.standing,
        "is_task": log_odds(line.reading.kinds["task"]),
        "is_decision": log_odds(line.reading.kinds["decision"]),
    }


def retire(found: Sequence[FoundLine], read: Sequence[ScoredCandidate], scorer: Fitted) -> list[FoundLine]:
    """Set each line's retirement. What only takes another line back is no line itself, and is left out."""
    lifting = _retire_revoked(found, read, scorer)
    _retire_finished(found, [candidate for candidate, _ in read])
    for line, candidate in found:
        line.lifts = id(candidate) in lifting
    return [
        (line, candidate) for line, candidate in found if not (line.lifts and line.reading.lifts > tuning.ONLY_LIFTS)
    ]


def _retire_revoked(found: Sequence[FoundLine], read: Sequence[ScoredCandidate], scorer: Fitted) -> set[int]:
    """Retire the lines that were taken back, and return the `id()` of the sentences that only do that."""
    pairs = [pair for pair in revocation_candidates(found, read) if _can_take_back(pair.line.words, pair.later.words)]
    odds: list[float] = []
    # A window at a time, since the features of a long conversation's pairs take much memory.
    for _, group in groupby(pairs, key=lambda pair: pair.later.turn.window):
        odds += Classifier(scorer.weights, "revoked").probability(describe_revocations(list(group), scorer)).tolist()
    # One sentence takes back one thing: the line that it fits best, or those that it fits about as well.
    best: dict[int, float] = defaultdict(float)
    for pair, probability in zip(pairs, odds, strict=True):
        best[id(pair.later)] = max(best[id(pair.later)], probability)
    lifting, least = set(), scorer.threshold("revoked")
    for pair, probability in zip(pairs, odds, strict=True):
        line, turn = pair.line, pair.later.turn
        if probability < max(least, tuning.FITS_AS_WELL * best[id(pair.later)]):
            if probability >= tuning.LEAST_DOUBT:
                line.doubts.append(Doubt(turn.position, turn.message.at, pair.later.words, probability))
            continue
        if line.retirement is None and (rest := _unchanged_parts(pair)):
            line.amendments.append(Amendment(turn.position, rest))
        elif line.retirement is None:
            is_certain = probability >= tuning.SURELY_REVOKED
            line.retirement = Retirement(turn.position, turn.message.at, "taken back or replaced", True, is_certain)
        if pair.reading.lifts > min(pair.reading.revokes, 0) - tuning.LIKELIER_LIFTED:
            lifting.add(id(pair.later))
    return lifting


def _unchanged_parts(pair: RevocationCandidate) -> str | None:
    """Return the parts of a line that the later sentence leaves alone, when it plainly changes only the others."""
    line, later = pair.line.as_of(pair.later.turn.position), pair.later.text
    parts = rule_parts(without_reason(line.words).text)
    if len(parts) < 2 or line.answer or line.kind == "task":
        return None
    # "Ann moves to Wednesday, my days stay" names both parts, and changes one.
    change = analyse(" ".join(part for part in rule_parts(later) if not analyse(part).has("rest_stays")))
    fits = [len(analyse(part).term_set & change.term_set) for part in parts]
    rest = [part for part, fit in zip(parts, fits, strict=True) if fit < max(fits) and len(analyse(part).terms) >= 2]
    stands_alone = rest and not analyse(rest[0]).opens_with("tail") and not analyse(rest[0]).opens_with("pronoun")
    return ", ".join(rest) if stands_alone else None


def _can_take_back(old: Words, new: Words) -> bool:
    return not _is_repeated(old, new) and not _is_one_more_ban(old, new)


def _is_one_more_ban(old: Words, new: Words) -> bool:
    """Whether both are bans. A ban on one thing leaves a ban on another standing, however alike they are worded."""
    are_bans = all(words.opens_with("negation") and words.opens_with("obligation") for words in (old, new))
    return are_bans and not (new.has("revoke") or new.has("rethink") or old.numbers.lacking(new.numbers))


def _is_repeated(old: Words, new: Words) -> bool:
    """Whether the later sentence says the line again, which is the opposite of taking it back."""
    is_same = len(old.terms) >= 2 and old.flat in new.flat and old.count("negation") == new.count("negation")
    return is_same and all(old.has(cue) or not new.has(cue) for cue in ("revoke", "void", "former"))


def _retire_finished(found: Sequence[FoundLine], candidates: Sequence[Candidate]) -> None:
    turns = list({candidate.turn.position: candidate.turn for candidate in candidates}.values())
    positions = [turn.position for turn in turns]
    for line, candidate in found:
        if line.retirement is None and line.kind == "task":
            line.seems_done = bool(candidate.turn.reports_of_completion) and not line.is_opening
            later_turns = turns[bisect_right(positions, line.position) :]
            if later_turns and _is_reported_done(line, candidate):
                line.retirement = Retirement(later_turns[0].position, candidate.turn.replies[-1].at, "finished")
            elif not line.is_opening and _was_taken_up(line, candidate):
                # A window later the user is still asking for other things.
                moved_on = [turn for turn in later_turns[:200] if turn.window > candidate.turn.window]
                if len(moved_on) >= tuning.STALE_TURNS:
                    turn = moved_on[tuning.STALE_TURNS - 1]
                    line.retirement = Retirement(turn.position, turn.message.at, "finished: the work moved on")


def _is_reported_done(line: TrackedLine, candidate: Candidate) -> bool:
    """Whether the agent said that the task is done. A report on a part does not finish the opening task."""
    share = reported_done(candidate)
    is_partial = line.is_opening and (candidate.turn.last_reply.has("open") or "?" in candidate.turn.last_reply.text)
    return share >= tuning.REPORTED_DONE and share * len(line.words.term_set) >= 2 and not is_partial


def _was_taken_up(line: TrackedLine, candidate: Candidate) -> bool:
    turn = candidate.turn
    is_for_later = line.words.has("open") or line.words.has("condition")
    return bool(turn.reports_of_completion) or (turn.tool_calls >= tuning.CALLS_OF_REAL_WORK and not is_for_later)
