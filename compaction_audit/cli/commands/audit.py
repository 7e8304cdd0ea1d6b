"""The default command."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from compaction_audit.cli.options import (
    audit_options,
    choose_latest,
    emit,
    format_option,
    gate_options,
    latest_option,
    wants_color,
    warn,
    warn_about,
)

if TYPE_CHECKING:
    from compaction_audit.outcome import Result


@click.command("audit")
@click.argument("paths", nargs=-1, metavar="PATH...")
@latest_option
@format_option("text", "json", "markdown", "junit", "sarif")
@click.option("--all", "--verbose", "-v", "everything", is_flag=True, help="Show every line, not one screen.")
@audit_options
@gate_options
@click.option("--write-baseline", "new_baseline", metavar="FILE", help="Accept today's losses, and store them.")
@click.option("--db", metavar="FILE", help="Store the audits in this SQLite history, and reuse what it holds.")
@click.option("--new", is_flag=True, help="With --db: judge only compactions that no earlier run has reported.")
@click.option("--jobs", "-j", type=int, metavar="N", help="Worker processes. Default: every core, where that pays.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
def command(
    paths: tuple[str, ...],
    latest: bool,
    output_format: str,
    everything: bool,
    new_baseline: str | None,
    db: str | None,
    new: bool,
    jobs: int | None,
    scheduler: str | None,
    **options: Any,
) -> None:
    """Name the lines that each compaction lost (the default).

    PATH is a log, a folder of logs, a Hermes home or its state.db, or - for standard input.

    \b
    Example:
      audit-compaction audit run.jsonl --probes probes.yaml --format junit
    """
    from compaction_audit.history.fleet import Plan, running
    from compaction_audit.settings import make_settings

    plan = Plan(db, new, jobs, scheduler)
    if latest:
        paths = choose_latest(paths, options)
    if new_baseline:
        options = _building_on(new_baseline, options)
    with running(paths, make_settings(**options), plan) as result:
        if new_baseline and result.audits:
            result = _store_baseline(result, new_baseline)
        if result.audits or not result.failures or output_format != "text":
            emit(_render(result, output_format, everything), color=wants_color())
        warn_about(result, everything=everything)
    raise SystemExit(int(result.status))


def _building_on(baseline: str, options: dict[str, Any]) -> dict[str, Any]:
    """Read the file first: its other conversations stay in it, and a file that is no baseline is not overwritten."""
    from compaction_audit.baseline import Baseline, load_baseline

    known = load_baseline(baseline) if Path(baseline).is_file() else None
    if known is None and options["baseline"] not in (None, baseline):
        return options
    return options | {"baseline": known or Baseline()}


def _store_baseline(result: Result, path: str) -> Result:
    from compaction_audit.baseline import write_baseline
    from compaction_audit.report.digest import count

    result = result.accepting_losses()
    baseline = result.settings.gate.baseline
    write_baseline(baseline, path)
    warn(f"wrote {count(len(baseline.losses), 'known loss', 'known losses')} to {path}")
    return result


def _render(result: Result, output_format: str, everything: bool) -> str:
    if output_format == "json":
        from compaction_audit.report.json import render_json

        return render_json(result)
    if output_format == "markdown":
        from compaction_audit.report.markdown_audit import render_markdown

        return render_markdown(result, everything=everything)
    if output_format in ("junit", "sarif"):
        from compaction_audit.report.gates import render_junit, render_sarif

        return render_junit(result) if output_format == "junit" else render_sarif(result)
    from compaction_audit.report.text import render_text
    from compaction_audit.report.text_page import WIDTH

    width = max(min(shutil.get_terminal_size().columns, WIDTH), WIDTH * 3 // 4)
    return render_text(result, everything=everything, color=wants_color(), width=width)
