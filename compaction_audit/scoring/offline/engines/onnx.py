"""The default engine: ONNX Runtime on the CPU.

The graphs, which `training/export_onnx.py` writes, hold no weights: they point into the makers' safetensors files.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np

from compaction_audit.scoring.offline.engines.pretrained import (
    EMBEDDER,
    ENTAILMENT,
    MOST_TOKENS,
    WEIGHTS_FILE,
    Pretrained,
    load_adapter,
    run_in_batches,
)
from compaction_audit.scoring.offline.fitted import Array

EMBEDDER_GRAPH = Path(__file__).with_name("embedder.onnx")
ENTAILMENT_GRAPH = Path(__file__).with_name("entailment.onnx")
WEIGHTS_PLACEHOLDER = "the-weights-file".ljust(128, "-")
"""Stands in a graph for the name of the safetensors file, which is known only on loading."""


class OnnxEngine:
    """Runs each model from its shipped graph, loading it on first use."""

    def encode(self, texts: Sequence[str]) -> Array:
        return self._embedder.run(texts, {})

    def classify(self, pairs: Sequence[tuple[str, str]], adapter: Path) -> Array:
        return self._entailment.run(pairs, load_adapter(adapter))

    @cached_property
    def _embedder(self) -> _Session:
        return _Session(EMBEDDER, EMBEDDER_GRAPH)

    @cached_property
    def _entailment(self) -> _Session:
        return _Session(ENTAILMENT, ENTAILMENT_GRAPH)


class SmallTokenizer:
    """Gives the ids of a Unigram `tokenizer.json`, from only those of its pieces that occur in the texts at hand.

    No other piece can be chosen, and indexing all 250,000 takes `tokenizers` over a second and some 300 MB.
    """

    def __init__(self, path: Path) -> None:
        from tokenizers import Tokenizer

        parts = msgspec.json.decode(path.read_bytes(), type=dict[str, msgspec.Raw])
        model = msgspec.json.decode(parts["model"], type=_Unigram)
        self._ids = {piece: index for index, (piece, _) in enumerate(model.vocab)}
        self._scores = np.array([score for _, score in model.vocab])
        self._longest = max(map(len, self._ids))
        self._unknown = model.unk_id
        special = msgspec.json.decode(parts["added_tokens"])
        self._special_ids = [token["id"] for token in special]
        # The special tokens come first, where those that frame a text have their ids. They are found before the
        # pieces are, so blanks can hold their places. The lowest score sets that of an unknown character.
        self._blanks = [(" ", float(self._scores.min()))] * len(special)

        def with_pieces(vocab: list[tuple[str, float]], unknown: int) -> Tokenizer:
            small = {"type": "Unigram", "unk_id": unknown, "vocab": vocab}
            changes = {"model": small, "padding": None, "truncation": None}
            return Tokenizer.from_str(msgspec.json.encode(parts | changes).decode())

        # No word holds a space, so this one finds every word unknown, and gives it back whole.
        self._splitter = with_pieces([(" ", 0.0)], 0)
        self._tokenizer = with_pieces([(token["content"], 0.0) for token in special], self._unknown)
        self._tokenizer.enable_truncation(MOST_TOKENS)

    def tokenize(self, items: Sequence[str] | Sequence[tuple[str, str]]) -> list[list[int]]:
        """Return the token ids of each text or pair, cut at `MOST_TOKENS`."""
        from tokenizers.models import Unigram

        words = {word for encoding in self._splitter.encode_batch(list(items)) for word in encoding.tokens}
        found = {
            piece
            for word in words
            for start in range(len(word))
            for end in range(start + 1, min(start + self._longest, len(word)) + 1)
            if (piece := word[start:end]) in self._ids
        }
        scored = [(piece, float(self._scores[self._ids[piece]])) for piece in found]
        self._tokenizer.model = Unigram([*self._blanks, *scored], self._unknown, False)
        ids = [*self._special_ids, *(self._ids[piece] for piece, _ in scored)]
        return [[ids[index] for index in encoding.ids] for encoding in self._tokenizer.encode_batch(list(items))]


class _Unigram(msgspec.Struct):
    unk_id: int
    vocab: list[tuple[str, float]]


class _Session:
    """A loaded model with its tokenizer."""

    def __init__(self, model: Pretrained, graph: Path) -> None:
        # Left alone, ONNX Runtime reports to its maker, starting on import. The call below covers older Windows builds.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        with model.loading() as folder:
            import onnxruntime

            onnxruntime.disable_telemetry_events()
            # Hugging Face's cache links to its files, and ONNX Runtime follows no link out of a folder.
            weights = (folder / WEIGHTS_FILE).resolve()
            options = onnxruntime.SessionOptions()
            options.add_session_config_entry(
                "session.model_external_initializers_file_folder_path", str(weights.parent)
            )
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
            options.intra_op_num_threads = _thread_count()
            options.enable_mem_pattern = False  # It would keep a plan for every shape of batch.
            options.log_severity_level = 4  # Errors are raised; it need not print them too.
            self._session = onnxruntime.InferenceSession(
                _pointing_to(graph, weights.name), options, providers=["CPUExecutionProvider"]
            )
            self._tokenizer = SmallTokenizer(folder / "tokenizer.json")

    def run(self, items: Sequence[str] | Sequence[tuple[str, str]], adapter: Mapping[str, Array]) -> Array:
        """Return a row an item. `adapter` holds further inputs of the graph, the same for every batch."""
        rows = self._tokenizer.tokenize(items)
        return run_in_batches(rows, lambda ids, mask: self._session.run(None, {"ids": ids, "mask": mask, **adapter})[0])


def _pointing_to(graph: Path, file_name: str) -> bytes:
    """Return the graph with its placeholder filled in. Slashes pad the name, as the encoding stores its length."""
    location = b"." + file_name.encode().rjust(len(WEIGHTS_PLACEHOLDER) - 1, b"/")
    return graph.read_bytes().replace(WEIGHTS_PLACEHOLDER.encode(), location)


def _thread_count() -> int:
    """Return `OMP_NUM_THREADS`, which ONNX Runtime does not read by itself, or 0 to let it choose."""
    given = os.environ.get("OMP_NUM_THREADS", "")
    return int(given) if given.isdecimal() else 0
