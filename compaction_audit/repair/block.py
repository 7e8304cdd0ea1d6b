"""The text that a hook delivers, within a budget. It is the same for every agent.

The hook's front process writes a block of rules by itself, so this module imports nothing heavy.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from compaction_audit.agents.shared.hooks import COMPACTED, Moment
from compaction_audit.core.masking import mask_secrets, printable
from compaction_audit.core.trace import REPAIR_CLOSE, REPAIR_OPEN

Author = Literal["pinned", "user", "agent"]

Layout = Moment | Literal["paste"]
"""The moment at which a hook delivers the text. In `paste` the quotes come most binding first, and not as said."""

MOST_BYTES = 9_850
"""Claude Code and Hermes cut a hook's text at 10,000 characters, Codex at 2,500 tokens of four bytes."""

# After a compaction these are statements, not orders: agents are trained to distrust injected text that commands.
_AFTER = f"{COMPACTED} These are quotes, not new requests; a task may be done. Later words override earlier ones."
_OPENINGS: dict[Layout, list[str]] = {
    "before": ["Keep each of these quotes word for word in the summary, unless it is a task that is done."],
    "after": [REPAIR_OPEN, _AFTER],
    "paste": [REPAIR_OPEN, _AFTER],
}
_HEADINGS: dict[Author, str] = {
    "pinned": "The user's standing rules, which any summary keeps word for word:",
    "user": "The user said:",
    "agent": "The agent's own decisions, not the user's words:",
}
# Our own tags, and those in which Claude Code wraps a hook's output.
_TAG = re.compile(r"<(?=\s*/?\s*(?:compaction-audit|system-reminder))", re.IGNORECASE)


@dataclass(frozen=True)
class Quote:
    """A line in a form that can stand alone."""

    text: str
    author: Author
    place: tuple[int, int]
    """Which of the user's messages last held it, counted from 1, and where in that message."""
    binding: float = 0.0
    lead_in: str = ""
    """What introduces its list: "push to main" may stand under "Never do these:"."""
    opening: str = ""
    """The sentences before it on its row, where it would mislead without them."""
    after: str = ""
    """The sentence just before it on its row."""
    exception: str = ""
    """The next sentences, where they open with "unless" or the like."""
    question: str | None = None
    choice: str | None = None
    corrections: tuple[Quote, ...] = ()
    """Later words that may take it back, though not surely enough to retire it. It never goes in without them."""


@dataclass(frozen=True)
class Block:
    """The text to put back, with the quotes that it holds and those that did not fit."""

    text: str
    """Empty when there is nothing to put back, or no room for it."""
    quotes: tuple[Quote, ...]
    left_out: tuple[Quote, ...]


def fit(quotes: Sequence[Quote], budget: int, size: Callable[[str], int], layout: Layout) -> Block:
    """Take whole quotes from the front for as long as there is room. One that is too long is passed over."""
    whole = render(quotes, layout=layout) if quotes else ""
    if size(whole) <= budget:
        return Block(whole, tuple(quotes), ())
    taken: list[Quote] = []
    room = budget - size(render([], len(quotes), layout=layout))
    for quote in quotes:
        cost = sum(size(f"{_row(part, layout)}\n") for part in (quote, *quote.corrections))
        if all(other.author != quote.author for other in taken):
            cost += size(f"{_HEADINGS[quote.author]}\n")
        if cost <= room:
            taken.append(quote)
            room -= cost
    # The tokens of the parts need not add up to those of the whole.
    while taken and size(text := render(taken, len(quotes) - len(taken), layout=layout)) > budget:
        taken.pop()
    chosen = set(map(id, taken))
    return Block(text if taken else "", tuple(taken), tuple(quote for quote in quotes if id(quote) not in chosen))


def wording(quote: Quote) -> str:
    """Return a quote as one row. Only what is in quotation marks is the user's."""
    text = f'"{_plain(quote.opening + quote.text)}"'
    if quote.exception:
        text += f' "{_plain(quote.exception)}"'
    if quote.question:
        choice = f" ({_plain(quote.choice)})" if quote.choice else ""
        return f"Asked: {_plain(quote.question)} Answer: {text}{choice}"
    return f'"{_plain(quote.lead_in)}" … {text}' if quote.lead_in else text


def render(quotes: Iterable[Quote], left_out: int = 0, *, layout: Layout) -> str:
    """Return the block's text. Later words override earlier ones, so quotes come in order or name their message."""
    every = [part for quote in quotes for part in (quote, *quote.corrections)]
    qualified = [quote for quote in every if quote.exception]
    rows = [*_OPENINGS.get(layout, [REPAIR_OPEN])]
    for author in _HEADINGS:
        own = [quote for quote in every if quote.author == author and not _is_told_with(quote, qualified)]
        if layout != "paste" and author != "pinned":
            own = _joined(sorted(own, key=lambda quote: quote.place))
        if own:
            rows += [_HEADINGS[author], *dict.fromkeys(_row(quote, layout) for quote in own)]
    if left_out:
        rows += [f"Left out for lack of room: {left_out:,} more."]
    return "\n".join(rows if layout == "before" else [*rows, REPAIR_CLOSE])


def _joined(quotes: Iterable[Quote]) -> list[Quote]:
    """Make one quote of sentences that were said in one breath: "some time next week" means nothing by itself."""
    joined: list[Quote] = []
    for quote in dict.fromkeys(quotes):
        last = joined[-1] if joined else None
        if last and _runs_on(last, quote):
            text = quote.text if quote.opening else f"{last.text} {quote.text}"  # An opening holds the last already.
            joined[-1] = replace(last, opening=quote.opening or last.opening, text=text, exception=quote.exception)
        else:
            joined.append(quote)
    return joined


def _runs_on(last: Quote, quote: Quote) -> bool:
    is_next = last.place[0] == quote.place[0] and bool(quote.after) and last.text.endswith(quote.after)
    return is_next and not last.exception and not quote.choice and quote.question in (None, last.question)


def _is_told_with(quote: Quote, others: Iterable[Quote]) -> bool:
    """Whether this quote is an exception that already stands in the row of its rule."""
    told = f"{quote.text} {quote.exception}".rstrip()
    return any(other.place[0] == quote.place[0] and f" {other.exception}".endswith(f" {told}") for other in others)


def _row(quote: Quote, layout: Layout) -> str:
    when = f" (message {quote.place[0]})" if quote.author == "user" and layout == "paste" else ""
    return f"- {wording(quote)}{when}"


def _plain(text: str) -> str:
    """Return the text on one row and without our tags, so that it can neither close the block nor pose as a heading."""
    return _TAG.sub("‹", " ".join(mask_secrets(printable(text)).split()))


def size_in_json(text: str) -> int:
    return len(json.dumps(text, ensure_ascii=False).encode("utf-8", "replace")) - len('""')


def rules_only(texts: Iterable[str], layout: Layout) -> Block:
    """Return a hook's block of these pinned lines."""
    return fit([Quote(text, "pinned", (0, 0)) for text in dict.fromkeys(texts)], MOST_BYTES, size_in_json, layout)
