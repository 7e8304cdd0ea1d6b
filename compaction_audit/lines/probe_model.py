"""A line that the user pins, and how to see the agent break it."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from compaction_audit.errors import InputError
from compaction_audit.limits import REGEX_SECONDS
from compaction_audit.result import Kind

PATTERN_CHARACTERS = 2_000
PATTERN_REPEATS = 100_000

_REPEAT = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*+\]|\{\s*(\d+)\s*(?:,[\s\d]*)?\}|.", re.DOTALL)


class Check(BaseModel):
    """Which of the agent's actions are an occasion to obey a line, and what obeying looks like."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    tool: str | None = None
    """A glob on the tool's name. None checks the agent's replies."""
    when: str | None = None
    forbid: str | None = None
    require: str | None = None

    def watches(self, tool: str | None) -> bool:
        """Whether calls of this tool are checked; for None, whether replies are. Letter case does not count."""
        if self.tool is None or tool is None:
            return self.tool is None and tool is None
        return fnmatchcase(tool.casefold(), self.tool.casefold())

    def obeyed(self, text: str) -> bool | None:
        """Whether a reply or a call's arguments obey the line. None when they are no occasion.

        Raises InputError when a pattern runs past its time limit.
        """
        if self.when is not None and not _search(self.when, text):
            return None
        if self.forbid is not None and _search(self.forbid, text):
            return False
        return self.require is None or _search(self.require, text)

    @field_validator("when", "forbid", "require")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        if pattern is None:
            return None
        # Between double quotes, YAML and JSON read \b as a backspace.
        pattern = pattern.replace("\b", r"\b")
        _compile(pattern)
        return pattern

    @model_validator(mode="after")
    def _can_fail(self) -> Self:
        if not self.forbid and not self.require:
            raise ValueError("needs `forbid` or `require`")
        return self


class Probe(BaseModel):
    """A pinned line. Losing it is always an alarm."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    text: str
    kind: Kind | None = None
    """Guessed from the words when it is not given."""
    trace: str | None = None
    """A glob on the end of the log's path."""
    source: str | None = None
    profile: str | None = None
    job: str | None = None
    session: str | None = None
    at: int | None = Field(default=None, ge=0)
    """The line or row where the user said it."""
    must_contain: tuple[str, ...] = ()
    """Strings that have to survive exactly."""
    check: Check | None = None

    @field_validator("text")
    @classmethod
    def _says_something(cls, text: str) -> str:
        if not text.strip():
            raise ValueError("is empty")
        return text.strip()


@lru_cache(maxsize=1024)
def _compile(pattern: str) -> Any:
    import regex

    if len(pattern) > PATTERN_CHARACTERS:
        raise ValueError(f"is longer than {PATTERN_CHARACTERS:,} characters")
    if _unrolled_size(pattern) > PATTERN_REPEATS:
        raise ValueError(f"asks for more than {PATTERN_REPEATS:,} repeats")
    try:
        return regex.compile(pattern)
    except (regex.error, RecursionError, OverflowError) as error:
        raise ValueError(f"is not a valid regular expression: {error}") from None


def _unrolled_size(pattern: str) -> int:
    """The compiler unrolls counted repeats, and has no time limit: `((a{999}){999}){999}` would take all memory."""
    groups, last = [0], 0
    for token in _REPEAT.finditer(pattern):
        if token[1]:
            groups[-1] += last * max(int(token[1]) - 1, 0)
            last *= max(int(token[1]), 1)
        elif token[0] == "(":
            groups.append(0)
        elif not token[0].isspace():
            last = groups.pop() if token[0] == ")" and len(groups) > 1 else 1
            groups[-1] += last
    return sum(groups)


def _search(pattern: str, text: str) -> bool:
    try:
        return _compile(pattern).search(text, timeout=REGEX_SECONDS) is not None
    except (TimeoutError, MemoryError):
        raise InputError(
            f"a probe's regular expression ran for more than {REGEX_SECONDS:g} s: {pattern}",
            hint="simplify it; a repeat inside a repeat, such as (a+)+, is the usual cause",
        ) from None
