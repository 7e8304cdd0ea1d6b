"""The commands that write a log in another form: `convert`, and `probes`, which drafts probes and their checks."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from compaction_audit.cli.options import ask_options, emit, scorer_option, selection_options, warn
from compaction_audit.core.errors import ExitStatus, InputError

# A home-made agent's own neutral log is no copy: it has neither the mark nor the name of another format.
_CONVERTED = re.compile(
    rb'\{"type": "session", "version": \d+, (?:"converted": true|"id": "[^"\n]*", "format": "(?!neutral"))'
)


@click.command("convert")
@click.argument("log", metavar="LOG")
@click.option("--out", "--output", "-o", metavar="FILE", help="Write to this file. Default: standard output.")
@selection_options
def convert(log: str, out: str | None, **selection: str | None) -> None:
    """Write any log as a neutral log.

    LOG is a log, a Hermes home or its state.db, or - for standard input. The copy gives the same verdicts, so
    nothing in it is masked: treat it like the original.

    \b
    Example:
      audit-compaction convert ~/.hermes --source cron --out cron.jsonl
    """
    from compaction_audit.core.files import STDIN, refuse_to_replace, write_atomically

    lines = _converted(log, selection)
    if out is None or out == STDIN:
        sys.stdout.buffer.writelines(line.encode() for line in lines)
        return
    _refuse_to_overwrite(Path(log), Path(out))
    refuse_to_replace(out, "copy that `convert` wrote", _CONVERTED.match)
    write_atomically(out, lines, private=True)


def _converted(log: str, selection: dict[str, str | None]) -> Iterator[str]:
    from compaction_audit.agents.logs import read_traces
    from compaction_audit.agents.neutral.writer import neutral_lines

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


@click.group("probes")
def probes() -> None:
    """Draft a file of lines to pin, or their checks.

    \b
    Example:
      audit-compaction probes suggest run.jsonl > probes.yaml
    """


@probes.command()
@click.argument("log")
@scorer_option
@ask_options
@selection_options
def suggest(log: str, **options: Any) -> None:
    """Print a probe file with the lines of LOG that are still live.

    Delete what you do not need: losing a pinned line always fails the floor.

    \b
    Example:
      audit-compaction probes suggest ~/.hermes --source cron > probes.yaml
    """
    from compaction_audit.run.suggest import draft_probe_file, suggest_probes

    emit(draft_probe_file(suggest_probes(log, **options)))


@probes.command(short_help="Have a chat model draft the checks of your rules.")
@click.argument("logs", nargs=-1, metavar="[LOG]...")
@click.option(
    "--probes", "files", multiple=True, metavar="FILE", help="A YAML probe file. Default: your standing rules."
)
@click.option("--yes", "-y", is_flag=True, help="Save every draft without asking.")
@ask_options
def check(logs: tuple[str, ...], files: tuple[str, ...], yes: bool, **options: Any) -> None:
    """Draft a check for each rule that has none, show what it matches in the logs, and save it if you accept it.

    Without LOG it reads the installed agents' newest logs. The model gets the rule and the names of the tools. The
    status is 3 when a rule got no draft.

    \b
    Example:
      audit-compaction probes check runs/ --probes probes.yaml --ask claude-code
    """
    from compaction_audit.rules.drafts import draft_checks, draft_text
    from compaction_audit.run.ask import make_asking

    if (asking := make_asking(**options)) is None:
        raise InputError("drafting a check needs a model", hint="give --ask or --ask-command")
    drafts, failures = draft_checks(files, logs, asking)
    for failure in failures:
        warn(str(failure.as_error()))
    for draft in drafts:
        emit(draft_text(draft))
        if draft.check and (yes or _is_accepted()):
            draft.save()
            warn(f"Saved in {draft.file}")
        elif draft.check:
            warn("Not saved.")
    raise SystemExit(int(ExitStatus.PASS if all(draft.check for draft in drafts) else ExitStatus.NO_SCORE))


def _is_accepted() -> bool:
    """Ask. The end of the input is no consent, and Ctrl-C ends the command."""
    click.echo("Save this check? [y/N] ", nl=False, err=True)
    return sys.stdin is not None and sys.stdin.readline().strip().lower() in ("y", "yes")
