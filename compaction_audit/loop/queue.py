"""Which request comes next."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Literal

from compaction_audit.loop.gaps import has_gap
from compaction_audit.loop.package import Package
from compaction_audit.loop.records import Measurement, Record, Round

_IN_WORDS = {"new": "not sent yet", "open": "has a gap", "passed": "passed earlier", "passes": "passes"}


class Queued(Record):
    request: str
    state: Literal["new", "open", "passed", "passes"] = "new"
    """`passes` holds for the present code and batch; `passed` is older, and has to be shown again."""
    score: float | None = None
    failed_rounds: int = 0
    """Since the last round that was kept for it."""

    @property
    def in_words(self) -> str:
        return _IN_WORDS[self.state]


def make_queue(goals: Package, rounds: Sequence[Round], batch: int) -> list[Queued]:
    """Lowest score first. A request that a round failed on waits for the others, so that it cannot starve them."""
    items = {name: Queued(request=name) for name in goals.requests}
    code = None

    def enter(measurements: Iterable[Measurement | None]) -> None:
        for one in measurements:
            if one and one.request in items:
                items[one.request].score = one.score
                items[one.request].state = "open" if has_gap(one, goals.settings.target) else "passes"

    for round_ in rounds:
        if round_.code != code:
            _age(items)
        enter([*round_.passed, round_.before])
        if round_.outcome == "kept":
            _age(items)
            enter([round_.after])
        if round_.outcome and round_.request in items:
            item = items[round_.request]
            item.failed_rounds = 0 if round_.outcome == "kept" else item.failed_rounds + 1
        if round_.batch != batch:
            _age(items)
        code = round_.code_after or round_.code
    return sorted(items.values(), key=_rank)


def _age(items: dict[str, Queued]) -> None:
    for item in items.values():
        if item.state == "passes":
            item.state = "passed"


def _rank(item: Queued) -> tuple[int, int, float]:
    stage = {"new": 0, "open": 0, "passed": 1, "passes": 2}[item.state]
    return stage, item.failed_rounds, float("-inf") if item.score is None else item.score
