"""A forward pass in PyTorch for DeBERTa-v3 on short pairs of texts, for the engine `torch` and for training.

The general one in transformers projects 512 relative positions anew in every layer and batch, and converts a
vocabulary of 250,000 rows on loading. On pairs of some 40 tokens that is half of the time.
"""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch.nn import functional

from compaction_audit.scoring.offline.engines.pretrained import MOST_TOKENS, WEIGHTS_FILE

Adapter = Mapping[str, torch.Tensor]
"""`<layer>.down` and `<layer>.up` are a low-rank change to a linear layer; other entries replace a weight."""

_VOCABULARY = "embeddings.word_embeddings.weight"


class Deberta:
    """The model in steps (`embed`, `encode`, `classify`), so that training can run the frozen layers once."""

    def __init__(self, folder: Path, device: str = "cpu") -> None:
        config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
        self.layers: int = config["num_hidden_layers"]
        self.device = device
        self._heads: int = config["num_attention_heads"]
        self._epsilon: float = config["layer_norm_eps"]
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(MOST_TOKENS)
        stored = {name.removeprefix("deberta."): value for name, value in load_file(folder / WEIGHTS_FILE).items()}
        self._vocabulary = stored.pop(_VOCABULARY)
        self.weights = {name: value.to(device, torch.float32) for name, value in stored.items()}
        self.adapter: Adapter = {}
        middle = config["position_buckets"]
        near = self.weights["encoder.rel_embeddings.weight"][middle - MOST_TOKENS : middle + MOST_TOKENS]
        near = self._norm(near, "encoder.LayerNorm")[None]
        self._positions = [
            (self._project(near, layer, "query"), self._project(near, layer, "key")) for layer in range(self.layers)
        ]

    def tokenize(self, pairs: Sequence[tuple[str, str]]) -> list[list[int]]:
        return [encoding.ids for encoding in self._tokenizer.encode_batch(list(pairs))]

    def embed(self, ids: NDArray[np.int64], mask: NDArray[np.bool_]) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the input states of a padded batch and its mask, on the model's device."""
        words = self._vocabulary[torch.from_numpy(ids)].to(self.device, torch.float32)
        return self._norm(words, "embeddings.LayerNorm"), torch.from_numpy(mask).to(self.device)

    def encode(self, states: torch.Tensor, mask: torch.Tensor, layers: Iterable[int]) -> torch.Tensor:
        """Return the states after the given layers."""
        for layer in layers:
            name = f"encoder.layer.{layer}"
            # Only the first token is read after the last layer.
            wanted = states[:, :1] if layer == self.layers - 1 else states
            attended = self._linear(self._attend(wanted, states, mask, layer), f"{name}.attention.output.dense")
            states = self._norm(wanted + attended, f"{name}.attention.output.LayerNorm")
            inner = functional.gelu(self._linear(states, f"{name}.intermediate.dense"))
            states = self._norm(states + self._linear(inner, f"{name}.output.dense"), f"{name}.output.LayerNorm")
        return states

    def classify(self, states: torch.Tensor) -> torch.Tensor:
        """Return the logits, from the states after the last layer."""
        return self._linear(functional.gelu(self._linear(states[:, 0], "pooler.dense")), "classifier")

    def _attend(self, wanted: torch.Tensor, states: torch.Tensor, mask: torch.Tensor, layer: int) -> torch.Tensor:
        query = self._project(wanted, layer, "query")
        key, value = self._project(states, layer, "key"), self._project(states, layer, "value")
        batch, heads, rows, width = query.shape
        length = states.shape[1]
        reach = slice(MOST_TOKENS - length, MOST_TOKENS + length)
        position_query, position_key = (part[0, :, reach] for part in self._positions[layer])
        steps = torch.arange(length, device=self.device)
        distance = steps[:rows, None] - steps[None] + length
        to_position = torch.einsum("bhld,hpd->bhlp", query, position_key)
        from_position = torch.einsum("bhld,hpd->bhlp", key, position_query)
        scores = (
            query @ key.transpose(-1, -2)
            + to_position.gather(-1, distance.expand(batch, heads, -1, -1))
            + from_position.gather(-1, distance.T.expand(batch, heads, -1, -1)).transpose(-1, -2)
        ) / math.sqrt(3 * width)
        attention = scores.masked_fill(~mask[:, None, None], -1e9).softmax(-1)
        return (attention @ value).transpose(1, 2).flatten(2)

    def _project(self, states: torch.Tensor, layer: int, role: str) -> torch.Tensor:
        projected = self._linear(states, f"encoder.layer.{layer}.attention.self.{role}_proj")
        return projected.unflatten(-1, (self._heads, -1)).transpose(1, 2)

    def _linear(self, states: torch.Tensor, name: str) -> torch.Tensor:
        result = functional.linear(states, self._weight(f"{name}.weight"), self._weight(f"{name}.bias"))
        if f"{name}.down" in self.adapter:
            narrow = functional.linear(states, self.adapter[f"{name}.down"])
            result = result + functional.linear(narrow, self.adapter[f"{name}.up"])
        return result

    def _norm(self, states: torch.Tensor, name: str) -> torch.Tensor:
        weight, bias = self._weight(f"{name}.weight"), self._weight(f"{name}.bias")
        return functional.layer_norm(states, weight.shape, weight, bias, self._epsilon)

    def _weight(self, name: str) -> torch.Tensor:
        return self.adapter[name] if name in self.adapter else self.weights[name]
