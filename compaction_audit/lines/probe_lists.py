"""Read a Markdown or text list of probes, one line an item."""

from __future__ import annotations

import re
from pathlib import Path

from compaction_audit.errors import InputError

_ITEM = re.compile(r"\s*(?:[-*+–—]\s+|[•◦▪·]\s*|\(?\d{1,4}[.)]\s+|[-*+•]$)(?:\[[ xX]\]\s+)?(?P<text>.*)")
_TIGHT_ITEM = re.compile(r"-(?P<text>[^\W\d].*)")
_RULER = re.compile(r"\s*([-=*_])(?:\s*\1){2,}\s*")
_HEADING = re.compile(r"\s*#(?!\d).*|.*:\**\s*")
_NOT_TEXT = re.compile(r"\A---[ \t]*\n(?:\w+:.*\n|[ \t].*\n)+---[ \t]*$|<!--(?s:.*?)(?:-->|\Z)", re.MULTILINE)
_TITLE = re.compile(
    r"(?:(?:my|our|the|mijn|onze|de|\w+ed|\w+de|project|agent|team|house|standing|vaste) ){0,2}"
    r"(?:probes|pins|rules|lines|constraints|regels|afspraken)(?: (?:for|of|voor|van) [^.!]{1,40})?",
    re.IGNORECASE,
)
_QUOTE_PAIRS = ("“”", "‘’", "„”", "„“", "«»", '""', "''")


def read_list(text: str, path: Path) -> list[tuple[int, str]]:
    """Each item with its line number. Headings, comments and a title are no items."""
    text = _NOT_TEXT.sub(lambda match: "\n" * match[0].count("\n"), text)
    lines = [(number, line.rstrip()) for number, line in enumerate(text.split("\n"), start=1)]
    is_marked = any(_item_text(line) is not None for _, line in lines)
    items = _marked_items(lines, path) if is_marked else _plain_items(lines, path)
    return [(number, _without_emphasis(unquote(item))) for number, item in items if item.strip()]


def unquote(text: str, pairs: tuple[str, ...] = _QUOTE_PAIRS) -> str:
    """Remove quotation marks that enclose the whole text."""
    text = text.strip()
    if len(text) > 1 and text[0] + text[-1] in pairs and text[0] not in text[1:-1]:
        return text[1:-1].strip()
    return text


def _item_text(line: str) -> str | None:
    match = None if _RULER.fullmatch(line) else _ITEM.fullmatch(line) or _TIGHT_ITEM.fullmatch(line)
    return match["text"] if match else None


def _marked_items(lines: list[tuple[int, str]], path: Path) -> list[tuple[int, str]]:
    items: list[tuple[int, str]] = []
    in_list = False
    for index, (number, line) in enumerate(lines):
        if not line:
            continue
        if (item := _item_text(line)) is not None:
            items.append((number, item))
            in_list = True
        elif _RULER.fullmatch(line) or _HEADING.fullmatch(line) or _is_underlined(lines, index):
            in_list = False
        elif in_list and line[0].isspace():
            items[-1] = (items[-1][0], f"{items[-1][1]} {line.strip()}")
        elif in_list:
            raise InputError(
                "this line follows the list but is no item of it",
                path=path,
                line=number,
                hint="start it with `- ` to pin it, indent it to continue the item above, or start it with `# `",
            )
    return items


def _plain_items(lines: list[tuple[int, str]], path: Path) -> list[tuple[int, str]]:
    items = [
        (number, line.strip())
        for index, (number, line) in enumerate(lines)
        if line and not (_RULER.fullmatch(line) or _HEADING.fullmatch(line) or _is_underlined(lines, index))
    ]
    for number, item in items:
        if item.startswith("|") and item.endswith("|"):
            raise InputError("a table is no list of probes", path=path, line=number, hint="write one probe a line")
    return items[1:] if items and _TITLE.fullmatch(items[0][1].strip("*_")) else items


def _is_underlined(lines: list[tuple[int, str]], index: int) -> bool:
    return index + 1 < len(lines) and re.fullmatch(r"={3,}|-{3,}", lines[index + 1][1]) is not None


def _without_emphasis(text: str) -> str:
    return re.sub(r"(?<![\w*/`])\*\*(\w[^*]*)\*\*(?![\w*/])", r"\1", text)
