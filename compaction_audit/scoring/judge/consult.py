"""Ask a chat model about single lines, and keep the record of whether it agrees with the user's labels."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel, StrictBool

from compaction_audit.core.asking.chat import Chat
from compaction_audit.core.asking.errors import NoAnswerError
from compaction_audit.core.errors import InputError, unknown_version
from compaction_audit.core.files import read_text, user_dir, write_atomically
from compaction_audit.core.result import HARM, Audit, Line, Notice, Opinion, Verdict, effective_verdict
from compaction_audit.core.trace import Trace
from compaction_audit.gate.floor import Gate
from compaction_audit.scoring.chat.inquiry import inquire
from compaction_audit.scoring.chat.questions import PROMPT_VERSION, Ruling
from compaction_audit.scoring.judge.cases import Case, Cases

RECORD_VERSION = 1

_SAME_QUESTION = (1, PROMPT_VERSION)
"""The prompts for which a calibration holds."""


class DiscardedError(NoAnswerError):
    """The model replied twice, and neither reply counts."""


class CalibrationRecord(BaseModel):
    """A judge's stored calibration: one small file among the user's data."""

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


@dataclass(frozen=True)
class Judge:
    """A chat model, and whether it has agreed with the user's labels."""

    chat: Chat
    model: str
    gates: bool = False

    @classmethod
    def of(cls, chat: Chat, model: str | None) -> Judge:
        record = _load_record(chat.identity)
        return cls(chat, model or chat.title, bool(record and record.gates and record.prompt_version in _SAME_QUESTION))

    @property
    def signature(self) -> str:
        return f"judge:{self.model}@{self.chat.identity[:8]}|judge-prompt:{PROMPT_VERSION}"

    def __str__(self) -> str:
        return self.chat.title

    def ask(self, cases: Sequence[Case]) -> list[Opinion | NoAnswerError]:
        """Return the judge's opinion on each case, or why it has none."""
        opinions: list[Opinion | NoAnswerError] = []
        for outcome in inquire(self.chat.ask_all, [case.question_to_model() for case in cases]):
            if isinstance(ruling := outcome.findings.items.get(1), Ruling):
                said = {"verdict": ruling.verdict, "evidence": ruling.quote or None, "reason": ruling.reason}
                opinions.append(Opinion.model_validate({"model": self.model, "gates": self.gates, **said}))
            else:
                faults = "; ".join(outcome.findings.faults.values())
                opinions.append(outcome.error or DiscardedError(f"the answer does not count: {faults}"))
        return opinions


def consult(judge: Judge, trace: Trace, audit: Audit, gate: Gate, instructions: Sequence[str] = ()) -> None:
    """Add opinions to an audit whose alarms are set. Apply the floor again afterwards."""
    cases = Cases(trace, instructions)
    harm: dict[str, int] = defaultdict(int)
    unanswered: dict[str, set[str]] = defaultdict(set)
    pairs = [(line, verdict) for line in audit.lines for verdict in line.verdicts]
    for line, verdict in sorted(pairs, key=lambda pair: pair[1].compaction):
        # It is asked where a loss begins or gets worse, which is what reports show, and not while one persists.
        if is_doubtful(line, verdict) and HARM[verdict.verdict] > harm[line.id]:
            [opinion] = judge.ask([cases.of(line, verdict)])
            if isinstance(opinion, Opinion):
                verdict.judge = opinion
            else:
                unanswered[opinion.message].add(line.id)
                if judge.gates and gate.counts(line):
                    _mark_unknown(verdict, opinion)
        name = effective_verdict(verdict)
        is_back = name in ("kept", "retired") or verdict.restored_at is not None
        harm[line.id] = 0 if is_back else max(harm[line.id], HARM.get(name, 0))
    for cause, lines in unanswered.items():
        amount = "1 line" if len(lines) == 1 else f"{len(lines):,} lines"
        cause = cause.removeprefix(f"{judge}: ")
        audit.notices.append(Notice(message=f"no opinion on {amount} from the judge, {judge}: {cause}"))


def record_path(fingerprint: str) -> Path:
    return user_dir("data") / "judges" / f"{fingerprint}.json"


def write_record(fingerprint: str, record: CalibrationRecord) -> None:
    write_atomically(record_path(fingerprint), record.model_dump_json(indent=2) + "\n")


def is_doubtful(line: Line, verdict: Verdict) -> bool:
    """Whether this is a loss under "check these".

    No judge is asked about an alarm, so none can be talked out of one.
    """
    return verdict.is_loss and not verdict.accepted and not any(one.alarm for one in line.verdicts)


def _load_record(fingerprint: str) -> CalibrationRecord | None:
    """Return a judge's calibration, if any. A damaged one is an error: ignoring it would switch a gate off unseen."""
    path = record_path(fingerprint)
    if not path.exists():
        return None
    try:
        document = json.loads(read_text(path))
        if document["version"] > RECORD_VERSION:
            raise unknown_version("calibration", document["version"], RECORD_VERSION, path)
        return CalibrationRecord.model_validate(document)
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError("this calibration is damaged", path=path, hint="delete it, and run calibrate again") from None


def _mark_unknown(verdict: Verdict, error: NoAnswerError) -> None:
    """Make a verdict `unknown`: a gating judge might have raised an alarm, so its silence must not be a pass."""
    outcome = "gave no answer that counts" if isinstance(error, DiscardedError) else "gave no answer"
    verdict.reason = f"possibly {verdict.verdict}, and the judge {outcome}"
    verdict.verdict, verdict.confidence = "unknown", None
