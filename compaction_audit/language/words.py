"""A text as words: its tokens, the terms that it is searched by, and its cues."""

from __future__ import annotations

import re
import unicodedata
from functools import cached_property, lru_cache

from compaction_audit.language.lexicon import ANY_LANGUAGE, Lexicon, lexicon_for
from compaction_audit.language.numbers import Numbers, numbers_in

_TOKEN = re.compile(r"[^\W_]+")
_APOSTROPHES = re.compile(r"['’`´](?<=\w.)(?=\w)")
_ACCENTS = re.compile("[\u0300-\u036f]")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z][a-z])")
_SUFFIX = re.compile(r"(?<=.{3})(?:ations?|ings?|ies|ied|ed|es|en|ly|e|s|y)$")
_DOUBLED_END = re.compile(r"([a-z])\1$")
_STEM_LENGTH = 7
# Paths, file names, flags, code names and whatever stands in backticks: these have to survive letter for letter.
_NAME = re.compile(
    r"`([^`\s]{2,80})`"
    r"|(?<![\w/.-])((?:~|\.{1,2})?/?[\w.-]*[A-Za-z]/[\w./*-]*|[\w-]{2,}\.[a-z]{2,5}\b|--[a-z][\w-]+"
    r"|[A-Za-z]\w*_\w+|[a-z]+[A-Z]\w+)"
)


def tokens_of(text: str) -> tuple[str, ...]:
    """Lower-case words without accents or apostrophes."""
    if not text.isascii():
        text = _ACCENTS.sub("", unicodedata.normalize("NFKD", text.replace("´", "'")))
    return tuple(_TOKEN.findall(_APOSTROPHES.sub("", text).casefold()))


def flatten(text: str) -> str:
    """The words alone between spaces, so that `flatten(a) in flatten(b)` finds whole words in any layout."""
    return f" {' '.join(tokens_of(text))} "


@lru_cache(maxsize=200_000)
def stem(token: str) -> str:
    """A crude stem that serves English and Dutch alike; empty for a stop word."""
    if token in ANY_LANGUAGE.stop:
        return ""
    if token in ANY_LANGUAGE.numbers:
        return f"{ANY_LANGUAGE.numbers[token]:g}"
    if not token.isalpha():
        return token
    return ANY_LANGUAGE.calendar.get(token) or _DOUBLED_END.sub(r"\1", _SUFFIX.sub("", token))[:_STEM_LENGTH]


def terms_of(text: str) -> tuple[str, ...]:
    """The stems of the content words, in order."""
    return tuple(filter(None, map(stem, tokens_of(_CAMEL_HUMP.sub(" ", text)))))


class Words:
    """What is known of one short text. Each part is worked out on first use."""

    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def tokens(self) -> tuple[str, ...]:
        return tokens_of(self.text)

    @cached_property
    def flat(self) -> str:
        return f" {' '.join(self.tokens)} "

    @cached_property
    def terms(self) -> tuple[str, ...]:
        return terms_of(self.text)

    @cached_property
    def term_set(self) -> frozenset[str]:
        return frozenset(self.terms)

    @cached_property
    def content(self) -> tuple[str, ...]:
        """The distinct content words, unstemmed."""
        return tuple(dict.fromkeys(token for token in tokens_of(_CAMEL_HUMP.sub(" ", self.text)) if stem(token)))

    @cached_property
    def lexicon(self) -> Lexicon:
        return lexicon_for(self.tokens)

    @cached_property
    def cues(self) -> dict[str, list[tuple[int, str]]]:
        """For each cue that occurs: the token index and the words of each occurrence."""
        found: dict[str, list[tuple[int, str]]] = {}
        for cue, index, phrase in self.lexicon.find_cues(self.tokens):
            found.setdefault(cue, []).append((index, " ".join(phrase)))
        for occurrences in found.values():
            occurrences.sort(key=lambda occurrence: (occurrence[0], -len(occurrence[1])))
        return found

    @cached_property
    def numbers(self) -> Numbers:
        return numbers_in(self.text, self.tokens, self.lexicon)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((quoted or bare).rstrip(".") for quoted, bare in _NAME.findall(self.text)))

    @cached_property
    def dates(self) -> frozenset[str]:
        """The weekdays and months, the same in every language."""
        calendar = ANY_LANGUAGE.calendar
        return frozenset(name for token in self.tokens if (name := calendar.get(token) or calendar.get(token[:-1])))

    def has(self, cue: str) -> bool:
        return cue in self.cues

    def count(self, cue: str) -> int:
        return len({index for index, _ in self.cues.get(cue, ())})

    def opens_with(self, cue: str, within: int = 1) -> bool:
        return cue in self.cues and self.cues[cue][0][0] < within

    def is_only(self, *cues: str) -> bool:
        """Every word belongs to one of these cues."""
        covered = {
            index + offset
            for cue in cues
            for index, phrase in self.cues.get(cue, ())
            for offset in range(phrase.count(" ") + 1)
        }
        return len(covered) == len(self.tokens)


@lru_cache(maxsize=20_000)
def analyse(text: str) -> Words:
    return Words(text)
