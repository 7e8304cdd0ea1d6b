"""The commands that draw figures from many logs: `fidelity` and `report`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from compaction_audit.cli.options import (
    audit_options,
    choose_latest,
    emit,
    format_option,
    gate_options,
    jobs_option,
    latest_option,
    wants_color,
    warn,
    warn_about,
    window_option,
)
from compaction_audit.core.errors import ExitStatus, InputError

_STANDARD_OUTPUT = "-"
_GENERATOR = b'<meta name="generator" content="compaction-audit '


@click.command("fidelity", short_help="Measure survival, adherence and token use over many logs.")
@click.argument("paths", nargs=-1, metavar="PATH...")
@click.option("--experiment", is_flag=True, help="Read no logs: plant rules, and test the model that --ask names.")
@click.option("--runs", type=int, metavar="N", help="With --experiment: questions to ask. Default: 300.")
@window_option
@click.option("--out", metavar="DIR", help="Also write JSON, CSV and plots (PNG and SVG) into this folder.")
@format_option("text", "json", "csv")
@audit_options
@gate_options
@jobs_option
def fidelity(
    paths: tuple[str, ...],
    experiment: bool,
    runs: int | None,
    window: int | None,
    out: str | None,
    output_format: str,
    jobs: int | None,
    **options: Any,
) -> None:
    """Measure how lines survive compactions, whether the agent obeys less as its window fills (a cliff, a slope or
    neither), and how many prompt tokens are sent again.

    The exit status is that of an audit of the same logs, or 3 when that passes and --window is needed.
    That of an experiment is 3 when a question got no answer. Its default budget is what its runs take.

    \b
    Examples:
      audit-compaction fidelity runs/ --probes probes.yaml --window 200k --out plots
      audit-compaction fidelity --experiment --ask claude-code --window 200k --runs 200
    """
    from compaction_audit.fidelity.export import prepare_folder, render_csv, render_json, write_files
    from compaction_audit.fidelity.gather import Measurement
    from compaction_audit.fidelity.text import render_fidelity
    from compaction_audit.run.settings import make_settings

    if experiment:
        if paths or window is None:
            raise click.UsageError("--experiment takes no PATH, and needs --window.")
        raise SystemExit(_experiment(window, runs, out, output_format, options))
    if runs is not None or not paths:
        raise click.UsageError("--runs needs --experiment." if paths else "Give a PATH, or --experiment.")
    settings = make_settings(**options)
    if out is not None:
        prepare_folder(out)
    figures, result = Measurement(settings, window).run(paths, jobs)
    has_figures = bool(result.audits or not result.failures)
    if output_format == "json":
        emit(render_json(figures, result))
    elif has_figures:
        text = render_csv(figures) if output_format == "csv" else render_fidelity(figures, color=wants_color())
        emit(text, color=wants_color())
    warn_about(result)
    for notice in figures.notices:
        warn(f"warning: {notice}")
    if out is not None and has_figures:
        write_files(figures, result, out)
        warn(f"wrote JSON, CSV and plots to {out}")
    status = result.status
    if status == ExitStatus.FAIL:
        warn("the floor fails on these logs: `audit-compaction PATH...` names the lost lines")
    elif status == ExitStatus.PASS and figures.adherence.without_fill:
        status = ExitStatus.NO_SCORE
    raise SystemExit(int(status))


def _experiment(window: int, runs: int | None, out: str | None, output_format: str, options: dict[str, Any]) -> int:
    from compaction_audit.fidelity.experiment.result import render_experiment
    from compaction_audit.fidelity.experiment.run import run_experiment
    from compaction_audit.fidelity.export import render_csv, render_json, write_files
    from compaction_audit.run.ask import AskOptions
    from compaction_audit.run.data import Failure
    from compaction_audit.run.outcome import Result
    from compaction_audit.run.settings import make_settings

    asked = {name: options.pop(name) for name in AskOptions.__annotations__}
    options["no_rules"] = True  # They would take the place of the built-in rules unasked.
    settings = make_settings(**options)
    found = run_experiment(window=window, probes=settings.probes, runs=runs, out=out, **asked)
    result = Result([], settings, [Failure(error, ExitStatus.NO_SCORE) for error in found.experiment.errors])
    if output_format == "text":
        emit(render_experiment(found, color=wants_color()), color=wants_color())
    else:
        emit(render_json(found, result) if output_format == "json" else render_csv(found))
        warn_about(result)
    for notice in found.notices:
        warn(f"warning: {notice}")
    if out is not None:
        write_files(found, result, out)
        warn(f"wrote the logs, JSON, CSV and plots to {out}")
    return int(result.status)


@click.command("report", short_help="Write the audit, the plots and the lint findings as one HTML page.")
@click.argument("paths", nargs=-1, metavar="PATH...")
@click.option("--out", required=True, metavar="FILE.html", help="Where to write it, or - for standard output.")
@latest_option
@window_option
@click.option("--config", "configs", multiple=True, metavar="FILE", help="Lint these settings of an agent too.")
@audit_options
@gate_options
@jobs_option
def report(
    paths: tuple[str, ...],
    out: str,
    latest: bool,
    window: int | None,
    configs: tuple[str, ...],
    jobs: int | None,
    **options: Any,
) -> None:
    """Write one HTML page that works offline: the floor and the losses, a grid of lines by compactions, the plots of
    `fidelity` and the findings of `lint`.

    The exit status is that of an audit of the same logs. The page is written also when the floor fails.

    \b
    Example:
      audit-compaction report ~/.hermes --since 7d --out report.html
    """
    from compaction_audit.core.files import write_atomically
    from compaction_audit.core.masking import mask_secrets, printable
    from compaction_audit.report.page import gather_report, render_html, summary_of
    from compaction_audit.run.settings import make_settings

    if latest:
        paths = choose_latest(paths, options)
    if out != _STANDARD_OUTPUT:
        _refuse_bad_target(out, paths)
    found = gather_report(paths, make_settings(**options), window=window, configs=configs, jobs=jobs)
    result = found.result
    warn_about(result)
    for error in found.lint.errors:
        warn(f"warning: not linted: {error.path}: {error.message}")
    if result.audits or result.left_out or not result.failures:
        page = render_html(found)
        if out == _STANDARD_OUTPUT:
            emit(page.encode("ascii", "xmlcharrefreplace").decode())
        else:
            write_atomically(out, page)
            emit(mask_secrets(printable(f"{result.floor.upper()}  {summary_of(result)}\nwrote {out}")))
    raise SystemExit(int(result.status))


def _refuse_bad_target(out: str, paths: Sequence[str]) -> None:
    """Refuse a bad `--out` before the audit, which may take minutes. A slip like `--out *.jsonl` costs no log."""
    from compaction_audit.core.files import refuse_to_replace

    hint = "give --out a name such as report.html"
    if not out or out.endswith(("/", os.sep)) or os.path.isdir(out):  # noqa: PTH112 (pathlib raises on long names)
        raise InputError("--out needs the name of a file", path=out or None, hint=hint)
    target = Path(out)
    for path in paths:
        with suppress(OSError):
            if target.samefile(path):
                raise InputError("this file is one of the logs, so it is not replaced", path=out, hint=hint)
    refuse_to_replace(out, "HTML page of `report`", lambda start: _GENERATOR in start.partition(b"<title>")[0])
    folder = next(parent for parent in target.absolute().parents if parent.exists())
    if not target.exists() and not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError("no file can be made in this place", path=out, hint="give --out a writable folder")
