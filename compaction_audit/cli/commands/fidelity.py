"""`audit-compaction fidelity`."""

from __future__ import annotations

from typing import Any

import click

from compaction_audit.cli.options import (
    audit_options,
    emit,
    format_option,
    gate_options,
    wants_color,
    warn,
    warn_about,
    window_option,
)
from compaction_audit.errors import ExitStatus


@click.command("fidelity", short_help="Measure survival, adherence and token use over many runs.")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@window_option
@click.option("--out", metavar="DIR", help="Also write JSON, CSV and plots (PNG and SVG) into this folder.")
@format_option("text", "json", "csv")
@audit_options
@gate_options
def command(paths: tuple[str, ...], window: int | None, out: str | None, output_format: str, **options: Any) -> None:
    """Measure how lines survive compactions, whether the agent obeys less as its window fills (a cliff, a slope or
    neither), and how many prompt tokens are sent again.

    The exit status is that of an audit of the same logs, or 3 when that passes and --window is needed.

    \b
    Example:
      audit-compaction fidelity runs/ --probes probes.yaml --window 200k --out plots
    """
    from compaction_audit.fidelity.measure import measure_logs
    from compaction_audit.report.fidelity_files import prepare_folder, render_csv, render_json, write_files
    from compaction_audit.report.fidelity_text import render_fidelity
    from compaction_audit.settings import make_settings

    settings = make_settings(**options)
    if out is not None:
        prepare_folder(out)
    fidelity, result = measure_logs(paths, settings, window)
    has_figures = bool(result.audits or not result.failures)
    if output_format == "json":
        emit(render_json(fidelity, result))
    elif has_figures:
        text = render_csv(fidelity) if output_format == "csv" else render_fidelity(fidelity, color=wants_color())
        emit(text, color=wants_color())
    warn_about(result)
    for notice in fidelity.notices:
        warn(f"warning: {notice}")
    if out is not None and has_figures:
        write_files(fidelity, result, out)
        warn(f"wrote JSON, CSV and plots to {out}")
    status = result.status
    if status == ExitStatus.FAIL:
        warn("the floor fails on these logs: `audit-compaction PATH...` names the lost lines")
    elif status == ExitStatus.PASS and fidelity.adherence.without_fill:
        status = ExitStatus.NO_SCORE
    raise SystemExit(int(status))
