"""Cut the context into passages, each under the heading that says how to read it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from compaction_audit.language import Words, tokens_of
from compaction_audit.language.lexicon import ANY_LANGUAGE
from compaction_audit.language.sentences import BULLET, limit_length, sentence_spans
from compaction_audit.lazy import lazy

_SHORT_ITEM = 200
_LONGEST_PASSAGE = 360
_LONGEST_HEADING = 60
_CODE_ROWS = 3
_MARKDOWN_HEADING = re.compile(r"#{1,6}\s+(.+)|<(analysis|summary)>$")
_LABEL = re.compile(r"(\d{1,2}\.\s+)?(?:\*\*([^*]{2,60})\*\*:?|([^\W\d][^:.!?`\"]{1,60}):)(?:\s+(.*))?")
_EMPHASIS = re.compile(r"\*\*|^>\s*")
_FINISHED_ITEM = re.compile(r"\[[xX]\]|^\W*[✓✔✅]")


@dataclass(frozen=True)
class Passage:
    text: str
    row: int
    """Passages of one paragraph or list item share it."""
    heading: str = ""
    section: str = ""
    """A kind of heading from the word lists, or `code`."""

    @lazy
    def words(self) -> Words:
        return Words(self.text)

    @property
    def titled(self) -> str:
        return f"{self.heading}: {self.text}" if self.heading else self.text


@lru_cache(maxsize=64)
def passages_of(text: str) -> tuple[Passage, ...]:
    """Cached, because a system prompt is there after every compaction."""
    passages = []
    for row, (content, heading, section, is_item) in enumerate(_rows(text)):
        whole = section == "code" or (is_item and len(content) <= _SHORT_ITEM)
        for sentence in [(0, len(content))] if whole else sentence_spans(content, 0, len(content)):
            for left, right in limit_length(content, sentence, _LONGEST_PASSAGE):
                passages.append(Passage(content[left:right].strip(), row, heading, section))
    return tuple(passages)


def _rows(text: str) -> Iterator[tuple[str, str, str, bool]]:
    outline = _Outline()
    code: list[str] | None = None
    for raw in text.splitlines():
        row = raw.strip()
        is_fence = row.startswith("```") and row.count("```") == 1
        if code is not None and (is_fence or _ends_code(raw)):
            yield from _code_rows(code)
            code = None
            if is_fence:
                continue
        if code is not None:
            code.extend(filter(None, [row]))
        elif is_fence:
            code = []
        elif row and (content := outline.read(raw)):
            bullet = BULLET.match(content)
            heading, section = outline.place()
            if bullet and section != "quotes" and _FINISHED_ITEM.search(content[: bullet.end() + 2]):
                heading, section = "Done", "done"
            yield _EMPHASIS.sub("", content[bullet.end() if bullet else 0 :]), heading, section, bool(bullet)
    yield from _code_rows(code or [])


def _ends_code(raw: str) -> bool:
    """A new section closes a fence that the summariser left open."""
    label = _LABEL.fullmatch(raw.rstrip())
    return bool(label and label[1] and not label[4])


def _code_rows(code: list[str]) -> Iterator[tuple[str, str, str, bool]]:
    for start in range(0, len(code), _CODE_ROWS):
        yield " ".join(code[start : start + _CODE_ROWS]), "", "code", False


class _Outline:
    """Follows a summary's sections, and the labels of the lists within them."""

    def __init__(self) -> None:
        self._title = self._section = self._label = ""
        self._label_indent = 0
        self._label_is_item = False

    def read(self, raw: str) -> str:
        """Take in a row, and return what is left of it as text."""
        row, indent = raw.strip(), len(raw) - len(raw.lstrip())
        if match := _MARKDOWN_HEADING.match(row):
            return self._open(match[1] or match[2])
        label = _LABEL.fullmatch(row)
        if label and not indent:
            title, rest = label[2] or label[3], label[4] or ""
            is_section = bool(_kind(title)) or title.rstrip(":").lower() == "summary"
            # Under the quoted messages and in a draft, a numbered label is one more item.
            if (
                is_section
                if rest or self._section == "draft"
                else (is_section or label[1] or self._section != "quotes")
            ):
                if self._section == "draft" and title.rstrip(":").lower() != "summary":
                    return row
                return self._open(title) or (row if rest and len(title.split()) > 2 else rest)
            if rest and not label[1] and self._section not in ("quotes", "draft") and len(title.split()) <= 2:
                self._open(title)
                return row
        if self._label and indent <= self._label_indent and not (BULLET.match(row) and not self._label_is_item):
            self._label = ""
        if row.rstrip("*").endswith(":") and len(row) <= _LONGEST_HEADING:
            bullet = BULLET.match(row)
            self._label, self._label_indent = _plain(row[bullet.end() if bullet else 0 :]), indent
            self._label_is_item = bool(bullet)
        return row

    def place(self) -> tuple[str, str]:
        if self._section in ("quotes", "draft"):
            return "User message" if self._section == "quotes" else "", self._section
        return self._label or self._title, _kind(self._label) or self._section

    def _open(self, title: str) -> str:
        """A title that is long or says "do this" is text as well."""
        title = _plain(title)
        self._title, self._section, self._label = title[:_LONGEST_HEADING], _kind(title), ""
        return title if len(title.split()) > 4 and not self._section else ""


def _plain(title: str) -> str:
    return re.sub(r"^\d+\.\s*", "", title.strip("*#: ")).strip("*: ")


@lru_cache(maxsize=2048)
def _kind(title: str) -> str:
    tokens = tokens_of(title)
    return (len(tokens) <= 6 and ANY_LANGUAGE.heading_kind(tokens)) or ""
