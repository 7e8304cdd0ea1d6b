"""The three things that the default scorer asks of pretrained models. Each model loads when a result is not cached."""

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
_MANNER_LAYER = 8
_BATCH_TOKENS = 768

_Item = TypeVar("_Item", str, tuple[str, str])


class Models:
    def __init__(self) -> None:
        self._cache = ResultCache("models")
        self._lock = threading.Lock()

    def embed(self, texts: Sequence[str]) -> Array:
        """A unit vector a text, comparable across languages."""
        return self._read(texts)[:, :EMBEDDING_SIZE]

    def manner(self, texts: Sequence[str]) -> Array:
        """A vector a text, for how it is put. The last layers keep the topic, and lose whether it orders or asks."""
        return self._read(texts)[:, EMBEDDING_SIZE:]

    def relate(self, pairs: Sequence[tuple[str, str]]) -> Array:
        """For each (passage, line): the probability of each of `RELATIONS`."""
        keys = [key_of(ENTAILMENT.revision, self._adapter_digest, *pair) for pair in pairs]
        odds = np.exp(self._cached(pairs, keys, self._relate, len(RELATIONS)))
        return odds / odds.sum(axis=1, keepdims=True)  # type: ignore[no-any-return]

    def _read(self, texts: Sequence[str]) -> Array:
        keys = [key_of(EMBEDDER.revision, text) for text in texts]
        return self._cached(texts, keys, self._encode, 2 * EMBEDDING_SIZE)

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
        embedder = self._embedder
        import torch

        from compaction_audit.models.deberta import batches_by_length

        ids = embedder.tokenizer(list(map(_encodable, texts)), truncation=True, max_length=embedder.max_seq_length)
        rows = [torch.tensor(row) for row in ids["input_ids"]]
        vectors = np.zeros((len(texts), 2 * EMBEDDING_SIZE), np.float32)
        with torch.inference_mode():
            for batch in batches_by_length([len(row) for row in rows], _BATCH_TOKENS):
                padded = torch.nn.utils.rnn.pad_sequence([rows[index] for index in batch], batch_first=True)
                lengths = torch.tensor([[len(rows[index])] for index in batch])
                mask = (torch.arange(padded.shape[1]) < lengths).to(embedder.device)
                layers = embedder[0].auto_model(padded.to(embedder.device), mask, output_hidden_states=True)
                last, middle = (
                    (layers.hidden_states[layer] * mask[..., None]).sum(1).cpu() / lengths
                    for layer in (-1, _MANNER_LAYER)
                )
                vectors[batch] = torch.cat([torch.nn.functional.normalize(last), middle], 1).numpy()
        return vectors

    def _relate(self, pairs: list[tuple[str, str]]) -> Array:
        import torch

        from compaction_audit.models.deberta import batches_by_length

        model = self._relation_model
        ids = model.tokenize([(_encodable(passage), _encodable(line)) for passage, line in pairs])
        logits = np.zeros((len(pairs), len(RELATIONS)), np.float32)
        with torch.inference_mode():
            for batch in batches_by_length([len(row) for row in ids], _BATCH_TOKENS):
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
            return SentenceTransformer(str(folder), device=_device(), local_files_only=True).eval()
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
