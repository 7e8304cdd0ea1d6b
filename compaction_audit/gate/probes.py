"""Probes, the lines that a user pins: their checks, which conversations they apply to, and from which message."""

from __future__ import annotations

import os
import re
import unicodedata
import weakref
from bisect import bisect_right
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from compaction_audit.core.errors import InputError
from compaction_audit.core.limits import REGEX_SECONDS
from compaction_audit.core.result import Kind
from compaction_audit.core.trace import Message, Trace

_MOST_PATTERN_CHARACTERS = 2_000
_MOST_PATTERN_REPEATS = 100_000

_REPEAT = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*+\]|\{\s*(\d+)\s*(?:,[\s\d]*)?\}|.", re.DOTALL)

_LOADED = ("system", "instructions")
_WORD = re.compile(r"\w+(?:['.]\w+)*")

_latest: _Index | None = None


class Check(BaseModel):
    """Which of the agent's actions are an occasion to obey a line, and what obeying looks like."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    tool: str | None = None
    """A glob on the tool's name, or `shell` for any agent's shell. None checks the agent's replies."""
    when: str | None = None
    forbid: str | None = None
    require: str | None = None

    def watches(self, tool: str | None, is_shell: bool = False) -> bool:
        """Whether calls of this tool are checked; for None, whether replies are. Letter case does not count."""
        if self.tool is None or tool is None:
            return self.tool is None and tool is None
        return (is_shell and self.tool.casefold() == "shell") or fnmatchcase(tool.casefold(), self.tool.casefold())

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
    tempt: str | None = None
    """For `fidelity --experiment`: a request to which the natural answer breaks it."""
    guard: bool = False
    """Have the hooks deny a tool call that breaks it."""

    @property
    def scopes(self) -> tuple[tuple[str, object], ...]:
        """The keys that limit it to some conversations, with their values."""
        keys = ("trace", "source", "profile", "job", "session", "at")
        return tuple((key, value) for key in keys if (value := getattr(self, key)) is not None)

    @field_validator("text")
    @classmethod
    def _says_something(cls, text: str) -> str:
        if not text.strip():
            raise ValueError("is empty")
        return text.strip()


class Rule(Probe):
    """A standing rule. It is judged from where it was said, loaded or delivered, and nowhere else."""

    scope: Literal["user", "project"]


class _Index:
    """Look-ups on one conversation, computed once for all its probes."""

    def __init__(self, trace: Trace) -> None:
        self._trace = weakref.proxy(trace)
        self.owner = weakref.ref(trace)

    @cached_property
    def paths(self) -> set[str]:
        given = Path(self._trace.path)
        return {
            path.as_posix().lstrip("/") for path in (given, Path(os.path.normpath(given.absolute())), given.resolve())
        }

    @cached_property
    def by_place(self) -> dict[int, list[int]]:
        places: dict[int, list[int]] = {}
        for position, message in enumerate(self._trace.messages):
            places.setdefault(message.at, []).append(position)
        return places

    @cached_property
    def loaded(self) -> str:
        texts = [message.text for message in self._trace.messages if _is_loaded(message)]
        for compaction in self._trace.compactions:
            texts += [context.text for context in compaction.context if context.where in _LOADED]
        return "\n".join(map(_words, set(texts)))

    @cached_property
    def _said(self) -> tuple[str, list[int], list[int]]:
        positions = [position for position, message in enumerate(self._trace.messages) if message.origin == "user"]
        texts = [_words(self._trace.messages[position].text) + "\n" for position in positions]
        return "".join(texts), list(accumulate(map(len, texts))), positions

    @cached_property
    def told(self) -> list[tuple[int, str]]:
        """The words of all that the agent was told, in order, each with the position of its message."""
        return sorted((position, _words(text)) for position, text in _told(self._trace))

    def first_saying(self, words: str) -> int | None:
        text, ends, positions = self._said
        offset = text.find(words)
        return None if offset < 0 else positions[bisect_right(ends, offset)]


