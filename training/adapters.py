"""Train a low-rank adapter on the upper layers of the entailment model. It needs the extra `torch`.

After a change of `FIRST_LAYER` or `ADAPTED`, run `training.export_onnx` too.
"""

from __future__ import annotations

import random
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from rich.progress import track

from compaction_audit.scoring.offline.engines.deberta import Deberta
from compaction_audit.scoring.offline.engines.pretrained import batches_by_length, load_adapter, pad

FIRST_LAYER = 6
RANK = 8
LEARNING_RATE = 8e-4
BATCH_TOKENS = 700
ADAPTED = ("attention.self.query_proj", "attention.self.value_proj", "intermediate.dense", "output.dense")

Pair = tuple[str, str, int]
"""Two texts, and the number of the right output."""
Loss = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def new_adapter(model: Deberta) -> dict[str, torch.Tensor]:
    """Return an adapter to train, whose low-rank part starts at zero."""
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


def stored_adapter(path: Path) -> dict[str, torch.Tensor]:
    """Return a stored adapter, to train further."""
    return {name: torch.tensor(value, requires_grad=True) for name, value in load_adapter(path).items()}


def lower_states(model: Deberta, pairs: list[Pair]) -> list[torch.Tensor]:
    """Return each pair's states after the frozen layers, so that those run once."""
    ids = model.tokenize([pair[:2] for pair in pairs])
    states = [torch.empty(0)] * len(ids)
    with torch.no_grad():
        for batch in batches_by_length([len(row) for row in ids], 1024):
            encoded = model.encode(*model.embed(*pad([ids[index] for index in batch])), range(FIRST_LAYER))
            for index, row in zip(batch, encoded, strict=True):
                states[index] = row[: len(ids[index])].half()
    return states


def predict(model: Deberta, states: list[torch.Tensor]) -> torch.Tensor:
    """Return the logits, from the states after the frozen layers."""
    padded = torch.nn.utils.rnn.pad_sequence(states, batch_first=True).float()
    mask = torch.arange(padded.shape[1])[None] < torch.tensor([len(row) for row in states])[:, None]
    return model.classify(model.encode(padded, mask, range(FIRST_LAYER, model.layers)))


def logits_of(model: Deberta, states: list[torch.Tensor]) -> torch.Tensor:
    """Return the logits of any number of pairs, without gradients."""
    logits = torch.empty(len(states), 4)
    with torch.no_grad():
        for batch in batches_by_length([len(row) for row in states], 1024):
            logits[batch] = predict(model, [states[index] for index in batch])
    return logits


def train(model: Deberta, pairs: list[Pair], loss_of: Loss, chance: random.Random, out: Path) -> None:
    """Train the model's adapter for one pass over the pairs, and write it."""
    distinct = list(dict.fromkeys(pairs))
    known = dict(zip(distinct, lower_states(model, distinct), strict=True))
    states, labels = [known[pair] for pair in pairs], torch.tensor([pair[2] for pair in pairs])
    batches = batches_by_length([len(row) + chance.randrange(4) for row in states], BATCH_TOKENS)
    chance.shuffle(batches)
    weights = list(model.adapter.values())
    optimizer = torch.optim.AdamW(weights, LEARNING_RATE, weight_decay=0.01)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / 30, 1 - step / len(batches)))
    for batch in track(batches, "Training"):
        loss_of(predict(model, [states[index] for index in batch]), labels[batch]).backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    np.savez_compressed(out, **{name: value.detach().half().numpy() for name, value in model.adapter.items()})
