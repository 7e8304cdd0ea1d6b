"""Pinned lines: which conversations a probe applies to, and from which message."""

from __future__ import annotations

import re
import unicodedata
import weakref
from bisect import bisect_right
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import accumulate
from pathlib import Path

from compaction_audit.lines.probe_files import load_probes
from compaction_audit.lines.probe_model import Check, Probe
from compaction_audit.trace import Message, Trace

__all__ = ["Check", "Probe", "load_probes", "place"]

_LOADED = ("system", "instructions")
_WORD = re.compile(r"\w+(?:['.]\w+)*")


def place(probe: Probe, trace: Trace) -> int | None:
    """The index of the message from which `probe` applies. None when it does not apply to this conversation."""
    index = _index_of(trace)
    if not trace.messages or not _in_scope(probe, trace, index):
        return None
    names_conversations = any((probe.source, probe.profile, probe.job, probe.session))
    words = _words(probe.text)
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


def _in_scope(probe: Probe, trace: Trace, index: _Index) -> bool:
    names = ((probe.source, trace.source), (probe.profile, trace.profile), (probe.job, trace.job))
    if any(wanted and wanted.casefold() != (actual or "").casefold() for wanted, actual in names):
        return False
    if probe.session and probe.session not in (trace.session, *trace.aliases):
        return False
    if not probe.trace:
        return True
    pattern = [part for part in probe.trace.replace("\\", "/").split("/") if part not in ("", ".")]
    return any(_ends_with(parts, pattern) for parts in index.paths)


def _ends_with(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    if not pattern:
        return True
    if pattern[-1] == "**":
        return any(_ends_with(parts[:end], pattern[:-1]) for end in range(len(parts) + 1))
    if not parts or not (parts[-1] == pattern[-1] or fnmatchcase(parts[-1], pattern[-1])):
        return False
    return _ends_with(parts[:-1], pattern[:-1])


def _position_after(at: int, trace: Trace) -> int | None:
    """Place a probe whose line holds no message, such that it meets every compaction after that line."""
    positions = [position for position, message in enumerate(trace.messages) if message.at > at][:1]
    positions += [max(compaction.position - 1, 0) for compaction in trace.compactions if compaction.at > at][:1]
    return min(positions, default=None)


def _words(text: str) -> str:
    """Words between single spaces, so that `in` finds whole words whatever their case and punctuation."""
    text = unicodedata.normalize("NFKC", text).casefold().replace("’", "'")
    return f" {' '.join(_WORD.findall(text) or text.split())} "


class _Index:
    """What placing thousands of probes in one conversation would otherwise work out for each."""

    def __init__(self, trace: Trace) -> None:
        self._trace = weakref.proxy(trace)
        self.owner = weakref.ref(trace)

    @cached_property
    def paths(self) -> list[tuple[str, ...]]:
        given = Path(self._trace.path)
        return [given.parts, given.absolute().parts, given.resolve().parts]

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

    def first_saying(self, words: str) -> int | None:
        text, ends, positions = self._said
        offset = text.find(words)
        return None if offset < 0 else positions[bisect_right(ends, offset)]


def _is_loaded(message: Message) -> bool:
    return message.role == "system" or message.origin == "instructions"


_latest: _Index | None = None


def _index_of(trace: Trace) -> _Index:
    global _latest
    index = _latest
    if index is None or index.owner() is not trace:
        index = _latest = _Index(trace)
    return index
