"""Find in the history what the user keeps repeating, and what keeps getting lost."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

from compaction_audit.core.errors import AuditError
from compaction_audit.core.files import StrPath
from compaction_audit.core.masking import MASK
from compaction_audit.core.result import Audit, Line, mask_audit, split_losses, text_key
from compaction_audit.core.trace import Trace
from compaction_audit.gate.rules import load_rules
from compaction_audit.language import analyse, flatten
from compaction_audit.repair.quotes import as_rules
from compaction_audit.rules.wordings import group_wordings
from compaction_audit.run.batch import Batch
from compaction_audit.run.line_index import remember
from compaction_audit.run.outcome import raise_if_nothing_read
from compaction_audit.run.runner import Task, audit_trace
from compaction_audit.run.settings import Options, Settings, make_settings
from compaction_audit.scoring.assess import blank_audit, find_lines

_LEAST_SCORE = 0.35


@dataclass(frozen=True)
class SuggestedRule:
    """Something that the user said, and may want to hold in every conversation."""

    id: str
    text: str
    """The user's own words: of several wordings, the one that stands best."""
    conversations: int
    times_said: int
    times_lost: int
    wordings: tuple[str, ...]
    """The other ways in which they said it."""


@dataclass(frozen=True)
class _Saying:
    """A line in one conversation."""

    text: str
    line: Line
    conversation: tuple[str | None, str]
    time: float
    times_said: int

    @property
    def weight(self) -> float:
        return self.line.standing * self.line.binding


class _AllLines(Task):
    """A task whose audits also hold the lines that have met no compaction."""

    def audit(self, trace: Trace, settings: Settings) -> Audit:
        found = blank_audit(trace, "").model_copy(update={"lines": find_lines(trace, settings.scorer_for(trace))})
        judged = {line.id: line for line in audit_trace(trace, settings).lines} if trace.compactions else {}
        found = mask_audit(found, trace)
        found.lines = [judged.get(line.id, line) for line in found.lines]
        remember(found)
        return found


def suggest_rules(
    *paths: StrPath, on_error: Callable[[AuditError], object] | None = None, **options: Unpack[Options]
) -> list[SuggestedRule]:
    """Return lines worth making a rule, the best first. Without paths, they come from every installed agent.

    Left out is what the user has made a rule, dismissed, or last took back. The errors of inputs that cannot be read
    go to `on_error`, unless none can be.
    """
    settings = make_settings(**options)
    batch = Batch(paths or None, replace(settings, probes=(), to_the_end=True), task_type=_AllLines)
    sayings: list[_Saying] = []
    is_read = False
    for trace, audit in batch.stream(keep_audits=False):
        sayings += _sayings_in(trace, audit)
        is_read = True
    if not is_read:
        raise_if_nothing_read(batch.result())
    if on_error:
        for failure in batch.result().failures:
            on_error(failure.as_error())
    sayings.sort(key=lambda saying: -saying.weight)
    rules = [rule.text for rule in load_rules(Path.cwd(), str)]
    dismissed = [waiver for waiver in settings.gate.dismissed if not waiver.session]
    ranked = []
    grouping = "lexical" if settings.asking else settings.scorer  # Asking needs no download.
    for group in group_wordings([*rules, *(saying.text for saying in sayings)], grouping):
        same = [sayings[number - len(rules)] for number in group if number >= len(rules)]
        is_settled = len(same) < len(group) or any(
            waiver.names("", one.line.text, one.line.id) for waiver in dismissed for one in same
        )
        if not is_settled and max(same, key=lambda one: one.time).line.retired_at is None:
            ranked.append(_ranked(same))
    return [rule for score, rule in sorted(ranked, key=lambda pair: -pair[0]) if score >= _LEAST_SCORE]


def _sayings_in(trace: Trace, audit: Audit) -> Iterator[_Saying]:
    lines = [line for line in audit.lines if line.origin == "user" and line.kind != "task" and not line.question]
    spoken = [(message, flatten(message.text)) for message in trace.messages if lines and message.origin == "user"]
    for line, text in zip(lines, as_rules(lines, trace), strict=True):
        if MASK not in text and analyse(text).cues.keys().isdisjoint(("once", "revoke")):
            said = [message for message, flat in spoken if flatten(line.text) in flat]
            time = max((message.time or 0 for message in said), default=0)
            # A scheduled job repeats its prompt, and its user does not.
            yield _Saying(text, line, (trace.profile, trace.job or trace.session), time, 0 if trace.job else len(said))


def _ranked(same: Sequence[_Saying]) -> tuple[float, SuggestedRule]:
    """Return a group of sayings as one rule, with a score that rises with each repetition and loss."""
    best = next(one for one in same if one.line.retired_at is None)
    said: dict[object, int] = defaultdict(int)
    for one in same:
        said[one.conversation] += one.times_said
    times_said = sum(max(times, 1) for times in said.values())
    losses = [loss[0] for one in same for loss in split_losses(one.line)]
    others = {text_key(one.text): one.text for one in same if text_key(one.text) != text_key(best.text)}
    evidence = math.log2(len(said)) + math.log2(times_said) / 2 + math.log2(1 + len(losses)) / 4
    rule = SuggestedRule(best.line.id, best.text, len(said), times_said, len(losses), tuple(others.values()))
    # Each further conversation halves the doubt that it outlives its task.
    standing = 1 - (1 - best.line.standing) / 2 ** min(len(said) - 1, 10)
    return best.line.binding * standing * (1 + evidence), rule
