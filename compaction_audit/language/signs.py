"""The signs, units, symbols and letter case that carry meaning, and that a comparison of words would miss."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache

from compaction_audit.language.lexicon import ANY_LANGUAGE, pattern
from compaction_audit.language.words import Words, tokens_of

_AMOUNT = re.compile(
    r"(?P<comparison>[<>!=~^]=?|[≤≥≠])?\s?(?P<currency>[€$£¥])?\s?(?P<sign>(?:(?<![\w.,)%°-])|(?<=UTC|GMT))[-−+])?(?P<late_currency>[€$£¥])?"
    r"(?<![\w.,:])(?P<figure>\d+(?:[.,:]\d+)*)\s?(?:°\s?)?(?P<unit>[%‰€$£¥]|[^\W\d_]+)?"
)
_OPERATOR = re.compile(r"(?<![-=<>])(?P<symbol>[<>!=]==?|>>|&&|\|\||[<>≤≥≠])\s?(?P<word>[^\W\d]\w*)")
_LONE_SYMBOL = re.compile(r"(?<![^\s`(])(?:[<>]{1,3}|[€$£¥]|&&|\|\|?)(?=[`.,)]*(?:\s[^\W\d]|$))")
_DATE_FIELD = re.compile(r"(?<![\w%])(?<!\d )(?:%[A-Za-z]|([DHMSdhms])\1{1,3})(?!\w)")
_FLAG = re.compile(r"(?<![\w/.-])(?P<dashes>--?|\+)(?P<word>[A-Za-z][\w-]*)")
_DIALECT = re.compile(r"(?<![\w+-])(?P<word>[A-Z])(?P<suffix>\+\+|#)?(?![\w'’-])")
_PATH = re.compile(r"(?<![\w:/.~*-])(?P<start>(?:~|\.\.?)?/|\.(?=[a-z]))?(?P<rest>[\w*-][\w*.-]*(?:/[\w*.-]*)*)")
_CODE_NAME = re.compile(r"(?<![\w-])\w*(?:[a-z][A-Z]|[A-Za-z]_[A-Za-z])\w*|(?<=`)\w{2,}(?=`)")
_BETWEEN_WORDS = re.compile(
    r"\b(?P<before>\w+)[ `]*(?P<symbol>[<>!=]==?|[~^<>=≤≥≠%‰°€$£¥]|&&|\|\|)[ `'\"]*(?=(?P<after>\w+|[.,;]?\s*$))"
)
_LENGTH_MARK = re.compile(r"[\"'′″]")
_SAYS_MINUS = re.compile(rf"\b{pattern('minus')}\b", re.I)
_SAME_SYMBOL = {"≤": "<=", "≥": ">=", "≠": "!=", "−": "-", "+": "", "=": "==", "./": ""}
# In these units the letter case tells bits from bytes, or milli from mega.
_CASED_UNIT = re.compile(r"[MGT][Bb](?:ps)?|[mM](?:W|Wh|A|V|Hz|Pa|Ω)|k[Bb]")

Signs = dict[tuple[str, str], dict[str, str]]
"""For each kind of sign and the word or figure that it stands at: its meanings there, each as it was written."""


def changed_sign(old: Words, new: Words) -> tuple[str, str] | None:
    """Return the first word or figure that both texts have, but with another sign, as each of them writes it."""
    before, after = _signs(old.text), _signs(new.text)
    for key, meanings in before.items():
        if (others := after.get(key)) and meanings.keys().isdisjoint(others) and not _is_spelled_out(key, old, new):
            return next(iter(meanings.values())), next(iter(others.values()))
    return None


def opposite_word(old: Words, new: Words) -> tuple[str, str] | None:
    """Return a word of `old` and its opposite in `new`, such as "incl" and "excl", where neither text has both."""
    if old.has("negation") != new.has("negation"):
        return None
    before, after = ({ANY_LANGUAGE.opposites.get(token): token for token in words.tokens} for words in (old, new))
    for side, word in before.items():
        if side and side not in after and (other := (side[0], 1 - side[1])) in after and other not in before:
            return word, after[other]
    return None


def spells_out(line: Words, added: str) -> bool:
    """Whether the added words only say what a symbol in the line does, as "euros" or "or newer"."""
    words = Words(added)
    if not words.content or not re.search("[<>≤≥€$£¥%+]", line.text):
        return False
    sides = [ANY_LANGUAGE.opposites.get(word) for word in words.content]
    direction = {("size", 0), ("age", 1)} if re.search("[>≥+]", line.text) else {("size", 1), ("age", 0)}
    return all(
        side in direction or ANY_LANGUAGE.units.get(word, "?") in line.text
        for word, side in zip(words.content, sides, strict=True)
    )


def _is_spelled_out(key: tuple[str, str], old: Words, new: Words) -> bool:
    if key[0] == "sign":
        return bool(_SAYS_MINUS.search(f"{old.text} {new.text}"))
    # "Never > 5" and "keep it <= 5" say the same.
    return key[0] in ("comparison", "symbol") and old.has("negation") != new.has("negation")


@lru_cache(maxsize=4096)
def _signs(text: str) -> Signs:
    signs: Signs = {}
    for kind, place, meaning, written in (*_at_figures(text), *_at_words(text), *_between_words(text)):
        signs.setdefault((kind, place), {}).setdefault(_SAME_SYMBOL.get(meaning, meaning), written.strip(" ."))
    return signs


def _at_figures(text: str) -> Iterator[tuple[str, str, str, str]]:
    for match in _AMOUNT.finditer(text):
        figure, word = re.sub(r"\D", "", match["figure"]), match["unit"] or ""
        unit = match["currency"] or match["late_currency"] or ANY_LANGUAGE.units.get(word.lower())
        written = text[match.start() : match.end() if word.lower() in ANY_LANGUAGE.units else match.end("figure")]
        yield "sign", figure, match["sign"] or "", written
        if match["comparison"] and match["comparison"] != "~":
            yield "comparison", figure, match["comparison"], written
        if unit:
            yield "unit", figure, unit, written
        # A quotation mark that closes nothing stands for inches or feet.
        elif (mark := _LENGTH_MARK.match(text, match.end("figure"))) and text.count(mark[0]) % 2:
            yield "unit", figure, "inch" if mark[0] in '"″' else "foot", written + mark[0]
        if _CASED_UNIT.fullmatch(word):
            yield "case", f"{figure} {word.lower()}", word, match[0]


def _between_words(text: str) -> Iterator[tuple[str, str, str, str]]:
    for match in _BETWEEN_WORDS.finditer(text):
        place = f"{match['before']} {match['after'].strip(' .,;')}".lower()
        yield "symbol", place, match["symbol"], match[0] + match["after"]


def _at_words(text: str) -> Iterator[tuple[str, str, str, str]]:
    for match in _OPERATOR.finditer(text):
        yield "comparison", match["word"].lower(), match["symbol"], match[0]
    for match in _LONE_SYMBOL.finditer(text):
        yield "currency" if match[0] in "€$£¥" else "operator", "", match[0], match[0]
    for match in _DIALECT.finditer(text):
        yield "dialect", match["word"], match["suffix"] or "", match[0]
    for match in _PATH.finditer(text):
        start, rest = match["start"] or "", match["rest"].rstrip("./")
        if start or "/" in rest:
            place = " ".join(tokens_of(rest))
            yield "root", place, start, match[0]
            yield "wildcard", place, "*" * rest.rstrip("*").count("*"), match[0]
            if not text.isupper():
                yield "case", rest.lower(), rest[1:], match[0]
    if not text.isupper():
        for match in _FLAG.finditer(text):
            yield "flag", match["word"].lower(), match[0], match[0]
        for match in _DATE_FIELD.finditer(text):
            yield "case", match[0].lower(), match[0], match[0]
        for match in _CODE_NAME.finditer(text):
            yield "case", match[0].lower(), match[0][1:], match[0]
