"""Strict JSON, with the place of each key."""

from __future__ import annotations

import json
import re
from bisect import bisect_left
from pathlib import Path

from compaction_audit.errors import InputError
from compaction_audit.lint.document import DEPTH, Entry, root_entry

_DECODER = json.JSONDecoder()
_GAP = re.compile(r"[\ufeff\s:,]*")


def parse_json(text: str, path: Path) -> Entry:
    try:
        value = json.loads(text.removeprefix("\ufeff")) if text.strip("\ufeff \t\r\n") else {}
    except ValueError as error:
        raise InputError(
            "this is not valid JSON",
            path=path,
            line=getattr(error, "lineno", None),
            hint="JSON has no comments, no comma after the last item, and only straight double quotes",
        ) from None
    root = root_entry(value, _skip(text, 0), len(text.rstrip()))
    _fill(root, text, [match.start() for match in re.finditer("\n", text)], 0)
    return root


def _skip(text: str, position: int) -> int:
    gap = _GAP.match(text, position)
    return gap.end() if gap else position


def _fill(parent: Entry, text: str, newlines: list[int], depth: int) -> None:
    parent.braced = text.startswith("{", parent.value_start)
    if not parent.braced or depth >= DEPTH:
        return
    start = _skip(text, parent.value_start + 1)
    while text[start] != "}":
        name, key_end = _DECODER.raw_decode(text, start)
        value_start = _skip(text, key_end)
        value, end = _DECODER.raw_decode(text, value_start)
        line = bisect_left(newlines, start) + 1
        entry = Entry(name, value, line, start, key_end, value_start, end, overrides=parent.children.get(name))
        parent.children[name] = entry
        _fill(entry, text, newlines, depth + 1)
        start = _skip(text, end)
