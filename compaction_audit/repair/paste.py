"""`repair LOG`: the block to paste into one conversation."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace

from compaction_audit.errors import InputError
from compaction_audit.lines.probes import place
from compaction_audit.outcome import Outcome, Result
from compaction_audit.readers import hermes, read_traces
from compaction_audit.repair.block import Block, fit, render
from compaction_audit.repair.choose import live_quotes, lost_quotes, with_pins
from compaction_audit.runner import audit_trace
from compaction_audit.settings import Settings
from compaction_audit.survival import load_scorer
from compaction_audit.tokens import count_tokens
from compaction_audit.trace import Trace


@dataclass(frozen=True)
class Repair:
    block: Block
    needed: int
    """The budget that would hold every line."""
    trace: Trace
    result: Result
    """The conversation's audit."""


def repair(
    path: str, settings: Settings, pins: tuple[str, ...], *, budget: int, everything: bool, agent_decisions: bool
) -> Repair:
    """`budget` is in tokens. With `everything`, the lines that were kept go in too."""
    trace = _conversation(path, settings)
    settings = replace(settings, probes=with_pins(settings.probes, pins, trace))
    audit = audit_trace(trace, settings)
    decisions = agent_decisions or settings.gate.policy.agent_decisions
    if everything:
        scorer = load_scorer(settings.scorer)
        quotes = live_quotes(
            trace, scorer, settings.probes, only_probes=settings.only_probes, agent_decisions=decisions
        )
    else:
        quotes = lost_quotes(audit, trace, agent_decisions=decisions)
    placed = {number for number, probe in enumerate(settings.probes) if place(probe, trace) is not None}
    result = Result.of([Outcome([audit], placed=placed)], settings)
    needed = count_tokens(render(quotes, in_order_said=False))
    return Repair(fit(quotes, budget, count_tokens, in_order_said=False), needed, trace, result)


def _conversation(path: str, settings: Settings) -> Trace:
    """Of several, the compacted one that was active last."""
    if os.path.isdir(path) and not hermes.is_hermes(path):  # noqa: PTH112 (pathlib raises on a name that is too long)
        raise InputError("a block is for one conversation, and this is a folder", path=path, hint="name a log in it")
    traces = read_traces(path, session=settings.session, profile=settings.profile, source=settings.source)
    found = max(traces, key=lambda trace: _claim(trace, settings.session), default=None)
    if found is None:
        hint = "`audit-compaction PATH --format json` lists its conversations"
        raise InputError("no conversation here matches", path=path, hint=hint)
    return found


def _claim(trace: Trace, session: str | None) -> tuple[bool, bool, bool, float]:
    times = [message.time for message in trace.messages] + [compaction.time for compaction in trace.compactions]
    is_named = session in (trace.session, *trace.aliases)
    return is_named, bool(trace.compactions), trace.source != "subagent", max(filter(None, times), default=0)
