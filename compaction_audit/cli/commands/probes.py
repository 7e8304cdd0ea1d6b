"""Work with probe files."""

from __future__ import annotations

import click

from compaction_audit.cli.options import emit, scorer_option, selection_options


@click.group("probes")
def command() -> None:
    """Draft a file of lines to pin.

    \b
    Example:
      audit-compaction probes suggest run.jsonl > probes.yaml
    """


@command.command()
@click.argument("log")
@scorer_option
@selection_options
def suggest(log: str, scorer: str, session: str | None, profile: str | None, source: str | None) -> None:
    """Print a probe file with the lines of LOG that are still live.

    Delete what you do not need: losing a pinned line always fails the floor.

    \b
    Example:
      audit-compaction probes suggest ~/.hermes --source cron > probes.yaml
    """
    from compaction_audit.suggest import draft_probe_file, suggest_probes

    emit(draft_probe_file(suggest_probes(log, scorer=scorer, session=session, profile=profile, source=source)))
