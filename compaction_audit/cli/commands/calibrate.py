"""Measure the scorer and a judge against labels."""

from __future__ import annotations

import sys

import click

from compaction_audit.cli.options import emit, format_option, judge_options, wants_color, warn
from compaction_audit.errors import InputError


@click.command("calibrate")
@click.argument("paths", nargs=-1, required=True, metavar="LABELS...")
@judge_options
@format_option("text", "json")
def command(
    paths: tuple[str, ...],
    judge_url: str | None,
    judge_model: str | None,
    judge_timeout: float | None,
    output_format: str,
) -> None:
    """Measure the scorer and a judge against your labels.

    LABELS is a file that `review` wrote. A judge that meets the bar gates from then on: the doubtful losses that it
    confirms fail the floor. The status is 1 for a judge under the bar, and 3 when nothing can be decided.

    \b
    Example:
      audit-compaction calibrate compaction-labels.jsonl \\
        --judge-url http://localhost:11434/v1 --judge-model NAME
    """
    from compaction_audit.judge.calibration import calibrate
    from compaction_audit.judge.labels import read_labels
    from compaction_audit.judge.model import choose_judge
    from compaction_audit.report.calibration_text import render_calibration
    from compaction_audit.report.json import SCHEMA, dump_json

    judge = choose_judge(judge_url, judge_model, judge_timeout)
    stored = read_labels(paths)
    for problem in stored.broken:
        warn(problem)
    if not (labels := list(stored.by_id.values())):
        raise InputError(
            "there is no label", path=", ".join(paths), hint="make some with `audit-compaction review LOG`"
        )
    is_hidden = judge is None or not sys.stderr.isatty()
    with click.progressbar(length=len(labels), label="Asking the judge", file=sys.stderr, hidden=is_hidden) as bar:
        calibration = calibrate(labels, judge, on_answer=lambda: bar.update(1))
    if output_format == "json":
        emit(dump_json({"schema": SCHEMA, **calibration.model_dump()}))
    else:
        emit(render_calibration(calibration, color=wants_color()), color=wants_color())
    raise SystemExit(int(calibration.status))
