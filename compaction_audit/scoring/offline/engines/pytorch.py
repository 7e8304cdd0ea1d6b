"""The engine `torch`: PyTorch and sentence-transformers, on a CUDA GPU where there is one. It is also the reference."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from compaction_audit.scoring.offline.engines.deberta import Deberta
from compaction_audit.scoring.offline.engines.pretrained import (
    EMBEDDER,
    ENTAILMENT,
    MANNER_LAYER,
    MOST_TOKENS,
    load_adapter,
    run_in_batches,
)
from compaction_audit.scoring.offline.fitted import Array


class TorchEngine:
    """Runs each model in PyTorch, loading it on first use."""

    def __init__(self) -> None:
        self._device = "cuda" if torch.cuda.is_available() else "cpu"

    def encode(self, texts: Sequence[str]) -> Array:
        rows = self._embedder.tokenizer(list(texts), truncation=True, max_length=MOST_TOKENS)["input_ids"]
        with torch.inference_mode():
            return run_in_batches(rows, self._encode_batch)

    def classify(self, pairs: Sequence[tuple[str, str]], adapter: Path) -> Array:
        model = self._entailment
        model.adapter = {
            name: torch.from_numpy(value).to(self._device) for name, value in load_adapter(adapter).items()
        }
        rows = model.tokenize(pairs)
        with torch.inference_mode():
            return run_in_batches(rows, self._classify_batch)

    def _encode_batch(self, ids: NDArray[np.int64], mask: NDArray[np.bool_]) -> Any:
        tokens, real = (torch.from_numpy(array).to(self._device) for array in (ids, mask))
        states = self._embedder[0].auto_model(tokens, real, output_hidden_states=True).hidden_states
        last, middle = ((states[layer] * real[..., None]).sum(1) / real.sum(1, True) for layer in (-1, MANNER_LAYER))
        return torch.cat([torch.nn.functional.normalize(last), middle], 1).cpu().numpy()

    def _classify_batch(self, ids: NDArray[np.int64], mask: NDArray[np.bool_]) -> Any:
        model = self._entailment
        return model.classify(model.encode(*model.embed(ids, mask), range(model.layers))).cpu().numpy()

    @cached_property
    def _embedder(self) -> Any:
        with EMBEDDER.loading() as folder:
            from sentence_transformers import SentenceTransformer
            from transformers.utils import logging

            logging.disable_progress_bar()
            return SentenceTransformer(str(folder), device=self._device, local_files_only=True).eval()

    @cached_property
    def _entailment(self) -> Deberta:
        with ENTAILMENT.loading() as folder:
            return Deberta(folder, self._device)
