"""Which of the user's prompts Copilot CLI quotes above a summary. Its log does not say, so the choice is repeated here.

The limits are those in the code of 1.0.40, and 1.0.102 sends the same.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

# In UTF-16 units.
_BUDGET = 30_000
_FOR_OLDEST = 5_999
_CUT_MARK = len("...<truncated>...")

_MOST = 20
_MOST_OLDEST, _MOST_NEWEST = 3, 16


def quoted(prompts: Sequence[str]) -> dict[int, str]:
    """Return the quoted prompts by their index: all if they fit, else some of the oldest and the newest."""
    if len(prompts) <= _MOST and sum(map(_length, prompts)) <= _BUDGET:
        return dict(enumerate(prompts))
    if len(prompts) == 1:
        return {0: _cut(prompts[0], _BUDGET)}
    indexes = range(len(prompts))
    newest = _fitting(prompts, indexes[::-1][:_MOST_NEWEST], _BUDGET - _FOR_OLDEST)
    return _fitting(prompts, indexes[: min(newest)][:_MOST_OLDEST], _FOR_OLDEST) | newest


def _fitting(prompts: Sequence[str], indexes: range, budget: int) -> dict[int, str]:
    totals = accumulate(_length(prompts[index]) for index in indexes)
    whole = {index: prompts[index] for index, total in zip(indexes, totals, strict=True) if total <= budget}
    return whole or {index: _cut(prompts[index], budget) for index in indexes[:1]}


def _cut(text: str, budget: int) -> str:
    return _units(text)[: 2 * (budget - _CUT_MARK)].decode("utf-16-le", "ignore")


def _length(text: str) -> int:
    return len(_units(text)) // 2


def _units(text: str) -> bytes:
    return text.encode("utf-16-le", "replace")
