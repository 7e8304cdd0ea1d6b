"""Queue the verdicts that a person should label, and store the labels.

A labels file holds one JSON object a line. It only grows, so no interruption costs an earlier label.
"""

from __future__ import annotations

import json
import os
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, Unpack, cast

from pydantic import BaseModel, StrictBool, ValidationError

from compaction_audit.core import limits
from compaction_audit.core.cache import key_of
from compaction_audit.core.errors import AuditError, InputError, unknown_version
from compaction_audit.core.files import StrPath, open_bytes
from compaction_audit.core.masking import printable
from compaction_audit.core.result import Audit, Line, Verdict, split_losses
from compaction_audit.core.trace import ContextText, Trace
from compaction_audit.gate.floor import Gate
from compaction_audit.gate.policy import Policy
from compaction_audit.run.api import iter_audits
from compaction_audit.run.settings import Options, make_settings
from compaction_audit.scoring.judge.cases import Case, Cases, DecidedVerdict, Excerpt
from compaction_audit.scoring.judge.consult import is_doubtful

LABELS_VERSION = 1

_OPENING = b'{"type":"label"'

_CLOSEST = 3


class Label(BaseModel):
    """A reviewer's verdict on one line at one compaction."""

    type: Literal["label"] = "label"
    version: int = LABELS_VERSION
    id: str
    """A hash of the line and its context, so a copied, moved or grown log gives the same."""
    verdict: DecidedVerdict
    """The reviewer's verdict. `scorer` holds the scorer's."""
    scorer: DecidedVerdict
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
    """The labels read from one or more files."""

    by_id: dict[str, Label] = field(default_factory=dict)
    """Of several labels with one id, the last that was read."""
    broken: list[str] = field(default_factory=list)
    """A warning for each label that was cut off, as by a full disk."""


@dataclass(frozen=True)
class ReviewItem:
    """One verdict, with what a person needs to check it."""

    id: str
    audit: Audit
    line: Line
    verdict: Verdict
    doubtful: bool
    case: Case
    closest: list[Excerpt]
    context: Sequence[ContextText]

    @property
    def proposed(self) -> DecidedVerdict:
        return cast(DecidedVerdict, self.verdict.verdict)

    def labelled(self, verdict: DecidedVerdict) -> Label:
        return Label(
            id=self.id,
            verdict=verdict,
            scorer=self.proposed,
            signature=self.audit.signature,
            doubtful=self.doubtful,
            trace=printable(self.audit.trace),
            session=printable(self.audit.session),
            line=self.line.id,
            compaction=self.verdict.compaction,
            time=datetime.now(UTC).replace(microsecond=0),
            case=self.case,
        )


@dataclass
class ReviewQueue:
    """The verdicts that wait for a label."""

    items: list[ReviewItem] = field(default_factory=list)
    labelled: int = 0
    """Verdicts of these logs that have a label already."""
    compactions: int = 0
    errors: list[AuditError] = field(default_factory=list)


def build_queue(
    paths: Sequence[StrPath], known: Container[str], *, only_doubtful: bool = False, **options: Unpack[Options]
) -> ReviewQueue:
    """Return the logs' verdicts whose ids are not `known`, the most useful first.

    Waivers and baselines are ignored, so that a label means the same in every folder.
    """
    options["policy"] = Policy()
    settings = make_settings(**options)
    queue, seen = ReviewQueue(), set()
    for trace, audit in iter_audits(*paths, on_error=queue.errors.append, **options):
        queue.compactions += len(audit.compactions)
        for item in _items(trace, audit, settings.gate, settings.instructions):
            if item.id not in seen and (item.doubtful or not only_doubtful):
                seen.add(item.id)
                if item.id in known:
                    queue.labelled += 1
                else:
                    queue.items.append(item)
    queue.items.sort(key=lambda item: (not item.doubtful, item.line.origin == "agent", not item.verdict.is_loss))
    return queue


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
    """Append a label to a file. It is on the disk when this returns."""
    _append(Path(path), label.model_dump_json(exclude_none=True).encode() + b"\n")


def open_for_labels(path: StrPath) -> None:
    """Create the labels file, so that an unwritable one fails before the first answer is given."""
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
    """Return the label on a line, or None if it was cut off."""
    try:
        document = json.loads(raw)
    except (ValueError, RecursionError):
        if _OPENING.startswith(raw[: len(_OPENING)]):
            return None
        document = None
    if not isinstance(document, dict) or document.get("type") != "label":
        hint = "name a file of labels, as `audit-compaction review LOG` writes it"
        raise InputError("this is no label", path=path, line=number, hint=hint)
    if isinstance(version := document.get("version"), int) and version > LABELS_VERSION:
        raise unknown_version("label", version, LABELS_VERSION, path, number)
    try:
        return Label.model_validate(document)
    except ValidationError as error:
        message = f"this label's `{error.errors()[0]['loc'][0]}` is missing or wrong"
        raise InputError(message, path=path, line=number, hint="correct it, or delete the line") from None


def _items(trace: Trace, audit: Audit, gate: Gate, instructions: Sequence[str]) -> Iterator[ReviewItem]:
    cases = Cases(trace, instructions)
    # With its summary unread, a context cannot show that a line is lost.
    left_out = gate.old(audit) | {report.index for report in audit.compactions if report.status == "opaque"}
    pairs = [(line, one) for line in audit.lines for one in _verdicts_to_review(line) if one.compaction not in left_out]
    for line, verdict in sorted(pairs, key=lambda pair: pair[1].compaction):
        context = cases.context(verdict.compaction).texts
        yield ReviewItem(
            id=key_of(line.id, *(text.text for text in context)).hex()[:16],
            audit=audit,
            line=line,
            verdict=verdict,
            doubtful=is_doubtful(line, verdict) and gate.counts(line),
            case=cases.of(line, verdict),
            closest=cases.closest(line, verdict, _CLOSEST),
            context=context,
        )


def _verdicts_to_review(line: Line) -> list[Verdict]:
    """Return where each loss began; for a line that was never lost, where it was last kept, or else retired."""
    if losses := split_losses(line):
        return [loss[0] for loss in losses]
    kept = [verdict for verdict in line.verdicts if verdict.verdict == "kept"]
    return kept[-1:] or [verdict for verdict in line.verdicts if verdict.verdict == "retired"][:1]
