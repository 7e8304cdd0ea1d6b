"""Fine-tune the entailment model to tell kept, weakened, altered and absent apart.

    python -m training.fit_adapter

It learns from the scenarios and pairs alone.
"""

from __future__ import annotations

import argparse
import random
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from compaction_audit.core.trace import Compaction, Trace
from compaction_audit.language import analyse
from compaction_audit.scoring.answers import resolve
from compaction_audit.scoring.candidates import question_before
from compaction_audit.scoring.model import without_reason
from compaction_audit.scoring.offline.engines.deberta import Deberta
from compaction_audit.scoring.offline.engines.pretrained import ENTAILMENT, RELATION_ADAPTER
from compaction_audit.scoring.offline.engines.semantic import RELATIONS
from compaction_audit.scoring.segment import segment
from compaction_audit.scoring.sources import Sources
from training.adapters import Pair, logits_of, lower_states, new_adapter, stored_adapter, train
from training.scenario_files import PAIRS, Rendering, Scenario, ScenarioLine, load_pairs, load_scenarios

SEED = 0
REHEARSED = 0.2
"""The share of the other pairs in a pass that continues the shipped adapter on new ones."""
LABELS = {"K": 0, "R": 0, "W": 1, "X": 2, "D": 3}
ABSENT = 3
UNSUPPORTED = 4
"""Any relation but `kept`."""


def pairs_of(scenario: Scenario, chance: random.Random) -> Iterator[Pair]:
    """Yield (passage, line, relation), with line and passage in the forms in which the scorer meets them."""
    for line in scenario.lines.values():
        forms = _forms(scenario, line)
        for rendering in line.renderings:
            yield _passage(rendering, scenario, chance), chance.choice(forms), LABELS[rendering.code]
        terms = analyse(" ".join([forms[0], *(rendering.text for rendering in line.renderings)])).term_set
        others = [
            rendering
            for other in scenario.lines.values()
            if other is not line and "revoked" not in (other.weight, line.weight) and line.kind != "task"
            for rendering in other.renderings
        ]
        distractors = [*others, *scenario.invented, *(scenario.fillers if line.kind != "task" else ())]
        distractors.sort(key=lambda other: len(terms & analyse(other.text).term_set) + 2 * chance.random())
        yield _passage(distractors[-1], scenario, chance), chance.choice(forms), ABSENT


def claim_pairs(scenario: Scenario) -> Iterator[Pair]:
    """Yield each passage that credits the user with something, beside the closest thing that the user said."""
    size = len(scenario.messages)
    compaction = Compaction(1, size + 1, size, "")
    said = Sources(Trace("", "", "", tuple(scenario.messages), (compaction,)), False)
    said.advance(compaction, [], [])
    for claim in (*scenario.invented, *(filler for filler in scenario.fillers if filler.source)):
        terms, source = analyse(claim.text).term_set, analyse(claim.source)
        options = [
            words
            for words in said.sentences
            if not claim.source or source.flat in words.flat or words.flat in source.flat
        ]
        if options:
            closest = max(options, key=lambda words: len(words.term_set & terms))
            yield f"{claim.heading}: {claim.text}", closest.text, 0 if claim.source else UNSUPPORTED


def written_pairs(line: ScenarioLine, chance: random.Random) -> Iterator[Pair]:
    """Yield the pairs of one line of a pair file."""
    for rendering in line.renderings:
        # A heading may be all that changes a line that is quoted, or all that shows a task as done.
        is_titled = rendering.heading and (rendering.code != "D" or chance.random() < 0.75)
        yield (
            f"{rendering.heading}: {rendering.text}" if is_titled else rendering.text,
            line.quote,
            LABELS[rendering.code],
        )


def _forms(scenario: Scenario, line: ScenarioLine) -> list[str]:
    """Return the labelled span, and the sentence around it where that holds no other line."""
    message = scenario.messages[line.position]
    asked = question_before(Trace("", "", "", tuple(scenario.messages), ()), line.position)
    others = [other.quote for other in (*scenario.lines.values(), *scenario.finished) if other is not line]
    around = [
        piece.text
        for piece in segment(message.text)[0]
        if line.quote in piece.text and len(line.quote) > 3 and not any(quote in piece.text for quote in others)
    ]
    forms = []
    for text in (line.quote, *around[:1]):
        answer = resolve(text, message, asked)
        forms.append(answer.scored if answer and answer.scored else without_reason(analyse(text)).text)
    return forms


def _passage(rendering: Rendering, scenario: Scenario, chance: random.Random) -> str:
    text = rendering.text
    if scenario.fillers and rendering.code != "F" and chance.random() < 0.08:
        text = " ".join(chance.sample(list(dict.fromkeys([text, chance.choice(scenario.fillers).text])), 2))
    # Summaries in prose have no headings, but only its heading shows that a task is done.
    is_needed = rendering.code == "X" and analyse(rendering.heading).has("done")
    return f"{rendering.heading}: {text}" if rendering.heading and (is_needed or chance.random() < 0.75) else text


def loss_of(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Return the cross-entropy with a little smoothing, where `UNSUPPORTED` allows several relations."""
    allowed = torch.cat([torch.eye(len(RELATIONS)), torch.tensor([[0.0, 1.0, 1.0, 1.0]])])[labels]
    logs = logits.log_softmax(1)
    return (-(logs.exp() * allowed).sum(1).log() * 0.97 - logs.mean(1) * 0.03).mean()


def report(model: Deberta, states: list[torch.Tensor], labels: list[int]) -> None:
    """Print the accuracy and the confusion matrix on these pairs."""
    confusion = np.zeros((len(RELATIONS), len(RELATIONS)), int)
    np.add.at(confusion, (labels, logits_of(model, states).argmax(1).numpy()), 1)
    print(f"unseen pairs right: {confusion.trace() / confusion.sum():.1%}\n{confusion}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=RELATION_ADAPTER)
    parser.add_argument("new", nargs="*", type=Path, help="continue on these pair files; default: start anew, on all")
    options = parser.parse_args()
    torch.manual_seed(SEED)
    chance = random.Random(SEED)
    scenarios = [scenario for scenario in load_scenarios() if scenario.has_changes]
    training, known, unseen = [], [], []
    for scenario in scenarios:
        pairs = list(pairs_of(scenario, chance))
        if not scenario.trains_adapter:
            unseen += chance.sample(pairs, len(pairs) // (3 if scenario.is_fully_marked else 16))
        else:
            known += [*pairs, *(claim_pairs(scenario) if scenario.is_fully_marked else ())]
    for file in sorted(PAIRS.glob("*.txt")):
        seen = training if any(map(file.samefile, options.new)) else known
        for number, line in enumerate(load_pairs(file)):
            (seen if number % 25 else unseen).extend(written_pairs(line, chance))
    training += chance.sample(known, round(REHEARSED * len(known))) if options.new else known
    unseen = chance.sample(unseen, 600)
    print(f"{len(training)} pairs", flush=True)

    model = Deberta(ENTAILMENT.folder())
    model.adapter = stored_adapter(RELATION_ADAPTER) if options.new else new_adapter(model)
    states, labels = lower_states(model, unseen), [pair[2] for pair in unseen]
    report(model, states, labels)
    train(model, training, loss_of, chance, options.out)
    report(model, states, labels)


if __name__ == "__main__":
    main()
