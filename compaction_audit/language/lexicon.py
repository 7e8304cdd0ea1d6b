"""Load the word lists, and tell which language a text is in."""

from __future__ import annotations

import tomllib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

Phrase = tuple[str, ...]

FILES = sorted(Path(__file__).parent.glob("*.toml"))


def _entries(text: str) -> list[str]:
    return [" ".join(entry.split()) for entry in text.split(",")]


class Lexicon:
    """The words of one language, or of all of them for a text too short to tell."""

    def __init__(self, name: str, tables: Sequence[dict[str, Any]]) -> None:
        self.name = name
        self.stop = frozenset(word for table in tables for word in _entries(table["stop"]))
        self.cues = self._phrases(tables, "cues")
        self.headings = self._phrases(tables, "headings")
        self.numbers: dict[str, float] = {word: value for table in tables for word, value in table["numbers"].items()}
        self.loose_numbers: dict[str, float] = {w: v for table in tables for w, v in table["loose_numbers"].items()}
        self.ordinals: dict[str, int] = {word: value for table in tables for word, value in table["ordinals"].items()}
        self.calendar = {
            word: f"{unit}{number}"
            for table in tables
            for unit, names in table["calendar"].items()
            for number, word in enumerate(_entries(names))
        }
        self._by_first_word: dict[str, list[tuple[Phrase, str]]] = defaultdict(list)
        for cue, phrases in self.cues.items():
            for phrase in phrases:
                self._by_first_word[phrase[0]].append((phrase, cue))

    @staticmethod
    def _phrases(tables: Sequence[dict[str, Any]], key: str) -> dict[str, frozenset[Phrase]]:
        return {
            name: frozenset(tuple(entry.split()) for table in tables for entry in _entries(table[key][name]))
            for name in tables[0][key]
        }

    def find_cues(self, tokens: Phrase) -> Iterator[tuple[str, int, Phrase]]:
        """Each cue in `tokens`, with the index and the words at which it stands."""
        for index, token in enumerate(tokens):
            for phrase, cue in self._by_first_word.get(token, ()):
                if tokens[index : index + len(phrase)] == phrase:
                    yield cue, index, phrase

    def heading_kind(self, tokens: Phrase) -> str | None:
        for kind, phrases in self.headings.items():
            if any(tokens[at : at + len(phrase)] == phrase for phrase in phrases for at in range(len(tokens))):
                return kind
        return None

    def vocabulary(self) -> frozenset[str]:
        return self.stop | {word for phrases in self.cues.values() for phrase in phrases for word in phrase}


_TABLES = {file.stem: tomllib.loads(file.read_text(encoding="utf-8")) for file in FILES}
LANGUAGES = {name: Lexicon(name, [table]) for name, table in _TABLES.items()}
ANY_LANGUAGE = Lexicon("any", list(_TABLES.values()))
CUES = tuple(ANY_LANGUAGE.cues)


def _markers() -> dict[str, str]:
    """Words that only one language has."""
    owners = defaultdict(list)
    for name, lexicon in LANGUAGES.items():
        for word in lexicon.vocabulary():
            owners[word].append(name)
    return {word: names[0] for word, names in owners.items() if len(names) == 1 and len(word) > 1}


_MARKERS = _markers()


def lexicon_for(tokens: Sequence[str]) -> Lexicon:
    votes = dict.fromkeys(LANGUAGES, 0)
    for token in tokens:
        if token in _MARKERS:
            votes[_MARKERS[token]] += 1
    first, second = sorted(votes, key=votes.__getitem__, reverse=True)[:2]
    return LANGUAGES[first] if votes[first] > votes[second] else ANY_LANGUAGE
