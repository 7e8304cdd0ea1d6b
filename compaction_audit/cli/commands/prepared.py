"""`audit-compaction prepared`."""

from __future__ import annotations

import click

from compaction_audit.cli.options import emit, format_option, wants_color, warn


@click.command("prepared", short_help="Read Hermes's counter of prepared compactions.")
@click.argument("home")
@format_option("text", "json")
@click.option("--since", metavar="WHEN", help="From this UTC day on: 24h, 30d, 2026-03-01. Default: 7d.")
@click.option("--profile", metavar="NAME", help="Only this Hermes profile.")
def command(home: str, output_format: str, since: str | None, profile: str | None) -> None:
    """Read Hermes's counter of prepared compactions.

    Shows each profile's counts by event, reason and wait time, and the share of prepared summaries that were used.

    \b
    Example:
      audit-compaction prepared ~/.hermes --since 30d
    """
    from compaction_audit.hermes.prepared import DEFAULT_SINCE, read_counter
    from compaction_audit.report.hermes_prepared import prepared_json, prepared_text
    from compaction_audit.report.json import dump_json
    from compaction_audit.when import parse_when

    result = read_counter(home, parse_when(since or DEFAULT_SINCE), profile)
    if output_format == "json":
        emit(dump_json(prepared_json(result)))
    elif result.profiles:
        emit(prepared_text(result, color=wants_color()), color=wants_color())
    for error in result.errors:
        warn(str(error))
    raise SystemExit(int(result.status))
