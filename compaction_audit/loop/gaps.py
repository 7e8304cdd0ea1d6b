"""What samples show: whether a request fails, which gap to close, and whether a change was a gain."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from compaction_audit.loop.decisions import Steering
from compaction_audit.loop.records import GAP_CLASSES, Gap, Measurement, Runs, Sample, Stop


@dataclass(frozen=True)
class Unworkable:
    """A failure that no round should be spent on, and why."""

    stop: Stop
    reason: str


def fails(sample: Sample, target: float) -> bool:
    """Whether a sample has a gap, lost a line or scored under the target."""
    return bool(sample.gaps or sample.lost) or sample.score < target


def mostly_fails(runs: Runs, target: float) -> bool:
    return _is_majority(_failures(runs, target), runs)


def has_gap(measured: Measurement, target: float) -> bool:
    """Whether any sample of any wording fails."""
    return any(_failures(runs, target) for runs in measured.wordings)


def steady_gaps(measured: Measurement, target: float) -> list[Gap]:
    """Return the gaps that most samples show, largest first. The variants' count once the request's own are closed."""
    failing = [measured] if mostly_fails(measured, target) else measured.held_out
    gaps = [gap for runs in failing for gap in _steady(runs)]
    return list({(gap.gap_class, gap.claim): gap for gap in gaps}.values())


def choose_gap(measured: Measurement, target: float, steering: Steering) -> Gap | Unworkable | None:
    """Return the gap that a person put first, else the largest. None when all are set aside."""
    request = measured.request
    if gaps := steady_gaps(measured, target):
        allowed = [(steering.place(request, gap), gap) for gap in gaps if steering.allows(request, gap)]
        return min(allowed, key=lambda pair: (pair[0] is None, pair[0] or 0))[1] if allowed else None
    runs = max(measured.wordings, key=lambda runs: (mostly_fails(runs, target), bool(_failures(runs, target))))
    name = request if runs is measured else f"A held-out wording of {request}"
    if not mostly_fails(runs, target):
        share = f"{_failures(runs, target)} of {len(runs.samples)}"
        return Unworkable("not-reproducible", f"{name} failed in only {share} samples.")
    named = any(gap.gap_class for sample in runs.samples for gap in sample.gaps)
    cause = "its samples name different causes" if named else "the score command names no gap of a known class"
    return Unworkable("not-attributable", f"{name} fails, but {cause}.")


def improved(before: Runs, after: Runs) -> bool:
    """Whether the mean rose, or stayed the same while the product's agent lost fewer lines."""
    return _merit(after) > _merit(before)


def carries_over(before: Measurement, after: Measurement, target: float) -> bool:
    """Whether the variants gained too, or had nothing to gain: they pass, or still do as well as the request."""
    old, new = before.variants, after.variants
    if new is None or not _failures(new, target) or (old and improved(old, new)):
        return True
    return not improved(new, after) and not (old and improved(new, old))


def _steady(runs: Runs) -> list[Gap]:
    samples = runs.samples
    shown = Counter(name for sample in samples for name in {gap.gap_class for gap in sample.gaps})
    steady = [name for name in GAP_CLASSES if _is_majority(shown[name], runs)]
    gaps = [gap for sample in samples for gap in sample.gaps if gap.gap_class in steady]
    claims = Counter(gap.claim for gap in gaps)
    gaps.sort(key=lambda gap: (gap.size or 0.0, shown[gap.gap_class], claims[gap.claim]), reverse=True)
    # An agent that lost a line never saw the prompt as it was written, so this comes before what the scorer saw.
    if _is_majority(sum(bool(sample.lost) for sample in samples), runs):
        lost = Counter(line for sample in samples for line in sample.lost).most_common()[0][0]
        gaps.insert(0, Gap(gap_class="runtime", claim=lost))
    return gaps


def _failures(runs: Runs, target: float) -> int:
    return sum(fails(sample, target) for sample in runs.samples)


def _merit(runs: Runs) -> tuple[float, float]:
    return runs.score, -sum(len(sample.lost) for sample in runs.samples) / len(runs.samples)


def _is_majority(count: int, runs: Runs) -> bool:
    return 2 * count > len(runs.samples)
