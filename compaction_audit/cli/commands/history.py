"""The commands that read a `--db` file: `history` and `compare`."""

from __future__ import annotations

import click

from compaction_audit.cli.options import emit, format_option, selection_options, since_option, wants_color
from compaction_audit.core.errors import ExitStatus

_signature_option = click.option(
    "--signature", metavar="N", help="Scores under this signature: its number, or a scorer. Default: the last used."
)


@click.command("history", short_help="Show the trend, and the lines lost most often, in a --db file.")
@click.argument("file", required=False)
@click.option("--db", metavar="FILE", help="The history, if FILE is not given.")
@format_option("text", "json")
@click.option("--by", type=click.Choice(["day", "week", "month"], case_sensitive=False), help="Default: what fits.")
@since_option
@selection_options
@click.option("--where", metavar="GROUP", help="Only this group, written as for `compare`.")
@_signature_option
@click.option("--all", "everything", is_flag=True, help="Show every period and line, not one screen.")
def history(
    file: str | None,
    db: str | None,
    output_format: str,
    by: str | None,
    since: str | None,
    where: str | None,
    signature: str | None,
    everything: bool,
    **labels: str | None,
) -> None:
    """Show how many lines survived compaction over time, and which were lost most often.

    FILE is a history that `audit-compaction PATH --db FILE` has filled.

    \b
    Examples:
      audit-compaction history history.db
      audit-compaction history history.db --source cron --since 30d --by week
    """
    from compaction_audit.core.when import parse_when
    from compaction_audit.history.selection import Selection, parse_selection
    from compaction_audit.history.text import trend_json, trend_text
    from compaction_audit.history.trend import read_trend

    path = file or db
    if path is None or (file and db):
        raise click.UsageError("Name one history FILE. To start one: audit-compaction PATH --db FILE")
    group = parse_selection(where) if where is not None else Selection()
    terms = tuple((key, value) for key, value in labels.items() if value is not None)
    start = max(filter(None, [group.since, parse_when(since) if since else None]), default=None)
    trend = read_trend(path, Selection(group.terms + terms, start, group.before), by=by, signature=signature)
    if output_format == "json":
        emit(trend_json(trend))
    else:
        emit(trend_text(trend, everything=everything, color=wants_color()), color=wants_color())


@click.command("compare", short_help="Tell whether two groups of stored conversations differ.")
@click.argument("words", nargs=-1, metavar="FILE A B")
@click.option("--db", metavar="FILE", help="The history, if FILE is not given.")
@format_option("text", "json")
@_signature_option
def compare(words: tuple[str, ...], db: str | None, output_format: str, signature: str | None) -> None:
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
    from compaction_audit.history import trend
    from compaction_audit.history.selection import parse_selection
    from compaction_audit.history.text import comparison_json, comparison_text

    given = words if db is None else (db, *words)
    if len(given) != 3:
        raise click.UsageError("Name a history and two groups: audit-compaction compare FILE A B")
    comparison = trend.compare(given[0], parse_selection(given[1]), parse_selection(given[2]), signature=signature)
    if output_format == "json":
        emit(comparison_json(comparison))
    else:
        emit(comparison_text(comparison, color=wants_color()), color=wants_color())
    raise SystemExit(int(ExitStatus.NO_SCORE if comparison.answer == "too-few" else ExitStatus.PASS))
