"""Which judges may gate: one small file a judge, among the user's data."""

from __future__ import annotations

import json
import os
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel, StrictBool

from compaction_audit.errors import InputError
from compaction_audit.files import StrPath, read_text, write_atomically

RECORD_VERSION = 1


class Record(BaseModel):
    version: int = RECORD_VERSION
    url: str
    model: str
    prompt_version: int
    gates: StrictBool
    time: datetime
    lines: int
    """The doubtful lines that it was measured on."""
    kappa: float | None
    interval: tuple[float, float] | None


def record_path(fingerprint: str) -> Path:
    base = os.environ.get("XDG_DATA_HOME", "")
    if Path(base).is_absolute():
        folder = Path(base) / "compaction-audit"
    else:
        import platformdirs

        folder = platformdirs.user_data_path("compaction-audit", appauthor=False)
    return folder / "judges" / f"{fingerprint}.json"


def load_record(fingerprint: str) -> Record | None:
    """A damaged record is an error: to ignore it would switch a gate off unseen."""
    path = record_path(fingerprint)
    if not path.exists():
        return None
    try:
        document = json.loads(read_text(path))
        refuse_newer("calibration", document["version"], RECORD_VERSION, path)
        return Record.model_validate(document)
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError("this calibration is damaged", path=path, hint="delete it, and run calibrate again") from None


def write_record(fingerprint: str, record: Record) -> None:
    write_atomically(record_path(fingerprint), record.model_dump_json(indent=2) + "\n")


def refuse_newer(what: str, version: int, known: int, path: StrPath, line: int | None = None) -> None:
    if version > known:
        message = f"this {what} has version {version}, and this compaction-audit reads version {known}"
        raise InputError(message, path=path, line=line, hint="upgrade compaction-audit")
