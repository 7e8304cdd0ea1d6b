"""From noisy samples to one gap, and from two measurements to "it improved"."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from compaction_audit.loop.records import GAP_CLASSES, Gap, GapClass, Measurement, Sample, Stop


@dataclass(frozen=True)
class Unworkable:
    """There is a failure, but no round should be spent on it."""

    stop: Stop
    reason: str


def fails(sample: Sample, target: float) -> bool:
    return bool(sample.gaps or sample.lost) or sample.score < target


def has_gap(measured: Measurement, target: float) -> bool:
    return any(fails(sample, target) for sample in measured.samples)


def largest_gap(measured: Measurement, target: float) -> Gap | Unworkable:
    """The largest of the gaps that most samples show."""
    samples = measured.samples
    failing = sum(fails(sample, target) for sample in samples)
    if not _is_most(failing, samples):
        return Unworkable("not-reproducible", f"{measured.request} failed in only {failing} of {len(samples)} samples.")

    # An agent that lost a line never saw the prompt as it was written, so this comes before what the scorer saw.
    if _is_most(sum(bool(sample.lost) for sample in samples), samples):
        return Gap(gap_class="runtime", claim=Counter(line for one in samples for line in one.lost).most_common()[0][0])

    shown = Counter(name for sample in samples for name in {gap.gap_class for gap in sample.gaps})
    steady: list[GapClass] = [name for name in GAP_CLASSES if _is_most(shown[name], samples)]
    gaps = [gap for sample in samples for gap in sample.gaps if gap.gap_class in steady]
    if not gaps:
        named = any(shown[name] for name in GAP_CLASSES)
        cause = "its samples name different causes" if named else "the score command names no gap of a known class"
        return Unworkable("not-attributable", f"{measured.request} fails, but {cause}.")
    claims = Counter(gap.claim for gap in gaps)
    return max(gaps, key=lambda gap: (gap.size or 0.0, shown[gap.gap_class], claims[gap.claim]))


def improved(before: Measurement, after: Measurement) -> bool:
    """A higher mean; or the same mean, with the product's agent no longer losing what it lost."""
    if after.score != before.score:
        return after.score > before.score
    return _losses(after) < _losses(before)


def _losses(measured: Measurement) -> float:
    return sum(len(sample.lost) for sample in measured.samples) / len(measured.samples)


def _is_most(count: int, samples: list[Sample]) -> bool:
    return 2 * count > len(samples)
