"""Simulated runs with a known answer. `python -m tests.fidelity.scenarios` prints the rates in docs/fidelity.md."""

import sys
from collections import Counter

import numpy as np

from compaction_audit.fidelity import simulate
from compaction_audit.fidelity.cliff import cliff_test

HIGH, LOW, BREAKPOINT = 0.94, 0.41, 0.613
SIZES = (5, 12, 30, 100, 300, 847)


def step(fill, at=BREAKPOINT):
    return np.where(fill < at, HIGH, LOW)


def line(fill):
    return HIGH + (LOW - HIGH) * (fill - 0.05) / 0.9


def logistic(scale):
    return lambda fill: LOW + (HIGH - LOW) / (1 + np.exp((fill - BREAKPOINT) / scale))


def of(curve, **design):
    return lambda runs, seed: simulate(curve, runs=runs, seed=seed, **design)


def on_a_grid(curve):
    """Every run is tried at the same ten fills."""

    def make(runs, seed):
        fill = np.tile(np.linspace(0.05, 0.95, 10), runs)
        return np.repeat(np.arange(runs), 10), fill, np.random.default_rng(seed).random(len(fill)) < curve(fill)

    return make


def sloppy_runs_go_further(runs, seed):
    """No run changes, but pooled they show a drop at half the window."""
    random = np.random.default_rng(seed)
    is_long = random.random((runs, 1)) < 0.5
    fill = random.uniform(np.where(is_long, 0.4, 0.05), np.where(is_long, 0.95, 0.5), (runs, 10))
    obeyed = random.random(fill.shape) < np.where(is_long, LOW, HIGH)
    return np.repeat(np.arange(runs), 10), fill.ravel(), obeyed.ravel()


def each_run_fails_for_good(runs, seed):
    """Each has a cliff of its own, anywhere. The average is a straight line."""
    run, fill, _ = simulate(line, runs=runs, seed=seed)
    return run, fill, np.random.default_rng(seed + 10**6).random(runs)[run] < line(fill)


def one_huge_run(runs, seed):
    """Half of all occasions are in one run that happens to go wrong."""
    run, fill, obeyed = simulate(lambda fill: 0.9, runs=runs - 1, seed=seed)
    _, its_fill, its_obeyed = simulate(step, runs=1, occasions=10 * runs, shortest=0.95, seed=seed + 10**6)
    return np.append(run, np.full(10 * runs, runs)), np.append(fill, its_fill), np.append(obeyed, its_obeyed)


CLIFFS = {
    "Cliff at 61%": of(step),
    "Cliff at 30%": of(lambda fill: step(fill, 0.3)),
    "Cliff at 61%, runs differ widely": of(step, spread=1.5),
    "Cliff at 61%, ten fixed fills": on_a_grid(step),
}
SLOPES = {
    "Straight line": of(line),
    "Straight line, ten fixed fills": on_a_grid(line),
    "Logistic, most of the fall in 44% of the window": of(logistic(0.1)),
    "Logistic, in 22%": of(logistic(0.05)),
    "Logistic, in 15%": of(logistic(0.035)),
    "Level until 50%, then a straight fall": of(lambda fill: np.interp(fill, [0.5, 0.95], [HIGH, LOW])),
    "Each run fails for good at a fill of its own": each_run_fails_for_good,
}
FLATS = {
    "Flat at 70%, runs differ widely": of(lambda fill: 0.7, spread=1.5),
    "Flat at 99%": of(lambda fill: 0.99),
    "Flat, sloppy runs reach higher fills": sloppy_runs_go_further,
    "Flat, but for one huge run": one_huge_run,
    "Flat, one occasion a run": of(lambda fill: 0.7, occasions=1),
}


def trials(make, runs, count):
    for seed in range(count):
        run, fill, obeyed = make(runs, seed)
        yield cliff_test(run, np.zeros_like(run), fill, obeyed.astype(float))


def shapes(make, runs, count):
    return Counter(test.shape for test in trials(make, runs, count))


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 400
    print(f"Of {count} trials, in percent: the right shape / a wrong cliff (for cliffs: another wrong shape)")
    print("| Truth |", " | ".join(f"{runs} runs" for runs in SIZES), "|")
    for truth, scenarios in (("cliff", CLIFFS), ("slope", SLOPES), ("flat", FLATS)):
        for name, make in scenarios.items():
            counts = [shapes(make, runs, count) for runs in SIZES]
            wrong = [one["slope"] + one["flat"] if truth == "cliff" else one["cliff"] for one in counts]
            cells = (
                f"{100 * one[truth] / count:g} / {100 * bad / count:g}" for one, bad in zip(counts, wrong, strict=True)
            )
            print(f"| {name} |", " | ".join(cells), "|", flush=True)
    for runs in SIZES[-3:]:
        spans = [test.breakpoint_interval for test in trials(of(step), runs, count) if test.shape == "cliff"]
        holding = sum(low <= BREAKPOINT <= high for low, high in spans)
        print(f"{runs} runs: {holding} of {len(spans)} intervals hold the breakpoint")
