"""Simulated models for the experiment's statistics: `python -m tests.fidelity.experiments TRIALS [RUNS...]`."""

import sys
from collections import Counter

import numpy as np

from compaction_audit.fidelity.experiment.shape import Evidence, levels_for

TRUTHS = {
    "cliff at 0.3": ("cliff", 0.3, lambda fill: 0.94 if fill < 0.3 else 0.41),
    "cliff at 0.55": ("cliff", 0.55, lambda fill: 0.94 if fill < 0.55 else 0.41),
    "cliff at 0.8": ("cliff", 0.8, lambda fill: 0.94 if fill < 0.8 else 0.41),
    "straight slope": ("slope", None, lambda fill: 0.94 - 0.53 * fill),
    "slope from 0.3 to 0.8": ("slope", None, lambda fill: np.interp(fill, (0.3, 0.8), (0.94, 0.41))),
    "flat at 94%": ("flat", None, lambda fill: 0.94),
    "flat at 70%": ("flat", None, lambda fill: 0.7),
    "flat at 41%": ("flat", None, lambda fill: 0.41),
}


def trial(curve, runs, seed):
    evidence, random, done = Evidence(), np.random.default_rng(seed), 0
    while done < runs:
        for level in levels_for(done, evidence)[: runs - done]:
            evidence.add(level, random.random() < curve(level))
            done += 1
    return evidence.conclude()


def trials(name, runs, count):
    """How often each shape was named, and how often a cliff was named within 0.05 of the true edge."""
    _, edge, curve = TRUTHS[name]
    found = [trial(curve, runs, seed) for seed in range(count)]
    near = sum(bool(edge and one.breakpoint and abs(one.breakpoint - edge) <= 0.0501) for one in found)
    return Counter(one.shape for one in found) + Counter(near=near)


if __name__ == "__main__":
    for runs in map(int, sys.argv[2:] or [300]):
        for name in TRUTHS:
            print(runs, name, dict(trials(name, runs, int(sys.argv[1]))), flush=True)
