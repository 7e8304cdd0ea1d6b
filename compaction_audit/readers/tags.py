"""Hosts put their own text into the user's messages, between tags."""

from __future__ import annotations

import re
from collections.abc import Iterator


def tag_pattern(*names: str) -> re.Pattern[str]:
    """Finds an opening tag. Each name is a regular expression."""
    return re.compile(rf"<({'|'.join(names)})(?:\s[^<>]*+)?>")


def split_tags(text: str, tags: re.Pattern[str]) -> Iterator[tuple[str | None, str]]:
    """Cut a text into (tag, block) and (None, the text between). A tag inside a sentence is only a mention."""
    done = position = 0
    unclosed = set()
    while match := tags.search(text, position):
        name, start, position = match[1], match.start(), match.end()
        if start > done and text[start - 1] != "\n" and not _is_blank(text, done, start):
            continue
        end = -1 if name in unclosed else text.find(f"</{name}>", position)
        if end >= 0:
            end += len(name) + 3
        elif not done and _is_blank(text, 0, start):
            end = len(text)
        else:
            unclosed.add(name)
            continue
        if before := text[done:start].strip():
            yield None, before
        yield name, text[start:end]
        done = position = end
    if rest := text[done:].strip():
        yield None, rest if done else text


def inside(text: str, name: str) -> str:
    """What stands between the first pair of these tags."""
    return text.partition(f"<{name}>")[2].partition(f"</{name}>")[0].strip()


_BLANK = re.compile(r"\s*+")


def _is_blank(text: str, start: int, end: int) -> bool:
    return _BLANK.fullmatch(text, start, end) is not None
