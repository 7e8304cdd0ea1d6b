"""The measurements. Each case makes its input, and yields what it measured (text) and how that meets a bar."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from benchmarks.claude_code import write_log
from benchmarks.conversation import Shape
from benchmarks.hermes import write_store
from benchmarks.measure import AUDIT, Bench, BenchmarkError, Command, Cost

MEDIAN = Shape(compactions=1, messages=16, rules=8, calls=170, output=150)
"""Like the median public Claude Code log with its long tool payloads cut: 0.8 MB and some 10 lines."""
SCREEN = 50

# Otherwise only the larger of two inputs might be spread over the cores, which would flatter the ratio.
_SERIAL = ("--jobs", "1")
_JSON_LOOP = "import json, sys\nfor line in open(sys.argv[1], 'rb'): json.loads(line)"
_CENSUS = """
import sys, compaction_audit
audits = compaction_audit.audit(sys.argv[1], scorer="lexical").audits
lines = [line for audit in audits for line in audit.lines]
print(sum(len(audit.compactions) for audit in audits), len(lines), sum(len(line.verdicts) for line in lines))
"""


@dataclass(frozen=True)
class Row:
    work: str
    value: float
    bar: float
    unit: str = "×"
    cpu: float | None = None
    """The same ratio in CPU time, where `value` is one of wall times."""

    def is_met(self, clock: str) -> bool:
        return (self.cpu if clock == "cpu" and self.cpu is not None else self.value) <= self.bar


Case = Callable[[Bench], Iterator[Row | str]]


def large(bench: Bench) -> Iterator[Row | str]:
    log, loop, audit = _large(bench)
    yield _describe(bench, log, bench.scaled(75))
    yield f"json.loads loop: {loop}"
    yield f"audit: {audit}"
    yield _ratio("Large log, against a json.loads loop", audit, loop, 2)
    yield Row("Large log, peak memory", audit.megabytes, 300, " MB")


def long(bench: Bench) -> Iterator[Row | str]:
    large_log, _, large_audit = _large(bench)
    shape = Shape(bench.scaled(500), messages=8, rules=3, calls=8, output=500)
    log = write_log(bench.folder / "long.jsonl", shape)
    (audit,) = bench.compare(_lexical(log))
    yield _describe(bench, log, shape.compactions)
    yield f"audit: {audit}"
    each, large_each = _per(audit, _census(bench, log)[2]), _per(large_audit, _census(bench, large_log)[2])
    yield f"a verdict: {each.wall * 1e6:.0f} µs, and {large_each.wall * 1e6:.0f} µs in the large log"
    yield _ratio("Long conversation, per verdict, against the large log", each, large_each, 1)
    yield Row("Long conversation, length of the report", len(audit.stdout.splitlines()), SCREEN, " rows")


def output(bench: Bench) -> Iterator[Row | str]:
    shape = Shape(bench.scaled(10), calls=bench.scaled(150))
    logs = [
        write_log(bench.folder / f"output-{times}x.jsonl", replace(shape, output=shape.output * times))
        for times in (1, 10)
    ]
    once, tenfold = bench.compare(*map(_lexical, logs))
    yield f"{_size(logs[0])}: {once}"
    yield f"{_size(logs[1])}: {tenfold}"
    yield _ratio("Ten times the tool output, time", tenfold, once, 11)
    yield Row("Ten times the tool output, peak memory", tenfold.megabytes / once.megabytes, 1.25)


def logs(bench: Bench) -> Iterator[Row | str]:
    count = bench.scaled(30)
    once, tenfold = bench.compare(_lexical(_folder(bench, count)), _lexical(_folder(bench, 10 * count)))
    yield f"{count} median logs: {once}"
    yield f"{10 * count} median logs: {tenfold}"
    yield _marginal(once, tenfold, 9 * count)
    yield _ratio("Ten times the logs, time", tenfold, once, 11)


def store(bench: Bench) -> Iterator[Row | str]:
    counts = bench.scaled(400), 10 * bench.scaled(400)
    stores = []
    for count in counts:
        home = bench.folder / f"hermes-{count}"
        home.mkdir(exist_ok=True)
        stores.append(write_store(home / "state.db", count))
    costs = bench.compare(*map(_lexical, stores))
    yield _describe(bench, stores[0], (counts[0] + 3) // 4)
    for count, path, cost in zip(counts, stores, costs, strict=True):
        yield f"{count} conversations, {_size(path)}: {cost}"
    yield _ratio("Ten times the conversations in a state.db, time", costs[1], costs[0], 11)


def semantic(bench: Bench) -> Iterator[Row | str]:
    log = _median_log(bench.real_logs) if bench.real_logs else write_log(bench.folder / "median.jsonl", MEDIAN)
    yield _describe(bench, log, None if bench.real_logs else 1)
    audit = [*AUDIT, log]
    with tempfile.TemporaryDirectory() as folder:
        # This run downloads the models if need be, and fills the cache.
        bench.run(audit, Path(folder))
        baseline, first = bench.compare(["-c", "import sentence_transformers"], audit)
        (again,) = bench.compare(audit, cache=Path(folder))
        imported = bench.imports(audit, Path(folder))
    yield f"import sentence_transformers: {baseline}"
    yield f"first audit: {first}"
    yield f"again: {again}"
    yield _ratio("First audit, against importing sentence_transformers", first, baseline, 3)
    yield _ratio("The same log again, against that import", again, baseline, 0.25)
    yield Row("The same log again, imports of torch", len(imported & {"torch"}), 0, "")


def semantic_logs(bench: Bench) -> Iterator[Row | str]:
    more = bench.scaled(8)
    bench.run([*AUDIT, _folder(bench, 1)])
    one, many = bench.compare(*([*AUDIT, _folder(bench, count), *_SERIAL] for count in (1, 1 + more)))
    yield f"1 median log: {one}"
    yield f"{1 + more} median logs: {many}"
    yield _marginal(one, many, more)


def imports(bench: Bench) -> Iterator[Row | str]:
    config = bench.folder / "config.yaml"
    config.write_text("model:\n  context_length: 200000\ncompression:\n  threshold: 0.5\n")
    for name, *arguments in (["--help"], ["lint", config]):
        command = [*AUDIT, name, *arguments]
        yield f"{name}: {bench.compare(command)[0]}"
        yield Row(
            f"{name}, imports of torch or matplotlib", len(bench.imports(command) & {"torch", "matplotlib"}), 0, ""
        )


CASES: dict[str, Case] = {
    case.__name__.replace("_", "-"): case
    for case in (large, long, output, logs, store, semantic, semantic_logs, imports)
}


@cache
def _large(bench: Bench) -> tuple[Path, Cost, Cost]:
    log = write_log(bench.folder / "large.jsonl", Shape(bench.scaled(75), output=5200))
    loop, audit = bench.compare(["-c", _JSON_LOOP, log], _lexical(log))
    return log, loop, audit


@cache
def _folder(bench: Bench, count: int) -> Path:
    """Logs that all differ, so that none profits from the cached results of another."""
    folder = bench.folder / f"logs-{count}"
    folder.mkdir(exist_ok=True)
    for seed in range(count):
        write_log(folder / f"{seed:04}.jsonl", MEDIAN, seed)
    return folder


@cache
def _census(bench: Bench, log: Path) -> tuple[int, ...]:
    """The compactions, lines and verdicts that an audit finds."""
    return tuple(map(int, bench.run(["-c", _CENSUS, log]).stdout.split()))


def _median_log(path: Path) -> Path:
    logs = sorted(path.glob("*.jsonl"), key=lambda log: log.stat().st_size) if path.is_dir() else [path]
    if not logs:
        raise BenchmarkError(f"{path} holds no .jsonl file")
    return logs[len(logs) // 2]


def _describe(bench: Bench, log: Path, written: int | None) -> str:
    compactions, lines, verdicts = _census(bench, log)
    if not verdicts or written not in (None, compactions):
        raise BenchmarkError(f"{log}: the audit found {compactions} compactions and gave {verdicts} verdicts")
    return f"{log.name}: {_size(log)}, {compactions:,} compactions, {lines:,} lines, {verdicts:,} verdicts"


def _lexical(path: Path) -> Command:
    return [*AUDIT, path, "--scorer", "lexical", *_SERIAL]


def _ratio(work: str, cost: Cost, baseline: Cost, bar: float) -> Row:
    return Row(work, cost.wall / baseline.wall, bar, cpu=cost.cpu / baseline.cpu)


def _per(cost: Cost, count: int) -> Cost:
    return replace(cost, wall=cost.wall / count, cpu=cost.cpu / count)


def _marginal(few: Cost, many: Cost, more: int) -> str:
    wall, cpu = (many.wall - few.wall) / more, (many.cpu - few.cpu) / more
    return f"each further log: {wall:.3f} s wall, {cpu:.3f} s CPU; a million: {cpu * 1e6 / 3600:,.0f} CPU hours"


def _size(path: Path) -> str:
    return f"{path.stat().st_size / 1e6:.1f} MB"
