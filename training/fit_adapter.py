"""Fine-tune the entailment model to tell kept, weakened, altered and absent apart.

    python -m training.fit_adapter

A low-rank adapter on the upper layers, trained on the scenarios alone. About 45 minutes on one core.
"""

from __future__ import annotations

import argparse
import random
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from compaction_audit.language import analyse
from compaction_audit.lines.answers import resolve
from compaction_audit.lines.candidates import question_before
from compaction_audit.lines.model import without_reason
from compaction_audit.lines.segment import segment
from compaction_audit.models.deberta import Deberta, batches_by_length
from compaction_audit.models.hub import ENTAILMENT
from compaction_audit.models.semantic import ADAPTER, RELATIONS
from compaction_audit.trace import Trace
from training.scenario_files import Rendering, Scenario, ScenarioLine, load_scenarios

SEED = 0
FIRST_LAYER = 6
RANK = 8
EPOCHS = 3
LEARNING_RATE = 1.2e-3
BATCH_TOKENS = 700
ADAPTED = ("attention.self.query_proj", "attention.self.value_proj", "intermediate.dense", "output.dense")
LABELS = {"K": 0, "R": 0, "W": 1, "X": 2, "D": 3}
ABSENT = 3

Pair = tuple[str, str, int]


def pairs_of(scenario: Scenario, chance: random.Random) -> Iterator[Pair]:
    """(passage, line, relation), with the line and the passage in the forms in which the scorer meets them."""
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


def _forms(scenario: Scenario, line: ScenarioLine) -> list[str]:
    """The labelled span, and the sentence around it where that holds no other line."""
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


def new_adapter(model: Deberta) -> dict[str, torch.Tensor]:
    adapter = {}
    for layer in range(FIRST_LAYER, model.layers):
        for part in ADAPTED:
            name = f"encoder.layer.{layer}.{part}"
            outputs, inputs = model.weights[f"{name}.weight"].shape
            adapter[f"{name}.down"] = torch.randn(RANK, inputs) / inputs**0.5
            adapter[f"{name}.up"] = torch.zeros(outputs, RANK)
    # Start from entailment, neutral, contradiction and neutral, less sure of themselves.
    for name in ("classifier.weight", "classifier.bias"):
        adapter[name] = 0.4 * model.weights[name][[0, 1, 2, 1]]
    return {name: value.clone().requires_grad_() for name, value in adapter.items()}


def lower_states(model: Deberta, pairs: list[Pair]) -> list[torch.Tensor]:
    """The frozen layers run once."""
    ids = model.tokenize([pair[:2] for pair in pairs])
    states = [torch.empty(0)] * len(ids)
    with torch.no_grad():
        for batch in batches_by_length([len(row) for row in ids], 1024):
            encoded = model.encode(*model.embed([ids[index] for index in batch]), range(FIRST_LAYER))
            for index, row in zip(batch, encoded, strict=True):
                states[index] = row[: len(ids[index])].half()
    return states


def predict(model: Deberta, states: list[torch.Tensor]) -> torch.Tensor:
    padded = torch.nn.utils.rnn.pad_sequence(states, batch_first=True).float()
    mask = torch.arange(padded.shape[1])[None] < torch.tensor([len(row) for row in states])[:, None]
    return model.classify(model.encode(padded, mask, range(FIRST_LAYER, model.layers)))


def report(model: Deberta, states: list[torch.Tensor], labels: torch.Tensor) -> None:
    confusion = np.zeros((len(RELATIONS), len(RELATIONS)), int)
    with torch.no_grad():
        for batch in batches_by_length([len(row) for row in states], 1024):
            guesses = predict(model, [states[index] for index in batch]).argmax(1)
            np.add.at(confusion, (labels[batch].numpy(), guesses.numpy()), 1)
    print(f"unseen pairs right: {confusion.trace() / confusion.sum():.1%}\n{confusion}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=ADAPTER)
    out = parser.parse_args().out
    torch.manual_seed(SEED)
    chance = random.Random(SEED)
    scenarios = [scenario for scenario in load_scenarios() if scenario.has_changes]
    training = [pair for scenario in scenarios if scenario.trains_adapter for pair in pairs_of(scenario, chance)]
    unseen = [pair for scenario in scenarios if not scenario.trains_adapter for pair in pairs_of(scenario, chance)]
    unseen = chance.sample(unseen, 500)
    print(f"{len(training)} pairs", flush=True)

    model = Deberta(ENTAILMENT.folder())
    states, unseen_states = lower_states(model, training), lower_states(model, unseen)
    labels, unseen_labels = (torch.tensor([pair[2] for pair in pairs]) for pairs in (training, unseen))
    model.adapter = adapter = new_adapter(model)
    epochs = [
        batches_by_length([len(row) + chance.randrange(4) for row in states], BATCH_TOKENS) for _ in range(EPOCHS)
    ]
    optimizer = torch.optim.AdamW(adapter.values(), LEARNING_RATE, weight_decay=0.01)
    steps = sum(map(len, epochs))
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / 30, 1 - step / steps))
    for batches in epochs:
        chance.shuffle(batches)
        for batch in batches:
            logits = predict(model, [states[index] for index in batch])
            functional.cross_entropy(logits, labels[batch], label_smoothing=0.03).backward()
            torch.nn.utils.clip_grad_norm_(adapter.values(), 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
        report(model, unseen_states, unseen_labels)
        np.savez_compressed(out, **{name: value.detach().half().numpy() for name, value in adapter.items()})


if __name__ == "__main__":
    main()
