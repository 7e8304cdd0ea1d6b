"""A text as words: its tokens, the terms that it is searched by, and its cues."""

from __future__ import annotations

import re
import unicodedata
from functools import lru_cache
from itertools import chain

from compaction_audit.core.lazy import lazy
from compaction_audit.language.lexicon import ANY_LANGUAGE, Lexicon, lexicon_for, pattern
from compaction_audit.language.numbers import Numbers, numbers_in

_TOKEN = re.compile(r"[^\W_]+")
_SPACE_OUT = bytes(code if chr(code).isalnum() else 32 for code in range(256))
_APOSTROPHES = re.compile(r"['’`´](?<=\w.)(?=\w)")
_ACCENTS = re.compile("[\u0300-\u036f]")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z][a-z])")
_SUFFIX = re.compile(rf"(?<=.{{3}}){pattern('suffix')}$")
_DOUBLED_END = re.compile(r"([a-z])\1$")
_STEM_LENGTH = 7
_DATES = {word + plural: name for word, name in ANY_LANGUAGE.calendar.items() for plural in ("", "s")}
# Paths, file names, flags, code names and whatever stands in backticks: these have to survive letter for letter.
_NAME = re.compile(
    r"`([^`\s]{2,80})`"
    r"|(?<![\w/.-])((?:~|\.{1,2})?/?[\w.-]*[A-Za-z]/[\w./*-]*|[\w-]{2,}\.[a-z]{2,5}\b|--[a-z][\w-]+"
    r"|[A-Za-z]\w*_\w+|[a-z]+[A-Z]\w+)"
)
_HINT_OF_A_NAME = re.compile(r"[`/_.A-Z-](?:(?<=[`/_])|(?<=\.)[a-z]|(?<=--)|(?<=[a-z][A-Z]))")


def _split(text: str) -> list[str]:
    """Return the words as they were written, but without accents or apostrophes."""
    if not text.isascii():
        text = _ACCENTS.sub("", unicodedata.normalize("NFKD", text.replace("´", "'")))
        return _TOKEN.findall(_APOSTROPHES.sub("", text))
    if "'" in text or "`" in text:
        text = _APOSTROPHES.sub("", text)
    return text.encode().translate(_SPACE_OUT).decode().split()


def tokens_of(text: str) -> tuple[str, ...]:
    """Return the lower-case words, without accents or apostrophes."""
    return tuple(_split(text.lower()) if text.isascii() else map(str.casefold, _split(text)))


def flatten(text: str) -> str:
    """Return the words alone between spaces, so that `flatten(a) in flatten(b)` finds whole words in any layout."""
    return f" {' '.join(tokens_of(text))} "


def stem(token: str) -> str:
    """Return a crude stem that serves English and Dutch alike; empty for a stop word."""
    if token in ANY_LANGUAGE.stop:
        return ""
    if token in ANY_LANGUAGE.numbers:
        return f"{ANY_LANGUAGE.numbers[token]:g}"
    if not token.isalpha():
        return token
    return ANY_LANGUAGE.calendar.get(token) or _DOUBLED_END.sub(r"\1", _SUFFIX.sub("", token))[:_STEM_LENGTH]


@lru_cache(maxsize=100_000)
def _content_of(word: str) -> tuple[str, ...]:
    """Return a word's content words: none for a stop word, and several for a camelCase name."""
    return tuple(filter(stem, _CAMEL_HUMP.sub(" ", word).casefold().split()))


@lru_cache(maxsize=100_000)
def _stems_of(word: str) -> tuple[str, ...]:
    return tuple(map(stem, _content_of(word)))


def terms_of(text: str) -> tuple[str, ...]:
    """Return the stems of the content words, in order."""
    return tuple(chain.from_iterable(map(_stems_of, _split(text))))


def term_set_of(text: str) -> frozenset[str]:
    """Return the set of `terms_of`. It is quicker on a long text, where most words come again."""
    return frozenset(chain.from_iterable(map(_stems_of, set(_split(text)))))


class Words:
    """What is known of one short text. Each part is worked out on first use."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._written = _split(text)

    @lazy
    def tokens(self) -> tuple[str, ...]:
        return tuple(map(str.casefold, self._written))

    @lazy
    def flat(self) -> str:
        return f" {' '.join(self._written)} ".casefold()

    @lazy
    def terms(self) -> tuple[str, ...]:
        return tuple(chain.from_iterable(map(_stems_of, self._written)))

    @lazy
    def term_set(self) -> frozenset[str]:
        return frozenset(self.terms)

    @lazy
    def content(self) -> tuple[str, ...]:
        """The distinct content words, unstemmed."""
        return tuple(dict.fromkeys(chain.from_iterable(map(_content_of, self._written))))

    @lazy
    def topic(self) -> str:
        """What it is about: the content words, without those that make it a rule."""
        cues = (self.cues.get(cue, ()) for cue in ("negation", "obligation", "standing"))
        ruling = {word for _, phrase in chain.from_iterable(cues) for word in phrase.split()}
        return " ".join(word for word in self.content if word not in ruling) or self.text

    @lazy
    def lexicon(self) -> Lexicon:
        return lexicon_for(self.tokens)

    @lazy
    def cues(self) -> dict[str, list[tuple[int, str]]]:
        """For each cue that occurs: the token index and the words of each occurrence."""
        return self.lexicon.find_cues(self.tokens)

    @lazy
    def numbers(self) -> Numbers:
        return numbers_in(self.text, self.tokens, self.lexicon)

    @lazy
    def names(self) -> tuple[str, ...]:
        if not _HINT_OF_A_NAME.search(self.text):
            return ()
        return tuple(dict.fromkeys((quoted or bare).rstrip(".") for quoted, bare in _NAME.findall(self.text)))

    @lazy
    def dates(self) -> frozenset[str]:
        """The weekdays and months, the same in every language."""
        return frozenset(map(_DATES.__getitem__, _DATES.keys() & self.tokens))

    def has(self, cue: str) -> bool:
        return cue in self.cues

    def count(self, cue: str) -> int:
        return len({index for index, _ in self.cues.get(cue, ())})

    def opens_with(self, cue: str, within: int = 1) -> bool:
        return cue in self.cues and self.cues[cue][0][0] < within

    def is_only(self, *cues: str) -> bool:
        """Whether every word belongs to one of these cues."""
        covered = {
            index + offset
            for cue in cues
            for index, phrase in self.cues.get(cue, ())
            for offset in range(phrase.count(" ") + 1)
        }
        return len(covered) == len(self.tokens)


@lru_cache(maxsize=8192)
def analyse(text: str) -> Words:
    """Return the `Words` of a text, cached."""
    return Words(text)
