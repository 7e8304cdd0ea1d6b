"""`audit-compaction snapshot`."""

from __future__ import annotations

import click

from compaction_audit.cli.options import emit, format_option, wants_color


@click.command("snapshot", short_help="Test whether a Hermes snapshot would restore.")
@click.argument("path")
@format_option("text", "json")
@click.option("--profile", metavar="NAME", help="Only this profile of a home or a zip.")
def command(path: str, output_format: str, profile: str | None) -> None:
    """Test whether a Hermes snapshot would restore.

    PATH is a home (its newest snapshot), a snapshot folder, a backup zip or a restored state.db. The database is
    restored into a scratch folder, checked, read back and removed again. Exits with 1 on a bad snapshot.

    \b
    Examples:
      audit-compaction snapshot ~/.hermes
      audit-compaction snapshot ~/hermes-backup-2026-03-01-020000.zip
    """
    from compaction_audit.hermes.snapshot import check_snapshot
    from compaction_audit.report.hermes_snapshot import snapshot_json, snapshot_text
    from compaction_audit.report.json import dump_json

    result = check_snapshot(path, profile)
    if output_format == "json":
        emit(dump_json(snapshot_json(result)))
    else:
        emit(snapshot_text(result, color=wants_color()), color=wants_color())
    raise SystemExit(int(result.status))
