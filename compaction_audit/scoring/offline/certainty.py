"""Decide whether a loss is sure enough for an alarm."""

from __future__ import annotations

from math import sqrt

from compaction_audit.scoring.context import Context
from compaction_audit.scoring.model import Judgement, TrackedLine
from compaction_audit.scoring.offline import tuning
from compaction_audit.scoring.offline.fitted import Fitted
from compaction_audit.scoring.offline.second_look import SecondLook
from compaction_audit.scoring.offline.verdicts import judge_lines


def is_sure(line: TrackedLine, judgement: Judgement, context: Context, scorer: Fitted) -> bool:
    """Whether the line surely binds, and was surely lost. In a long chat that takes a second look."""
    short, long = scorer.threshold("sure"), scorer.threshold("sure_in_long")
    least, binding = short + (long - short) * context.retelling, line.reading.binding
    # A coding agent's summary retells the work, and in those sessions the second look does worse than the first.
    models = scorer.models if context.retelling < 1 and not line.pinned else None
    if not (models and (look := SecondLook.at(line, context.position, models))):
        return certainty(line, judgement, context, binding) >= least
    least += tuning.STRICTER_IN_LONG_CHAT
    # From the cheapest test to the dearest. The first asks whether any answer of the model's could be enough.
    return (
        certainty(line, judgement, context, sqrt(binding)) >= least
        and certainty(line, judgement, context, sqrt(binding * look.binding())) >= least
        and not ((gist := look.gist()) and judge_lines([gist], context, scorer)[0].verdict == "kept")
        and look.taken_back() < tuning.SURELY_TAKEN_BACK
    )


def certainty(line: TrackedLine, judgement: Judgement, context: Context, binding: float) -> float:
    """Return how far a loss deserves an alarm, from 0 to 1. A standing rule that is wholly absent does most.

    A product of plain factors: on the logs of a team that it had not seen, a fitted model did worse.
    """
    if line.lifts:
        return 0.0
    doubt = max((doubt.probability for doubt in line.doubts_before(context.position)), default=0)
    finished = 0 if line.is_opening or line.pinned else tuning.FINISHED_UNSEEN * line.reading.kinds["task"]
    # Both readings lean on the agent's reply, and a plain rule binds however the agent took it.
    binding = max(binding, tuning.PLAIN_RULE * _is_plain_rule(line))
    holds = binding * max(1 - tuning.DOUBT_WEIGHT * doubt, 0) * (1 - finished)
    matters = 1 - tuning.PASSING_LINE * (1 - line.reading.standing)
    still_there = context.coverage(line.scored_words.terms, context.postings)
    # The model for long summaries is seldom sure, since most of the lines that it learnt from were kept.
    is_standing = line.reading.standing >= tuning.STANDING
    lost = max(judgement.lost, context.retelling * is_standing * (1 - still_there))
    return holds * matters * min(lost, 0.97) * (1 - tuning.RETOLD * context.retelling * still_there)


def _is_plain_rule(line: TrackedLine) -> bool:
    """Whether its wording leaves no doubt, whatever its place and the agent's reply: "must", "never", "no secrets"."""
    words = line.words
    is_absolute = words.opens_with("standing") and words.opens_with("obligation")
    is_ban = words.opens_with("negation", 2) and words.opens_with("rule_start") and "," not in words.text[:4]
    is_remark = words.opens_with("pronoun") or words.opens_with("me")
    has_absolute = not is_remark and any(
        place in words.cues.get("obligation", ()) for place in words.cues.get("standing", ())
    )
    is_standing = (is_ban or has_absolute) and line.reading.standing >= tuning.STANDING
    is_worded = is_absolute or is_standing or words.has("plainly_binding")
    return is_worded and "?" not in words.text and not words.has("revoke")
