"""How much of the prompt tokens was new, and how much was sent again."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import groupby

from compaction_audit.fidelity.model import Budget, Repeater, Spend, WindowSpend
from compaction_audit.fidelity.prompts import Copy, Request
from compaction_audit.masking import mask_secrets
from compaction_audit.tokens import counter_name

PARTS = ("new", "system", "summary", "history", "repeated")

_MOST_REPEATERS = 10
_NAME_CHARACTERS = 160
_TELLING_ARGUMENTS = ("file_path", "filePath", "path", "command", "cmd", "url", "pattern", "query")


class BudgetCounts:
    def __init__(self) -> None:
        self._total: Counter[str] = Counter()
        self._windows: dict[int, Counter[str]] = defaultdict(Counter)
        self._repeaters: dict[str, Counter[str]] = defaultdict(Counter)

    def add(self, requests: Sequence[Request]) -> None:
        """The requests of one run."""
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

    def result(self) -> Budget:
        largest = sorted(self._repeaters.items(), key=lambda item: (-item[1]["tokens"], item[0]))[:_MOST_REPEATERS]
        return Budget(
            total=Spend(**self._total),
            windows=[WindowSpend(window=window, **counts) for window, counts in sorted(self._windows.items())],
            repeaters=[Repeater(name=name, **counts) for name, counts in largest if counts["tokens"]],
            estimated_by=counter_name(),
        )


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
