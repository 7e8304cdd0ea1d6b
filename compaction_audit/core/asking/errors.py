"""The ways in which a question gets no answer. Each message is safe to print."""

from __future__ import annotations

from compaction_audit.core.errors import NoScoreError


class NoAnswerError(NoScoreError):
    """This question got no answer. The next one may."""

    @property
    def in_brief(self) -> str:
        """The cause and the fix, on one row."""
        return f"{self.message} ({self.hint})" if self.hint else self.message


class WaitingError(NoAnswerError):
    """The question is written to its file, and waits for an answer file."""


class UnavailableError(NoAnswerError):
    """No question will be answered in this run: a missing login, a rate limit, a wrong address, a spent budget."""
