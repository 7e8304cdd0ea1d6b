"""`audit-compaction loop`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import click

from compaction_audit.cli.options import emit, format_option, wants_color, warn

if TYPE_CHECKING:
    from compaction_audit.loop import Status
    from compaction_audit.loop.decisions import Choice
    from compaction_audit.loop.records import Agent

_repo_option = click.option(
    "-C", "--repo", "root", default=".", metavar="DIR", help="The repository. Default: the current one."
)
_format_option = format_option("text", "json")


@click.group("loop")
def command() -> None:
    """Let an agent improve a product round by round, under checks.

    \b
    Example:
      audit-compaction loop init      # then fill in goals/, and commit
      audit-compaction loop run --dry-run
      audit-compaction loop run
      audit-compaction loop decide continue
    """


@command.command()
@_repo_option
@_format_option
def init(root: str, output_format: str) -> None:
    """Write the goals/ folder. Existing files stay as they are.

    \b
    Example:
      audit-compaction loop init
    """
    from compaction_audit import loop
    from compaction_audit.core.formats import dump_json

    written = [os.path.relpath(path) for path in loop.init(root)]
    if output_format == "json":
        emit(dump_json({"schema": 1, "written": written}))
    elif written:
        emit("".join(f"wrote {name.removesuffix('.gitkeep')}\n" for name in written))
        emit("Next: write the goal, set the commands in LOOP.md, put one request a file in")
        emit("corpus/, commit, and try it with `audit-compaction loop run --dry-run`.")
    else:
        emit("goals/ is complete; nothing was written.")


@command.command()
@click.option("--dry-run", is_flag=True, help="Try the commands on one sample, and print the brief. Commit nothing.")
@_repo_option
@_format_option
def run(dry_run: bool, root: str, output_format: str) -> None:
    """Run a batch of rounds, or the rest of an interrupted one.

    It needs a clean work tree, and commits to the current branch.

    \b
    Example:
      audit-compaction loop run --dry-run
      audit-compaction loop run --format json
    """
    from compaction_audit import loop
    from compaction_audit.loop.text import render_dry_run

    if dry_run:
        dry, color = loop.dry_run(root, progress=warn), wants_color()
        emit(dry.to_json() if output_format == "json" else render_dry_run(dry, color=color), color=color)
        raise SystemExit(int(dry.status))
    result = loop.run(root, progress=warn)
    _show(result, output_format)
    raise SystemExit(int(result.status))


@command.command()
@click.option(
    "--out",
    is_flag=False,
    flag_value="",
    metavar="[FILE.html]",
    help="Write a page with all the evidence. Default: in .git/, which keeps the work tree clean.",
)
@_repo_option
@format_option("text", "json", "html")
def status(out: str | None, root: str, output_format: str) -> None:
    """Show the latest batch's evidence, the queue and the next action.

    \b
    Example:
      audit-compaction loop status
      audit-compaction loop status --out
    """
    from compaction_audit import loop
    from compaction_audit.loop.page import write_page

    if out == "-" or (out is None and output_format == "html"):
        emit(loop.status_page(root).encode("ascii", "xmlcharrefreplace").decode())
        return
    written = None if out is None else write_page(root, out or None, warn)
    if written and output_format != "json":
        emit(written.as_uri())
    else:
        _show(loop.status(root), output_format)


@command.command()
@click.argument("choice", type=click.Choice(["continue", "redirect", "stop"], case_sensitive=False))
@click.option("-m", "--note", metavar="TEXT", help="Why, or where to. The next batch's briefs carry it.")
@click.option("--first", multiple=True, metavar="WHAT", help="Start the next batch with this. Repeat it for an order.")
@click.option("--only", multiple=True, metavar="WHAT", help="Work on nothing else in the next batch.")
@click.option("--park", multiple=True, metavar="WHAT", help="Leave this alone until it is unparked.")
@click.option("--unpark", multiple=True, metavar="WHAT", help="Take this up again.")
@_repo_option
@_format_option
def decide(choice: Choice, note: str | None, root: str, output_format: str, **steering: tuple[str, ...]) -> None:
    """Record your choice after a batch. No new one starts without it.

    `redirect` steers. WHAT is a request, a gap (its class, or words of its claim), or REQUEST:GAP.

    \b
    Example:
      audit-compaction loop decide redirect --first save.txt --park surface -m "Storage first."
    """
    from compaction_audit import loop
    from compaction_audit.loop.text import render_steered

    result = loop.decide(choice, note, root=root, **steering)
    text = render_steered(result) if choice == "redirect" else f"Recorded. {result.next_action}"
    emit(result.to_json() if output_format == "json" else text)


@command.command()
@click.argument("proposals", nargs=-1, metavar="[ID]...")
@_repo_option
@_format_option
def accept(proposals: tuple[str, ...], root: str, output_format: str) -> None:
    """Commit a proposed patch, or add a proposed request to the corpus.

    `loop status` shows the ids. None is needed while only one proposal waits.

    \b
    Example:
      audit-compaction loop accept 3.1
    """
    from compaction_audit import loop

    result = loop.accept(proposals, root=root)
    emit(result.to_json() if output_format == "json" else f"Accepted and committed. {result.next_action}")


@command.command()
@click.argument("proposals", nargs=-1, metavar="[ID]...")
@click.option("-m", "--note", metavar="TEXT", help="Why. Later briefs carry it.")
@_repo_option
@_format_option
def reject(proposals: tuple[str, ...], note: str | None, root: str, output_format: str) -> None:
    """Turn down a proposed patch or request.

    \b
    Example:
      audit-compaction loop reject 3.1 -m "No new dependency."
    """
    from compaction_audit import loop

    result = loop.reject(proposals, note, root=root)
    emit(result.to_json() if output_format == "json" else f"Rejected. {result.next_action}")


@command.command()
@click.argument("runs", nargs=-1, required=True, metavar="RUN...")
@_repo_option
@_format_option
def calibrate(runs: tuple[str, ...], root: str, output_format: str) -> None:
    """Rank runs, best first; a judge counts once two rankings agree with it.

    A RUN is a folder under goals/rounds/. The two rankings have to share four runs, and agree with each other.

    \b
    Example:
      audit-compaction loop calibrate 002/after-1 001/after-1 002/before-1 001/before-1
    """
    from compaction_audit import loop
    from compaction_audit.loop.text import render_calibration

    result = loop.calibrate(runs, root=root)
    emit(result.to_json() if output_format == "json" else render_calibration(result))


@command.command()
@click.argument("log")
@click.option(
    "--agent",
    type=click.Choice(["develop", "drive"], case_sensitive=False),
    default="develop",
    help="Whose log it is: the developing agent's (default), or the product's.",
)
@click.option("--brief", metavar="FILE", help="Follow the lines of this brief too.")
@click.option("--probes", multiple=True, metavar="FILE", help="Pin the lines in this file.")
@click.option("--session", metavar="ID", help="Only this conversation.")
@click.option(
    "--scorer",
    type=click.Choice(["semantic", "lexical"], case_sensitive=False),
    help="Default: that of goals/LOOP.md, else semantic.",
)
@_repo_option
@_format_option
def score(
    log: str,
    agent: Agent,
    brief: str | None,
    probes: tuple[str, ...],
    session: str | None,
    scorer: str | None,
    root: str,
    output_format: str,
) -> None:
    """Score the harness from one agent's log, for a loop of your own.

    The lines of goals/goal.md and goals/facts.md are followed too, where they exist.

    \b
    Example:
      audit-compaction loop score run.jsonl --brief task.md --format json
    """
    from compaction_audit import loop
    from compaction_audit.loop.text import render_harness_score

    result = loop.score_log(log, agent=agent, brief=brief, root=root, scorer=scorer, probes=probes, session=session)
    color = wants_color()
    emit(result.to_json() if output_format == "json" else render_harness_score(result, color=color), color=color)
    raise SystemExit(int(result.status))


def _show(result: Status, output_format: str) -> None:
    from compaction_audit.loop.text import render_status

    color = wants_color()
    emit(result.to_json() if output_format == "json" else render_status(result, color=color), color=color)
