"""Guessing what a person meant by an oddly spelt key or value. A guess is only ever offered as the fix."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from typing import Any

from compaction_audit.language.lexicon import is_word

_DECORATION = " \t\r\n\xa0\"'`“”‘’„,;."
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(?:[.,'_ \xa0\u202f]\d{3})+")


def bare(value: Any) -> str:
    """Return a scalar's text in lower case, without the quotes and punctuation around it."""
    text = str(value) if isinstance(value, str | int | float) else ""
    return text.rstrip(_DECORATION).lstrip(_DECORATION.removesuffix(".")).lower()


def flag(value: Any) -> bool | None:
    """Return the boolean that a word such as `on` or `disabled` stands for, or None."""
    word = bare(value)
    if word in ("1", "1.0") or is_word(word, "true"):
        return True
    return False if word in ("0", "0.0") or is_word(word, "false") else None


def number(value: Any) -> float | None:
    """Return the number in a text such as `0,75` or `75%`, or None."""
    text = bare(value).replace(",", ".")
    try:
        result = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        return None
    return round(result, 6) if math.isfinite(result) else None


def whole_number(value: Any) -> int | None:
    """Return the integer in a text such as `200k` or `200.000`, or None."""
    text = bare(value).removesuffix("%")
    if has_thousands(text):
        return int(re.sub(r"\D", "", text))
    scale = {"k": 1_000, "m": 1_000_000}.get(text[-1:], 1)
    result = number(text[:-1] if scale > 1 else text)
    return None if result is None or abs(result) > 1e15 else round(result * scale)


def has_thousands(text: str) -> bool:
    """Whether the text is a number with thousands separators."""
    return len(text) < 30 and _THOUSANDS.fullmatch(text) is not None


def squeezed(name: str) -> str:
    """Return a name in lower case, with only its letters and digits."""
    return re.sub(r"[^a-z0-9]", "", name.lower())


def near_miss(name: str, known: Iterable[str]) -> str | None:
    """Return the known key that `name` misspells, or None. Short keys may differ only in case and punctuation."""
    from rapidfuzz.distance import OSA

    def slack(key: str) -> int:
        length = len(squeezed(key))
        return 0 if length < 7 else 1 if length < 11 else 2

    distances = [(OSA.distance(squeezed(name), squeezed(key)), key) for key in known]
    close = [(distance, key) for distance, key in distances if distance <= slack(key)]
    return min(close)[1] if close else None
