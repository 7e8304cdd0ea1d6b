"""How much of the prompt tokens was new, and how much was sent again.

A log tells at most a prompt's size. Its parts are estimated from the texts, and made to add up to that size.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from compaction_audit.agents.registry import load_agent
from compaction_audit.core.masking import mask_secrets
from compaction_audit.core.tokens import count_tokens, counter_name, tokens_for_size
from compaction_audit.core.trace import Compaction, Message, ToolCall, Trace, content_digest
from compaction_audit.fidelity.model import Budget, Repeater, Spend, WindowSpend

PARTS = ("new", "system", "summary", "history", "repeated")

_MOST_REPEATERS = 10
_NAME_CHARACTERS = 160
_TELLING_ARGUMENTS = ("file_path", "filePath", "path", "command", "cmd", "url", "pattern", "query")
# A short text may be a receipt, such as "The file has been updated". It is a repeat only when its call is one too.
_SHORTEST_REPEAT = 400
_SHORTEST_REPEATED_RESULT = 100


class Copy(NamedTuple):
    """A message whose content the conversation had seen before."""

    message: Message
    call: ToolCall | None
    tokens: int


@dataclass
class Request:
    """One call of the model: how large its prompt was, and what it was made of."""

    position: int
    """Of the first message of its reply."""
    window: int
    time: float | None
    tokens: int
    is_estimate: bool
    cached: int | None
    new: int = 0
    system: int = 0
    summary: int = 0
    history: int = 0
    repeated: int = 0
    copies: list[Copy] = field(default_factory=list)
    """Those that it was the first to carry."""


class _Start(NamedTuple):
    position: int
    counted: Message | None


class BudgetCounts:
    """Adds up the requests of many runs into a `Budget`."""

    def __init__(self) -> None:
        self._total: Counter[str] = Counter()
        self._windows: dict[int, Counter[str]] = defaultdict(Counter)
        self._repeaters: dict[str, Counter[str]] = defaultdict(Counter)

    def add(self, requests: Sequence[Request]) -> None:
        """Add the requests of one run."""
        # Some logs leave the figure out of a request that hit no cache.
        tells_cache = any(request.cached is not None for request in requests)
        names = set()
        for window, grouped in groupby(requests, key=lambda request: request.window):
            group = list(grouped)
            counts = _counts_of(group, tells_cache)
            self._total.update(counts)
            self._windows[window].update(counts, runs=1)
            for number, request in enumerate(group):
                for copy in request.copies:
                    names.add(name := _name_of(copy))
                    self._repeaters[name].update(copies=1, tokens=copy.tokens * (len(group) - number))
        self._total["runs"] += bool(requests)
        for name in names:
            self._repeaters[name]["runs"] += 1

    def merge(self, later: BudgetCounts) -> None:
        """Add the requests of further runs."""
        self._total.update(later._total)
        for window, counts in later._windows.items():
            self._windows[window].update(counts)
        for name, counts in later._repeaters.items():
            self._repeaters[name].update(counts)

    def result(self) -> Budget:
        largest = sorted(self._repeaters.items(), key=lambda item: (-item[1]["tokens"], item[0]))[:_MOST_REPEATERS]
        return Budget(
            total=Spend(**self._total),
            windows=[WindowSpend(window=window, **counts) for window, counts in sorted(self._windows.items())],
            repeaters=[Repeater(name=name, **counts) for name, counts in largest if counts["tokens"]],
            estimated_by=counter_name(),
        )


def requests_of(trace: Trace) -> list[Request]:
    """Return the requests of a conversation, in order."""
    starts = list(_starts(trace))
    if not starts:
        return []
    sizes = [_tokens_in(message) for message in trace.messages]
    visible = _visible_sizes(trace, sizes)
    # What the log does not show: as a rule the system prompt and the tools' definitions.
    first = next((start for start in starts if start.counted), None)
    hidden = _count_of(first) - visible[first.position] if first else _stored_system_prompt(trace)
    copies = dict(_copies(trace, sizes))
    summaries = [0, *map(_summary_of, trace.compactions)]
    requests: list[Request] = []
    window, unseen, system = 0, hidden, 0
    for start in starts:
        before = requests[-1] if requests else None
        while window < len(trace.compactions) and trace.compactions[window].position <= start.position:
            window += 1
            unseen = min(max(hidden, 0), system) if before else hidden
        if start.counted:
            unseen = _count_of(start) - visible[start.position]
        reply = trace.messages[start.position]
        cached = start.counted.cached_tokens if start.counted else None
        tokens = max(visible[start.position] + unseen, 1)
        request = Request(start.position, window, reply.time, tokens, start.counted is None, cached)
        opened = trace.compactions[window - 1] if window else None
        added = range(max(before.position if before else 0, opened.position if opened else 0), start.position)
        added_tokens = sum(sizes[position] for position in added)
        found = [copies[position] for position in added if position in copies]
        if before is None:
            told = sum(
                sizes[position] for position in range(start.position) if trace.messages[position].role == "system"
            )
            # A log may begin in the middle of a conversation, and then more is hidden than the system prompt.
            system = min(max(unseen, 0) + told, tokens, *(_count_of(one) for one in starts if one.counted))
            _split(request, tokens, added_tokens, found)
        elif opened is not None and before.window != window:
            fresh = min(count_tokens(opened.summary or "") + added_tokens, max(tokens - system, 0))
            _split(request, fresh, fresh, found, system, summaries[window] - count_tokens(opened.summary or ""))
        else:
            _split(request, tokens - before.tokens, added_tokens, found, system, summaries[window], before.repeated)
        requests.append(request)
    return requests


def _split(
    request: Request, growth: int, added: int, copies: list[Copy], system: int = 0, summary: int = 0, repeated: int = 0
) -> None:
    """Set the request's parts. `growth` is what it sends for the first time, of which the log shows `added`."""
    # A prompt shrinks when the host prunes old results. What came since the last request was still sent.
    growth = min(growth if growth >= 0 else added, request.tokens)
    scale = min(growth / added, 1) if added else 0
    request.copies = [copy._replace(tokens=int(copy.tokens * scale)) for copy in copies]
    request.repeated = min(sum(copy.tokens for copy in request.copies), growth)
    request.new = growth - request.repeated
    rest = request.tokens - growth
    request.system = min(system, rest)
    request.summary = min(summary, rest - request.system)
    carried = min(repeated, rest - request.system - request.summary)
    request.repeated += carried
    request.history = rest - request.system - request.summary - carried


