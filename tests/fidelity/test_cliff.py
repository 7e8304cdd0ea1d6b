"""The rates are from seeded trials. scenarios.py prints them for many more."""

import numpy as np
import pytest
from scipy import sparse

from compaction_audit import AuditError
from compaction_audit.fidelity import adherence_of, simulate
from compaction_audit.fidelity.cliff import cliff_test
from compaction_audit.fidelity.panel import centred_gram
from tests.fidelity.scenarios import BREAKPOINT, CLIFFS, FLATS, SIZES, SLOPES, line, of, shapes, step, trials


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """The matrices are so small that threads only wait for each other."""
    with pytest.importorskip("threadpoolctl").threadpool_limits(1):
        yield


def test_a_cliff_over_847_runs_is_found_and_placed():
    found = [test for test in trials(of(step), 847, 60) if test.shape == "cliff"]
    assert len(found) >= 57
    assert sum(test.breakpoint_interval[0] <= BREAKPOINT <= test.breakpoint_interval[1] for test in found) >= 57
    assert max(abs(test.breakpoint - BREAKPOINT) for test in found) < 0.02
    assert np.mean([(test.before, test.after) for test in found], axis=0) == pytest.approx((0.94, 0.41), abs=0.02)


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        *(pytest.param(make, "cliff", id=name) for name, make in CLIFFS.items()),
        *(pytest.param(make, "slope", id=name) for name, make in SLOPES.items()),
        pytest.param(FLATS["Flat at 70%, runs differ widely"], "flat", id="flat"),
    ],
)
def test_847_runs_give_the_right_shape(make, shape):
    assert shapes(make, 847, 20)[shape] >= 19


@pytest.mark.slow
@pytest.mark.parametrize("name", [*SLOPES, *FLATS])
def test_a_false_cliff_is_rare(name):
    false_cliffs = sum(shapes((SLOPES | FLATS)[name], runs, 20)["cliff"] for runs in SIZES)
    assert false_cliffs <= 0.05 * 20 * len(SIZES)


def test_pooling_runs_would_have_shown_a_cliff():
    found = adherence_of(*FLATS["Flat, sloppy runs reach higher fills"](847, 0))
    assert found.bins[0].share > 0.9 > 0.5 > found.bins[-1].share
    assert found.shape == "flat"


def test_runs_that_never_cross_the_gap_decide_nothing():
    run = np.repeat(np.arange(400), 10)
    fill = np.tile(np.linspace(0.1, 0.3, 10), 400) + 0.5 * (run % 2)
    found = adherence_of(run, fill, np.random.default_rng(0).random(4000) < step(fill, 0.5))
    assert (found.shape, found.more_runs) == ("undecided", None)
    assert "both low and high fills" in found.reason


def test_a_strict_line_that_comes_late_is_no_cliff():
    run, fill, _ = simulate(line, runs=847, shortest=0.95)
    is_late = (fill > 0.6).astype(int)
    obeyed = np.random.default_rng(1).random(len(fill)) < step(fill, 0.6)
    assert cliff_test(run, is_late, fill, obeyed.astype(float)).shape != "cliff"


def test_one_fill_a_run_is_compared_across_runs():
    found = adherence_of(*simulate(step, runs=5000, occasions=1))
    assert (found.shape, found.basis) == ("cliff", "across runs")


def test_a_sudden_rise_is_no_cliff():
    found = adherence_of(*simulate(lambda fill: 1.35 - step(fill), runs=847))
    assert found.shape == "slope"
    assert found.after > found.before


def test_flat_is_said_only_of_the_fills_seen():
    run, fill, obeyed = simulate(lambda fill: 0.94, runs=847)
    found = adherence_of([*run, 0], [*fill * 0.4, 0.9], [*obeyed, 0])
    assert (found.shape, found.fill_range[1]) == ("flat", 0.9)
    assert found.holds_for[1] < 0.4


def test_a_few_faultless_runs_do_not_prove_flat():
    assert adherence_of(*simulate(lambda fill: 1, runs=15, occasions=200)).shape == "undecided"
    assert adherence_of(*simulate(lambda fill: 1, runs=60)).shape == "flat"


@pytest.mark.parametrize(("runs", "slack"), [(12, 2), (25, 1)])
@pytest.mark.parametrize(("make", "ample"), [(of(step), 300), (of(line), 600), (of(lambda fill: 0.7), 847)])
@pytest.mark.slow
def test_the_runs_that_it_asks_for_are_about_enough(make, ample, runs, slack):
    asked = [test.more_runs for test in trials(make, runs, 20) if test.shape == "undecided"]
    needed = runs + int(np.median(asked))
    assert needed < ample
    assert shapes(make, slack * needed, 20)["undecided"] <= 10


@pytest.mark.parametrize("fills", [[0.5], [0.0, 1.0], [0.2, 0.2, 0.9], [0.1] * 99 + [0.9]])
@pytest.mark.parametrize("runs", [1, 10, 50])
@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_sparse_data_give_no_cliff_and_no_warning(fills, runs, share, recwarn):
    obeyed = np.random.default_rng(0).random(runs * len(fills)) < share
    found = adherence_of(np.repeat(np.arange(runs), len(fills)), fills * runs, obeyed)
    assert found.shape in ("flat", "undecided")
    assert not recwarn.list


@pytest.mark.parametrize("given", [([1], [0.5, 0.6], [1]), ([1], [50], [1]), ([1], [np.nan], [1]), ([1], [0.5], [2])])
def test_wrong_arrays_are_refused(given):
    with pytest.raises(AuditError):
        adherence_of(*given)


@pytest.mark.parametrize("levels", [1, 30, 4096, 9000])
def test_the_gram_matrix_is_that_of_scipy(levels):
    random = np.random.default_rng(0)
    level, cell = random.permutation(np.arange(20_000) % levels), random.integers(40, size=20_000)
    spread = sparse.csr_array((np.bincount(level)[level] ** -0.5, (level, cell)))
    assert np.allclose(centred_gram(level, cell), np.diag(np.bincount(cell)) - (spread.T @ spread).toarray())
