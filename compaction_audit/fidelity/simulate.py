"""Made-up runs with a known answer, to see what the cliff test can and cannot tell."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from compaction_audit.fidelity.panel import Floats, Ints


class Simulation(NamedTuple):
    """One entry an occasion."""

    run: Ints
    fill: Floats
    obeyed: Floats


def simulate(
    curve: Callable[[Floats], Floats],
    *,
    runs: int,
    occasions: int = 10,
    spread: float = 0.5,
    shortest: float = 0.5,
    seed: int = 0,
) -> Simulation:
    """`curve` gives the chance of obeying at each fill, in a typical run.

    Runs differ by `spread`, a standard deviation in log odds, and each ends at a fill between `shortest` and 0.95.
    """
    random = np.random.default_rng(seed)
    reach = random.uniform(min(shortest, 0.95), 0.95, (runs, 1))
    fill = np.sort(random.uniform(0.05, reach, (runs, occasions)))
    chance = np.clip(np.broadcast_to(curve(fill), fill.shape), 1e-9, 1 - 1e-9)
    odds = chance / (1 - chance) * np.exp(random.normal(0, spread, (runs, 1)))
    obeyed = random.random(fill.shape) < odds / (1 + odds)
    return Simulation(np.repeat(np.arange(runs), occasions), fill.ravel(), obeyed.ravel().astype(float))
