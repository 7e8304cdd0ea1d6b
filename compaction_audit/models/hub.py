"""The pinned pretrained models, fetched once."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from pathlib import Path

from compaction_audit.errors import NoScoreError


@dataclass(frozen=True)
class Pretrained:
    name: str
    revision: str
    files: tuple[str, ...]
    megabytes: int

    def folder(self) -> Path:
        """Where the files lie. The network is touched only when one of them is missing."""
        from huggingface_hub import snapshot_download, try_to_load_from_cache

        cached = [try_to_load_from_cache(self.name, file, revision=self.revision) for file in self.files]
        if all(isinstance(path, str) for path in cached):
            return Path(str(cached[0])).parent
        print(f"Downloading {self.name} ({self.megabytes} MB, once)", file=sys.stderr)
        try:
            folder = Path(snapshot_download(self.name, revision=self.revision, allow_patterns=list(self.files)))
        except Exception as error:  # The client raises a different error for every way of being offline.
            raise self.unavailable(f"could not be downloaded ({type(error).__name__})") from error
        if not all((folder / file).is_file() for file in self.files):
            raise self.unavailable("is only partly on disk, and the rest could not be downloaded")
        return folder

    def unavailable(self, why: str) -> NoScoreError:
        return NoScoreError(
            f"the model {self.name} {why}",
            hint="run once with access to huggingface.co, point HF_HOME at a copy, or use --scorer lexical",
        )


EMBEDDER = Pretrained(
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
    (
        "config.json",
        "model.safetensors",
        "modules.json",
        "sentence_bert_config.json",
        "special_tokens_map.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "1_Pooling/config.json",
    ),
    480,
)
ENTAILMENT = Pretrained(
    "MoritzLaurer/mDeBERTa-v3-base-xnli-multilingual-nli-2mil7",
    "b5113eb38ab63efdd7f280f8c144ea8b13f978ce",
    ("config.json", "model.safetensors", "tokenizer.json"),
    575,
)
