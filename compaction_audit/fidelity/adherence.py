"""How often the agent obeyed, against how full its window was."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Sequence
from typing import NamedTuple, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from compaction_audit.checks.occasions import Occasion, Presence, Watch
from compaction_audit.core.errors import InputError
from compaction_audit.core.result import text_key
from compaction_audit.core.shares import share_interval
from compaction_audit.fidelity.cliff import cliff_test
from compaction_audit.fidelity.model import Adherence, Bin, CheckReport, Rate
from compaction_audit.fidelity.panel import Floats, Ints

_PRESENCES: tuple[Presence, ...] = get_args(Presence)
_BINS_PER_WINDOW = (100, 50, 20, 10)
_MOST_BINS = 10


class AdherenceCounts:
    """Collects the occasions of many runs, and turns them into an `Adherence`."""

    def __init__(self) -> None:
        self._rows = array("d")
        self._checks: dict[object, tuple[int, CheckReport]] = {}
        self._failed_attempts = self._estimated = 0

    def watch(self, watch: Watch) -> tuple[int, CheckReport]:
        """Return a line's number and report. It is listed even without an occasion: that is how a wrong check shows."""
        key = (watch.check, text_key(watch.line.text)) if watch.check else watch.bans
        if key not in self._checks:
            self._checks[key] = len(self._checks), CheckReport(text=watch.line.text, derived=watch.derived)
        return self._checks[key]

    def add(self, run: int, occasion: Occasion, fill: float | None, *, is_estimate: bool) -> None:
        """Count one occasion. `fill` is None where the size of the window is not known."""
        is_broken = occasion.breach is not None
        # Failed calls that obeyed go too, or leaving out the others would raise the share.
        if occasion.action.failed:
            self._failed_attempts += is_broken
            return
        line, report = self.watch(occasion.watch)
        report.occasions += 1
        report.broken_in_context += is_broken and occasion.presence == "in_context"
        report.broken_after_loss += is_broken and occasion.presence == "lost"
        self._estimated += is_estimate and fill is not None
        presence = _PRESENCES.index(occasion.presence)
        self._rows.extend((run, line, presence, np.nan if fill is None else fill, not is_broken))

    def merge(self, later: AdherenceCounts, runs_before: int) -> None:
        """Add the occasions of further runs, whose numbers go on from ours."""
        lines = []
        for key, (_, theirs) in later._checks.items():
            blank = CheckReport(text=theirs.text, derived=theirs.derived)
            line, report = self._checks.setdefault(key, (len(self._checks), blank))
            report.occasions += theirs.occasions
            report.broken_in_context += theirs.broken_in_context
            report.broken_after_loss += theirs.broken_after_loss
            lines.append(line)
        rows = np.array(later._rows).reshape(-1, 5)
        rows[:, 0] += runs_before
        rows[:, 1] = np.take(lines, rows[:, 1].astype(np.intp))
        self._rows.frombytes(rows.tobytes())
        self._failed_attempts += later._failed_attempts
        self._estimated += later._estimated

    def result(self) -> Adherence:
        rows = np.array(self._rows).reshape(-1, 5)
        run, line, presence = rows[:, :3].astype(np.intp).T
        adherence = _summarise(run, line, presence, rows[:, 3], rows[:, 4])
        adherence.failed_attempts, adherence.estimated_fill = self._failed_attempts, self._estimated
        adherence.checks = sorted(
            (report for _, report in self._checks.values()),
            key=lambda report: (-report.broken_in_context - report.broken_after_loss, -report.occasions, report.text),
        )
        if not adherence.checks:
            adherence.reason = 'no line has a check: give a probe a `check`, or pin a ban such as "never run `X`"'
        elif adherence.fill_range is None and adherence.without_fill:
            adherence.reason = "the size of the window is not known: give it with --window, such as --window 200k"
        elif adherence.fill_range is None and len(rows):
            adherence.reason = "there was no occasion while a line was in context"
        return adherence


