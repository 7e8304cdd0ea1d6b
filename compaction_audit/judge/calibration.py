"""Labels -> how far the scorer and a judge agree with them, and whether that judge may gate."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel

from compaction_audit.errors import ExitStatus
from compaction_audit.judge.case import Ruling
from compaction_audit.judge.endpoint import NoAnswerError, UnavailableError
from compaction_audit.judge.kappa import Kappa, Rating, kappa_of
from compaction_audit.judge.labels import Label
from compaction_audit.judge.model import Judge
from compaction_audit.judge.prompt import PROMPT_VERSION
from compaction_audit.judge.record import Record, record_path, write_record
from compaction_audit.result import LOSSES

BAR = {"lines": 30, "lost": 10, "not_lost": 10, "answered": 0.9, "kappa": 0.7, "kappa_low": 0.5}
"""The least of each that a judge needs, on the doubtful labels: those are all that it would decide."""

Decision = Literal["passed", "failed", "too_few_labels", "unreachable"]

_STATUSES = {"passed": ExitStatus.PASS, "failed": ExitStatus.FAIL}


class Agreement(BaseModel):
    labels: int
    false_losses: int
    missed_losses: int
    kappa: Kappa | None
    """On whether the line was lost."""
    verdict_kappa: Kappa | None
    """On which of the five verdicts it is."""


class Requirement(BaseModel):
    name: str
    value: float | None
    least: float
    met: bool


class JudgeReport(BaseModel):
    url: str
    model: str
    prompt_version: int = PROMPT_VERSION
    all: Agreement
    doubtful: Agreement
    unanswered: dict[str, int]
    """How many labels got no answer that counts, by cause."""
    bar: list[Requirement]
    decision: Decision
    gates: bool
    """From now on. Without a decision, as before."""
    record: str | None


class Calibration(BaseModel):
    labels: int
    doubtful: int
    scorer: Agreement
    signatures: list[str]
    """Of the scorers whose verdicts the labels hold."""
    judge: JudgeReport | None = None

    @property
    def status(self) -> ExitStatus:
        return _STATUSES.get(self.judge.decision, ExitStatus.NO_SCORE) if self.judge else ExitStatus.PASS


def calibrate(
    labels: Sequence[Label], judge: Judge | None = None, on_answer: Callable[[], object] = lambda: None
) -> Calibration:
    """With a judge, put every label's case to it, and record the decision where the evidence allows one."""
    return Calibration(
        labels=len(labels),
        doubtful=sum(label.doubtful for label in labels),
        scorer=_agreement([(label, label.scorer) for label in labels]),
        signatures=sorted({label.signature for label in labels}),
        judge=_examine(judge, labels, on_answer) if judge else None,
    )


def _examine(judge: Judge, labels: Sequence[Label], on_answer: Callable[[], object]) -> JudgeReport:
    answers: list[tuple[Label, Ruling]] = []
    unanswered: Counter[str] = Counter()
    unreached = 0
    for label in sorted(labels, key=lambda label: not label.doubtful):
        try:
            answers.append((label, judge.ask(label.case).verdict))
        except NoAnswerError as error:
            unanswered[str(error)] += 1
            unreached += label.doubtful and isinstance(error, UnavailableError)
        on_answer()
    doubtful = [label for label in labels if label.doubtful]
    agreement = _agreement([(label, verdict) for label, verdict in answers if label.doubtful])
    bar = _measure_up(doubtful, agreement)
    decision = _decide(bar, has_excuse=(agreement.labels + unreached) / max(len(doubtful), 1) >= BAR["answered"])
    is_decided = decision in _STATUSES
    if is_decided:
        _record(judge, decision == "passed", _lines(doubtful), agreement.kappa)
    return JudgeReport(
        url=str(judge.endpoint),
        model=judge.model,
        all=_agreement(answers),
        doubtful=agreement,
        unanswered=dict(unanswered),
        bar=bar,
        decision=decision,
        gates=decision == "passed" if is_decided else judge.gates,
        record=str(record_path(judge.fingerprint)) if is_decided or judge.gates else None,
    )


def _agreement(answers: Sequence[tuple[Label, Ruling]]) -> Agreement:
    exact = [Rating(label.verdict, verdict, _line_of(label)) for label, verdict in answers]
    sides = [Rating(_side(rating.truth), _side(rating.given), rating.group) for rating in exact]
    mistaken = Counter(rating.given for rating in sides if rating.given != rating.truth)
    return Agreement(
        labels=len(answers),
        false_losses=mistaken["lost"],
        missed_losses=mistaken["not_lost"],
        kappa=kappa_of(sides),
        verdict_kappa=kappa_of(exact),
    )


def _measure_up(doubtful: Sequence[Label], agreement: Agreement) -> list[Requirement]:
    kappa = agreement.kappa
    values = {
        "lines": _lines(doubtful),
        "lost": _lines(label for label in doubtful if label.verdict in LOSSES),
        "not_lost": _lines(label for label in doubtful if label.verdict not in LOSSES),
        "answered": agreement.labels / len(doubtful) if doubtful else None,
        "kappa": kappa.value if kappa else None,
        "kappa_low": kappa.low if kappa else None,
    }
    return [
        Requirement(name=name, value=value, least=BAR[name], met=value is not None and value >= BAR[name])
        for name, value in values.items()
    ]


def _decide(bar: Sequence[Requirement], *, has_excuse: bool) -> Decision:
    """An outage or a short file says nothing about the judge, so neither switches a gate off."""
    unmet = {requirement.name for requirement in bar if not requirement.met}
    if unmet & {"lines", "lost", "not_lost"}:
        return "too_few_labels"
    if "answered" in unmet and has_excuse:
        return "unreachable"
    return "failed" if unmet else "passed"


def _record(judge: Judge, gates: bool, lines: int, kappa: Kappa | None) -> None:
    record = Record(
        url=str(judge.endpoint),
        model=judge.model,
        prompt_version=PROMPT_VERSION,
        gates=gates,
        time=datetime.now(UTC).replace(microsecond=0),
        lines=lines,
        kappa=kappa.value if kappa else None,
        interval=(kappa.low, kappa.high) if kappa else None,
    )
    write_record(judge.fingerprint, record)


def _side(verdict: str) -> str:
    return "lost" if verdict in LOSSES else "not_lost"


def _line_of(label: Label) -> tuple[str, str]:
    return label.session, label.line


def _lines(labels: Iterable[Label]) -> int:
    return len(set(map(_line_of, labels)))
