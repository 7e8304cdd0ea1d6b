"""What a round proposes to a person: new requests, and lessons that came up twice."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from rapidfuzz import fuzz, utils

from compaction_audit.core.result import text_key
from compaction_audit.loop.package import ROUNDS, Package
from compaction_audit.loop.records import Lesson, Proposal, Round

_MOST_REQUESTS = 5
_SAME_WORDING = 80
_REMOVAL = re.compile(r"(?:remove|delete|drop|verwijder|schrap)\b.*?(?:check|test)", re.IGNORECASE)
_NAME = re.compile(r"\w[\w-]*(?:[./][\w-]+)+")


def proposed_requests(texts: Sequence[str], goals: Package, current: Round) -> list[Proposal]:
    """Return a proposal for the first few requests that are not in the corpus, and were not proposed before."""
    known = {text_key(goals.request(name).decode("utf-8-sig", "replace")) for name in goals.requests}
    known |= {text_key(one.text) for round_ in goals.finished for one in round_.proposals if one.kind == "request"}
    file = f"{ROUNDS}/{current.name}/develop/answer.txt"
    new = [text for text in texts if text_key(text) not in known][:_MOST_REQUESTS]
    return [Proposal(kind="request", text=text, rounds=[current.number], file=file) for text in new]


def repeated_lessons(current: Round, earlier: Sequence[Round]) -> Iterator[Proposal]:
    """Yield a proposal for each lesson that repeats an earlier round's and has not been proposed yet."""
    proposed = [proposal.text for round_ in earlier for proposal in round_.proposals if proposal.kind != "request"]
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
    """Whether two lessons say the same. An agent rewords them each time, but another file means another lesson."""
    if "loop" in (one.by, other.by):
        return one.text == other.text
    files, other_files = (set(_NAME.findall(lesson.text)) for lesson in (one, other))
    if files and other_files and not files & other_files:
        return False
    if files and other_files and _REMOVAL.match(one.text) and _REMOVAL.match(other.text):
        return True
    ratio = fuzz.token_set_ratio if min(len(one.text.split()), len(other.text.split())) > 5 else fuzz.token_sort_ratio
    return ratio(one.text, other.text, processor=utils.default_process) >= _SAME_WORDING
