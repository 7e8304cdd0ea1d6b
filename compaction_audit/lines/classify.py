"""Which candidates are lines, of what kind, and how surely they bind."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from compaction_audit.language import Words
from compaction_audit.lines.candidates import Candidate
from compaction_audit.lines.features import describe, gram_scores, is_plainly_binding, wording
from compaction_audit.models.fitted import Classifier, Features, sigmoid
from compaction_audit.models.scorer import Scorer
from compaction_audit.result import Kind

KINDS: tuple[Kind, ...] = ("task", "constraint", "decision")
TARGETS = ("line", "core", *KINDS)
TEXT_TARGETS = (*TARGETS, "remark", "errand", "lifting", "revokes")
# In log odds. The real logs are informal, and teach the classifiers too little about a rule that is put formally.
_PLAIN_HEAD_START = 1.2


@dataclass(frozen=True, slots=True)
class Reading:
    line: float
    """The probability that a careful reader could list it."""
    core: float
    """The probability that every careful reader would."""
    kinds: dict[Kind, float]
    revokes: float = 0.0
    """How much it sounds like taking something back or replacing it. In log odds, like `lifts`."""
    lifts: float = 0.0
    """How much it sounds like taking something back, with nothing in its place."""

    @classmethod
    def of_kind(cls, kind: Kind, *, line: float, core: float) -> Reading:
        return cls(line, core, {other: float(other == kind) for other in KINDS})

    @property
    def binding(self) -> float:
        return (self.line + self.core) / 2

    @property
    def kind(self) -> Kind:
        return max(KINDS, key=self.kinds.__getitem__)


def classify(candidates: Sequence[Candidate], scorer: Scorer) -> list[Reading]:
    rows = [describe(candidate) for candidate in candidates]
    add_text_scores(rows, [candidate.words for candidate in candidates], scorer)
    logits = {target: Classifier(scorer.weights, target).logit(rows) for target in TARGETS}
    head_start = [_PLAIN_HEAD_START * is_plainly_binding(candidate) for candidate in candidates]
    scores = {
        target: sigmoid(logit if target in KINDS else logit + head_start).tolist() for target, logit in logits.items()
    }
    return [
        Reading(
            scores["line"][number],
            scores["core"][number],
            {kind: scores[kind][number] for kind in KINDS},
            _by_text(row, "revokes"),
            _by_text(row, "lifting"),
        )
        for number, row in enumerate(rows)
    ]


def _by_text(row: Features, target: str) -> float:
    return (row[f"grams_{target}"] + row.get(f"meaning_{target}", row[f"grams_{target}"])) / 2


def add_text_scores(rows: Sequence[Features], texts: Sequence[Words], scorer: Scorer) -> None:
    """What the words alone say about each target: by their n-grams and, with models, by their embedding."""
    tables = {"grams": gram_scores(texts, scorer.weights["grams"])}
    if scorer.models:
        tables["meaning"] = scorer.models.manner([words.text for words in texts]) @ scorer.weights["meaning"]
    for source, table in tables.items():
        names = [f"{source}_{target}" for target in TEXT_TARGETS]
        for row, scores in zip(rows, (table + scorer.weights[f"{source}.intercepts"]).tolist(), strict=True):
            row.update(zip(names, scores, strict=True))


def guess_kinds(texts: Sequence[Words], scorer: Scorer) -> list[Kind]:
    """The kinds of pinned lines that name none. They may stand nowhere in the log, so only their words count."""
    rows = [wording(words) for words in texts]
    scores = {kind: Classifier(scorer.weights, f"worded_{kind}").logit(rows) for kind in KINDS}
    return [max(KINDS, key=lambda kind: scores[kind][row]) for row in range(len(rows))]
