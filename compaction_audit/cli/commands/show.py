"""`show`: read one compaction."""

from __future__ import annotations

import shutil
from typing import Any

import click

from compaction_audit.cli.options import (
    audit_options,
    choose_latest,
    emit,
    gate_options,
    latest_option,
    wants_color,
    warn_about,
)
from compaction_audit.core.errors import InputError

_NARROWEST, _WIDEST = 40, 180


@click.command("show", short_help="Read one compaction: what you said, beside what was left.")
@click.argument("log", required=False, metavar="LOG")
@latest_option
@click.option("--compaction", type=int, metavar="N", help="Default: the one with the worst loss, else the last.")
@click.option("--all", "everything", is_flag=True, help="Cut nothing: long messages, tool output, the system prompt.")
@audit_options
@gate_options
def command(log: str | None, latest: bool, compaction: int | None, everything: bool, **options: Any) -> None:
    """Read one compaction: what you said on one side, and what the agent was left with on the other.

    Each line has its verdict, and the number of the passage that is left of it. Invented orders are marked too.
    Of a store it takes the compacted conversation that was active last. The exit status is that of its audit.

    \b
    Example:
      audit-compaction show run.jsonl --compaction 2
    """
    from compaction_audit.core.text_page import count
    from compaction_audit.report.window import Windows
    from compaction_audit.report.window_text import render_window
    from compaction_audit.run.outcome import Outcome, Result
    from compaction_audit.run.render.overview import digests
    from compaction_audit.run.runner import audit_trace, read_one
    from compaction_audit.run.settings import make_settings

    if latest == (log is not None):
        raise click.UsageError("Name one LOG, or use --latest.")
    path = log or choose_latest((), options)[0]
    settings = make_settings(**options)
    trace = read_one(path, settings)
    if compaction is not None and not 1 <= compaction <= len(trace.compactions):
        message = f"there is no compaction {compaction}: it has {count(len(trace.compactions), 'compaction')}"
        raise InputError(message, path=path, hint="they count from 1; leave --compaction out for the worst")
    outcome = Outcome([audit_trace(trace, settings)])
    outcome.note_probes(settings.probes, trace)
    result = Result.of([outcome], settings)
    (found,) = digests(result)
    shown = [one.compaction.index for one in found.tallies]
    if compaction is not None and compaction not in shown:
        raise InputError(f"--since leaves out compaction {compaction}", hint="give only one of the two flags")
    if shown:
        index = compaction or next((one.compaction for one in found.findings if one.compaction in shown), shown[-1])
        view = Windows(trace, found.audit, everything=everything).view(index)
        width = max(min(shutil.get_terminal_size().columns, _WIDEST), _NARROWEST)
        emit(render_window(view, found, color=wants_color(), width=width), color=wants_color())
    else:
        emit("There is no compaction to show.")
    warn_about(result)
    raise SystemExit(int(result.status))