def _starts(trace: Trace) -> Iterator[_Start]:
    """Yield where each request's reply begins, with the message that holds its count."""
    agent = load_agent(trace.format)
    edges = {compaction.position for compaction in trace.compactions}
    start: _Start | None = None
    for position, message in enumerate(trace.messages):
        if start and position in edges:
            yield start
            start = None
        if message.role != "assistant":
            continue
        previous, counted = trace.messages[position - 1], message if message.prompt_tokens else None
        follows = previous.role == "assistant" and (agent.splits_replies or previous.at == message.at)
        if start and follows and not (counted and start.counted):
            start = _Start(start.position, start.counted or counted)
        elif not (start and start.counted and not counted and agent.interleaves_results):
            if start:
                yield start
            start = _Start(position, counted)
    if start:
        yield start


def _count_of(start: _Start) -> int:
    return (start.counted and start.counted.prompt_tokens) or 0


def _visible_sizes(trace: Trace, sizes: list[int]) -> list[int]:
    """Return, for each message, the tokens of the context before it, as far as the log shows them."""
    by_id = {message.id: size for message, size in zip(trace.messages, sizes, strict=True) if message.role != "system"}
    opening = {compaction.position: compaction for compaction in trace.compactions}
    visible = []
    total = system = 0
    for position, (message, size) in enumerate(zip(trace.messages, sizes, strict=True)):
        if compaction := opening.get(position):
            others = (text.text for text in compaction.context if text.certain and text.where != "system")
            kept = sum(by_id.get(name, 0) for name in compaction.kept)
            total = system + kept + count_tokens(compaction.summary or "") + sum(map(count_tokens, others))
        visible.append(total)
        total += size
        system += size if message.role == "system" else 0
    return visible


def _summary_of(compaction: Compaction) -> int:
    older = (text.text for text in compaction.context if text.where == "older_summary")
    return sum(map(count_tokens, (compaction.summary or "", *older)))


def _stored_system_prompt(trace: Trace) -> int:
    texts = trace.compactions[0].context if trace.compactions else ()
    return sum(count_tokens(text.text) for text in texts if text.where == "system")


def _tokens_in(message: Message) -> int:
    if message.size is not None:
        return tokens_for_size(message.size)
    return count_tokens(message.text) + sum(count_tokens(f"{call.name}{call.arguments}") for call in message.tool_calls)


def _copies(trace: Trace, sizes: list[int]) -> Iterator[tuple[int, Copy]]:
    seen: set[tuple[str, str]] = set()
    calls: dict[str | None, ToolCall] = {}
    for position, message in enumerate(trace.messages):
        if message.role == "assistant":
            for made in message.tool_calls:
                calls[made.id] = calls[None] = made
            continue
        call = calls.get(message.tool_call_id) if message.role == "tool" else None
        length = len(message.text) if message.size is None else message.size
        if length < (_SHORTEST_REPEATED_RESULT if call else _SHORTEST_REPEAT) or not (message.digest or message.text):
            continue
        asked = content_digest(repr(call.arguments)) if call and length < _SHORTEST_REPEAT else ""
        key = (message.digest or content_digest(message.text), asked)
        if key in seen:
            yield position, Copy(message, call, sizes[position])
        seen.add(key)


def _counts_of(requests: Sequence[Request], tells_cache: bool) -> dict[str, int]:
    counts = {part: sum(getattr(request, part) for request in requests) for part in PARTS}
    counted = [request for request in requests if not request.is_estimate]
    counts |= {"requests": len(requests), "estimated_requests": len(requests) - len(counted)}
    counts["prompt_tokens"] = sum(request.tokens for request in requests)
    if tells_cache:
        counts["cached"] = sum(min(request.cached or 0, request.tokens) for request in counted)
        counts["cached_of"] = sum(request.tokens for request in counted)
    return counts


def _name_of(copy: Copy) -> str:
    if copy.call is not None:
        arguments = copy.call.arguments
        values = [*(arguments.get(key) for key in _TELLING_ARGUMENTS), *arguments.values()]
        name = f"{copy.call.name} {next((value for value in values if isinstance(value, str)), '')}"
    elif copy.message.role == "tool":
        name = "a tool's result"
    else:
        name = f"{copy.message.origin} text: {copy.message.text}"
    name = " ".join(mask_secrets(name).split())
    return name if len(name) <= _NAME_CHARACTERS else f"{name[: _NAME_CHARACTERS - 3]}..."
