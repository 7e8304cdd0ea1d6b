"""The measurements. Each case makes its input, and yields what it measured (text) and how that meets a bar."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from pathlib import Path

from benchmarks.claude_code import write_log
from benchmarks.conversation import Shape
from benchmarks.hermes import write_store
from benchmarks.installed import installed_megabytes
from benchmarks.measure import AUDIT, Bench, BenchmarkError, Command, Cost
from compaction_audit.agents.logs import read_traces

MEDIAN = Shape(compactions=1, messages=16, rules=8, calls=170, output=150)
"""Like the median public Claude Code log with its long tool payloads cut: 0.8 MB and some 10 lines."""
SCREEN = 50
ENGINES = {"torch", "onnxruntime"}

# Otherwise only the larger of two inputs might be spread over the cores, which would flatter the ratio.
_SERIAL = ("--jobs", "1")
_JSON_LOOP = "import json, sys\nfor line in open(sys.argv[1], 'rb'): json.loads(line)"
_READING = "import sys; from compaction_audit.agents.logs import read_traces; list(read_traces(sys.argv[1]))"
_GUARDED = ("Don't touch vendor/", "Never run `terraform apply`", "No force pushes", "Never push to main")
_WITH_INPUT = "import sys; sys.stdin = open(sys.argv.pop(1)); from compaction_audit.__main__ import main; main()"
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
    bar: float | None
    """None for a figure that is only reported."""
    unit: str = "×"
    cpu: float | None = None
    """The same figure in CPU time, where `value` is in wall time."""

    def is_met(self, clock: str) -> bool:
        value = self.cpu if clock == "cpu" and self.cpu is not None else self.value
        return self.bar is None or value <= self.bar


Case = Callable[[Bench], Iterator[Row | str]]


def size(bench: Bench) -> Iterator[Row | str]:
    sizes = installed_megabytes()
    yield ", ".join(f"{name} {sizes[name]:.0f} MB" for name in sorted(sizes, key=sizes.__getitem__)[:-7:-1])
    yield Row("Installed size, without the models", sum(sizes.values()), 450, " MB")


def large(bench: Bench) -> Iterator[Row | str]:
    log, loop, audit = _large(bench)
    yield _describe(bench, log, bench.scaled(75))
    yield f"json.loads loop: {loop}"
    yield f"audit: {audit}"
    yield _seconds("Large log", audit)
    yield _ratio("Large log, against a json.loads loop", audit, loop, 2)
    yield Row("Large log, peak memory", audit.megabytes, 300, " MB")
    loop, reading = bench.compare(["-c", _JSON_LOOP, log], ["-c", _READING, log])
    yield _ratio("Large log, reading alone, against that loop", reading, loop, None)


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
    once, tenfold, loop = bench.compare(*map(_lexical, logs), ["-c", _JSON_LOOP, logs[1]])
    yield f"{_size(logs[0])}: {once}"
    yield f"{_size(logs[1])}: {tenfold}"
    yield _ratio("As large a log with few compactions, against a json.loads loop", tenfold, loop, None)
    yield _ratio("Ten times the tool output, time", tenfold, once, 11)
    yield Row("Ten times the tool output, peak memory", tenfold.megabytes / once.megabytes, 1.25)


def logs(bench: Bench) -> Iterator[Row | str]:
    count = bench.scaled(30)
    once, tenfold = bench.compare(_lexical(_folder(bench, count)), _lexical(_folder(bench, 10 * count)))
    yield f"{count} median logs: {once}"
    yield f"{10 * count} median logs: {tenfold}"
    yield _marginal("Each further log, lexical", once, tenfold, 9 * count)
    yield _ratio("Ten times the logs, time", tenfold, once, 11)
    yield Row("Ten times the logs, peak memory", tenfold.megabytes / once.megabytes, 1.5)


def compactions(bench: Bench) -> Iterator[Row | str]:
    counts = bench.scaled(10), 10 * bench.scaled(10)
    logs = [write_log(bench.folder / f"compactions-{n}.jsonl", replace(MEDIAN, compactions=n)) for n in counts]
    once, tenfold = bench.compare(*map(_lexical, logs))
    yield f"{counts[0]} compactions: {once}"
    yield f"{counts[1]} compactions: {tenfold}"
    yield _ratio("Ten times the compactions, time", tenfold, once, 11)


def paste(bench: Bench) -> Iterator[Row | str]:
    sizes = bench.scaled(100_000), 10 * bench.scaled(100_000)
    logs = [write_log(bench.folder / f"paste-{size}.jsonl", replace(MEDIAN, paste=size)) for size in sizes]
    once, tenfold = bench.compare(*map(_lexical, logs))
    yield f"{sizes[0]:,} characters: {once}"
    yield f"{sizes[1]:,} characters: {tenfold}"
    yield _ratio("Ten times the length of one message, time", tenfold, once, 11)
    yield Row("Ten times the length of one message, peak memory", tenfold.megabytes / once.megabytes, 11)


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
    yield _seconds("First audit", first)
    yield Row("First audit, peak memory", first.megabytes, None, " MB")
    yield _ratio("First audit, against importing sentence_transformers", first, baseline, 0.8)
    yield _seconds("The same log again", again)
    yield _ratio("The same log again, against that import", again, baseline, 0.06)
    yield Row("The same log again, engines imported", len(imported & ENGINES), 0, "")


def grown(bench: Bench) -> Iterator[Row | str]:
    if bench.real_logs:
        log = _median_log(bench.real_logs, compactions=2)
    else:
        log = write_log(bench.folder / "grown.jsonl", replace(MEDIAN, compactions=2))
    yield _describe(bench, log, None)
    (audit,) = json.loads(bench.run([*_lexical(log), "--format", "json"]).stdout)["audits"]
    earlier = bench.folder / "earlier.jsonl"
    with log.open("rb") as rows:
        earlier.write_bytes(b"".join(islice(rows, audit["compactions"][-1]["at"] - 1)))
    with tempfile.TemporaryDirectory() as folder:
        bench.run([*AUDIT, earlier], Path(folder))
        (first,), (more,) = bench.compare([*AUDIT, log]), bench.compare([*AUDIT, log], cache=Path(folder))
    yield f"first audit: {first}"
    yield f"after an audit of all before its last compaction: {more}"
    yield _ratio("One more compaction, against a first audit of the whole log", more, first, 0.5)


def semantic_logs(bench: Bench) -> Iterator[Row | str]:
    more = bench.scaled(8)
    bench.run([*AUDIT, _folder(bench, 1)])
    one, many = bench.compare(*([*AUDIT, _folder(bench, count), *_SERIAL] for count in (1, 1 + more)))
    yield f"1 median log: {one}"
    yield f"{1 + more} median logs: {many}"
    yield _marginal("Each further log, semantic", one, many, more)


def imports(bench: Bench) -> Iterator[Row | str]:
    config = bench.folder / "config.yaml"
    config.write_text("model:\n  context_length: 200000\ncompression:\n  threshold: 0.5\n")
    for name, *arguments in (["--help"], ["lint", config]):
        command = [*AUDIT, name, *arguments]
        yield f"{name}: {bench.compare(command)[0]}"
        heavy = bench.imports(command) & {*ENGINES, "matplotlib"}
        yield Row(f"{name}, imports of an engine or matplotlib", len(heavy), 0, "")


def guard(bench: Bench) -> Iterator[Row | str]:
    rules, event, cache = (bench.folder / name for name in ("guarded.yaml", "event.json", "guard-cache"))
    rules.write_text(json.dumps([{"text": text, "guard": True} for text in _GUARDED]))
    call = {"tool_name": "Bash", "tool_input": {"command": "cd app && npm test && sh -c 'git push origin main'"}}
    event.write_text(json.dumps({"hook_event_name": "PreToolUse", **call}))
    command: Command = ["-c", _WITH_INPUT, event, "hook", "claude-code", "--probes", rules]
    yield f"the first call after a change to the rules: {bench.run(command, cache)}"
    bare, guarded = bench.compare(["-c", "pass"], command, cache=cache)
    if '"deny"' not in guarded.stdout:
        raise BenchmarkError("the guard denied nothing")
    yield f"bare Python: {bare.wall * 1000:.0f} ms; the guard: {guarded.wall * 1000:.0f} ms"
    yield _ratio("The guard, against a bare Python start", guarded, bare, 10)


CASES: dict[str, Case] = {
    case.__name__.replace("_", "-"): case
    for case in (
        size,
        semantic,
        grown,
        large,
        logs,
        compactions,
        paste,
        output,
        store,
        long,
        semantic_logs,
        guard,
        imports,
    )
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


def _median_log(path: Path, compactions: int = 1) -> Path:
    """Of median size, among those with at least so many compactions."""
    logs = sorted(path.glob("*.jsonl"), key=lambda log: log.stat().st_size) if path.is_dir() else [path]
    logs = [log for log in logs if any(len(trace.compactions) >= compactions for trace in read_traces(log))]
    if not logs:
        raise BenchmarkError(f"{path} holds no .jsonl log with {compactions} or more compactions")
    return logs[len(logs) // 2]


def _describe(bench: Bench, log: Path, written: int | None) -> str:
    compactions, lines, verdicts = _census(bench, log)
    if not verdicts or written not in (None, compactions):
        raise BenchmarkError(f"{log}: the audit found {compactions} compactions and gave {verdicts} verdicts")
    return f"{log.name}: {_size(log)}, {compactions:,} compactions, {lines:,} lines, {verdicts:,} verdicts"


def _lexical(path: Path) -> Command:
    return [*AUDIT, path, "--scorer", "lexical", *_SERIAL]


def _ratio(work: str, cost: Cost, baseline: Cost, bar: float | None) -> Row:
    return Row(work, cost.wall / baseline.wall, bar, cpu=cost.cpu / baseline.cpu)


def _seconds(work: str, cost: Cost) -> Row:
    return Row(work, cost.wall, None, " s", cost.cpu)


def _per(cost: Cost, count: int) -> Cost:
    return replace(cost, wall=cost.wall / count, cpu=cost.cpu / count)


def _marginal(work: str, few: Cost, many: Cost, more: int) -> Row:
    return Row(work, (many.wall - few.wall) / more, None, " s", (many.cpu - few.cpu) / more)


def _size(path: Path) -> str:
    return f"{path.stat().st_size / 1e6:.1f} MB"
