"""Confirm or correct verdicts, and store them as labels."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import click

from compaction_audit.cli.options import (
    emit,
    instructions_option,
    probe_options,
    scorer_option,
    selection_options,
    since_option,
    wants_color,
    warn,
)
from compaction_audit.errors import InputError

if TYPE_CHECKING:
    from compaction_audit.judge.case import Ruling
    from compaction_audit.judge.review import Item, Queue

DEFAULT_LABELS = "compaction-labels.jsonl"

_RULINGS: tuple[Ruling, ...] = ("kept", "weakened", "altered", "dropped", "retired")
_WORDS = (*_RULINGS, "yes", "context", "skip", "back", "quit")


@click.command("review")
@click.argument("paths", nargs=-1, required=True, metavar="LOG...")
@click.option("--labels", "path", default=DEFAULT_LABELS, metavar="FILE", help=f"Default: {DEFAULT_LABELS}.")
@click.option("--doubtful", is_flag=True, help="Only the doubtful losses, which decide whether a judge may gate.")
@probe_options
@instructions_option
@scorer_option
@since_option
@selection_options
def command(paths: tuple[str, ...], path: str, doubtful: bool, **options: Any) -> None:
    """Confirm or correct verdicts, and store them as labels.

    Each answer is stored at once. Stop whenever you like: the same command resumes.

    \b
    Example:
      audit-compaction review run.jsonl --labels labels.jsonl
    """
    from compaction_audit.files import STDIN
    from compaction_audit.judge.labels import open_for_labels, read_labels
    from compaction_audit.judge.review import queue_of
    from compaction_audit.report.review_text import render_nothing_to_do

    if STDIN in (*paths, path, *options["probes"], *options["instructions"]):
        raise InputError("review reads your answers from standard input", hint="name a file in place of -")
    labels = read_labels([path] if os.path.exists(path) else [])  # noqa: PTH110 (pathlib raises on a long name)
    queue = queue_of(paths, labels.by_id, only_doubtful=doubtful, **options)
    for problem in (*labels.broken, *map(str, queue.errors)):
        warn(problem)
    if queue.items:
        open_for_labels(path)
        _review(queue, path)
    elif queue.compactions or not queue.errors:
        emit(render_nothing_to_do(queue, only_doubtful=doubtful))
    raise SystemExit(min((int(error.status) for error in queue.errors), default=0))


def _review(queue: Queue, path: str) -> None:
    from compaction_audit.judge.labels import append_label
    from compaction_audit.masking import printable
    from compaction_audit.report.review_text import KEYS, render_item, render_progress

    emit(KEYS)
    corrected: dict[int, bool] = {}
    position = 0
    try:
        while position < len(queue.items):
            item = queue.items[position]
            card = render_item(
                item, queue.labelled + position + 1, queue.labelled + len(queue.items), color=wants_color()
            )
            answer = _ask(item, card)
            if answer == "quit":
                break
            if ruling := next((ruling for ruling in _RULINGS if ruling == answer), None):
                append_label(path, item.labelled(ruling))
                corrected[position] = ruling != item.proposed
            position = max(position - 1, 0) if answer == "back" else position + 1
    finally:
        emit(render_progress(queue, len(corrected), sum(corrected.values()), printable(path)))


def _ask(item: Item, card: str) -> str:
    """A verdict, or skip, back or quit."""
    from compaction_audit.report.review_text import KEYS, render_context

    emit(card, color=wants_color())
    while True:
        try:
            typed = input(f"Enter for {item.proposed}, or k w a d r, c s b q ? > ").strip().lower() or "yes"
        except EOFError:
            return "quit"
        word = next((word for word in _WORDS if word.startswith(typed)), None)
        if word is None:
            emit(KEYS)
        elif word == "context":
            click.echo_via_pager(render_context(item))
            emit(card, color=wants_color())
        else:
            return item.proposed if word == "yes" else word
