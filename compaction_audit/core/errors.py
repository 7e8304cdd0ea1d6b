"""The errors that a user can cause. Each says where, what and what next, and none quotes a log."""

from __future__ import annotations

from enum import IntEnum
from os import PathLike


class ExitStatus(IntEnum):
    PASS = 0
    FAIL = 1
    USAGE = 2
    NO_SCORE = 3


class AuditError(Exception):
    """Base of every expected error. The command prints it without a traceback and exits with `status`."""

    status = ExitStatus.USAGE

    def __init__(
        self, message: str, *, path: str | PathLike[str] | None = None, line: int | None = None, hint: str | None = None
    ) -> None:
        super().__init__(message)
        self.message = message
        self.path = None if path is None else str(path)
        self.line = line
        self.hint = hint

    def __str__(self) -> str:
        place = "".join(f"{part}:" for part in (self.path, self.line) if part is not None)
        text = f"{place} error: {self.message}".lstrip()
        return f"{text}\n  hint: {self.hint}" if self.hint else text


class InputError(AuditError):
    """Wrong usage, or a file that cannot be used."""


class NotALogError(InputError):
    """A file in no known format. In a folder it is skipped and counted."""


class NoScoreError(AuditError):
    """The input is right but cannot be judged: its history is missing, or a model is."""

    status = ExitStatus.NO_SCORE


def unknown_version(
    what: str, version: object, known: int, path: str | PathLike[str], line: int | None = None
) -> InputError:
    """Return the error for a stored file in a version that this release does not read."""
    message = f"this {what} has version {version}, and this compaction-audit reads version {known}"
    return InputError(message, path=path, line=line, hint="upgrade compaction-audit")
