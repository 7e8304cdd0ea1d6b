"""Markdown, for a pull-request comment or a job summary."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from compaction_audit.masking import mask_secrets, printable

_MARKUP = re.compile(r"[\\`*_\[\]|~$!#]")
# A code host links addresses and notifies @names even when they are escaped.
_LIVE = re.compile(r"(?:https?://|www\.|(?<!\w)@)[^\s`|]+")


def escape(text: str) -> str:
    """Text from a log or a config as one line that renders as itself, with its secrets masked."""
    text = " ".join(mask_secrets(printable(text)).split())
    pieces, done = [], 0
    for match in _LIVE.finditer(text):
        pieces += [_inert(text[done : match.start()]), f"`{match[0]}`"]
        done = match.end()
    return "".join([*pieces, _inert(text[done:])])


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells are Markdown: `escape` what comes from outside."""
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def _inert(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;"))
