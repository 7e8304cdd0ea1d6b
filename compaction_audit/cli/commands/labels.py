"""The commands that make labels and measure against them: `review` and `calibrate`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import click

from compaction_audit.cli.options import (
    ask_options,
    emit,
    format_option,
    instructions_option,
    judge_options,
    probe_options,
    scorer_option,
    selection_options,
    since_option,
    wants_color,
    warn,
)
from compaction_audit.core.errors import InputError

if TYPE_CHECKING:
    from compaction_audit.calibration.review import ReviewItem, ReviewQueue
    from compaction_audit.scoring.judge.cases import DecidedVerdict

_DEFAULT_LABELS = "compaction-labels.jsonl"
_RULINGS: tuple[DecidedVerdict, ...] = ("kept", "weakened", "altered", "dropped", "retired")
_WORDS = (*_RULINGS, "yes", "context", "skip", "back", "quit")


@click.command("review")
@click.argument("paths", nargs=-1, required=True, metavar="LOG...")
@click.option("--labels", "path", default=_DEFAULT_LABELS, metavar="FILE", help=f"Default: {_DEFAULT_LABELS}.")
@click.option("--doubtful", is_flag=True, help="Only the doubtful losses, which decide whether a judge may gate.")
@probe_options
@instructions_option
@scorer_option
@ask_options
@since_option
@selection_options
def review(paths: tuple[str, ...], path: str, doubtful: bool, **options: Any) -> None:
    """Confirm or correct verdicts, and store them as labels.

    Each answer is stored at once. Stop whenever you like: the same command resumes.

    \b
    Example:
      audit-compaction review run.jsonl --labels labels.jsonl
    """
    from compaction_audit.calibration.review import build_queue, open_for_labels, read_labels
    from compaction_audit.calibration.text import render_nothing_to_do
    from compaction_audit.core.files import STDIN

    if STDIN in (*paths, path, *options["probes"], *options["instructions"]):
        raise InputError("review reads your answers from standard input", hint="name a file in place of -")
    labels = read_labels([path] if os.path.exists(path) else [])  # noqa: PTH110 (pathlib raises on a long name)
    queue = build_queue(paths, labels.by_id, only_doubtful=doubtful, **options)
    for problem in (*labels.broken, *map(str, queue.errors)):
        warn(problem)
    if queue.items:
        open_for_labels(path)
        _ask_each(queue, path)
    elif queue.compactions or not queue.errors:
        emit(render_nothing_to_do(queue, only_doubtful=doubtful))
    raise SystemExit(min((int(error.status) for error in queue.errors), default=0))


def _ask_each(queue: ReviewQueue, path: str) -> None:
    from compaction_audit.calibration.review import append_label
    from compaction_audit.calibration.text import KEYS, render_item, render_progress
    from compaction_audit.core.masking import printable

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


def _ask(item: ReviewItem, card: str) -> str:
    """Show the card, and return the answer: a verdict, or skip, back or quit."""
    from compaction_audit.calibration.text import KEYS, render_context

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


@click.command("calibrate")
@click.argument("paths", nargs=-1, metavar="[LABELS]...")
@ask_options
@judge_options
@format_option("text", "json")
def calibrate(
    paths: tuple[str, ...],
    judge_url: str | None,
    judge_model: str | None,
    judge_timeout: float | None,
    output_format: str,
    **options: Any,
) -> None:
    """Measure the scorer and a chat model against your labels.

    LABELS is a file that `review` wrote. Without one, the model sits the built-in exam. The status is 1 for a model
    under the bar, and 3 when nothing can be decided.

    \b
    Examples:
      audit-compaction calibrate --ask claude-code
      audit-compaction calibrate compaction-labels.jsonl --ask claude-code
    """
    from compaction_audit.calibration import agreement
    from compaction_audit.calibration.review import read_labels
    from compaction_audit.calibration.text import render_calibration, render_exam
    from compaction_audit.core.formats import SCHEMA, dump_json
    from compaction_audit.run.ask import choose_judge, make_asking
    from compaction_audit.scoring.chat.exam import sit_exam

    asking = make_asking(**options)
    judge = asking.judge() if asking else choose_judge(judge_url, judge_model, judge_timeout)
    stored = read_labels(paths)
    for problem in stored.broken:
        warn(problem)
    if labels := list(stored.by_id.values()):
        calibration = agreement.calibrate(labels, judge)
        data, text = calibration.model_dump(), render_calibration(calibration, color=wants_color())
        status = calibration.status
    elif judge and not paths:
        exam = sit_exam(judge.chat)
        data, text, status = {"exam": exam.model_dump()}, render_exam(exam, color=wants_color()), exam.status
    else:
        hint = "make some with `audit-compaction review LOG`, or let a model sit the exam with --ask WHO"
        raise InputError("there is no label", path=", ".join(paths) or None, hint=hint)
    if output_format == "json":
        emit(dump_json({"schema": SCHEMA, **data, "questions": asking and asking.tally.counts()}))
    else:
        emit(text, color=wants_color())
    raise SystemExit(int(status))
