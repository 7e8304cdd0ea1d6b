"""That the benchmark runs and measures the right thing. Whether the bars are met is not tested here."""

import os

import pytest
from click.testing import CliRunner

from benchmarks.cases import Row
from benchmarks.claude_code import write_log
from benchmarks.conversation import Shape
from benchmarks.installed import installed_megabytes
from benchmarks.measure import Bench, BenchmarkError
from benchmarks.run import main

pytestmark = pytest.mark.skipif(os.name == "nt", reason="the benchmark needs Linux or macOS")


def table(*cases):
    done = CliRunner().invoke(main, ["--scale", "0.01", "--repeat", "1", *(f"--only={case}" for case in cases)])
    assert done.exit_code in (0, 1), done.output
    rows = [[cell.strip() for cell in row.split("|")[1:-1]] for row in done.stdout.splitlines() if row.startswith("|")]
    assert done.exit_code == any(row[-1] == "missed" for row in rows)
    return {work: measured for work, measured, *_ in rows[2:]}


@pytest.mark.slow
def test_the_lexical_cases_at_a_tiny_size():
    measured = table("large", "long", "output", "logs", "compactions", "paste", "store", "imports")
    assert len(measured) == 18
    assert float(measured["Large log, against a json.loads loop"].rstrip("×")) > 0


@pytest.mark.slow
@pytest.mark.models
def test_the_same_log_again_loads_no_model():
    assert table("semantic")["The same log again, engines imported"] == "0"


def test_the_size_counts_what_dependencies_require_but_no_extra():
    sizes = installed_megabytes()
    assert sizes["pydantic_core"] > 1 and not {"torch", "scipy", "pytest"} & sizes.keys()


def test_a_log_follows_from_its_seed(tmp_path):
    first, again, other = (write_log(tmp_path / "log", Shape(1, calls=3), seed).read_bytes() for seed in (1, 1, 2))
    assert first == again != other


def test_memory_is_that_of_the_command_alone(tmp_path):
    bare, full = Bench(tmp_path).compare(["-c", "pass"], ["-c", "held = b'x' * 100_000_000"])
    assert bare.megabytes < 50 < 100 < full.megabytes < 150


@pytest.mark.parametrize("code", ["raise SystemExit(3)", "1 / 0"])
def test_a_command_that_fails_is_not_timed(tmp_path, code):
    with pytest.raises(BenchmarkError, match="ended with status"):
        Bench(tmp_path).run(["-c", code])


def test_the_clock_decides_what_meets_a_bar():
    row = Row("work", value=3, bar=2, cpu=1)
    assert (row.is_met("cpu"), row.is_met("wall"), Row("memory", 3, 2).is_met("cpu")) == (True, False, False)
    assert Row("seconds", 3, None).is_met("wall")
