"""Fit and write a scorer's small weights, or cross-validate them.

python -m training.fit semantic ../shared/eval
python -m training.fit semantic ../shared/eval --validate
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from compaction_audit.scoring.offline.engines.semantic import Models, shared_models
from compaction_audit.scoring.offline.fitted import WEIGHTS, Array
from compaction_audit.scoring.offline.scorer import NAMES, OfflineScorer
from training.compose import draws
from training.fit_lines import Example, examples_of, fit_lines, fit_revocation
from training.fit_verdicts import claim_examples, fit_verdicts, verdict_examples
from training.labelled import FOLDS, Labelled, load_sets
from training.measure import measure, table
from training.scenario_files import load_scenarios
from training.sentence_files import load_sentences

THRESHOLDS = {
    "semantic": {
        "line": 0.225,
        "lost": 0.45,
        "lost_in_long": 0.195,
        "sure": 0.5,
        "sure_in_long": 0.42,
        "revoked": 0.45,
        "invented": 0.5,
        "invented_widening": 0.8,
        "invented_sure": 0.9,
    },
    "lexical": {
        "line": 0.23,
        "lost": 0.45,
        "lost_in_long": 0.22,
        "sure": 0.5,
        "sure_in_long": 0.42,
        "revoked": 0.4,
        "invented": 0.6,
        "invented_widening": 0.9,
        "invented_sure": 1.01,
    },
}


class Fitter:
    def __init__(self, name: str, folder: Path) -> None:
        self.name = name
        self.models: Models | None = shared_models() if name == "semantic" else None
        shared, scenarios = load_sets(folder), load_scenarios()
        self.line_examples = examples_of([*shared, *(draws(scenario)[0] for scenario in scenarios)], self.models)
        self.sentences = load_sentences(self.models)
        drawn = [
            log
            for scenario in scenarios
            if scenario.has_changes and not (self.models and scenario.trains_adapter)
            for log in draws(scenario)
        ]
        self.logs = [*shared, *drawn]

    def line_weights(self, examples: Sequence[Example]) -> dict[str, Array]:
        weights = {f"threshold.{name}": np.array(value) for name, value in THRESHOLDS[self.name].items()}
        weights |= fit_lines(examples, self.sentences)
        return weights | fit_revocation(examples, self.scorer(weights))

    def scorer(self, weights: dict[str, Array]) -> OfflineScorer:
        return OfflineScorer(self.name, weights, self.models)

    def examples(self, logs: Sequence[Labelled], scorer: OfflineScorer) -> tuple[list, list]:
        verdicts = [example for log in logs for example in verdict_examples(log, scorer)]
        return verdicts, [example for log in logs for example in claim_examples(log, scorer)]

    def fit(self) -> dict[str, Array]:
        weights = self.line_weights(self.line_examples)
        return weights | fit_verdicts(*self.examples(self.logs, self.scorer(weights)))

    def fit_folds(self) -> list[OfflineScorer]:
        """For each fold, a scorer fitted on the other folds."""
        by_fold = [self.line_weights([e for e in self.line_examples if e.log.fold != fold]) for fold in range(FOLDS)]
        examples = [
            self.examples([log for log in self.logs if log.fold == fold], self.scorer(weights))
            for fold, weights in enumerate(by_fold)
        ]
        for fold, weights in enumerate(by_fold):
            others = examples[:fold] + examples[fold + 1 :]
            weights |= fit_verdicts(*([example for other in others for example in other[part]] for part in (0, 1)))
        return [self.scorer(weights) for weights in by_fold]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scorer", choices=NAMES)
    parser.add_argument("folder", type=Path, help="the labelled sets")
    parser.add_argument("--validate", action="store_true", help="print the cross-validated figures, and write nothing")
    parser.add_argument("--errors", action="store_true", help="list each mistake")
    options = parser.parse_args()
    fitter = Fitter(options.scorer, options.folder)
    if not options.validate:
        np.savez_compressed(WEIGHTS / f"{options.scorer}.npz", **fitter.fit())
        return
    scorers = fitter.fit_folds()
    tallies = [(log, measure(log, scorers[log.fold])) for log in fitter.logs]
    if options.errors:
        print(*sorted(f"{log.group} {error}" for log, tally in tallies for error in tally.errors), sep="\n")
    print(table(tallies), flush=True)


if __name__ == "__main__":
    main()
