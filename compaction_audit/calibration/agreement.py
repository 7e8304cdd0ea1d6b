"""Measure how far the scorer and a judge agree with labels, by Cohen's kappa, and decide whether the judge may gate."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from datetime import UTC, datetime
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from compaction_audit.calibration.review import Label
from compaction_audit.core.asking.server import Server
from compaction_audit.core.errors import ExitStatus
from compaction_audit.core.result import LOSSES, Opinion, VerdictName
from compaction_audit.scoring.chat.questions import PROMPT_VERSION
from compaction_audit.scoring.judge.consult import CalibrationRecord, DiscardedError, Judge, record_path, write_record

_DRAWS = 10_000
_PRIOR_LABELS = 2

BAR = {"lines": 30, "lost": 10, "not_lost": 10, "answered": 0.9, "kappa": 0.7, "kappa_low": 0.5}
"""The minimums that a judge has to reach on the doubtful labels: those are all that it would decide."""

Decision = Literal["passed", "failed", "too_few_labels", "unreachable"]

_STATUSES = {"passed": ExitStatus.PASS, "failed": ExitStatus.FAIL}


class Rating(NamedTuple):
    """A label's verdict beside a rater's."""

    truth: str
    given: str
    group: Hashable
    """The ratings of one group go wrong together, so between them they count as one."""


class Kappa(BaseModel):
    """Cohen's kappa with its 95% interval."""

    value: float
    low: float
    high: float


class Agreement(BaseModel):
    """How far one rater agrees with the labels."""

    labels: int
    false_losses: int
    missed_losses: int
    kappa: Kappa | None
    """Agreement on whether the line was lost."""
    verdict_kappa: Kappa | None
    """Agreement on which of the five verdicts it is."""


class Requirement(BaseModel):
    """One minimum of `BAR`, and the judge's value for it."""

    name: str
    value: float | None
    least: float
    met: bool


class JudgeReport(BaseModel):
    """A judge's agreement with the labels, and the decision on whether it may gate."""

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
    """Whether the judge gates after this calibration. Without a decision, the earlier state stands."""
    record: str | None


class Calibration(BaseModel):
    """The result of `calibrate`."""

    labels: int
    doubtful: int
    scorer: Agreement
    signatures: list[str]
    """The signatures of the scorers whose verdicts the labels hold."""
    judge: JudgeReport | None = None

    @property
    def status(self) -> ExitStatus:
        return _STATUSES.get(self.judge.decision, ExitStatus.NO_SCORE) if self.judge else ExitStatus.PASS


def calibrate(labels: Sequence[Label], judge: Judge | None = None) -> Calibration:
    """Measure the scorer against the labels.

    A judge is asked every label's case, and the decision is recorded where the evidence allows one.
    """
    return Calibration(
        labels=len(labels),
        doubtful=sum(label.doubtful for label in labels),
        scorer=_agreement([(label, label.scorer) for label in labels]),
        signatures=sorted({label.signature for label in labels}),
        judge=_examine(judge, labels) if judge else None,
    )


def kappa_of(ratings: Sequence[Rating]) -> Kappa | None:
    """Return Cohen's kappa, or None when the truth is always the same: then no rater can be told from chance.

    The 95% interval comes from seeded draws of the table from its Dirichlet posterior (for two classes, under
    Jeffreys' prior). A plain bootstrap would call five agreements out of five a certainty.
    """
    if len({rating.truth for rating in ratings}) < 2:
        return None
    names = sorted({name for rating in ratings for name in (rating.truth, rating.given)})
    sizes = Counter(rating.group for rating in ratings)
    table = np.zeros((len(names), len(names)))
    for rating in ratings:
        table[names.index(rating.truth), names.index(rating.given)] += 1 / sizes[rating.group]
    drawn = np.random.default_rng(0).dirichlet(table.ravel() + _PRIOR_LABELS / table.size, _DRAWS)
    low, high = np.quantile(_kappas(drawn.reshape(_DRAWS, *table.shape)), [0.025, 0.975])
    value = _kappas(table[None] / table.sum())[0]
    value, low, high = (round(float(one), 4) + 0.0 for one in (value, min(low, value), max(high, value)))
    return Kappa(value=value, low=low, high=high)


