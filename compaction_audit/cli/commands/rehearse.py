"""`rehearse`: other summarisers, prompts and settings on the user's own conversations."""

from __future__ import annotations

from typing import Any

import click

from compaction_audit.cli.options import (
    audit_options,
    emit,
    format_option,
    gate_options,
    wants_color,
    warn,
    window_option,
)


@click.command("rehearse", short_help="Replay logs through other summarisers, prompts or settings.")
@click.argument("paths", nargs=-1, required=True, metavar="LOG...")
@click.option(
    "--summariser",
    "--summarizer",
    "summarisers",
    multiple=True,
    required=True,
    metavar="CMD",
    help="A shell command, or what --ask takes, with #MODEL after it where there is a choice.",
)
@click.option("--prompt", "prompts", multiple=True, metavar="FILE", help="What the summariser is told to do.")
@click.option("--config", "configs", multiple=True, metavar="FILE", help="Compact as this Hermes config.yaml does.")
@click.option("--rounds", type=int, metavar="N", help="Compact each conversation N times.")
@window_option
@click.option("--out", metavar="DIR", help="Write the rehearsed logs, the JSON and the plot into this folder.")
@format_option("text", "json", "junit")
@audit_options
@gate_options
def rehearse(paths: tuple[str, ...], output_format: str, **options: Any) -> None:
    """Replay conversations through compactions that have not happened, and audit the result, without and with the
    repair hook. Each summariser with each prompt and each config is a variant.

    The exit status is that of an audit of all variants without the hook. A summariser that fails gives 3.

    \b
    Example:
      audit-compaction rehearse runs/ --summariser claude-code --prompt old.md --prompt new.md --rounds 3
    """
    from compaction_audit.rehearsal import compare, export, text

    rehearsal = compare.rehearse(*paths, **options)
    if output_format == "text":
        emit(text.render_rehearsal(rehearsal, color=wants_color()), color=wants_color())
    else:
        emit(export.render_json(rehearsal) if output_format == "json" else export.render_junit(rehearsal))
    for notice in rehearsal.notices:
        warn(notice)
    if options["out"] is not None:
        warn(f"wrote the logs, rehearsal.json and rehearsal.png to {options['out']}")
    raise SystemExit(int(rehearsal.status))
