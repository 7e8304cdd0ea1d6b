"""The numbers in a text, however they are spelled."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from compaction_audit.language.lexicon import ANY_LANGUAGE, Lexicon, is_word, pattern

_DIGIT = re.compile(r"\d")
_CLOCK = re.compile(r"(?<![\d:.])(\d{1,2})(?::(\d\d)\s?([ap]m)?|\s?([ap]m)|[.u](\d\d)(?= ?uur|u\b))(?![\d:])", re.I)
_FIGURE = re.compile(r"(?<![\d.,])(\d{1,15}(?:[.,]\d{1,15}){0,4})(k\b)?", re.I)
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:[.,]\d{3})+")
_HALF_BEFORE = re.compile(rf"\b{pattern('half_before')} (1[0-2]|[1-9])\b", re.I)
_LIST_MARK = re.compile(r"^\s*\d+[.)]\s")
# Minutes in an hour, hours in a day, days in a week, months in a year, cents, and the metric and binary steps.
_UNIT_RATIOS = (60, 24, 7, 12, 100, 1000, 1024)


@dataclass(frozen=True, slots=True)
class Numbers:
    stated: tuple[float, ...]
    implied: tuple[float, ...]
    """Other readings: "one" and "second" as numbers, a time on the other clock."""

    def has(self, value: float) -> bool:
        return value in self.stated or value in self.implied

    def lacking(self, other: Numbers) -> list[float]:
        """Our stated numbers that `other` does not have."""
        return [value for value in self.stated if not other.has(value)]

    def converts_to(self, value: float) -> bool:
        """One of the numbers could be `value` in another unit."""
        return any(
            math.isclose(own * ratio, value) or math.isclose(value * ratio, own)
            for own in (*self.stated, *self.implied)
            for ratio in _UNIT_RATIOS
        )


def numbers_in(text: str, tokens: Sequence[str], lexicon: Lexicon) -> Numbers:
    stated: list[float] = []
    implied: list[float] = []
    text = _LIST_MARK.sub("", text) if _DIGIT.search(text) else ""
    text = _HALF_BEFORE.sub(lambda match: f"{int(match[1]) - 1}:30", text) if lexicon.name != "en" else text
    for hour, minutes, half, bare_half, dutch_minutes in _CLOCK.findall(text):
        time = int(hour) + int(minutes or dutch_minutes or 0) / 60
        if (half or bare_half).lower() == "pm" and time < 12:
            time += 12
        stated.append(time)
        if time >= 13:
            implied.append(time - 12)
        elif not (half or bare_half or hour.startswith("0")):
            implied.append(time + 12)
    for figure, thousands in _FIGURE.findall(_CLOCK.sub(" ", text)):
        values = list(_read_figure(figure))
        stated.extend(value * 1000 if thousands else value for value in values)
        implied.extend(values if thousands else ())
    if any(map(_is_number_word, tokens)):
        stated.extend(_read_words(tokens, lexicon))
    if stated and any(is_word(token, "half_before") for token in tokens):
        implied.extend(value - 0.5 for value in stated if 1 <= value <= 12)
    if stated and any(is_word(token, "oclock") for token in tokens):
        implied.extend(value + 12 for value in stated if value < 12)
    implied.extend(lexicon.loose_numbers[token] for token in tokens if token in lexicon.loose_numbers)
    implied.extend(lexicon.ordinals[token] for token in tokens if token in lexicon.ordinals)
    return Numbers(tuple(dict.fromkeys(stated)), tuple(implied))


def _read_figure(figure: str) -> Iterator[float]:
    parts = re.split("[.,]", figure)
    if _GROUPED.fullmatch(figure):
        yield float("".join(parts))
    elif len(parts) <= 2:
        yield float(".".join(parts))
    else:  # a version, an address or a list
        yield from map(float, parts)


def _read_words(tokens: Sequence[str], lexicon: Lexicon) -> Iterator[float]:
    """Runs of number words: "two hundred", "forty one", "vijfentwintig"."""
    total = None
    for token in (*tokens, ""):
        value = _word_value(token, lexicon)
        if value is None and total is not None and total >= 20 and total % 10 == 0 and is_word(token, "one"):
            value = 1
        if value is not None and total is not None and value >= 100 and total < value:
            total *= value
        elif value is not None and total is not None and total >= 20 and total % 10 == 0 and value < min(total, 100):
            total += value
        else:
            if total is not None:
                yield total
            total = value


@lru_cache(maxsize=50_000)
def _is_number_word(token: str) -> bool:
    return _word_value(token, ANY_LANGUAGE) is not None


def _word_value(token: str, lexicon: Lexicon) -> float | None:
    if token in lexicon.numbers:
        return lexicon.numbers[token]
    if len(token) < 9:
        return None
    known = lexicon.numbers
    for cut in range(3, len(token) - 3):
        left, right = known.get(token[:cut], lexicon.loose_numbers.get(token[:cut])), token[cut:]
        if left is None:
            continue
        if known.get(right, 0) >= 100:
            return left * known[right]
        if right in known and left >= 100:
            return left + known[right]
        if right.startswith("en") and right[2:] in known:
            return left + known[right[2:]]
    return None
