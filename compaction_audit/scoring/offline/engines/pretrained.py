"""The pinned pretrained models: their files, fetched once and checked on loading, and the inputs that they take."""

from __future__ import annotations

import hashlib
import math
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from compaction_audit.core.errors import NoScoreError
from compaction_audit.scoring.offline.fitted import WEIGHTS, Array

RELATION_ADAPTER = WEIGHTS / "relation-adapter.npz"
"""Tunes the entailment model to compare a passage with a line."""
EXCHANGE_ADAPTER = WEIGHTS / "exchange-adapter.npz"
"""Tunes it to read a line against an exchange of the conversation. Both have one shape, so one graph runs them."""
WEIGHTS_FILE = "model.safetensors"
MANNER_LAYER = 8
"""The embedder's layer after which a text's manner is read."""
MOST_TOKENS = 128
"""The embedder's limit. Up to here, too, the entailment model's position buckets are one token wide."""

_BATCH_TOKENS = 768
# A further batch costs about as much as this many tokens, since it reads all the weights again.
_MOST_PADDING = 24
_SAMPLE_BYTES = 4096
_SAMPLE_EVERY = 256 * 1024
_NO_MODEL_HINT = (
    "run `audit-compaction download` where there is a network and point HF_HOME at a copy, or use --scorer lexical"
)


@dataclass(frozen=True)
class ModelFile:
    name: str
    size: int
    fingerprint: str

    def matches(self, path: Path) -> bool:
        return path.stat().st_size == self.size and fingerprint_of(path) == self.fingerprint


@dataclass(frozen=True)
class Pretrained:
    """A revision of a model on Hugging Face, with the files of it that we read."""

    name: str
    revision: str
    files: tuple[ModelFile, ...]

    def folder(self) -> Path:
        """Return the folder of the model's checked files. Nothing is fetched or written unless one is missing."""
        if self._missing():
            try:
                # An audit needs both models, so they come under one progress bar.
                _download(MODELS)
            except Exception as error:  # The client raises a different error for every way of being offline.
                problem = f"the model {self.name} could not be downloaded ({type(error).__name__})"
                raise NoScoreError(problem, hint=_NO_MODEL_HINT) from error
        for file in self.files:
            if not file.matches(path := self._snapshot() / file.name):
                raise NoScoreError(
                    f"this file of the model {self.name} is cut off or damaged",
                    path=path,
                    hint="delete it and run again, which downloads it anew, or use --scorer lexical",
                )
        return self._snapshot()

    @contextmanager
    def loading(self) -> Iterator[Path]:
        """Yield `folder()`, and turn a failure to load from it into an error that names the fix."""
        try:
            yield self.folder()
        except NoScoreError:
            raise
        except Exception as error:  # The runtimes' errors have no common base.
            raise NoScoreError(
                f"the model {self.name} could not be loaded ({type(error).__name__}: {error})",
                path=self._snapshot(),
                hint="reinstall compaction-audit, or delete this folder and run again, or use --scorer lexical",
            ) from error

    def _snapshot(self) -> Path:
        return _hub_cache() / f"models--{self.name.replace('/', '--')}" / "snapshots" / self.revision

    def _missing(self) -> list[ModelFile]:
        return [file for file in self.files if not (self._snapshot() / file.name).is_file()]


EMBEDDER = Pretrained(
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
    (
        ModelFile(WEIGHTS_FILE, 470_641_600, "f8760b450097a90c"),
        ModelFile("tokenizer.json", 9_081_518, "d05293a564ff64b6"),
        ModelFile("config.json", 645, "6300193cb75e01cf"),
        ModelFile("modules.json", 229, "8f4b264b80206c83"),
        ModelFile("sentence_bert_config.json", 53, "70f4448f31320443"),
        ModelFile("special_tokens_map.json", 239, "378eb3bf733eb16e"),
        ModelFile("tokenizer_config.json", 526, "5036ea374ffedd70"),
        ModelFile("1_Pooling/config.json", 190, "4be450dde3b0273b"),
    ),
)
ENTAILMENT = Pretrained(
    "MoritzLaurer/mDeBERTa-v3-base-xnli-multilingual-nli-2mil7",
    "b5113eb38ab63efdd7f280f8c144ea8b13f978ce",
    (
        ModelFile(WEIGHTS_FILE, 557_652_046, "5b300f17c0d07626"),
        ModelFile("tokenizer.json", 16_316_151, "2ea6e3e0ac581096"),
        ModelFile("config.json", 1093, "bc7b85f164a17c1b"),
    ),
)
MODELS = (EMBEDDER, ENTAILMENT)


