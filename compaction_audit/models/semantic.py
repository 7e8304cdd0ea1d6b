"""The two things that the default scorer asks of pretrained models. Each model loads when a result is not cached."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from compaction_audit.models.cache import ResultCache, key_of
from compaction_audit.models.fitted import WEIGHTS, Array, digest_of
from compaction_audit.models.hub import EMBEDDER, ENTAILMENT

if TYPE_CHECKING:
    from compaction_audit.models.deberta import Deberta

RELATIONS = ("kept", "weakened", "altered", "absent")
ADAPTER = WEIGHTS / "relation-adapter.npz"
EMBEDDING_SIZE = 384

_Item = TypeVar("_Item", str, tuple[str, str])


class Models:
    def __init__(self) -> None:
        self._cache = ResultCache("models")
        self._lock = threading.Lock()

    def embed(self, texts: Sequence[str]) -> Array:
        """A unit vector a text, comparable across languages."""
        keys = [key_of(EMBEDDER.revision, text) for text in texts]
        return self._cached(texts, keys, self._embed, EMBEDDING_SIZE)

    def relate(self, pairs: Sequence[tuple[str, str]]) -> Array:
        """For each (passage, line): the probability of each of `RELATIONS`."""
        keys = [key_of(ENTAILMENT.revision, self._adapter_digest, *pair) for pair in pairs]
        odds = np.exp(self._cached(pairs, keys, self._relate, len(RELATIONS)))
        return odds / odds.sum(axis=1, keepdims=True)  # type: ignore[no-any-return]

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

    def _embed(self, texts: list[str]) -> Array:
        encodable = list(map(_encodable, texts))
        return np.asarray(self._embedder.encode(encodable, normalize_embeddings=True, show_progress_bar=False))

    def _relate(self, pairs: list[tuple[str, str]]) -> Array:
        import torch

        from compaction_audit.models.deberta import batches_by_length

        model = self._relation_model
        ids = model.tokenize([(_encodable(passage), _encodable(line)) for passage, line in pairs])
        logits = np.zeros((len(pairs), len(RELATIONS)), np.float32)
        with torch.inference_mode():
            for batch in batches_by_length([len(row) for row in ids], 768):
                states, mask = model.embed([ids[index] for index in batch])
                logits[batch] = model.classify(model.encode(states, mask, range(model.layers))).cpu().numpy()
        return logits

    @cached_property
    def _adapter_digest(self) -> str:
        return digest_of([ADAPTER])

    @cached_property
    def _embedder(self) -> Any:
        try:
            folder = EMBEDDER.folder()
            from sentence_transformers import SentenceTransformer
            from transformers.utils import logging

            logging.disable_progress_bar()
            return SentenceTransformer(str(folder), device=_device(), local_files_only=True)
        except (ImportError, OSError, ValueError, RuntimeError) as error:
            raise EMBEDDER.unavailable(f"could not be loaded ({type(error).__name__})") from error

    @cached_property
    def _relation_model(self) -> Deberta:
        try:
            folder = ENTAILMENT.folder()
            import torch

            from compaction_audit.models.deberta import Deberta

            model = Deberta(folder, _device())
        except (ImportError, OSError, ValueError, RuntimeError) as error:
            raise ENTAILMENT.unavailable(f"could not be loaded ({type(error).__name__})") from error
        with np.load(ADAPTER) as stored:
            model.merge({name: torch.from_numpy(stored[name]).float() for name in stored.files})
        return model


@cache
def shared_models() -> Models:
    """One set a process."""
    return Models()


def _device() -> str:
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"


def _encodable(text: str) -> str:
    """JSON can hold half a surrogate pair, which the tokenizers refuse."""
    return text.encode("utf-8", "replace").decode()
