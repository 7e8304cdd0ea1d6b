"""`audit`, the default command."""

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
    jobs_option,
    latest_option,
    wants_color,
    warn,
    warn_about,
)
from compaction_audit.run.render import FORMATS, render

if TYPE_CHECKING:
    from compaction_audit.run.outcome import Result


@click.command("audit")
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@latest_option
@format_option(*FORMATS)
@click.option("--all", "--verbose", "-v", "everything", is_flag=True, help="Show every line, not one screen.")
@audit_options
@gate_options
@click.option("--write-baseline", "new_baseline", metavar="FILE", help="Accept today's losses, and store them.")
@click.option("--db", metavar="FILE", help="Store the audits in this SQLite history, and reuse what it holds.")
@click.option("--new", is_flag=True, help="With --db: judge only compactions that no earlier run has reported.")
@jobs_option
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
def audit(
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

    PATH is a log, a folder of logs, an agent's database, a Hermes home, or - for standard input. Without one, the logs
    of every installed agent are audited.

    \b
    Example:
      audit-compaction audit run.jsonl --probes probes.yaml --format junit
    """
    from compaction_audit.history.api import recorded
    from compaction_audit.run.batch import Batch
    from compaction_audit.run.settings import make_settings

    if latest:
        paths = choose_latest(paths, options)
    if new_baseline:
        options = _building_on(new_baseline, options)
    batch = Batch(paths or None, make_settings(**options), jobs=jobs, scheduler=scheduler)
    with recorded(batch, db, new=new) as result:
        if new_baseline and result.audits:
            result = _store_baseline(result, new_baseline)
        if result.audits or not result.failures or output_format != "text":
            emit(_render(result, output_format, everything), color=wants_color())
        warn_about(result, everything=everything)
    raise SystemExit(int(result.status))


def _building_on(baseline: str, options: dict[str, Any]) -> dict[str, Any]:
    """Return the options with this baseline read, so that its other conversations stay and no other file is lost."""
    from compaction_audit.core.files import refuse_to_replace
    from compaction_audit.gate.baseline import Baseline, load_baseline

    known = load_baseline(baseline) if Path(baseline).is_file() else None
    # An audit's JSON reads as a baseline too, but holds much that a baseline does not.
    refuse_to_replace(
        baseline, "output of --write-baseline", lambda start: b'"audits":' not in start, "--write-baseline"
    )
    if known is None and options["baseline"] not in (None, baseline):
        return options
    return options | {"baseline": known or Baseline()}


def _store_baseline(result: Result, path: str) -> Result:
    from compaction_audit.core.text_page import count
    from compaction_audit.gate.baseline import write_baseline

    result = result.accepting_losses()
    baseline = result.settings.gate.baseline
    write_baseline(baseline, path)
    warn(f"wrote {count(len(baseline.losses), 'known loss', 'known losses')} to {path}")
    return result


def _render(result: Result, output_format: str, everything: bool) -> str:
    from compaction_audit.core.text_page import WIDTH

    width = max(min(shutil.get_terminal_size().columns, WIDTH), WIDTH * 3 // 4)
    return render(result, output_format, everything=everything, color=wants_color(), width=width)
