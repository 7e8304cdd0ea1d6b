"""An audit as rows, and back. A field without a column of its own goes in `details`, so that nothing is lost."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime
from functools import lru_cache
from typing import Any

from pydantic import BaseModel

from compaction_audit.history.database import stamp
from compaction_audit.losses import HARM, ruling, split_losses, text_key
from compaction_audit.masking import mask_secrets
from compaction_audit.result import Audit, CompactionReport, Invented, Line, Verdict

Row = dict[str, Any]

_FIELDS: dict[type[BaseModel], tuple[str, ...]] = {
    Audit: ("session", "format", "floor", "title", "profile", "source", "job", "model"),
    CompactionReport: ("index", "at", "time", "status", "defect", "trigger", "tokens_before"),
    Line: ("id", "text", "kind", "origin", "at", "pinned", "meaning", "binding", "retired_at"),
    Verdict: ("compaction", "verdict", "alarm", "where", "evidence", "reason", "confidence", "at_risk", "accepted"),
    Invented: ("compaction", "text", "alarm", "reason"),
}
_COLUMNS = {"index": "compaction", "where": "place", "id": "line"}
_STORED_APART = {"trace", "signature", "compactions", "lines", "invented", "verdicts"}
_NAMES = ("session", "id")
_LARGEST_INTEGER = 2**63 - 1

_mask = lru_cache(maxsize=4096)(mask_secrets)


def to_row(model: BaseModel) -> Row:
    names = _FIELDS[type(model)]
    row = {_COLUMNS.get(name, name): storable(getattr(model, name), mask=name not in _NAMES) for name in names}
    rest = model.model_dump(exclude={*names, *_STORED_APART}, exclude_defaults=True)
    return row | {"details": json.dumps(storable(rest), ensure_ascii=False) if rest else None}


def from_row(kind: type[BaseModel], row: Mapping[str, Any]) -> Row:
    """The fields of a model, not yet validated."""
    details: Row = json.loads(row["details"] or "{}")
    return details | {name: row[_COLUMNS.get(name, name)] for name in _FIELDS[kind]}


def storable(value: Any, *, mask: bool = True) -> Any:
    """With its secrets masked, and without what SQLite refuses: half a surrogate pair, a number past 64 bits."""
    if isinstance(value, str):
        return (_mask(value) if mask else value).encode("utf-8", "backslashreplace").decode()
    if isinstance(value, dict):
        return {key: storable(item, mask=mask) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [storable(item, mask=mask) for item in value]
    if isinstance(value, datetime):
        return stamp(value)
    return None if isinstance(value, int) and abs(value) > _LARGEST_INTEGER else value


def carried_through(line: Line) -> set[int]:
    """The compactions that this line entered intact, and that were judged on it.

    A loss counts against the compaction that caused it, and not against each later one that lacks the line too.
    """
    carried: set[int] = set()
    if line.origin == "agent" and not line.pinned:
        return carried
    is_intact = True
    for verdict in line.verdicts:
        name = ruling(verdict)
        if name == "kept" or name in HARM:
            if is_intact:
                carried.add(verdict.compaction)
            is_intact = name == "kept" or verdict.restored_at is not None
    return carried


def tallies(audit: Audit) -> dict[int, Row]:
    """The counts of each compaction."""
    counts: Counter[tuple[int, str]] = Counter()
    for line in audit.lines:
        carried = carried_through(line)
        for verdict in line.verdicts:
            name, index = ruling(verdict), verdict.compaction
            counts[index, "lost" if name in HARM else name] += 1
            counts[index, "carried"] += index in carried
            counts[index, "survived"] += index in carried and name == "kept"
        for loss in split_losses(line):
            counts.update((index, "alarms") for index in _first_alarm(loss))
    for key in {text_key(order.text) for order in audit.invented if order.alarm}:
        counts.update((index, "alarms") for index in _first_alarm(o for o in audit.invented if text_key(o.text) == key))
    names = ("carried", "survived", "kept", "lost", "unknown", "alarms")
    return {one.index: {name: counts[one.index, name] for name in names} for one in audit.compactions}


def _first_alarm(findings: Iterable[Verdict | Invented]) -> list[int]:
    return sorted(finding.compaction for finding in findings if finding.alarm)[:1]
