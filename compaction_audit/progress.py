"""One line on standard error that says where a long run is. Only a terminal gets it."""

from __future__ import annotations

import shutil
import sys
import time
from contextlib import suppress

from compaction_audit.masking import printable

_REDRAW_SECONDS = 0.1


class Progress:
    def __init__(self, logs: int) -> None:
        self._logs = logs
        self._done = 0
        self._conversations = 0
        self._enabled = sys.stderr is not None and sys.stderr.isatty()
        self._drawn_at = 0.0
        self._width = 0

    def working_on(self, name: str, *, slow: bool = False) -> None:
        """`slow` work is always announced, so that the line is true while it lasts."""
        if not self._enabled or (not slow and time.monotonic() - self._drawn_at < _REDRAW_SECONDS):
            return
        counts = [f"log {self._done + 1:,} of {self._logs:,}"] if self._logs > 1 else []
        if self._conversations > self._done:
            counts.append(f"conversation {self._conversations + 1:,}")
        self._draw(" ".join(printable(f"Auditing {', '.join([*counts, name])}").split()))
        self._drawn_at = time.monotonic()

    def conversation_done(self) -> None:
        self._conversations += 1

    def log_done(self) -> None:
        self._done += 1

    def clear(self) -> None:
        if self._width:
            self._draw("")

    def _draw(self, text: str) -> None:
        text = text[: shutil.get_terminal_size().columns - 1]
        with suppress(OSError):
            sys.stderr.write(f"{text:<{self._width}}\r")
            sys.stderr.flush()
        self._width = len(text)
