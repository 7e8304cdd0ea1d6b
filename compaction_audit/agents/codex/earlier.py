"""Reading the start of a forked or reverted thread, which Codex leaves in the rollouts that it came from."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from compaction_audit.agents.shared.records import OBJECTS, Records
from compaction_audit.agents.shared.values import as_count, as_dict, as_text
from compaction_audit.core.errors import InputError
from compaction_audit.core.files import open_bytes

_LOG_FOLDERS = ("sessions", "archived_sessions")
_ID = re.compile(r"[0-9A-Za-z-]{1,64}")


def earlier_records(log: Records, base: dict[str, Any], harmless: re.Pattern[bytes]) -> Iterator[dict[str, Any]]:
    """Yield the records that a `history_base` stands for, oldest first. What cannot be read is noted in `log`."""
    chain: dict[Path, int] = {}
    try:
        while base:
            name, end = as_text(base.get("thread_id")), as_count(base.get("end_ordinal_exclusive"))
            path = _find(name, Path(log.path)) if _ID.fullmatch(name) else None
            if path is None or end is None or path in chain:
                which = f" (rollout-*{name}.jsonl)" if _ID.fullmatch(name) else ""
                message = f"this thread began in another file{which}, which was not found; put it beside this one"
                log.note(message, blocks_pass=True)
                break
            chain[path] = end
            with open_bytes(path) as file:
                header = next(Records(file, str(path)).sample(), {})
            base = as_dict(as_dict(header.get("payload")).get("history_base"))
        for path, end in reversed(chain.items()):
            yield from _prefix(log, path, end, harmless)
    except InputError as error:
        log.note(f"this thread began in another file, which cannot be read: {error.message}", blocks_pass=True)


def _find(rollout: str, log: Path) -> Path | None:
    """Return the rollout with this id, from beside the log or from the same home. A name ends with its id."""
    homes = [folder.parent for folder in log.resolve().parents if folder.name in _LOG_FOLDERS][:1]
    places = [(log.parent, ""), *((home / name, "**/") for home in homes for name in _LOG_FOLDERS)]
    found = (path for folder, depth in places for path in sorted(folder.glob(f"{depth}*[-_]{rollout}.jsonl*")))
    return next((path for path in found if path.suffix in (".jsonl", ".zst") and path.is_file()), None)


def _prefix(log: Records, path: Path, end: int, harmless: re.Pattern[bytes]) -> Iterator[dict[str, Any]]:
    """Yield a rollout's records below the ordinal `end`."""
    with open_bytes(path) as file:
        records, ordinal = Records(file, str(path)), -1
        for record in records.decode(OBJECTS, harmless):
            ordinal = as_count(record.get("ordinal")) or ordinal + 1
            if ordinal < end:
                yield record
            if ordinal + 1 >= end:
                break
    log.note(f"this thread began in {path.name}; what was said there counts as said on this line")
    for problem in records.take_problems():
        log.note(f"{path.name}:{problem.at}: {problem.message}", blocks_pass=problem.blocks_pass)
    if ordinal + 1 < end:
        log.note(f"{path.name} ends before the place where this thread left it", blocks_pass=True)
