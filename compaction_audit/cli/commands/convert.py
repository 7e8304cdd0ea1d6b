"""Any log -> a neutral log."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import click

from compaction_audit.cli.options import selection_options, warn
from compaction_audit.errors import InputError


@click.command("convert")
@click.argument("log", metavar="LOG")
@click.option("--out", "--output", "-o", metavar="FILE", help="Write to this file. Default: standard output.")
@selection_options
def command(log: str, out: str | None, **selection: str | None) -> None:
    """Write any log as a neutral log.

    LOG is a log, a Hermes home or its state.db, or - for standard input. The copy gives the same verdicts, so
    nothing in it is masked: treat it like the original.

    \b
    Example:
      audit-compaction convert ~/.hermes --source cron --out cron.jsonl
    """
    from compaction_audit.files import STDIN, write_atomically

    lines = _converted(log, selection)
    if out is None or out == STDIN:
        sys.stdout.buffer.writelines(line.encode() for line in lines)
        return
    _refuse_to_overwrite(Path(log), Path(out))
    write_atomically(out, lines, private=True)


def _converted(log: str, selection: dict[str, str | None]) -> Iterator[str]:
    from compaction_audit.readers import neutral_lines, read_traces

    is_empty = True
    for trace in read_traces(log, **selection):
        is_empty = False
        for problem in trace.problems:
            warn(f"{trace.path}:{'' if problem.at is None else f'{problem.at}:'} warning: {problem.message}")
        yield from neutral_lines(trace)
    if is_empty:
        flags = " ".join(f"--{name} {value}" for name, value in selection.items() if value is not None)
        raise InputError(f"no conversation matches {flags}" if flags else "there is no conversation here", path=log)


def _refuse_to_overwrite(log: Path, out: Path) -> None:
    with suppress(OSError):
        if out.samefile(log) or (log.is_dir() and out.resolve().is_relative_to(log.resolve())):
            raise InputError("this would overwrite the input", path=out, hint="name another file for --out")
