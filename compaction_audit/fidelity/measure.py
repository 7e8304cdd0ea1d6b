"""Gather the figures over many conversations, holding one at a time."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from typing import Unpack

from compaction_audit.assess import find_lines
from compaction_audit.checks import Watch, may_hold_ban, occasions_of, watches_of
from compaction_audit.errors import InputError
from compaction_audit.fidelity.adherence import AdherenceCounts
from compaction_audit.fidelity.budget import BudgetCounts
from compaction_audit.fidelity.model import Adherence, Fidelity
from compaction_audit.fidelity.prompts import Request, requests_of
from compaction_audit.fidelity.survival import SurvivalCounts
from compaction_audit.files import StrPath
from compaction_audit.outcome import Outcome, Result
from compaction_audit.progress import Progress
from compaction_audit.result import Audit, Line
from compaction_audit.runner import gather, list_logs, stream_log
from compaction_audit.settings import Options, Settings, make_settings
from compaction_audit.survival import load_scorer
from compaction_audit.trace import Trace

SMALLEST_WINDOW = 1000

# Codex states 95% of its window, and a prompt may pass that.
_FULLEST = 1.06
_MOST_TOOLS_NAMED = 8


def measure(*paths: StrPath, window: int | None = None, **options: Unpack[Options]) -> Fidelity:
    """The figures for logs, folders of logs or Hermes homes. The options are those of `audit`.

    `window` is the model's context size in tokens, for the logs that do not state it. An input that cannot be read is
    named in `notices`; when none can, its AuditError is raised.
    """
    fidelity, result = measure_logs(paths, make_settings(**options), window)
    if result.failures and not (result.audits or result.left_out):
        raise min(result.failures, key=lambda failure: failure.status).as_error()
    fidelity.notices += [str(failure.as_error()) for failure in result.failures]
    return fidelity


def measure_logs(paths: Sequence[StrPath], settings: Settings, window: int | None) -> tuple[Fidelity, Result]:
    collector = Collector(settings, window)
    logs, failures = list_logs(paths)
    outcomes = [Outcome() for _ in logs]
    progress = Progress(len(logs))
    try:
        for log, outcome in zip(logs, outcomes, strict=True):
            for trace, audit in stream_log(log, settings, outcome, progress):
                collector.add(trace, audit)
                outcome.audits.append(audit)
    finally:
        progress.clear()
    return collector.result(), gather(logs, outcomes, failures, settings)


class Collector:
    """Takes each conversation with the audit that `settings` gave it."""

    def __init__(self, settings: Settings, window: int | None = None) -> None:
        if window is not None and window < SMALLEST_WINDOW:
            raise InputError(f"a window of {window} tokens is too small", hint="give it in tokens, such as 200000")
        self._settings, self._window = settings, window
        self._scorer = load_scorer(settings.scorer)
        self._survival, self._adherence, self._budget = SurvivalCounts(), AdherenceCounts(), BudgetCounts()
        self._signature: str | None = None
        self._runs: Counter[str] = Counter()
        self._largest_overflow = 0
        self._tools: Counter[str] = Counter()

    def add(self, trace: Trace, audit: Audit) -> None:
        self._runs.update(all=1, compacted=bool(trace.compactions))
        self._signature = audit.signature
        self._survival.add(audit, self._settings.gate.old(audit))
        requests = requests_of(trace)
        self._budget.add([request for request in requests if self._is_recent(request)])
        if watches := watches_of(trace, self._lines_of(trace, audit), self._settings.probes):
            self._add_occasions(trace, watches, requests)

    def result(self) -> Fidelity:
        adherence = self._adherence.result()
        return Fidelity(
            runs=self._runs["all"],
            compacted_runs=self._runs["compacted"],
            signature=self._signature,
            survival=self._survival.overall(),
            survival_by=self._survival.groups(),
            adherence=adherence,
            budget=self._budget.result(),
            notices=self._notices(adherence),
        )

    def _lines_of(self, trace: Trace, audit: Audit) -> list[Line]:
        """An audit holds only the lines that met a compaction. The others can be obeyed too."""
        settings = self._settings
        if trace.compactions and settings.only_probes:
            return audit.lines
        latest = trace.messages[trace.compactions[-1].position if trace.compactions else 0 :]
        said = (message.text for message in latest if message.origin in ("user", "instructions"))
        searches = not settings.only_probes and any(map(may_hold_ban, said))
        if not searches and (trace.compactions or not settings.probes):
            return audit.lines
        known = {line.id for line in audit.lines}
        found = find_lines(trace, self._scorer, probes=settings.probes, only_probes=not searches)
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


def _runs(number: int) -> str:
    return "1 run" if number == 1 else f"{number:,} runs"
