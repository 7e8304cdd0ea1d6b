"""The benchmark's command."""

from __future__ import annotations

import compileall
import os
import platform
import tempfile
from pathlib import Path

import click

import compaction_audit
from benchmarks.cases import CASES, Row
from benchmarks.measure import Bench, BenchmarkError


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--only", multiple=True, type=click.Choice(list(CASES)), help="Run this case. May be repeated.")
@click.option("--keep", type=click.Path(file_okay=False, path_type=Path), help="Leave the logs here, for profiling.")
@click.option("--repeat", default=3, type=click.IntRange(1), help="Take the median of so many runs. Default: 3.")
@click.option("--scale", default=1.0, type=click.FloatRange(0, min_open=True), help="Multiply the sizes by this.")
@click.option(
    "--real-logs",
    type=click.Path(exists=True, resolve_path=True, path_type=Path),
    help="For `semantic` and `grown`: this log, or the one of median size in this folder, in place of a made-up one.",
)
@click.option(
    "--clock",
    type=click.Choice(["wall", "cpu"]),
    help="The time that is held to the bars. Default: wall, or cpu when over half of the cores are busy at the start.",
)
def main(
    only: tuple[str, ...], keep: Path | None, repeat: int, scale: float, real_logs: Path | None, clock: str | None
) -> None:
    """Measure speed and memory against their bars. Needs Linux or macOS, and 1 GB of disk.

    The cases `semantic`, `grown` and `semantic-logs` use the default scorer, and the others the lexical one.
    Standard output gets a Markdown table, and standard error the times behind it.
    The status is 1 when a bar is missed, and 2 when a command fails.

    \b
    Example:
      python -m benchmarks.run --only large --keep /tmp/logs
    """
    cores, load = os.cpu_count() or 1, os.getloadavg()[0]
    clock = clock or ("cpu" if load > cores / 2 else "wall")
    # As pip does on installing. Under PYTHONDONTWRITEBYTECODE, every run would compile the source again.
    compileall.compile_dir(compaction_audit.__path__[0], quiet=2)
    rows: list[Row] = []
    has_failed = False
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench((keep or Path(scratch)).resolve(), repeat, scale, real_logs)
        bench.folder.mkdir(parents=True, exist_ok=True)
        for name in only or CASES:
            click.echo(name, err=True)
            try:
                for item in CASES[name](bench):
                    if isinstance(item, Row):
                        rows.append(item)
                    else:
                        click.echo(f"  {item}", err=True)
            except BenchmarkError as error:
                click.echo(f"error: {error}", err=True)
                has_failed = True
    if rows:
        click.echo(
            f"\n{_table(rows, clock)}\n\n"
            f"Python {platform.python_version()} on {platform.system()} {platform.machine()}, {cores} cores,"
            f" load {load:.1f} at the start. Median of {repeat}{'' if scale == 1 else f', at scale {scale:g}'}."
            f" The bars are held against {'CPU' if clock == 'cpu' else 'wall'} time."
        )
    raise SystemExit(2 if has_failed else 0 if all(row.is_met(clock) for row in rows) else 1)


def _table(rows: list[Row], clock: str) -> str:
    """In Markdown, to paste into the docs."""
    cells = [("Work", "Measured", "In CPU time", "Bar", "Result")]
    for row in rows:
        value = f"{row.value:.{2 if row.unit in ('×', ' s') else 0}f}{row.unit}"
        cpu = "" if row.cpu is None else f"{row.cpu:.2f}{row.unit}"
        if row.bar is None:
            cells.append((row.work, value, cpu, "", ""))
        else:
            cells.append((row.work, value, cpu, f"≤ {row.bar:g}{row.unit}", "met" if row.is_met(clock) else "missed"))
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = [[cell.ljust(width) for cell, width in zip(line, widths, strict=True)] for line in cells]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


if __name__ == "__main__":
    main()
