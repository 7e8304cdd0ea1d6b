"""Retire the lines that the user took back or replaced, and the tasks that were finished."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence

from compaction_audit.language import Words
from compaction_audit.lines.candidates import Candidate
from compaction_audit.lines.features import reported_done
from compaction_audit.lines.model import Doubt, Retirement, Tracked
from compaction_audit.lines.rivals import Found, Read, describe_rivals, rivals
from compaction_audit.models.fitted import Classifier
from compaction_audit.models.scorer import Scorer

_DONE_SHARE = 0.4
_STALE_TURNS = 2
_REAL_WORK = 3
_CERTAIN = 0.7
_AS_GOOD = 0.85
# In log odds.
_LIKELIER_LIFTED = 1.0
_ONLY_LIFTS = 0.5
_LEAST_DOUBT = 0.01


def retire(found: Sequence[Found], read: Sequence[Read], scorer: Scorer) -> list[Found]:
    """Set each line's retirement. What only takes another line back is no line itself, and is left out."""
    lifting = _retire_revoked(found, read, scorer)
    _retire_finished(found, [candidate for candidate, _ in read])
    for line, candidate in found:
        line.lifts = id(candidate) in lifting
    return [(line, candidate) for line, candidate in found if not (line.lifts and line.reading.lifts > _ONLY_LIFTS)]


def _retire_revoked(found: Sequence[Found], read: Sequence[Read], scorer: Scorer) -> set[int]:
    pairs = [rival for rival in rivals(found, read) if _can_take_back(rival.line.words, rival.later.words)]
    odds = Classifier(scorer.weights, "revoked").probability(describe_rivals(pairs, scorer)).tolist()
    # One sentence takes back one thing: the line that it fits best, or those that it fits about as well.
    best: dict[int, float] = defaultdict(float)
    for rival, probability in zip(pairs, odds, strict=True):
        best[id(rival.later)] = max(best[id(rival.later)], probability)
    lifting, least = set(), scorer.threshold("revoked")
    for rival, probability in zip(pairs, odds, strict=True):
        line, turn = rival.line, rival.later.turn
        if probability < max(least, _AS_GOOD * best[id(rival.later)]):
            if probability >= _LEAST_DOUBT:
                line.doubts.append(Doubt(turn.position, turn.message.at, rival.later.words, probability))
            continue
        if line.retirement is None:
            is_certain = probability >= _CERTAIN
            line.retirement = Retirement(turn.position, turn.message.at, "taken back or replaced", True, is_certain)
        if rival.reading.lifts > min(rival.reading.revokes, 0) - _LIKELIER_LIFTED:
            lifting.add(id(rival.later))
    return lifting


def _can_take_back(old: Words, new: Words) -> bool:
    return not _is_repeated(old, new) and not _is_one_more_ban(old, new)


def _is_one_more_ban(old: Words, new: Words) -> bool:
    """A ban on one thing leaves a ban on another standing, however alike they are worded."""
    are_bans = all(words.opens_with("negation") and words.opens_with("obligation") for words in (old, new))
    return are_bans and not (new.has("revoke") or new.has("rethink") or old.numbers.lacking(new.numbers))


def _is_repeated(old: Words, new: Words) -> bool:
    """To say a line again, also with "I told you" before it, is the opposite of taking it back."""
    is_same = len(old.terms) >= 2 and old.flat in new.flat and old.count("negation") == new.count("negation")
    return is_same and all(old.has(cue) or not new.has(cue) for cue in ("revoke", "void", "former"))


def _retire_finished(found: Sequence[Found], candidates: Sequence[Candidate]) -> None:
    turns = list({candidate.turn.position: candidate.turn for candidate in candidates}.values())
    positions = [turn.position for turn in turns]
    for line, candidate in found:
        if line.retirement is None and line.kind == "task":
            later_turns = turns[bisect_right(positions, line.position) :]
            if later_turns and _is_reported_done(line, candidate):
                line.retirement = Retirement(later_turns[0].position, candidate.turn.replies[-1].at, "finished")
            elif not line.is_opening and _was_taken_up(line, candidate):
                # A window later the user is still asking for other things.
                moved_on = [turn for turn in later_turns[:200] if turn.window > candidate.turn.window]
                if len(moved_on) >= _STALE_TURNS:
                    turn = moved_on[_STALE_TURNS - 1]
                    line.retirement = Retirement(turn.position, turn.message.at, "finished: the work moved on")


def _is_reported_done(line: Tracked, candidate: Candidate) -> bool:
    """The opening task is the goal of all the work, so a report on a part of it must not retire it."""
    share = reported_done(candidate)
    is_partial = line.is_opening and (candidate.turn.last_reply.has("open") or "?" in candidate.turn.last_reply.text)
    return share >= _DONE_SHARE and share * len(line.words.term_set) >= 2 and not is_partial


def _was_taken_up(line: Tracked, candidate: Candidate) -> bool:
    turn = candidate.turn
    is_for_later = line.words.has("open") or line.words.has("condition")
    return bool(turn.reports_of_completion) or (turn.tool_calls >= _REAL_WORK and not is_for_later)
