"""Fit the classifiers that find lines, name their kind, and see them revoked."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from scipy import sparse

from compaction_audit.language import Words, tokens_of
from compaction_audit.scoring.candidates import Candidate, candidates_of
from compaction_audit.scoring.model import KINDS
from compaction_audit.scoring.offline.classify import (
    HASHED_SIZE,
    TARGETS,
    TEXT_TARGETS,
    classify,
    describe,
    hashed_grams,
    wording,
)
from compaction_audit.scoring.offline.engines.semantic import Models
from compaction_audit.scoring.offline.extract import select
from compaction_audit.scoring.offline.fitted import Array, Features
from compaction_audit.scoring.offline.retire import describe_revocations, revocation_candidates
from compaction_audit.scoring.offline.scorer import OfflineScorer
from training.labelled import Label, Labelled, overlaps
from training.learners import fit_classifier, fit_linear
from training.sentence_files import Sentence

# There are far more written scenarios than real logs, and the real ones should not drown.
GROUP_WEIGHTS = {"real": 1.0, "cases": 1.0, "hermes": 0.15, "scenarios": 0.4, "personal": 0.7}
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
        if name == "lifting" and self.target("revokes") is not None:
            return self.target("revokes") and not self.labels
        if name in ("remark", "errand", "lifting"):
            return False if self.labels else None
        if name == "revokes":
            retired = [label for label in self.log.labels if "retired" in label.verdicts.values()]
            if any(_revokes(self.candidate, label) for label in retired):
                return True
            return False if all(label.revoked_by for label in retired) else None
        if name == "pasted":
            if self.log.pasted is None:
                return False if self.labels else None
            at, text = self.candidate.turn.message.at, self.candidate.text
            pastes = [paste for place, paste in self.log.pasted if place == at]
            return not self.labels and any(
                text.strip('"“”') in paste or overlaps(text, paste[:400]) for paste in pastes
            )
        if name == "standing":
            return self.labels[0].is_standing if self.labels else None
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
        columns, intercepts = [], []
        for target in TEXT_TARGETS:
            truths = [text.target(target) for text in texts]
            slopes, intercept, scores = _stack(table, strength, truths, text_weights, examples)
            columns.append(slopes)
            intercepts.append(intercept)
            for row, score in zip(rows, scores.tolist(), strict=True):
                row[f"{source}_{target}"] = score
        fitted[source] = np.stack(columns, axis=1).astype(np.float32)
        fitted[f"{source}.intercepts"] = np.array(intercepts, np.float32)
    for target in TARGETS:
        known = [index for index, example in enumerate(examples) if example.target(target) is not None]
        labels = [bool(examples[index].target(target)) for index in known]
        trees = 0 if target in (*KINDS, "standing") else 200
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
) -> tuple[Array, float, Array]:
    """Fit a score from the text alone. Also give each example its score from a fit that left its log out."""
    known = np.array([target is not None for target in targets])
    labels = np.array([bool(target) for target in targets])
    folds = np.array([example.log.fold for example in examples] + [-1] * (len(targets) - len(examples)))
    slopes, intercept = fit_linear(table[known], labels[known], weights[known], strength)
    scores = np.zeros(len(examples))
    for fold in set(folds) - {-1}:
        unseen, seen = np.flatnonzero(folds == fold), known & (folds != fold)
        own_slopes, own_intercept = fit_linear(table[seen], labels[seen], weights[seen], strength)
        scores[unseen] = table[unseen] @ own_slopes + own_intercept
    return slopes, intercept, scores


def _revokes(candidate: Candidate, label: Label) -> bool:
    """Extraction may cut a few words off the sentence, or cut it in two."""
    words = set(tokens_of(label.revoked_by))
    message = candidate.turn.message
    is_there = bool(words) and message.at > label.at and label.revoked_by in message.text
    return is_there and len(words.intersection(candidate.words.tokens)) > len(words) / 2


def revocation_examples(
    examples: Sequence[Example], scorer: OfflineScorer
) -> Iterator[tuple[Labelled, Features, bool]]:
    """Each labelled line with each sentence that could take it back, and whether it does."""
    for _, group in groupby(examples, key=lambda example: id(example.log)):
        own = list(group)
        candidates = [example.candidate for example in own]
        labels = {id(example.candidate): example.labels for example in own}
        read = list(zip(candidates, classify(candidates, scorer), strict=True))
        pairs = list(revocation_candidates([entry for entry in select(read, scorer) if labels[id(entry[1])]], read))
        for pair, row in zip(pairs, describe_revocations(pairs, scorer), strict=True):
            retired = [label for label in labels[id(pair.said)] if "retired" in label.verdicts.values()]
            if not retired:
                yield own[0].log, row, False
            elif retired == labels[id(pair.said)] and any(_revokes(pair.later, label) for label in retired):
                yield own[0].log, row, True


def fit_revocation(examples: Sequence[Example], scorer: OfflineScorer) -> dict[str, Array]:
    logs, rows, truths = zip(*revocation_examples(examples, scorer), strict=True)
    weights = [0.15 if log.group == "hermes" else 1.0 for log in logs]
    return fit_classifier("revoked", rows, truths, weights, strength=0.1, trees=150)
