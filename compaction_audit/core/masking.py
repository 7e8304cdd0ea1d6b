"""Make a log's text safe to show: no secrets, and no codes that drive a terminal."""

from __future__ import annotations

import re
from collections.abc import Iterable

from compaction_audit.core.secret_shapes import find_secrets

MASK = "[secret]"

_SHORTEST_REPEATED = 6
_WORD = re.compile(r"[^\s\"'`,;()]*[^\s\"'`,;().:]")

_ESCAPE_SEQUENCE = re.compile(r"(?:\x1b\[|\x9b)[0-?]*+[ -/]*+[@-~]|\x1b\][^\x07\x1b\n]{0,2000}+(?:\x07|\x1b\\)")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffe\uffff]")
_SURROGATE = re.compile("[\ud800-\udfff]")


def mask_secrets(text: str) -> str:
    """Replace keys, tokens and passwords with `[secret]`."""
    pieces, done = [], 0
    for start, end in find_secrets(text):
        pieces += [text[done:start], MASK]
        done = end
    return "".join([*pieces, text[done:]])


class KnownSecrets:
    """The secrets that some texts give away, to mask also where they recur without their label, or in part."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._by_text = {text: {text[start:end] for start, end in find_secrets(text)} for text in set(texts)}
        self._all = set().union(*self._by_text.values())
        # A password such as "postgres" or "2024" would take every honest use of the word with it.
        distinct = [one for one in self._all if len(one) >= _SHORTEST_REPEATED and not one.isalpha()]
        either = "|".join(map(re.escape, sorted(distinct, key=len, reverse=True)))
        self._repeated = re.compile(rf"(?<![^\W_])(?:{either})(?![^\W_])", re.IGNORECASE) if distinct else None

    def mask(self, text: str) -> str:
        """Return the text without its own secrets, and without the known ones."""
        if self._by_text.get(text, True):
            text = mask_secrets(text)
        return self._repeated.sub(MASK, text) if self._repeated else text

    def mask_remark(self, remark: str, about: Iterable[str]) -> str:
        """Mask our own remark about some texts, such as "X became Y", whose words may be pieces of their secrets."""
        if not self._all:
            return remark
        about = list(about)
        shown = " ".join(map(self.mask, about)).casefold()
        if MASK not in shown:
            return self.mask(remark)
        secrets = [one.casefold() for one in self._all]

        def masked(match: re.Match[str]) -> str:
            word = match[0].casefold()
            if MASK in word or re.search(rf"(?<!\w){re.escape(word)}(?!\w)", shown):
                return match[0]
            # A figure may have been rewritten, as 0412 is to 412.
            is_piece = word[0].isdigit() or any(one in word or (len(word) > 2 and word in one) for one in secrets)
            return MASK if is_piece else match[0]

        return _WORD.sub(masked, self.mask(remark))


def is_masked_form(masked: str, text: str) -> bool:
    """Whether `masked` is `text` with `[secret]` in the place of none, one or several of its parts."""
    first, *rest = masked.split(MASK)
    if not rest or not text.startswith(first):
        return masked == text
    end = len(first)
    for piece in rest[:-1]:
        if (start := text.find(piece, end + 1)) < 0:
            return False
        end = start + len(piece)
    return text.endswith(rest[-1]) and len(text) - len(rest[-1]) > end


def printable(text: str) -> str:
    """Remove what would drive a terminal, reorder the text or be illegal in XML. Tabs and newlines stay."""
    text = _ESCAPE_SEQUENCE.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    return _SURROGATE.sub("\ufffd", _CONTROL.sub("", text))
