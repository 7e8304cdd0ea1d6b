"""Print the lost lines as a block to paste."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from compaction_audit.cli.options import (
    ask_options,
    emit,
    instructions_option,
    probe_options,
    scorer_option,
    selection_options,
    warn,
    warn_about,
)
from compaction_audit.core.errors import ExitStatus

if TYPE_CHECKING:
    from compaction_audit.repair.paste import Repair

_BUDGET = 2000
_MOST_SHOWN = 10


@click.command("repair")
@click.argument("log", required=False, metavar="LOG")
@click.option("--latest", is_flag=True, help="Take the newest compacted log of the installed agents.")
@click.option(
    "--budget",
    type=click.IntRange(min=1),
    default=_BUDGET,
    metavar="TOKENS",
    help=f"The most that the block may take. Default: {_BUDGET}.",
)
@click.option("--all", "everything", is_flag=True, help="Every live line, also those that were kept.")
@click.option("--agent-decisions", is_flag=True, help="Add the agent's own decisions, marked as the agent's.")
@probe_options
@instructions_option
@scorer_option
@ask_options
@selection_options
@click.option("--policy", metavar="FILE", help="Default: the nearest compaction-audit.toml or pyproject.toml.")
def command(
    log: str | None, latest: bool, budget: int, everything: bool, agent_decisions: bool, **options: Any
) -> None:
    """Print the lost lines as a block to paste to the agent.

    It holds the live lines that were lost or are at risk, in the user's own words, most binding first.
    Of a Hermes home it takes the compacted conversation that was active last. The exit status is that of its audit.

    \b
    Example:
      audit-compaction repair run.jsonl --budget 500
    """
    from compaction_audit.repair.paste import repair
    from compaction_audit.run.settings import make_settings

    if latest == (log is not None):
        raise click.UsageError("Name one LOG, or use --latest.")
    if log is None:
        from compaction_audit.agents.latest import find_latest

        found = find_latest(session=options["session"], profile=options["profile"], source=options["source"])
        log = str(found.path)
        options.update({"session": found.session, "profile": found.profile} if found.session else {})
    settings = make_settings(**options)
    done = repair(log, settings, options["pins"], budget=budget, everything=everything, agent_decisions=agent_decisions)
    if done.trace.in_store or latest:
        title = f' "{done.trace.title}"' if done.trace.title else ""
        warn(f"For session {done.trace.session}{title} in {log}")
    if done.block.text:
        emit(done.block.text)
    _explain(done, budget, everything)
    if done.result.status == ExitStatus.NO_SCORE:
        warn("Not everything could be judged here; an audit of the log says why.")
    warn_about(done.result)
    raise SystemExit(int(done.result.status))


def _explain(done: Repair, budget: int, everything: bool) -> None:
    from compaction_audit.core.text_page import count
    from compaction_audit.repair.block import wording

    left_out = done.block.left_out
    if left_out:
        warn(f"{count(len(left_out), 'line')} did not fit in {budget:,} tokens; --budget {done.needed} holds all:")
        for quote in left_out[:_MOST_SHOWN]:
            warn(f"  {wording(quote)}")
        if len(left_out) > _MOST_SHOWN:
            warn(f"  and {len(left_out) - _MOST_SHOWN:,} more")
    elif not done.block.text and everything:
        warn("Nothing to put back: no live line was found.")
    elif not done.block.text:
        why = "no live line is lost or at risk" if done.trace.compactions else "there was no compaction"
        warn(f"Nothing to put back: {why}. --all prints every live line.")
