"""Cut a text into passages, each under the headings that say how to read it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from compaction_audit.core.lazy import lazy
from compaction_audit.language import Words, tokens_of
from compaction_audit.language.lexicon import ANY_LANGUAGE, pattern
from compaction_audit.language.sentences import BULLET, limit_length, sentence_spans

_SHORT_ITEM = 200
_LONGEST_PASSAGE = 360
_LONGEST_HEADING = 60
_CODE_ROWS = 3
_MARKDOWN_HEADING = re.compile(r"#{1,6}\s+(.+)|<(analysis|summary)>$")
_LABEL = re.compile(r"(\d{1,2}\.\s+)?(?:\*\*([^*]{2,60})\*\*:?|([^\W\d][^:.!?`\"]{1,60}):)(?:\s+(.*))?")
_EMPHASIS = re.compile(r"\*\*|^>\s*")
_FINISHED_ITEM = re.compile(r"\[[xX]\]|^\W*[✓✔✅]")
_UNDERLINED = re.compile(r"^(\w[^\n]{0,80})\n(?:={3,}|-{3,})[ \t]*$", re.M)
_TAG = re.compile(r"<(/?)([A-Za-z][\w -]{2,40})>")
_LONGEST_LEAD_IN = 240
_POINTS_DOWN = re.compile(rf"\b{pattern('pointing_down')}\b", re.I)
_LEADS_IN = re.compile(rf"\b{pattern('pointing_down', 'these')}\b", re.I)
_QUOTE_MARKS = re.compile(r"^(?:> ?)+")


_Row = tuple[str, str, str, bool, tuple[str, ...]]
"""Text, heading, section, whether it is a list item, and all that it stands under."""


@dataclass(frozen=True)
class Passage:
    """A sentence or short list item of the context."""

    text: str
    row: int
    """Passages of one paragraph or list item share it."""
    heading: str = ""
    section: str = ""
    """A kind of heading from the word lists, or `code`."""
    above: tuple[str, ...] = ()
    """Every heading and lead-in that it stands under, the outermost first."""

    @lazy
    def words(self) -> Words:
        return Words(self.text)

    @property
    def titled(self) -> str:
        return f"{self.heading}: {self.text}" if self.heading else self.text


@lru_cache(maxsize=64)
def passages_of(text: str) -> tuple[Passage, ...]:
    """Return a text's passages. Cached, because a system prompt is there after every compaction."""
    passages = []
    for row, (content, heading, section, is_item, above) in enumerate(_rows(text)):
        whole = section == "code" or (is_item and len(content) <= _SHORT_ITEM)
        lead_in: tuple[str, ...] = ()
        for sentence in [(0, len(content))] if whole else sentence_spans(content, 0, len(content)):
            for left, right in limit_length(content, sentence, _LONGEST_PASSAGE):
                passages.append(Passage(content[left:right].strip(), row, heading, section, above + lead_in))
            if not whole:
                said = content[slice(*sentence)].strip()
                lead_in = (said[-_LONGEST_LEAD_IN:],) if _POINTS_DOWN.search(said) else ()
    return tuple(passages)


def _rows(text: str) -> Iterator[_Row]:
    outline, headings = _Outline(), _Headings()
    code: list[str] | None = None
    for raw, following in pairwise([*_UNDERLINED.sub(r"## \1", text).splitlines(), ""]):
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
        else:
            above = headings.over(_QUOTE_MARKS.sub("", raw), _QUOTE_MARKS.sub("", following))
            if not (content := outline.read(raw)):
                continue
            bullet = BULLET.match(content)
            heading, section = outline.place()
            if bullet and section != "quotes" and _FINISHED_ITEM.search(content[: bullet.end() + 2]):
                heading, section = "Done", "done"
            yield _EMPHASIS.sub("", content[bullet.end() if bullet else 0 :]), heading, section, bool(bullet), above
    yield from _code_rows(code or [])


def _ends_code(raw: str) -> bool:
    """Whether the row opens a new section, which closes a fence that the summariser left open."""
    label = _LABEL.fullmatch(raw.rstrip())
    return bool(label and label[1] and not label[4])


