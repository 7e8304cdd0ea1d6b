"""Cohen's kappa, with an interval that stays honest on few labels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

_DRAWS = 10_000
_PRIOR_LABELS = 2


class Rating(NamedTuple):
    truth: str
    given: str
    group: Hashable
    """The ratings of one group go wrong together, so between them they count as one."""


class Kappa(BaseModel):
    value: float
    low: float
    high: float


def kappa_of(ratings: Sequence[Rating]) -> Kappa | None:
    """None when the truth is always the same: then no rater can be told from chance.

    The 95% interval comes from seeded draws of the table from its Dirichlet posterior (for two classes, under
    Jeffreys' prior). A plain bootstrap would call five agreements out of five a certainty.
    """
    if len({rating.truth for rating in ratings}) < 2:
        return None
    names = sorted({name for rating in ratings for name in (rating.truth, rating.given)})
    sizes = Counter(rating.group for rating in ratings)
    table = np.zeros((len(names), len(names)))
    for rating in ratings:
        table[names.index(rating.truth), names.index(rating.given)] += 1 / sizes[rating.group]
    drawn = np.random.default_rng(0).dirichlet(table.ravel() + _PRIOR_LABELS / table.size, _DRAWS)
    low, high = np.quantile(_kappas(drawn.reshape(_DRAWS, *table.shape)), [0.025, 0.975])
    value = _kappas(table[None] / table.sum())[0]
    value, low, high = (round(float(one), 4) + 0.0 for one in (value, min(low, value), max(high, value)))
    return Kappa(value=value, low=low, high=high)


def _kappas(shares: NDArray[np.float64]) -> NDArray[np.float64]:
    chance = (shares.sum(axis=1) * shares.sum(axis=2)).sum(axis=1)
    return np.asarray((np.trace(shares, axis1=1, axis2=2) - chance) / (1 - chance))
