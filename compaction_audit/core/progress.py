"""One line on standard error that says where a long run is. Only a terminal gets it."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from compaction_audit.core.masking import printable

if TYPE_CHECKING:
    import rich.progress

Item = TypeVar("Item")


class Progress:
    """Counts logs and conversations, and shows them with the name of the log in hand."""

    def __init__(self, logs: int, *, shown: bool = True) -> None:
        self._logs = logs
        self._done = 0
        self._conversations = 0
        self._enabled = shown and sys.stderr is not None and sys.stderr.isatty()
        self._display: rich.progress.Progress | None = None

    def working_on(self, name: str) -> None:
        """Show the line, with this name."""
        if not self._enabled:
            return
        counts = [f"log {self._done + 1:,} of {self._logs:,}"] if self._logs > 1 else []
        if self._conversations > self._done:
            counts.append(f"conversation {self._conversations + 1:,}")
        text = " ".join(printable(f"Auditing {', '.join([*counts, name])}").split())
        if self._display is None:
            self._display = _new_display()
            self._display.add_task(text)
            with suppress(OSError):
                self._display.start()
                self._display.console.show_cursor()  # A killed run could not bring it back.
        else:
            self._display.update(self._display.task_ids[0], description=text)

    def conversation_done(self) -> None:
        self._conversations += 1

    def log_done(self) -> None:
        self._done += 1

    def clear(self) -> None:
        """Erase the line, until the next `working_on`."""
        display, self._display = self._display, None
        if display is not None:
            with suppress(OSError):
                display.stop()


def with_bar(items: Iterable[Item], total: int, text: str) -> Iterable[Item]:
    """Yield the items, under a bar that counts them."""
    if sys.stderr is None or not sys.stderr.isatty():
        return items
    import rich.console
    import rich.markup
    import rich.progress

    console = rich.console.Console(stderr=True)
    return rich.progress.track(items, rich.markup.escape(text), total, console=console, transient=True)


def _new_display() -> rich.progress.Progress:
    import rich.console
    import rich.progress

    return rich.progress.Progress(
        rich.progress.TextColumn("{task.description}", markup=False),
        console=rich.console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