def _kappas(shares: NDArray[np.float64]) -> NDArray[np.float64]:
    chance = (shares.sum(axis=1) * shares.sum(axis=2)).sum(axis=1)
    return np.asarray((np.trace(shares, axis1=1, axis2=2) - chance) / (1 - chance))


def _examine(judge: Judge, labels: Sequence[Label]) -> JudgeReport:
    answers: list[tuple[Label, VerdictName]] = []
    unanswered: Counter[str] = Counter()
    unreached = 0
    labels = sorted(labels, key=lambda label: not label.doubtful)
    for label, opinion in zip(labels, judge.ask([label.case for label in labels]), strict=True):
        if isinstance(opinion, Opinion):
            answers.append((label, opinion.verdict))
        else:
            unanswered[opinion.message] += 1
            unreached += label.doubtful and not isinstance(opinion, DiscardedError)
    doubtful = [label for label in labels if label.doubtful]
    agreement = _agreement([(label, verdict) for label, verdict in answers if label.doubtful])
    bar = _requirements(doubtful, agreement)
    decision = _decide(bar, is_outage=(agreement.labels + unreached) / max(len(doubtful), 1) >= BAR["answered"])
    is_decided = decision in _STATUSES
    if is_decided:
        _record(judge, decision == "passed", _count_lines(doubtful), agreement.kappa)
    return JudgeReport(
        url=_address(judge),
        model=judge.model,
        all=_agreement(answers),
        doubtful=agreement,
        unanswered=dict(unanswered),
        bar=bar,
        decision=decision,
        gates=decision == "passed" if is_decided else judge.gates,
        record=str(record_path(judge.chat.identity)) if is_decided or judge.gates else None,
    )


def _agreement(answers: Sequence[tuple[Label, VerdictName]]) -> Agreement:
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


def _requirements(doubtful: Sequence[Label], agreement: Agreement) -> list[Requirement]:
    kappa = agreement.kappa
    values = {
        "lines": _count_lines(doubtful),
        "lost": _count_lines(label for label in doubtful if label.verdict in LOSSES),
        "not_lost": _count_lines(label for label in doubtful if label.verdict not in LOSSES),
        "answered": agreement.labels / len(doubtful) if doubtful else None,
        "kappa": kappa.value if kappa else None,
        "kappa_low": kappa.low if kappa else None,
    }
    return [
        Requirement(name=name, value=value, least=BAR[name], met=value is not None and value >= BAR[name])
        for name, value in values.items()
    ]


def _decide(bar: Sequence[Requirement], *, is_outage: bool) -> Decision:
    """Return the decision. An outage or a short file says nothing about the judge, so neither switches a gate off."""
    unmet = {requirement.name for requirement in bar if not requirement.met}
    if unmet & {"lines", "lost", "not_lost"}:
        return "too_few_labels"
    if "answered" in unmet and is_outage:
        return "unreachable"
    return "failed" if unmet else "passed"


def _record(judge: Judge, gates: bool, lines: int, kappa: Kappa | None) -> None:
    record = CalibrationRecord(
        url=_address(judge),
        model=judge.model,
        prompt_version=PROMPT_VERSION,
        gates=gates,
        time=datetime.now(UTC).replace(microsecond=0),
        lines=lines,
        kappa=kappa.value if kappa else None,
        interval=(kappa.low, kappa.high) if kappa else None,
    )
    write_record(judge.chat.identity, record)


def _address(judge: Judge) -> str:
    return backend.base_url if isinstance(backend := judge.chat.backend, Server) else judge.chat.title


def _side(verdict: str) -> str:
    return "lost" if verdict in LOSSES else "not_lost"


def _line_of(label: Label) -> tuple[str, str]:
    return label.session, label.line


def _count_lines(labels: Iterable[Label]) -> int:
    return len(set(map(_line_of, labels)))