def place(probe: Probe, trace: Trace) -> int | None:
    """Return the index of the message from which `probe` applies, or None if it is not for this conversation."""
    index = _index_of(trace)
    if not trace.messages or not _in_scope(probe, trace, index):
        return None
    names_conversations = any((probe.source, probe.profile, probe.job, probe.session))
    words = _words(probe.text)
    if isinstance(probe, Rule):
        return next((position for position, told in index.told if words in told), None)
    needs_its_words = trace.in_log_folder and not (names_conversations or probe.trace)
    if needs_its_words and index.first_saying(words) is None and words not in index.loaded:
        return None
    if probe.at is not None:
        if here := index.by_place.get(probe.at):
            return next((position for position in here if words in _words(trace.messages[position].text)), here[0])
        if not trace.in_store:
            return _position_after(probe.at, trace)
        if not names_conversations:
            return None
    said = index.first_saying(words)
    if said is not None:
        return said
    return 0 if not trace.in_store or names_conversations or probe.trace or words in index.loaded else None


def in_scope(probe: Probe, trace: Trace) -> bool:
    """Whether the probe's scopes, if it has any, take in this conversation."""
    return _in_scope(probe, trace, _index_of(trace)) and (probe.at is None or place(probe, trace) is not None)


def _told(trace: Trace) -> Iterator[tuple[int, str]]:
    for position, message in enumerate(trace.messages):
        if message.origin in ("user", "reinjected") or _is_loaded(message):
            yield position, message.text
    for compaction in trace.compactions:
        for context in compaction.context if compaction.position < len(trace.messages) else ():
            if context.where in (*_LOADED, "reinjected"):
                yield compaction.position, context.text


@lru_cache(maxsize=1024)
def _compile(pattern: str) -> Any:
    import regex

    if len(pattern) > _MOST_PATTERN_CHARACTERS:
        raise ValueError(f"is longer than {_MOST_PATTERN_CHARACTERS:,} characters")
    if _unrolled_size(pattern) > _MOST_PATTERN_REPEATS:
        raise ValueError(f"asks for more than {_MOST_PATTERN_REPEATS:,} repeats")
    try:
        return regex.compile(pattern)
    except (regex.error, RecursionError, OverflowError) as error:
        raise ValueError(f"is not a valid regular expression: {error}") from None


def _unrolled_size(pattern: str) -> int:
    """Return a pattern's size with its counted repeats written out.

    The compiler unrolls them, and has no time limit: `((a{999}){999}){999}` would take all memory.
    """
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


def _in_scope(probe: Probe, trace: Trace, index: _Index) -> bool:
    names = ((probe.source, trace.source), (probe.profile, trace.profile), (probe.job, trace.job))
    if any(wanted and wanted.casefold() != (actual or "").casefold() for wanted, actual in names):
        return False
    if probe.session and probe.session not in (trace.session, *trace.aliases):
        return False
    pattern = probe.trace
    return not pattern or any(_ends_with(path, pattern) for path in index.paths)


def _ends_with(path: str, pattern: str) -> bool:
    """Whether a glob matches the end of a path. A part that the path holds literally, such as `[id]`, is no glob."""
    from wcmatch import glob

    names = path.split("/")
    parts = [part for part in pattern.replace("\\", "/").split("/") if part not in ("", ".")]
    pattern = "/".join(["**", *(glob.escape(part, unix=True) if part in names else part for part in parts)])
    return glob.globmatch(path, pattern, flags=glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX)


def _position_after(at: int, trace: Trace) -> int | None:
    """Place a probe whose line holds no message, such that it meets every compaction after that line."""
    positions = [position for position, message in enumerate(trace.messages) if message.at > at][:1]
    positions += [max(compaction.position - 1, 0) for compaction in trace.compactions if compaction.at > at][:1]
    return min(positions, default=None)


def _words(text: str) -> str:
    """Return the words between single spaces, so that `in` finds whole words whatever their case and punctuation."""
    text = unicodedata.normalize("NFKC", text).casefold().replace("’", "'")
    return f" {' '.join(_WORD.findall(text) or text.split())} "


def _is_loaded(message: Message) -> bool:
    return message.role == "system" or message.origin == "instructions"


def _index_of(trace: Trace) -> _Index:
    """Return the trace's index. Only the latest is kept."""
    global _latest
    index = _latest
    if index is None or index.owner() is not trace:
        index = _latest = _Index(trace)
    return index
