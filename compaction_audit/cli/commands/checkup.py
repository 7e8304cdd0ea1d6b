"""`checkup`, and the jobs that it runs on a Hermes home: `memory`, `prepared` and `snapshot`."""

from __future__ import annotations

from typing import Any

import click

from compaction_audit.cli.options import (
    ask_options,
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

_MOST_ERRORS = 10


@click.command("checkup", short_help="See what every agent lost, and what to do about it.")
@click.argument("path", required=False)
@click.option("--quiet", "-q", is_flag=True, help="Print nothing when all is well.")
@click.option("--new", is_flag=True, help="Leave out what an earlier --new reported. Doubts stay until settled.")
@format_option("text", "json")
@probe_options
@instructions_option
@scorer_option
@ask_options
@since_option
@click.option("--profile", metavar="NAME", help="Only this Hermes profile.")
@click.option("--policy", metavar="FILE", help="Default: the nearest compaction-audit.toml or pyproject.toml.")
@click.option("--baseline", metavar="FILE", help="Accept the losses in this file, and fail on new ones.")
def checkup(path: str | None, output_format: str, quiet: bool, new: bool, **options: Any) -> None:
    """Check every installed agent: its hooks, what it lost, its settings, and what to do next.

    PATH is a log, a folder of logs, or a Hermes home. Of a Hermes home it also checks memory, prepared summaries and
    snapshots. The status is 1 on an alarm, a hook with a problem, or a setting at fault.

    \b
    Examples:
      audit-compaction checkup
      audit-compaction checkup --new --quiet
      audit-compaction checkup ~/.hermes --since 7d
    """
    from dataclasses import replace

    from compaction_audit.checkup.overall import check_up
    from compaction_audit.checkup.overall_text import checkup_json, checkup_text
    from compaction_audit.core.formats import dump_json

    found = check_up(path, new=new, jobs=None, **options)
    if not (quiet and found.is_well):
        if output_format == "json":
            emit(dump_json(checkup_json(found)))
        else:
            emit(checkup_text(found, color=wants_color()), color=wants_color())
        if found.home:
            for result in filter(None, (found.result, found.home.memory.result if found.home.memory else None)):
                warn_about(replace(result, failures=[]))
        else:
            for message in found.result.idle_probes() or found.result.settings.rule_warnings:
                warn(f"warning: {message}")
        for error in found.errors[:_MOST_ERRORS]:
            warn(str(error))
    if new:
        found.mark_reported()
    raise SystemExit(int(found.status))


@click.command("memory", short_help="Say how many facts of a memory store survived its rewrites.")
@click.argument("paths", nargs=-1, required=True, metavar="BEFORE AFTER | HOME")
@format_option("text", "json")
@click.option("--all", "--verbose", "-v", "everything", is_flag=True, help="Show every loss, also the accepted ones.")
@scorer_option
@ask_options
@click.option("--since", metavar="WHEN", help="With HOME: fail only on losses since then: 24h, 7d, 2026-03-01.")
@click.option("--profile", metavar="NAME", help="Only this Hermes profile.")
@click.option("--policy", metavar="FILE", help="Default: the nearest compaction-audit.toml or pyproject.toml.")
def memory(paths: tuple[str, ...], output_format: str, everything: bool, **options: Any) -> None:
    """Say how many facts of a memory store survived its rewrites.

    BEFORE and AFTER are Hermes memory folders, homes or backup zips, or Markdown, text or JSON lists of facts. HOME
    follows a Hermes home's memory from the versions in its state.db through to today's files.

    \b
    Examples:
      audit-compaction memory ~/.hermes --since 30d
      audit-compaction memory old/MEMORY.md ~/.hermes/memories/MEMORY.md
    """
    from compaction_audit.checkup.job_text import memory_json, memory_text
    from compaction_audit.checkup.memory import compare_memory, follow_memory
    from compaction_audit.core.formats import dump_json
    from compaction_audit.run.settings import make_settings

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


@click.command("prepared", short_help="Read Hermes's counter of prepared compactions.")
@click.argument("home")
@format_option("text", "json")
@click.option("--since", metavar="WHEN", help="From this UTC day on: 24h, 30d, 2026-03-01. Default: 7d.")
@click.option("--profile", metavar="NAME", help="Only this Hermes profile.")
def prepared(home: str, output_format: str, since: str | None, profile: str | None) -> None:
    """Read Hermes's counter of prepared compactions.

    Shows each profile's counts by event, reason and wait time, and the share of prepared summaries that were used.

    \b
    Example:
      audit-compaction prepared ~/.hermes --since 30d
    """
    from compaction_audit.checkup.job_text import prepared_json, prepared_text
    from compaction_audit.checkup.prepared import DEFAULT_SINCE, read_counter
    from compaction_audit.core.formats import dump_json
    from compaction_audit.core.when import parse_when

    result = read_counter(home, parse_when(since or DEFAULT_SINCE), profile)
    if output_format == "json":
        emit(dump_json(prepared_json(result)))
    elif result.profiles:
        emit(prepared_text(result, color=wants_color()), color=wants_color())
    for error in result.errors:
        warn(str(error))
    raise SystemExit(int(result.status))


@click.command("snapshot", short_help="Test whether a Hermes snapshot would restore.")
@click.argument("path")
@format_option("text", "json")
@click.option("--profile", metavar="NAME", help="Only this profile of a home or a zip.")
def snapshot(path: str, output_format: str, profile: str | None) -> None:
    """Test whether a Hermes snapshot would restore.

    PATH is a home (its newest snapshot), a snapshot folder, a backup zip or a restored state.db. The database is
    restored into a scratch folder, checked, read back and removed again. Exits with 1 on a bad snapshot.

    \b
    Examples:
      audit-compaction snapshot ~/.hermes
      audit-compaction snapshot ~/hermes-backup-2026-03-01-020000.zip
    """
    from compaction_audit.checkup.job_text import snapshot_json, snapshot_text
    from compaction_audit.checkup.snapshot import check_snapshot
    from compaction_audit.core.formats import dump_json

    result = check_snapshot(path, profile)
    if output_format == "json":
        emit(dump_json(snapshot_json(result)))
    else:
        emit(snapshot_text(result, color=wants_color()), color=wants_color())
    raise SystemExit(int(result.status))
