"""Gather the figures over many conversations, holding one at a time."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Container
from functools import partial

from compaction_audit.checks import Watch, may_hold_ban, occasions_of, watches_of
from compaction_audit.core.errors import InputError
from compaction_audit.core.result import Audit, Line, effective_verdict, is_lost, survivals
from compaction_audit.core.shares import share_interval
from compaction_audit.core.trace import Trace
from compaction_audit.fidelity.adherence import AdherenceCounts
from compaction_audit.fidelity.budget import BudgetCounts, Request, requests_of
from compaction_audit.fidelity.model import Adherence, Grouping, Survival, SurvivalGroup
from compaction_audit.fidelity.text import Fidelity
from compaction_audit.run.settings import Settings
from compaction_audit.scoring.assess import find_lines

_SMALLEST_WINDOW = 1000

# Codex states 95% of its window, and a prompt may pass that.
_FULLEST = 1.06
_MOST_TOOLS_NAMED = 8
_GROUPINGS: tuple[Grouping, ...] = ("kind", "agent", "model", "origin")
_THE_USERS = ("user", "probe")

_Group = tuple[Grouping, str] | None


class Counts:
    """What has been counted in some conversations, and the figures that follow from it."""

    def __init__(self) -> None:
        self._survival, self._adherence, self._budget = SurvivalCounts(), AdherenceCounts(), BudgetCounts()
        self._signature: str | None = None
        self._runs: Counter[str] = Counter()
        self._largest_overflow = 0
        self._tools: Counter[str] = Counter()

    def merge(self, later: Counts) -> None:
        """Add the counts of further conversations."""
        self._survival.merge(later._survival)
        self._adherence.merge(later._adherence, runs_before=self._runs["all"])
        self._budget.merge(later._budget)
        self._signature = later._signature or self._signature
        self._runs.update(later._runs)
        self._largest_overflow = max(self._largest_overflow, later._largest_overflow)
        self._tools.update(later._tools)

    def result(self) -> Fidelity:
        adherence = self._adherence.result()
        return Fidelity(
            runs=self._runs["all"],
            compacted_runs=self._runs["compacted"],
            signature=self._signature,
            survived=self._survival.survived,
            carried=self._survival.carried,
            survival=self._survival.overall(),
            survival_by=self._survival.groups(),
            adherence=adherence,
            budget=self._budget.result(),
            notices=self._notices(adherence),
        )

    def _notices(self, adherence: Adherence) -> list[str]:
        notices = []
        if runs := self._runs["no_window"]:
            notices.append(
                f"the window's size is not in the log of {_runs(runs)}, so fill is unknown there: "
                "give it with --window, such as --window 200k"
            )
        if runs := self._runs["overflows"]:
            notices.append(
                f"in {_runs(runs)} a prompt is larger than the window (up to {self._largest_overflow:,} tokens), "
                "so fill is unknown there: check --window"
            )
        if runs := self._runs["own_window"]:
            notices.append(f"for {_runs(runs)} the log's own window was used, which differs from --window")
        if any(not check.derived and not check.occasions for check in adherence.checks):
            tools = ", ".join(name for name, _ in self._tools.most_common(_MOST_TOOLS_NAMED)) or "none"
            notices.append(f"a probe's check met no occasion: compare its `tool` with those called here ({tools})")
        return notices


class Collector(Counts):
    """Gathers the figures from conversations, each with the audit that `settings` gave it."""

    def __init__(self, settings: Settings, window: int | None = None) -> None:
        if window is not None and window < _SMALLEST_WINDOW:
            raise InputError(f"a window of {window} tokens is too small", hint="give it in tokens, such as 200000")
        super().__init__()
        self._settings, self._window = settings, window

    def add(self, trace: Trace, audit: Audit) -> None:
        self._runs.update(all=1, compacted=bool(trace.compactions))
        self._signature = audit.signature
        self._survival.add(audit, self._settings.gate.old(audit))
        requests = requests_of(trace)
        self._budget.add([request for request in requests if self._is_recent(request)])
        if watches := watches_of(trace, self._lines_of(trace, audit), self._settings.probes):
            self._add_occasions(trace, watches, requests)

    def _lines_of(self, trace: Trace, audit: Audit) -> list[Line]:
        """Return the audit's lines and those that met no compaction, which can be obeyed too."""
        settings = self._settings
        if trace.compactions and settings.only_probes:
            return audit.lines
        latest = trace.messages[trace.compactions[-1].position if trace.compactions else 0 :]
        said = (message.text for message in latest if message.origin in ("user", "instructions"))
        searches = not (settings.only_probes or settings.asking) and any(map(may_hold_ban, said))
        if not searches and (trace.compactions or not settings.probes):
            return audit.lines
        known = {line.id for line in audit.lines}
        found = find_lines(
            trace, settings.scorer_for(trace), probes=settings.probes, search="normal" if searches else "none"
        )
        return [*audit.lines, *(line for line in found if line.id not in known)]

    def _add_occasions(self, trace: Trace, watches: list[Watch], requests: list[Request]) -> None:
        for watch in watches:
            self._adherence.watch(watch)
        self._tools.update(call.name for message in trace.messages for call in message.tool_calls)
        window = trace.window or self._window
        largest = max((request.tokens for request in requests), default=0)
        overflows = window is not None and largest > window * _FULLEST
        has_occasions = False
        for occasion in occasions_of(trace, watches):
            request = requests[bisect_right(requests, occasion.action.position, key=lambda one: one.position) - 1]
            if self._is_recent(request):
                fill = None if window is None or overflows else min(request.tokens / window, 1)
                self._adherence.add(self._runs["all"], occasion, fill, is_estimate=request.is_estimate)
                has_occasions = True
        if has_occasions:
            has_own = bool(self._window) and window != self._window
            self._runs.update(no_window=window is None, overflows=overflows, own_window=has_own)
            self._largest_overflow = max(self._largest_overflow, largest if overflows else 0)

    def _is_recent(self, request: Request) -> bool:
        since = self._settings.gate.since
        return since is None or request.time is None or request.time >= since.timestamp()


