"""Quotes -> the text that goes back into the context, within a budget."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from compaction_audit.masking import mask_secrets, printable
from compaction_audit.repair.quotes import Author, Quote
from compaction_audit.trace import REPAIR_CLOSE, REPAIR_OPEN

# Statements, not orders: agents are trained to distrust injected text that gives commands.
OPENING = (
    "The context was compacted. These are exact quotes from before that point, not new requests, "
    "and a task among them may be done already. What the user said later overrides what they said earlier."
)
_HEADINGS: dict[Author, str] = {
    "pinned": "Pinned by the user:",
    "user": "The user's words:",
    "agent": "The agent's own decisions, not the user's words:",
}
_IN_ORDER_SAID = "The user's words, oldest first:"
# Our own tags, and those in which Claude Code wraps a hook's output.
_TAG = re.compile(r"<(?=\s*/?\s*(?:compaction-audit|system-reminder))", re.IGNORECASE)


@dataclass(frozen=True)
class Block:
    text: str
    """Empty when there is nothing to put back, or no room for it."""
    quotes: tuple[Quote, ...]
    left_out: tuple[Quote, ...]


def fit(quotes: Sequence[Quote], budget: int, size: Callable[[str], int], *, in_order_said: bool) -> Block:
    """Take whole quotes from the front for as long as there is room. One that is too long is passed over."""
    whole = render(quotes, in_order_said=in_order_said) if quotes else ""
    if size(whole) <= budget:
        return Block(whole, tuple(quotes), ())
    taken: list[Quote] = []
    room = budget - size(render([], len(quotes), in_order_said=in_order_said))
    for quote in quotes:
        cost = sum(size(f"{_row(part, in_order_said)}\n") for part in (quote, *quote.corrections))
        if all(other.author != quote.author for other in taken):
            cost += size(f"\n{_heading(quote.author, in_order_said)}\n")
        if cost <= room:
            taken.append(quote)
            room -= cost
    # The tokens of the parts need not add up to those of the whole.
    while taken and size(text := render(taken, len(quotes) - len(taken), in_order_said=in_order_said)) > budget:
        taken.pop()
    chosen = set(map(id, taken))
    return Block(text if taken else "", tuple(taken), tuple(quote for quote in quotes if id(quote) not in chosen))


def wording(quote: Quote) -> str:
    """One row. Only what is in quotation marks is the user's."""
    text = f'"{_plain(quote.text)}"'
    if quote.exception:
        text += f' "{_plain(quote.exception)}"'
    if quote.question:
        choice = f" ({_plain(quote.choice)})" if quote.choice else ""
        return f"Asked: {_plain(quote.question)} Answer: {text}{choice}"
    return f'Under "{_plain(quote.lead_in).lstrip("# ")}" → {text}' if quote.lead_in else text


def render(quotes: Iterable[Quote], left_out: int = 0, *, in_order_said: bool) -> str:
    """In the given order, each quote says which message it is from, since later words override earlier ones."""
    every = [part for quote in quotes for part in (quote, *quote.corrections)]
    qualified = [quote for quote in every if quote.exception]
    rows = [REPAIR_OPEN, OPENING]
    for author in _HEADINGS:
        own = [quote for quote in every if quote.author == author and not _is_told_with(quote, qualified)]
        if in_order_said:
            own.sort(key=lambda quote: quote.place)
        if own:
            rows += ["", _heading(author, in_order_said), *dict.fromkeys(_row(quote, in_order_said) for quote in own)]
    if left_out:
        rows += ["", f"Left out for lack of room: {left_out:,} more."]
    return "\n".join([*rows, REPAIR_CLOSE])


def _is_told_with(quote: Quote, others: Iterable[Quote]) -> bool:
    """An exception can be a line itself, and then stands in the row of its rule."""
    told = f"{quote.text} {quote.exception}".rstrip()
    return any(other.place[0] == quote.place[0] and f" {other.exception}".endswith(f" {told}") for other in others)


def _heading(author: Author, in_order_said: bool) -> str:
    return _IN_ORDER_SAID if in_order_said and author == "user" else _HEADINGS[author]


def _row(quote: Quote, in_order_said: bool) -> str:
    when = f" (message {quote.place[0]})" if quote.author == "user" and not in_order_said else ""
    return f"- {wording(quote)}{when}"


def _plain(text: str) -> str:
    """On one row and without our tags, a quote can neither close the block nor pose as a heading of it."""
    return _TAG.sub("‹", " ".join(mask_secrets(printable(text)).split()))
