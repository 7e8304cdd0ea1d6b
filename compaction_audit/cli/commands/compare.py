"""`audit-compaction compare`."""

from __future__ import annotations

import click

from compaction_audit.cli.commands.history import signature_option
from compaction_audit.cli.options import emit, format_option, wants_color
from compaction_audit.errors import ExitStatus


@click.command("compare", short_help="Tell whether two groups of runs in a --db file differ.")
@click.argument("words", nargs=-1, metavar="FILE A B")
@click.option("--db", metavar="FILE", help="The history, if FILE is not given.")
@format_option("text", "json")
@signature_option
def command(words: tuple[str, ...], db: str | None, output_format: str, signature: str | None) -> None:
    """Tell whether lines survive compaction more often in group B than in group A, with an interval.

    FILE is a history that `audit-compaction PATH --db FILE` has filled. A group is one or more terms between commas:

    \b
      work                     a Hermes profile
      KEY=VALUE                profile, source, job, model, format, path, session,
                               agent_version, trigger, compaction or settings
      compression.threshold=X  a stored setting
      FROM..BEFORE             dates or ages; either end may be left out

    \b
    Examples:
      audit-compaction compare history.db default work
      audit-compaction compare history.db ..2026-03-01 2026-03-01..
      audit-compaction compare history.db source=cron,14d..7d source=cron,7d..
    """
    from compaction_audit.history.comparison import compare
    from compaction_audit.history.selection import parse_selection
    from compaction_audit.report.history import comparison_json, comparison_text

    given = words if db is None else (db, *words)
    if len(given) != 3:
        raise click.UsageError("Name a history and two groups: audit-compaction compare FILE A B")
    comparison = compare(given[0], parse_selection(given[1]), parse_selection(given[2]), signature=signature)
    if output_format == "json":
        emit(comparison_json(comparison))
    else:
        emit(comparison_text(comparison, color=wants_color()), color=wants_color())
    raise SystemExit(int(ExitStatus.NO_SCORE if comparison.answer == "too-few" else ExitStatus.PASS))
