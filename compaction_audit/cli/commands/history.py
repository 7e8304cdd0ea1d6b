"""`audit-compaction history`."""

from __future__ import annotations

import click

from compaction_audit.cli.options import emit, format_option, selection_options, since_option, wants_color

signature_option = click.option(
    "--signature", metavar="N", help="Scores under this signature: its number, or a scorer. Default: the last used."
)


@click.command("history", short_help="Show the trend, and the lines lost most often, in a --db file.")
@click.argument("file", required=False)
@click.option("--db", metavar="FILE", help="The history, if FILE is not given.")
@format_option("text", "json")
@click.option("--by", type=click.Choice(["day", "week", "month"], case_sensitive=False), help="Default: what fits.")
@since_option
@selection_options
@click.option("--where", metavar="GROUP", help="Only this group of runs, written as for `compare`.")
@signature_option
@click.option("--all", "everything", is_flag=True, help="Show every period and line, not one screen.")
def command(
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
    from compaction_audit.history.selection import Selection, parse_selection
    from compaction_audit.history.trend import read_trend
    from compaction_audit.report.history import trend_json, trend_text
    from compaction_audit.when import parse_when

    path = file or db
    if path is None or (file and db):
        raise click.UsageError("Name one history: audit-compaction history FILE")
    group = parse_selection(where) if where is not None else Selection()
    terms = tuple((key, value) for key, value in labels.items() if value is not None)
    start = max(filter(None, [group.since, parse_when(since) if since else None]), default=None)
    trend = read_trend(path, Selection(group.terms + terms, start, group.before), by=by, signature=signature)
    if output_format == "json":
        emit(trend_json(trend))
    else:
        emit(trend_text(trend, everything=everything, color=wants_color()), color=wants_color())