def _code_rows(code: list[str]) -> Iterator[_Row]:
    for start in range(0, len(code), _CODE_ROWS):
        yield " ".join(code[start : start + _CODE_ROWS]), "", "code", False, ()


class _Outline:
    """Follows a summary's sections, and the labels of the lists within them."""

    def __init__(self) -> None:
        self._title = self._section = self._label = ""
        self._label_indent = 0
        self._label_is_item = False
        self._has_bare_title = False
        """The section opened with a label that is neither numbered nor a Markdown heading."""
        self._after_item = self._after_list = False

    def read(self, raw: str) -> str:
        """Take in a row, and return what is left of it as text."""
        row, indent = raw.strip(), len(raw) - len(raw.lstrip())
        if not row:
            self._after_list = self._after_item
            return ""
        is_item = bool(BULLET.match(row))
        # Nothing but the end of their list closes quoted messages that have a bare title.
        if self._section == "quotes" and self._has_bare_title and self._after_list and not (is_item or indent):
            self._open("")
        self._after_item, self._after_list = is_item or row.endswith(tuple('"”')), False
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
                return self._open(title, is_bare=not label[1]) or (row if rest and len(title.split()) > 2 else rest)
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

    def _open(self, title: str, *, is_bare: bool = False) -> str:
        """Start a section. Return its title if that is long enough to be text as well."""
        title, self._has_bare_title = _plain(title), is_bare
        self._title, self._section, self._label = title[:_LONGEST_HEADING], _kind(title), ""
        return title if len(title.split()) > 4 and not self._section else ""


class _Headings:
    """Follows which headings, labels and lead-ins are open at each row. Each is ranked by how deeply it is nested."""

    _SECTION, _LEAD_IN, _ITEM = 10, 100, 200

    def __init__(self) -> None:
        self._open: list[tuple[int, str]] = []
        self._after_break = self._after_item = self._has_content = False

    def over(self, raw: str, following: str) -> tuple[str, ...]:
        """Take in a row, and return what it stands under. `following` is the next row."""
        row, indent = raw.strip(), len(raw) - len(raw.lstrip())
        if not row:
            self._after_break = self._has_content
            return ()
        if tag := _TAG.fullmatch(row):
            self._open = [] if tag[1] else [(0, tag[2].replace("_", " "))]
            return ()
        bullet, heading = BULLET.match(row), _MARKDOWN_HEADING.match(row)
        text = row[bullet.end() :] if bullet else row
        is_title = (
            bool(heading)
            or text.rstrip("*").endswith(":")
            or bool(re.fullmatch(r"\*\*[^*.]+\*\*|[A-Z][A-Z ()/&,-]{5,}", text))
        )
        if not (is_title or bullet) and len(row) <= _LONGEST_HEADING and row[-1] not in ".!?":
            is_title = bool(BULLET.match(following.lstrip()))
        if heading:
            rank = len(row) - len(row.lstrip("#"))
        elif bullet and is_title and not indent and row[0].isdigit():
            rank = self._SECTION
        else:
            rank = (self._ITEM if bullet else self._LEAD_IN) + indent
        if bullet or is_title or (not indent and (self._after_break or self._after_item)):
            self._open = [entry for entry in self._open if entry[0] < rank]
        above = tuple(title for _, title in self._open)
        is_lead_in = is_title or (not bullet and bool(_LEADS_IN.search(text)))
        if is_lead_in:
            last_sentence = list(sentence_spans(text, 0, len(text)))[-1:] or [(0, 0)]
            self._open.append((rank, _plain(text if heading else text[slice(*last_sentence[0])])[-_LONGEST_LEAD_IN:]))
        self._after_break, self._after_item, self._has_content = False, bool(bullet), not is_lead_in
        label = None if heading else _LABEL.fullmatch(text)
        return (*above, _plain(label[2] or label[3])) if label and label[4] else above


def _plain(title: str) -> str:
    return re.sub(r"^\d+\.\s*", "", title.strip("*#: ")).strip("*: ")


@lru_cache(maxsize=2048)
def _kind(title: str) -> str:
    tokens = tokens_of(title)
    return (len(tokens) <= 6 and ANY_LANGUAGE.heading_kind(tokens)) or ""
