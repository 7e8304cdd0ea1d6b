"""Load the word lists, and tell which language a text is in."""

from __future__ import annotations

import re
import tomllib
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import compress
from pathlib import Path
from typing import Any

from compaction_audit.core.cache import answer_of

Phrase = tuple[str, ...]
Occurrences = dict[str, list[tuple[int, str]]]
"""For each name: the token index and the words of each occurrence, in order and the longest first."""

FILES = sorted(Path(__file__).parent.glob("*.toml"))

_FEWEST_LETTERS = 8
_FAMILIAR_SHARE = 0.2
_ENOUGH_FAMILIAR = 15
_PLAINLY = 0.3
# Short informal Dutch and English are often named as these.
_TAKEN_FOR_OURS = ("af", "li", "fy", "pcm")


def _entries(text: str) -> list[str]:
    return [" ".join(entry.split()) for entry in text.split(",")]


class _PhraseTree:
    """Finds all the phrases of some named lists in one pass."""

    def __init__(self, lists: dict[str, frozenset[Phrase]]) -> None:
        # Every beginning of a phrase is a key, so that a search stops at the first word that leads nowhere.
        self._names: dict[str, list[str]] = {}
        for name, phrases in lists.items():
            for phrase in phrases:
                for length in range(1, len(phrase) + 1):
                    names = self._names.setdefault(" ".join(phrase[:length]), [])
                names.append(name)

    def find(self, tokens: Phrase) -> Occurrences:
        found: Occurrences = {}
        known, size = self._names, len(tokens)
        for index in reversed(list(compress(range(size), map(known.__contains__, tokens)))):
            words, end = tokens[index], index + 1
            while words in known:
                for name in known[words]:
                    found.setdefault(name, []).insert(0, (index, words))
                if end == size:
                    break
                words, end = f"{words} {tokens[end]}", end + 1
        return found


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
        self.relative_days: dict[str, int] = {w: v for table in tables for w, v in table["relative_days"].items()}
        self.units = {
            w: unit for table in tables for unit, words in table["units"].items() for w in (unit, *words.split())
        }
        self.opposites = {
            word: (name, side)
            for table in tables
            for name, sides in table["opposites"].items()
            for side, words in enumerate(sides)
            for word in words.split()
        }
        """For each word, its pair and its side of it."""
        self.calendar = {
            word: f"{unit}{number}"
            for table in tables
            for unit, names in table["calendar"].items()
            for number, word in enumerate(_entries(names))
        }
        self._cue_tree, self._heading_tree = _PhraseTree(self.cues), _PhraseTree(self.headings)

    @staticmethod
    def _phrases(tables: Sequence[dict[str, Any]], key: str) -> dict[str, frozenset[Phrase]]:
        return {
            name: frozenset(tuple(entry.split()) for table in tables for entry in _entries(table[key][name]))
            for name in tables[0][key]
        }

    def find_cues(self, tokens: Phrase) -> Occurrences:
        return self._cue_tree.find(tokens)

    def heading_kind(self, tokens: Phrase) -> str | None:
        found = self._heading_tree.find(tokens)
        return next(filter(found.__contains__, self.headings), None)

    def vocabulary(self) -> frozenset[str]:
        return self.stop | {word for phrases in self.cues.values() for phrase in phrases for word in phrase}


_TABLES = {file.stem: tomllib.loads(file.read_text(encoding="utf-8")) for file in FILES}
LANGUAGES = {name: Lexicon(name, [table]) for name, table in _TABLES.items()}
ANY_LANGUAGE = Lexicon("any", list(_TABLES.values()))


def pattern(*names: str) -> str:
    """Return a regular expression for the entries of these names under `[patterns]`, in any language."""
    parts = [table["patterns"][name] for table in _TABLES.values() for name in names if name in table["patterns"]]
    if not parts:
        raise KeyError(names)
    return f"(?:{'|'.join(parts)})"


@cache
def _compiled(name: str) -> re.Pattern[str]:
    return re.compile(pattern(name))


def is_word(word: str, name: str) -> bool:
    """Whether a lower-case word is one of those that the pattern `name` stands for."""
    return bool(_compiled(name).fullmatch(word))


def _markers() -> dict[str, str]:
    """Words that only one language has."""
    owners = defaultdict(list)
    for name, lexicon in LANGUAGES.items():
        for word in lexicon.vocabulary():
            owners[word].append(name)
    return {word: names[0] for word, names in owners.items() if len(names) == 1 and len(word) > 1}


_MARKERS = _markers()


def lexicon_for(tokens: Sequence[str]) -> Lexicon:
    votes = list(filter(None, map(_MARKERS.get, tokens)))
    first, second, *_ = sorted(LANGUAGES, key=votes.count, reverse=True)
    return LANGUAGES[first] if votes.count(first) > votes.count(second) else ANY_LANGUAGE


def other_language(text: str, tokens: Sequence[str]) -> str | None:
    """Return the code of the text's language if it plainly is none that we have words for."""
    words = [token for token in tokens if token.isalpha()]
    familiar = {word for word in words if word in _MARKERS and len(word) > 2}
    if len("".join(words)) < _FEWEST_LETTERS or len(familiar) >= min(
        _FAMILIAR_SHARE * len(set(words)), _ENOUGH_FAMILIAR
    ):
        return None
    ranking = answer_of("py3langid", text, lambda: _identifier().rank(text))
    ours = sum(share for code, share in ranking if code in (*LANGUAGES, *_TAKEN_FOR_OURS))
    code, share = ranking[0]
    return str(code) if share >= _PLAINLY and ours < share / 10 else None


@cache
def _identifier() -> Any:
    """Return the model that names languages. It takes most of a second to load."""
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
