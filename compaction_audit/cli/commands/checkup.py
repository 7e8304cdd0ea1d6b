"""`audit-compaction checkup`."""

from __future__ import annotations

from typing import Any

import click

from compaction_audit.cli.options import (
    emit,
    format_option,
    instructions_option,
    probe_options,
    scorer_option,
    since_option,
    wants_color,
    warn,
    warn_about,
)


@click.command("checkup", short_help="Run every check on a Hermes home, and print one page.")
@click.argument("home")
@format_option("text", "json")
@probe_options
@instructions_option
@scorer_option
@since_option
@click.option("--profile", metavar="NAME", help="Only this Hermes profile.")
@click.option("--policy", metavar="FILE", help="Default: the nearest compaction-audit.toml or pyproject.toml.")
@click.option("--baseline", metavar="FILE", help="Accept the losses in this file, and fail on new ones.")
def command(home: str, output_format: str, **options: Any) -> None:
    """Run the audit, lint, memory, prepared and snapshot on a Hermes home.

    The page opens with how many lines survived, what the counter counted, and whether the snapshot restores.

    \b
    Example:
      audit-compaction checkup ~/.hermes --since 7d
    """
    from dataclasses import replace

    from compaction_audit.hermes.checkup import run_checkup
    from compaction_audit.report.hermes_checkup import checkup_json, checkup_text
    from compaction_audit.report.json import dump_json
    from compaction_audit.settings import make_settings

    checkup = run_checkup(home, make_settings(**options))
    if output_format == "json":
        emit(dump_json(checkup_json(checkup)))
    else:
        emit(checkup_text(checkup, color=wants_color()), color=wants_color())
    for result in (checkup.audit, checkup.memory.result if checkup.memory else None):
        if result:
            warn_about(replace(result, failures=[]))
    for error in checkup.errors:
        warn(str(error))
    raise SystemExit(int(checkup.status))
