"""A person's verdicts, one JSON object a line. The file only grows, so no interruption costs an earlier label."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, StrictBool, ValidationError

from compaction_audit import limits
from compaction_audit.errors import InputError
from compaction_audit.files import StrPath, open_bytes
from compaction_audit.judge.case import Case, Ruling
from compaction_audit.judge.record import refuse_newer

LABELS_VERSION = 1

_OPENING = b'{"type":"label"'


class Label(BaseModel):
    type: Literal["label"] = "label"
    version: int = LABELS_VERSION
    id: str
    """From the line and its context, so a copied, moved or grown log gives the same."""
    verdict: Ruling
    """The person's."""
    scorer: Ruling
    signature: str
    doubtful: StrictBool
    """A judge that gates would decide whether this is an alarm."""
    trace: str
    session: str
    line: str
    """The line's id."""
    compaction: int
    time: datetime
    case: Case


@dataclass
class Labels:
    by_id: dict[str, Label] = field(default_factory=dict)
    """Of several labels with one id, the last that was read."""
    broken: list[str] = field(default_factory=list)
    """A warning for each label that was cut off, as by a full disk."""


def read_labels(paths: Iterable[StrPath]) -> Labels:
    labels = Labels()
    for path in paths:
        with open_bytes(path) as file:
            number = 0
            while raw := file.readline(limits.MAX_TEXT_BYTES):
                number += 1
                if not (raw := raw.strip()):
                    continue
                if label := _parse(raw, path, number):
                    labels.by_id[label.id] = label
                else:
                    labels.broken.append(f"{path}:{number}: warning: this label is incomplete, and left out")
    return labels


def append_label(path: StrPath, label: Label) -> None:
    """It is on the disk when this returns."""
    _append(Path(path), label.model_dump_json(exclude_none=True).encode() + b"\n")


def open_for_labels(path: StrPath) -> None:
    """Fail now, and not after the first answer, if the file cannot be written."""
    _append(Path(path), b"")


def _append(path: Path, data: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            if data and file.seek(0, os.SEEK_END):
                file.seek(-1, os.SEEK_END)
                data = data if file.read(1) == b"\n" else b"\n" + data
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        hint = "check that the disk has room, or name another file with --labels"
        raise InputError(f"cannot write this: {error.strerror or 'output error'}", path=path, hint=hint) from None


def _parse(raw: bytes, path: StrPath, number: int) -> Label | None:
    try:
        document = json.loads(raw)
    except (ValueError, RecursionError):
        if _OPENING.startswith(raw[: len(_OPENING)]):
            return None
        document = None
    if not isinstance(document, dict) or document.get("type") != "label":
        hint = "name a file of labels, as `audit-compaction review LOG` writes it"
        raise InputError("this is no label", path=path, line=number, hint=hint)
    if isinstance(version := document.get("version"), int):
        refuse_newer("label", version, LABELS_VERSION, path, number)
    try:
        return Label.model_validate(document)
    except ValidationError as error:
        message = f"this label's `{error.errors()[0]['loc'][0]}` is missing or wrong"
        raise InputError(message, path=path, line=number, hint="correct it, or delete the line") from None