@cache
def load_adapter(path: Path) -> dict[str, Array]:
    with np.load(path) as stored:
        return {name: stored[name].astype(np.float32) for name in stored.files}


def run_in_batches(
    rows: Sequence[Sequence[int]], run: Callable[[NDArray[np.int64], NDArray[np.bool_]], Array]
) -> Array:
    """Return the result of `run(ids, mask)` for each row of token ids, in the order given."""
    batches = batches_by_length([len(row) for row in rows], _BATCH_TOKENS, _MOST_PADDING)
    results = np.concatenate([run(*pad([rows[index] for index in batch])) for batch in batches])
    return results[np.argsort(np.concatenate(batches))]


def batches_by_length(lengths: Sequence[int], most_tokens: int, most_padding: float = math.inf) -> list[list[int]]:
    """Return indexes in batches of similar length, so that little is spent on padding."""
    batches: list[list[int]] = []
    unpadded = 0
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        padded = len(batches[-1]) * lengths[index] if batches else 0
        if not batches or padded + lengths[index] > most_tokens or padded - unpadded > most_padding:
            batches.append([])
            unpadded = 0
        unpadded += lengths[index]
        batches[-1].append(index)
    return batches


def pad(rows: Sequence[Sequence[int]]) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Return token ids as a matrix, and a mask of those that are no padding."""
    lengths = np.array([len(row) for row in rows])
    mask = np.arange(lengths.max()) < lengths[:, None]
    ids = np.zeros(mask.shape, np.int64)
    ids[mask] = np.concatenate(rows)
    return ids, mask


def fingerprint_of(path: Path) -> str:
    """Return a hash of evenly spaced samples of the file. Hashing all of the weights would double the time to load."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        for start in range(0, path.stat().st_size, _SAMPLE_EVERY):
            file.seek(start)
            digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()[:16]


def _hub_cache() -> Path:
    """Return Hugging Face's cache folder by its documented variables, without the slow import of its client."""
    home = os.environ.get("HF_HOME") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    folder = os.environ.get("HF_HUB_CACHE") or os.environ.get("HUGGINGFACE_HUB_CACHE") or Path(home, "hub")
    return Path(os.path.expandvars(folder)).expanduser()


def _download(models: Sequence[Pretrained]) -> None:
    """Fetch the missing files. `snapshot_download` would show several bars, and discard an interrupted file."""
    from filelock import FileLock
    from huggingface_hub import hf_hub_url
    from huggingface_hub.file_download import http_get
    from huggingface_hub.utils import tqdm

    _hub_cache().mkdir(parents=True, exist_ok=True)
    with FileLock(_hub_cache() / ".compaction-audit.lock"):
        missing = [(model, file) for model in models for file in model._missing()]
        if not missing:  # Another process fetched them while this one waited.
            return
        total = sum(file.size for _, file in missing)
        print(f"Downloading the models ({total / 1e6:,.0f} MB, once) to {_hub_cache()}", file=sys.stderr)
        with tqdm(total=total, unit="B", unit_scale=True, disable=None) as bar:
            for model, file in missing:
                path = model._snapshot() / file.name
                path.parent.mkdir(parents=True, exist_ok=True)
                part = path.with_name(f"{path.name}.part")
                with part.open("ab") as stream:
                    if (done := stream.tell()) < file.size:
                        bar.update(done)
                        url = hf_hub_url(model.name, file.name, revision=model.revision)
                        http_get(url, stream, resume_size=done, expected_size=file.size, _tqdm_bar=bar)
                part.replace(path)
