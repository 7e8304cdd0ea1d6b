"""The figures that docs/accuracy.md gives for the shipped weights must not fall."""

import re
from pathlib import Path

import pytest

from training.measure import FIGURES
from training.shipped import score

PAGE = Path(__file__).resolve().parents[2] / "docs" / "accuracy.md"
FEWEST_ITEMS = 20


def published(scorer):
    """(set, figure) -> (hits, total), from the table under the scorer's heading."""
    section = PAGE.read_text(encoding="utf-8").partition(f"### Shipped weights, {scorer}")[2].partition("\n#")[0]
    figures = {}
    for row in section.splitlines():
        name, *cells = (cell.strip() for cell in row.strip("|").split("|"))
        for figure, cell in zip(FIGURES, cells, strict=False):
            if match := re.search(r"\((\d+)/(\d+)\)", cell):
                figures[name, figure] = int(match[1]), int(match[2])
    return figures


def has_fallen(figure, before, now):
    """Another processor rounds differently, which can tip an item or two over a threshold."""
    change = now[0] / max(now[1], 1) - before[0] / before[1]
    return (change if figure == "misjudged" else -change) > max(0.01, 1.5 / before[1])


def test_a_fall_is_seen_in_either_direction():
    assert has_fallen("caught", (90, 100), (87, 100))
    assert has_fallen("misjudged", (5, 100), (8, 100))
    assert has_fallen("alarms_true", (20, 25), (0, 0))
    assert not has_fallen("caught", (90, 100), (89, 100))
    assert not has_fallen("misjudged", (5, 100), (0, 100))


@pytest.mark.slow
@pytest.mark.parametrize("scorer", ["lexical", pytest.param("semantic", marks=pytest.mark.models)])
def test_the_published_figures_hold(shared, scorer):
    gated = {key: counts for key, counts in published(scorer).items() if counts[1] >= FEWEST_ITEMS}
    assert {name for name, _ in gated} >= {"real", "unquoted", "cases", "long"}
    measured = score(scorer, shared / "eval")
    now = {(name, figure): (measured[name].hits[figure], measured[name].totals[figure]) for name, figure in gated}
    assert not {key: (before, now[key]) for key, before in gated.items() if has_fallen(key[1], before, now[key])}
