"""The share of live lines that is intact after one, two, three... compactions."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container

from compaction_audit.fidelity.intervals import share_interval
from compaction_audit.fidelity.model import Grouping, Survival, SurvivalGroup
from compaction_audit.losses import is_lost, ruling
from compaction_audit.result import Audit

_GROUPINGS: tuple[Grouping, ...] = ("kind", "agent", "model", "origin")
_THE_USERS = ("user", "probe")

Group = tuple[Grouping, str] | None


class SurvivalCounts:
    def __init__(self) -> None:
        self._by_run: dict[Group, dict[int, list[tuple[int, int]]]] = defaultdict(lambda: defaultdict(list))

    def add(self, audit: Audit, left_out: Container[int] = ()) -> None:
        """`left_out` holds the compactions that lie outside the period."""
        kept: Counter[tuple[Group, int]] = Counter()
        total: Counter[tuple[Group, int]] = Counter()
        for line in audit.lines:
            # The agent may change its own mind, and an instruction file is reloaded: neither tells what a
            # compaction does to the user's words.
            groups: list[Group] = [("origin", line.origin)]
            if line.origin in _THE_USERS:
                groups += [None, ("kind", line.kind), ("agent", audit.format), ("model", audit.model or "unknown")]
            for window, verdict in enumerate(line.verdicts, start=1):
                is_kept = ruling(verdict) == "kept"
                if (is_kept or is_lost(verdict)) and verdict.compaction not in left_out:
                    for group in groups:
                        total[group, window] += 1
                        kept[group, window] += is_kept
        for (group, window), count in total.items():
            self._by_run[group][window].append((kept[group, window], count))

    def overall(self) -> list[Survival]:
        return self._curve(None)

    def groups(self) -> list[SurvivalGroup]:
        """Within each grouping, the largest group first."""
        groups = [
            SurvivalGroup(by=group[0], name=group[1], survival=self._curve(group)) for group in self._by_run if group
        ]
        return sorted(groups, key=lambda one: (_GROUPINGS.index(one.by), -one.survival[0].total, one.name))

    def _curve(self, group: Group) -> list[Survival]:
        curve = []
        for window, runs in sorted(self._by_run.get(group, {}).items()):
            kept, totals = zip(*runs, strict=True)
            curve.append(
                Survival(
                    window=window,
                    kept=sum(kept),
                    total=sum(totals),
                    share=sum(kept) / sum(totals),
                    interval=share_interval(kept, totals),
                    runs=len(runs),
                )
            )
        return curve
