"""What the scorer `semantic` asks of pretrained models, cached on disk. A model loads only for an uncached result."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np

from compaction_audit.core.cache import ResultCache, key_of
from compaction_audit.core.errors import InputError, NoScoreError
from compaction_audit.scoring.offline.engines.onnx import OnnxEngine
from compaction_audit.scoring.offline.engines.pretrained import EMBEDDER, ENTAILMENT, EXCHANGE_ADAPTER, RELATION_ADAPTER
from compaction_audit.scoring.offline.fitted import Array, digest_of, sigmoid

RELATIONS = ("kept", "weakened", "altered", "absent")
READINGS = ("no line", "line", "holds", "taken back")
"""Two questions share one adapter, with a pair of outputs each."""

_EMBEDDING_SIZE = 384
_ENGINE_VARIABLE = "COMPACTION_AUDIT_ENGINE"

_Item = TypeVar("_Item", str, tuple[str, str])


class Engine(Protocol):
    """Runs the two models. It is given at least one item, and by one thread at a time."""

    def encode(self, texts: Sequence[str]) -> Array:
        """Return a row a text: its unit vector of meaning, then its vector of manner."""

    def classify(self, pairs: Sequence[tuple[str, str]], adapter: Path) -> Array:
        """Return a row a pair of texts: the four logits of the entailment model with this adapter."""


class Models:
    """The embedder and the entailment model, run by the engine that `COMPACTION_AUDIT_ENGINE` names."""

    def __init__(self) -> None:
        self.engine_name = os.environ.get(_ENGINE_VARIABLE) or "onnx"
        if self.engine_name not in _ENGINES:
            raise InputError(f"{_ENGINE_VARIABLE} names no engine", hint=f"set it to {' or '.join(_ENGINES)}")
        self._cache = ResultCache("models")
        self._lock = threading.Lock()

    def embed(self, texts: Sequence[str]) -> Array:
        """Return a unit vector a text, comparable across languages."""
        return self._vectors(texts)[:, :_EMBEDDING_SIZE]

    def manner(self, texts: Sequence[str]) -> Array:
        """Return a vector a text, for how it is put. The last layers keep the topic, but not whether it is an order."""
        return self._vectors(texts)[:, _EMBEDDING_SIZE:]

    def relate(self, pairs: Sequence[tuple[str, str]]) -> Array:
        """Return, for each (passage, line), the probability of each of `RELATIONS`."""
        odds = np.exp(self._logits(pairs, RELATION_ADAPTER))
        return odds / odds.sum(axis=1, keepdims=True)  # type: ignore[no-any-return]

    def read(self, pairs: Sequence[tuple[str, str]], reading: str) -> Array:
        """Return, for each (exchange, line), the probability of one of `READINGS` against the other of its pair."""
        logits, index = self._logits(pairs, EXCHANGE_ADAPTER), READINGS.index(reading)
        return sigmoid(logits[:, index] - logits[:, index ^ 1])

    def _logits(self, pairs: Sequence[tuple[str, str]], adapter: Path) -> Array:
        keys = [key_of(self.engine_name, ENTAILMENT.revision, _digest(adapter), *pair) for pair in pairs]
        return self._cached(pairs, keys, partial(self._classify, adapter=adapter), len(RELATIONS))

    def _vectors(self, texts: Sequence[str]) -> Array:
        keys = [key_of(self.engine_name, EMBEDDER.revision, text) for text in texts]
        return self._cached(texts, keys, self._encode, 2 * _EMBEDDING_SIZE)

    def _cached(
        self, items: Sequence[_Item], keys: list[bytes], compute: Callable[[list[_Item]], Array], width: int
    ) -> Array:
        known = self._cache.read(list(dict.fromkeys(keys))) if keys else {}
        missing = {key: item for key, item in zip(keys, items, strict=True) if len(known.get(key, b"")) != 2 * width}
        if missing:
            with self._lock:
                # Half precision also for fresh results, so that a cached run gives the same verdicts.
                rows = compute(list(missing.values())).astype("<f2")
            fresh = {key: row.tobytes() for key, row in zip(missing, rows, strict=True)}
            self._cache.write(fresh)
            known |= fresh
        return np.frombuffer(b"".join(known[key] for key in keys), "<f2").reshape(-1, width).astype(np.float32)

    def _encode(self, texts: list[str]) -> Array:
        return self._engine.encode([_encodable(text) for text in texts])

    def _classify(self, pairs: list[tuple[str, str]], adapter: Path) -> Array:
        return self._engine.classify([(_encodable(text), _encodable(line)) for text, line in pairs], adapter)

    @cached_property
    def _engine(self) -> Engine:
        return _ENGINES[self.engine_name]()


@cache
def _digest(adapter: Path) -> str:
    return digest_of([adapter])


@cache
def shared_models() -> Models:
    """Return this process's one `Models`, so that each model loads once."""
    return Models()


def _torch_engine() -> Engine:
    if not find_spec("sentence_transformers"):
        raise NoScoreError(
            "the engine torch is not installed", hint=f"install compaction-audit[torch], or unset {_ENGINE_VARIABLE}"
        )
    from compaction_audit.scoring.offline.engines.pytorch import TorchEngine

    return TorchEngine()


_ENGINES: dict[str, Callable[[], Engine]] = {"onnx": OnnxEngine, "torch": _torch_engine}


def _encodable(text: str) -> str:
    """Return the text without halves of surrogate pairs, which JSON can hold and the tokenizers refuse."""
    return text.encode("utf-8", "replace").decode()
