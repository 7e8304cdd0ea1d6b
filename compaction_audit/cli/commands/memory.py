"""`audit-compaction memory`."""

from __future__ import annotations

from typing import Any

import click

from compaction_audit.cli.options import emit, format_option, scorer_option, wants_color, warn_about


@click.command("memory", short_help="Say how many facts of a memory store survived its rewrites.")
@click.argument("paths", nargs=-1, required=True, metavar="BEFORE AFTER | HOME")
@format_option("text", "json")
@click.option("--all", "--verbose", "-v", "everything", is_flag=True, help="Show every loss, also the accepted ones.")
@scorer_option
@click.option("--since", metavar="WHEN", help="With HOME: fail only on losses since then: 24h, 7d, 2026-03-01.")
@click.option("--profile", metavar="NAME", help="Only this Hermes profile.")
@click.option("--policy", metavar="FILE", help="Default: the nearest compaction-audit.toml or pyproject.toml.")
def command(paths: tuple[str, ...], output_format: str, everything: bool, **options: Any) -> None:
    """Say how many facts of a memory store survived its rewrites.

    BEFORE and AFTER are Hermes memory folders, homes or backup zips, or Markdown, text or JSON lists of facts. HOME
    follows a Hermes home's memory from the versions in its state.db through to today's files.

    \b
    Examples:
      audit-compaction memory ~/.hermes --since 30d
      audit-compaction memory old/MEMORY.md ~/.hermes/memories/MEMORY.md
    """
    from compaction_audit.hermes.memory import compare_memory, follow_memory
    from compaction_audit.report.hermes_memory import memory_json, memory_text
    from compaction_audit.report.json import dump_json
    from compaction_audit.settings import make_settings

    if len(paths) > 2:
        raise click.UsageError("Name a Hermes home, or two stores: BEFORE and AFTER.")
    if len(paths) == 2 and options["since"]:
        raise click.UsageError("--since needs a Hermes home: two stores have no history.")
    settings = make_settings(**options)
    found = follow_memory(paths[0], settings) if len(paths) == 1 else compare_memory(paths[0], paths[1], settings)
    if output_format == "json":
        emit(dump_json(memory_json(found)))
    elif found.stores:
        emit(memory_text(found, everything=everything, color=wants_color()), color=wants_color())
    warn_about(found.result)
    raise SystemExit(int(found.result.status))
