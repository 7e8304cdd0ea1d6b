"""The harness loop: a lesson that comes up in two rounds becomes a proposal for a person."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from rapidfuzz import fuzz, utils

from compaction_audit.loop.package import ROUNDS
from compaction_audit.loop.records import Lesson, Proposal, Round

_SAME_WORDING = 80
_REMOVAL = re.compile(r"(?:remove|delete|drop|verwijder|schrap)\b.*?(?:check|test)", re.IGNORECASE)
_NAME = re.compile(r"\w[\w-]*(?:[./][\w-]+)+")


def proposals_from(current: Round, earlier: Sequence[Round]) -> Iterator[Proposal]:
    """Each repeated lesson is proposed once."""
    proposed = [proposal.text for round_ in earlier for proposal in round_.proposals]
    for lesson in current.lessons:
        numbers = [round_.number for round_ in earlier if any(_repeats(lesson, other) for other in round_.lessons)]
        if numbers and not any(_repeats(lesson, Lesson(text=text, by=lesson.by)) for text in proposed):
            proposed.append(lesson.text)
            yield Proposal(
                kind="remove-check" if _REMOVAL.match(lesson.text) else "add-rule",
                text=lesson.text,
                rounds=[*numbers, current.number],
                file=f"{ROUNDS}/{current.name}/proposals.md",
            )


def _repeats(one: Lesson, other: Lesson) -> bool:
    """An agent words a lesson anew each time, but one about another file is another lesson."""
    if "loop" in (one.by, other.by):
        return one.text == other.text
    files, other_files = (set(_NAME.findall(lesson.text)) for lesson in (one, other))
    if files and other_files and not files & other_files:
        return False
    if files and other_files and _REMOVAL.match(one.text) and _REMOVAL.match(other.text):
        return True
    ratio = fuzz.token_set_ratio if min(len(one.text.split()), len(other.text.split())) > 5 else fuzz.token_sort_ratio
    return ratio(one.text, other.text, processor=utils.default_process) >= _SAME_WORDING
