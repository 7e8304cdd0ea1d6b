"""Token counts for text that a log gives no count of. They are estimates: every model has its own vocabulary."""

from __future__ import annotations

import hashlib
import os
import tempfile
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tiktoken import Encoding

_BYTES_PER_TOKEN = 4

# The names under which tiktoken caches each vocabulary, and the hashes that it expects of them.
_VOCABULARIES = {
    "o200k_base": (
        "fb374d419588a4632f3f557e76b4b70aebbca790",
        "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d",
    ),
    "cl100k_base": (
        "9b5ad71b2ce5302211f9c61530b329a4922fc6a4",
        "223921b76ee99bde995b7ff738513eef100fb51d18c93597a113bcffe865b2a7",
    ),
}
# tiktoken's time grows with the square of a word's length.
_CHUNK_CHARACTERS = 4000


def count_tokens(text: str) -> int:
    """Count tokens with tiktoken where its vocabulary is on this machine, else by length."""
    if (encoding := _encoding()) is None:
        return tokens_for_size(len(text) if text.isascii() else len(text.encode("utf-8", "replace")))
    starts = range(0, len(text), _CHUNK_CHARACTERS)
    return sum(len(encoding.encode_ordinary(text[start : start + _CHUNK_CHARACTERS])) for start in starts)


def tokens_for_size(size: int) -> int:
    """Estimate the tokens of a text from its size in bytes."""
    return -(-size // _BYTES_PER_TOKEN)


def counter_name() -> str:
    """Return how `count_tokens` counts, in words for a report."""
    encoding = _encoding()
    return f"{_BYTES_PER_TOKEN} characters a token" if encoding is None else f"tiktoken's {encoding.name}"


@cache
def _encoding() -> Encoding | None:
    for name, (file, digest) in _VOCABULARIES.items():
        if _is_cached(file, digest):
            import tiktoken

            return tiktoken.get_encoding(name)
    return None


def _is_cached(file: str, digest: str) -> bool:
    """Whether a vocabulary is on disk and intact. Otherwise tiktoken downloads it, and has no switch against that."""
    default = str(Path(tempfile.gettempdir(), "data-gym-cache"))
    folder = os.environ.get("TIKTOKEN_CACHE_DIR", os.environ.get("DATA_GYM_CACHE_DIR", default))
    try:
        return bool(folder) and hashlib.sha256(Path(folder, file).read_bytes()).hexdigest() == digest
    except OSError:
        return False