class SurvivalCounts:
    """Counts the live lines that are intact after one, two, three... compactions."""

    def __init__(self) -> None:
        self._by_run: dict[_Group, dict[int, list[tuple[int, int]]]] = defaultdict(partial(defaultdict, list))
        self.survived = self.carried = 0

    def add(self, audit: Audit, left_out: Container[int] = ()) -> None:
        """Count one audit. `left_out` holds the compactions that lie outside the period."""
        for index, (survived, carried) in survivals(audit).items():
            if index not in left_out:
                self.survived, self.carried = self.survived + survived, self.carried + carried
        kept: Counter[tuple[_Group, int]] = Counter()
        total: Counter[tuple[_Group, int]] = Counter()
        for line in audit.lines:
            # The agent may change its own mind, and an instruction file is reloaded: neither tells what a
            # compaction does to the user's words.
            groups: list[_Group] = [("origin", line.origin)]
            if line.origin in _THE_USERS:
                groups += [None, ("kind", line.kind), ("agent", audit.format), ("model", audit.model or "unknown")]
            for window, verdict in enumerate(line.verdicts, start=1):
                is_kept = effective_verdict(verdict) == "kept"
                if (is_kept or is_lost(verdict)) and verdict.compaction not in left_out:
                    for group in groups:
                        total[group, window] += 1
                        kept[group, window] += is_kept
        for (group, window), count in total.items():
            self._by_run[group][window].append((kept[group, window], count))

    def merge(self, later: SurvivalCounts) -> None:
        self.survived, self.carried = self.survived + later.survived, self.carried + later.carried
        for group, windows in later._by_run.items():
            for window, runs in windows.items():
                self._by_run[group][window] += runs

    def overall(self) -> list[Survival]:
        return self._curve(None)

    def groups(self) -> list[SurvivalGroup]:
        """Return a curve a group; within each grouping, the largest group is first."""
        groups = [
            SurvivalGroup(by=group[0], name=group[1], survival=self._curve(group)) for group in self._by_run if group
        ]
        return sorted(groups, key=lambda one: (_GROUPINGS.index(one.by), -one.survival[0].total, one.name))

    def _curve(self, group: _Group) -> list[Survival]:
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


def _runs(number: int) -> str:
    return "1 conversation" if number == 1 else f"{number:,} conversations"
