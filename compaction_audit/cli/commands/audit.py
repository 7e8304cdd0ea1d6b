"""The default command."""

from __future__ import annotations

from typing import Any

import click

from compaction_audit.cli.options import audit_options, emit, format_option, warn


@click.command("audit")
@click.argument("paths", nargs=-1, metavar="PATH...")
@format_option("json")
@audit_options
def command(paths: tuple[str, ...], output_format: str, **options: Any) -> None:
    """Name the lines that each compaction lost."""
    from compaction_audit.report.json import render_json
    from compaction_audit.runner import run
    from compaction_audit.settings import make_settings

    result = run(paths, make_settings(**options))
    emit(render_json(result))
    for failure in result.failures:
        warn(str(failure.as_error()))
    raise SystemExit(int(result.status))
