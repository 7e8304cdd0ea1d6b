"""`dismiss`: accept one loss that a person has looked at."""

from __future__ import annotations

import click

from compaction_audit.cli.options import emit
from compaction_audit.core.errors import InputError


@click.command("dismiss")
@click.argument("what", metavar="ID|TEXT")
@click.option("--session", metavar="ID", help="In this conversation only. Give its whole id.")
@click.option("--reason", default="dismissed", metavar="TEXT", help="Why, for whoever reads a later report.")
@click.option("--undo", is_flag=True, help="Report it again.")
def command(what: str, session: str | None, reason: str, undo: bool) -> None:
    """Stop reporting a loss that does not matter, or is none.

    Name the line by its id or its words, and an invented order by its words. Every later audit of yours accepts the
    loss. A pinned line can be dismissed only for one conversation.

    \b
    Example:
      audit-compaction dismiss 37eba7928d --session run-7
    """
    from compaction_audit.gate.dismissed import dismiss, dismissed_file

    changed = dismiss(what, session=session, reason=reason, undo=undo)
    if undo and not changed:
        raise InputError("this was not dismissed", path=dismissed_file(), hint="the file lists what is")
    where = "that conversation" if session else "every conversation where it is not pinned"
    emit("It will be reported again." if undo else f"Dismissed in {where}. To take it back, add --undo.")
