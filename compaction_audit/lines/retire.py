"""Retire the lines that the user took back or replaced, and the tasks that were finished."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from math import log, log1p

from compaction_audit.language import Words, analyse
from compaction_audit.lines.candidates import Candidate
from compaction_audit.lines.features import reported_done
from compaction_audit.lines.model import Retirement, Tracked
from compaction_audit.models.fitted import Classifier, Features, log_odds
from compaction_audit.models.scorer import Scorer

_NEAR_TURNS = 6
_MOST_RIVALS = 6
_MOST_POSTINGS = 40
_DONE_SHARE = 0.4
_STALE_TURNS = 2
_CERTAIN = 0.7

Found = tuple[Tracked, Candidate]


def retire(found: Sequence[Found], candidates: Sequence[Candidate], scorer: Scorer) -> None:
    pairs = list(rivals(found, candidates))
    odds = Classifier(scorer.weights, "revoked").probability(describe_rivals(pairs, scorer)).tolist()
    # One sentence takes back one thing: the line that it fits best, or those that it fits about as well.
    best: dict[int, float] = defaultdict(float)
    for (_, _, later), probability in zip(pairs, odds, strict=True):
        best[id(later)] = max(best[id(later)], probability)
    for (line, _, later), probability in zip(pairs, odds, strict=True):
        if probability < max(scorer.threshold("revoked"), 0.85 * best[id(later)]):
            line.doubt = max(line.doubt, probability)
        elif line.retirement is None:
            line.retirement = Retirement(
                later.turn.position, later.turn.message.at, "taken back or replaced", True, probability >= _CERTAIN
            )
    turns = list({candidate.turn.position: candidate.turn for candidate in candidates}.values())
    positions = [turn.position for turn in turns]
    for line, candidate in found:
        if line.retirement is None and line.kind == "task":
            later_turns = turns[bisect_right(positions, line.position) :]
            if later_turns and _is_reported_done(line, candidate):
                line.retirement = Retirement(later_turns[0].position, candidate.turn.replies[-1].at, "finished")
            elif not line.is_opening and candidate.turn.reports_of_completion:
                # The agent reported back, and a window later the user is still asking for other things.
                moved_on = [turn for turn in later_turns[:200] if turn.window > candidate.turn.window]
                if len(moved_on) >= _STALE_TURNS:
                    turn = moved_on[_STALE_TURNS - 1]
                    line.retirement = Retirement(turn.position, turn.message.at, "finished: the work moved on")


def _is_reported_done(line: Tracked, candidate: Candidate) -> bool:
    """The opening task is the goal of all the work, so a report on a part of it must not retire it."""
    share = reported_done(candidate)
    is_partial = line.is_opening and (candidate.turn.last_reply.has("open") or "?" in candidate.turn.last_reply.text)
    return share >= _DONE_SHARE and share * len(line.words.term_set) >= 2 and not is_partial


def rivals(found: Sequence[Found], candidates: Sequence[Candidate]) -> Iterator[tuple[Tracked, Candidate, Candidate]]:
    """Each line with the later sentences that could take it back, in the order in which they were said."""
    by_term: dict[str, list[Found]] = defaultdict(list)
    recent: list[Found] = []
    waiting = iter(found)
    upcoming = next(waiting, None)
    for later in candidates:
        while upcoming and upcoming[0].position < later.turn.position:
            recent.append(upcoming)
            for term in upcoming[0].sense.term_set:
                by_term[term].append(upcoming)
            upcoming = next(waiting, None)
        if later.is_instruction or not _may_revoke(later):
            continue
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
            yield *entries[key], later


def _may_revoke(candidate: Candidate) -> bool:
    return any(
        words.has("revoke") or words.has("rethink") or words.has("permission")
        for words in (candidate.words, *_neighbours(candidate))
    ) or bool(candidate.words.numbers.stated)


def _neighbours(candidate: Candidate) -> list[Words]:
    pieces = candidate.turn.segments
    return [
        analyse(pieces[index].text) for index in (candidate.index - 1, candidate.index + 1) if 0 <= index < len(pieces)
    ]


def describe_rivals(pairs: Sequence[tuple[Tracked, Candidate, Candidate]], scorer: Scorer) -> list[Features]:
    rows = [_describe(*pair) for pair in pairs]
    if scorer.models and pairs:
        old = scorer.models.embed([line.sense.text for line, _, _ in pairs])
        new = scorer.models.embed([later.text for _, _, later in pairs])
        for row, similarity in zip(rows, (old * new).sum(axis=1).tolist(), strict=True):
            row["similarity"] = similarity
    by_rival: dict[int, list[Features]] = defaultdict(list)
    for (_, _, later), row in zip(pairs, rows, strict=True):
        by_rival[id(later)].append(row)
    for group in by_rival.values():
        fits = [row.get("similarity", 0) + row["shared_nearby"] for row in group]
        for row, fit in zip(group, fits, strict=True):
            row["behind_best"] = max(fits) - fit
    return rows


def _describe(line: Tracked, said: Candidate, later: Candidate) -> Features:
    old, new, neighbours = line.sense, later.words, _neighbours(later)
    shared = old.term_set & new.term_set
    nearby = old.term_set & new.term_set.union(*(words.term_set for words in neighbours))
    size = max(len(old.term_set), 1)
    question = analyse(said.turn.asked[-300:]).term_set
    return {
        "shared": len(shared) / size,
        "shared_count": log1p(len(shared)),
        "shared_of_new": len(shared) / max(len(new.term_set), 1),
        "shared_nearby": len(nearby) / size,
        "shared_with_reply": len(old.term_set & later.turn.first_reply.term_set) / size,
        "shared_with_prompt": len(old.term_set & later.turn.asked_terms) / size,
        "other_option": float(bool(question & new.term_set - old.term_set) and "?" in said.turn.asked[-300:]),
        "revokes": float(new.has("revoke")),
        "revokes_nearby": float(any(words.has("revoke") for words in neighbours)),
        "rethinks": float(new.has("rethink")),
        "rethinks_nearby": float(any(words.has("rethink") for words in neighbours)),
        "permits": float(new.has("permission")),
        "once": float(new.has("once")),
        "exception": float(new.has("exception")),
        "asks": float("?" in new.text[-3:]),
        "other_number": float(bool(old.numbers.lacking(new.numbers) and new.numbers.lacking(old.numbers))),
        "same_number": float(any(new.numbers.has(value) for value in old.numbers.stated)),
        "lifts_ban": float(old.has("negation") and not new.has("negation")),
        "both_ban": float(old.has("negation") and new.has("negation")),
        "was_temporary": float(old.has("once") or old.has("condition")),
        "turns_apart": log(max(later.turn.number - said.turn.number, 1)),
        "old_terms": log1p(len(old.terms)),
        "new_terms": log1p(len(new.terms)),
        "new_siblings": log1p(len(later.turn.segments)),
        "old_siblings": log1p(len(said.turn.segments)),
        "is_task": log_odds(line.reading.kinds["task"]),
        "is_decision": log_odds(line.reading.kinds["decision"]),
    }