def adherence_of(
    run: ArrayLike | Sequence[str], fill: ArrayLike, obeyed: ArrayLike, *, simulated: bool = False
) -> Adherence:
    """Return the bins and the cliff test for your own occasions: each has a run, a fill from 0 to 1 and an outcome."""
    runs, fills, outcomes = np.asarray(run), np.asarray(fill, dtype=float), np.asarray(obeyed, dtype=float)
    if runs.ndim != 1 or not runs.shape == fills.shape == outcomes.shape:
        raise InputError("run, fill and obeyed differ in length", hint="give each one entry an occasion")
    if not ((fills >= 0) & (fills <= 1)).all():
        raise InputError("a fill is not between 0 and 1", hint="divide the prompt's tokens by the window's")
    if not np.isin(outcomes, (0, 1)).all():
        raise InputError("obeyed holds something other than true and false", hint="give one outcome an occasion")
    same = np.zeros(len(runs), dtype=np.intp)
    adherence = _summarise(np.unique(runs, return_inverse=True)[1], same, same, fills, outcomes)
    adherence.simulated = simulated
    return adherence


class Simulation(NamedTuple):
    """Made-up occasions. Each array has one entry an occasion."""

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
    """Return made-up runs with a known answer, to see what the cliff test can and cannot tell.

    `curve` gives the chance of obeying at each fill, in a typical run.
    Runs differ by `spread`, a standard deviation in log odds, and each ends at a fill between `shortest` and 0.95.
    """
    random = np.random.default_rng(seed)
    reach = random.uniform(min(shortest, 0.95), 0.95, (runs, 1))
    fill = np.sort(random.uniform(0.05, reach, (runs, occasions)))
    chance = np.clip(np.broadcast_to(curve(fill), fill.shape), 1e-9, 1 - 1e-9)
    odds = chance / (1 - chance) * np.exp(random.normal(0, spread, (runs, 1)))
    obeyed = random.random(fill.shape) < odds / (1 + odds)
    return Simulation(np.repeat(np.arange(runs), occasions), fill.ravel(), obeyed.ravel().astype(float))


def _summarise(run: Ints, line: Ints, presence: Ints, fill: Floats, obeyed: Floats) -> Adherence:
    def rate(chosen: NDArray[np.bool_]) -> Rate:
        return _rate(run[chosen], obeyed[chosen])

    in_context, lost, unknown = (presence == number for number in range(len(_PRESENCES)))
    has_fill = ~np.isnan(fill)
    tested, shown = in_context & has_fill, ~unknown & has_fill
    bins = []
    if shown.any():
        count = next(count for count in _BINS_PER_WINDOW if np.ptp(_bin_of(fill[shown], count)) < _MOST_BINS)
        place = np.where(shown, _bin_of(np.nan_to_num(fill), count), -1)
        for number in np.unique(place[shown]).tolist():
            here, edges = place == number, {"start": number / count, "end": (number + 1) / count}
            bins.append(Bin(**dict(rate(here & in_context)), **edges, after_loss=rate(here & lost)))
    return Adherence(
        **dict(cliff_test(run[tested], line[tested], fill[tested], obeyed[tested])),
        bins=bins,
        in_context=rate(in_context),
        after_loss=rate(lost),
        context_unknown=rate(unknown),
        without_fill=int((~has_fill).sum()),
    )


def _bin_of(fill: Floats, count: int) -> Ints:
    return np.minimum(np.floor(fill * count + 1e-9), count - 1).astype(np.intp)


def _rate(run: Ints, obeyed: Floats) -> Rate:
    if not len(run):
        return Rate()
    totals, hits = np.bincount(run), int(obeyed.sum())
    return Rate(
        obeyed=hits,
        broken=len(run) - hits,
        total=len(run),
        share=hits / len(run),
        interval=share_interval(np.bincount(run, obeyed).astype(int).tolist(), totals.tolist()),
        runs=int(np.count_nonzero(totals)),
    )
