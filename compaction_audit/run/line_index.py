"""Remember which line an id stands for, so that a command can be given the id that a report showed."""

from __future__ import annotations

import json
import os
from typing import NamedTuple

from compaction_audit.core.cache import ResultCache
from compaction_audit.core.result import Audit

_INDEX = ResultCache("lines", most_bytes=16 * 2**20)


class KnownLine(NamedTuple):
    """A line's words, with secrets masked, and the conversation in which it was last seen."""

    text: str
    meaning: str | None
    log: str
    session: str
    at: int | None


def remember(audit: Audit) -> None:
    log, rows = os.path.abspath(audit.trace), {}  # noqa: PTH100 (it also removes `..`)
    for line in audit.lines:
        rows[line.id.encode()] = json.dumps(KnownLine(line.text, line.meaning, log, audit.session, line.at)).encode()
    if rows:
        _INDEX.write(rows)


def recall(line_id: str) -> KnownLine | None:
    row = _INDEX.read([line_id.encode()]).get(line_id.encode())
    return KnownLine(*json.loads(row)) if row else None
