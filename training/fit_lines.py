"""Fit the classifiers that find lines, name their kind, and see them revoked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from compaction_audit.language import Words
from compaction_audit.lines.candidates import Candidate, candidates_of
from compaction_audit.lines.classify import KINDS, TARGETS, TEXT_TARGETS
from compaction_audit.lines.extract import select
from compaction_audit.lines.features import HASHED_SIZE, describe, hashed_grams, wording
from compaction_audit.lines.retire import describe_rivals, rivals
from compaction_audit.models.fitted import Array, Classifier, Features
from compaction_audit.models.scorer import Scorer
from compaction_audit.models.semantic import Models
from training.labelled import Label, Labelled
from training.learners import fit_classifier, fit_linear
from training.sentence_files import Sentence

# There are far more written scenarios than real logs, and the real ones should not drown.
GROUP_WEIGHTS = {"real": 1.0, "cases": 1.0, "hermes": 0.15, "scenarios": 0.4}
SENTENCE_WEIGHT = 0.3
MEANING_STRENGTH = 0.1


@dataclass
class Example:
    log: Labelled
    candidate: Candidate
    features: Features
    labels: list[Label]
    embedding: Array | None = None

    def target(self, name: str) -> bool | None:
        """None where the example says nothing about it."""
        if name == "line":
            return bool(self.labels)
        if name in ("remark", "errand"):
            return False if self.labels else None
        if name == "core":
            return any(label.is_core for label in self.labels)
        return self.labels[0].kind == name if self.labels else None

    @property
    def words(self) -> Words:
        return self.candidate.words


def examples_of(logs: Sequence[Labelled], models: Models | None) -> list[Example]:
    """Once for each conversation: its other summaries change nothing here."""
    distinct = {(log.name, log.group): log for log in logs if log.group != "unquoted"}.values()
    examples = [
        Example(log, candidate, describe(candidate), _labels_of(log, candidate))
        for log in distinct
        for candidate in candidates_of(log.trace)
        if candidate.turn.window < len(log.trace.compactions)
    ]
    if models:
        for example, vector in zip(examples, models.manner([e.candidate.text for e in examples]), strict=True):
            example.embedding = vector
    return examples


def _labels_of(log: Labelled, candidate: Candidate) -> list[Label]:
    """Stricter than the evaluation, which lets a fragment match a label in another message."""
    at = candidate.turn.message.at
    return [label for label in log.labels_of(candidate.text, at) if label.at == at or label.quote in candidate.text]


def fit_lines(examples: Sequence[Example], sentences: Sequence[Sentence]) -> dict[str, Array]:
    weights = np.array([GROUP_WEIGHTS[example.log.group] for example in examples])
    # One long paste should not count for more than a few logs.
    weights /= np.maximum([len(example.candidate.turn.segments) / 25 for example in examples], 1)
    rows = [dict(example.features) for example in examples]
    texts = [*examples, *sentences]
    text_weights = np.concatenate([weights, np.full(len(sentences), SENTENCE_WEIGHT)])
    tables = {"grams": (_gram_table([text.words for text in texts]), 3.0)}
    if examples[0].embedding is not None:
        tables["meaning"] = (np.stack([text.embedding for text in texts]), MEANING_STRENGTH)
    fitted = {}
    for source, (table, strength) in tables.items():
        columns = []
        for target in TEXT_TARGETS:
            slopes, scores = _stack(table, strength, [text.target(target) for text in texts], text_weights, examples)
            columns.append(slopes)
            for row, score in zip(rows, scores.tolist(), strict=True):
                row[f"{source}_{target}"] = score
        fitted[source] = np.stack(columns, axis=1).astype(np.float32)
    for target in TARGETS:
        known = [index for index, example in enumerate(examples) if example.target(target) is not None]
        labels = [bool(examples[index].target(target)) for index in known]
        trees = 0 if target in KINDS else 200
        fitted |= fit_classifier(target, [rows[index] for index in known], labels, weights[known], trees=trees)
        if target in KINDS:
            worded = [wording(examples[index].candidate.words) for index in known]
            fitted |= fit_classifier(f"worded_{target}", worded, labels, weights[known])
    return fitted


def _gram_table(texts: Sequence[Words]) -> sparse.csr_matrix:
    table = sparse.lil_matrix((len(texts), HASHED_SIZE), dtype=np.float32)
    for row, words in enumerate(texts):
        grams = hashed_grams(words)
        table.rows[row], table.data[row] = grams, [len(grams) ** -0.5] * len(grams)
    return table.tocsr()


def _stack(
    table: Array, strength: float, targets: Sequence[bool | None], weights: Array, examples: Sequence[Example]
) -> tuple[Array, Array]:
    """Fit a score from the text alone. Also give each example its score from a fit that left its log out."""
    known = np.array([target is not None for target in targets])
    labels = np.array([bool(target) for target in targets])
    folds = np.array([example.log.fold for example in examples] + [-1] * (len(targets) - len(examples)))
    slopes, intercept = fit_linear(table[known], labels[known], weights[known], strength)
    scores = np.zeros(len(examples))
    for fold in set(folds) - {-1}:
        unseen, seen = np.flatnonzero(folds == fold), known & (folds != fold)
        own_slopes, own_intercept = fit_linear(table[seen], labels[seen], weights[seen], strength)
        scores[unseen] = table[unseen] @ own_slopes + own_intercept - intercept
    return slopes, scores


def fit_revocation(examples: Sequence[Example], scorer: Scorer) -> dict[str, Array]:
    """The labels say which lines were revoked but not by what, so each round takes the likeliest sentence for it."""
    by_log: dict[int, list[Example]] = {}
    for example in examples:
        by_log.setdefault(id(example.log), []).append(example)
    rows, bags, weights = [], [], []
    for own in by_log.values():
        log, candidates = own[0].log, [example.candidate for example in own]
        labels = {id(example.candidate): example.labels for example in own}
        found = [entry for entry in select(candidates, scorer) if labels[id(entry[1])]]
        pairs = list(rivals(found, candidates))
        for (_, said, _), row in zip(pairs, describe_rivals(pairs, scorer), strict=True):
            retired = [label for label in labels[id(said)] if "retired" in label.verdicts.values()]
            # A real log's retired line was mostly finished, not revoked.
            if not retired or (log.group != "real" and retired == labels[id(said)] and retired[0].kind != "task"):
                rows.append(row)
                bags.append(id(said) if retired else 0)
                weights.append(0.15 if log.group == "hermes" else 1.0)
    scores = np.array([2 * row["revokes"] + row["rethinks"] + row["other_number"] + 4 * row["shared"] for row in rows])
    bag_of = np.array(bags)
    for _ in range(3):
        chosen = [np.flatnonzero(bag_of == bag)[scores[bag_of == bag].argmax()] for bag in dict.fromkeys(bags) if bag]
        used = [*chosen, *np.flatnonzero(bag_of == 0)]
        fitted = fit_classifier(
            "revoked", [rows[i] for i in used], [bool(bags[i]) for i in used], [weights[i] for i in used], strength=0.3
        )
        scores = Classifier(fitted, "revoked").logit(rows)
    return fitted
