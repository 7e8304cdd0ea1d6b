"""Find the pins, checks and policy keys that matched nothing: a gate that checked nothing must not look sound."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from compaction_audit.checks.calls import may_be_shell
from compaction_audit.core.masking import is_masked_form, mask_secrets
from compaction_audit.core.result import Audit, split_losses
from compaction_audit.gate.floor import Gate
from compaction_audit.gate.policy import Waiver
from compaction_audit.gate.probes import Probe
from compaction_audit.run.settings import Settings

_MOST_TOOLS_NAMED = 6


@dataclass(frozen=True)
class Unmatched:
    """Something that the user set, and that had no effect on this run."""

    kind: Literal["pin", "check", "waiver", "baseline", "policy"]
    message: str
    blocks_pass: bool = False
    """The run has no score because of it."""


def find_unmatched(
    audits: Sequence[Audit], settings: Settings, placed: Collection[int], tools: Mapping[int, Collection[str]]
) -> list[Unmatched]:
    """Return what matched nothing. `placed` and `tools` are those of `Outcome`, over the whole run."""
    gate = settings.gate
    compacted = [audit for audit in audits if audit.compactions]
    is_periodic = gate.since is not None or gate.seen is not None
    # With nothing to judge in the period, a scheduled run has missed nothing.
    can_block = bool(compacted) or not is_periodic
    needs_each = can_block and gate.policy.require_all_pins
    pins = settings.pins
    placed = [number for number in placed if number < len(pins)]
    found = [Unmatched("pin", message) for message in settings.rule_warnings]
    for number, probe in enumerate(pins):
        if number not in placed:
            found.append(Unmatched("pin", _unused(probe), needs_each or (can_block and not placed)))
        elif message := _unseen_tool(probe, tools.get(number, ())):
            found.append(Unmatched("check", message, needs_each))
    if compacted:
        if not is_periodic:
            found += _waiting([settings.probes[number] for number in sorted(placed)], compacted)
        found += _idle_in_gate(gate, compacted)
    return sorted(found, key=lambda one: not one.blocks_pass)


def _unused(probe: Probe) -> str:
    scope = ", ".join(f"{key}: {value}" for key, value in probe.scopes)
    why = scope or "none has these words; to hold it all the same, give it a scope in a probe file"
    return f"this pinned line applies to no conversation: {_quoted(probe.text)} ({why})"


def _unseen_tool(probe: Probe, called: Collection[str]) -> str | None:
    if not probe.check or probe.check.tool is None or any(map(probe.check.watches, called, map(may_be_shell, called))):
        return None
    names = ", ".join(sorted(called)[:_MOST_TOOLS_NAMED]) + (", ..." if len(called) > _MOST_TOOLS_NAMED else "")
    seen = f"the agent called {names}" if called else "the agent called no tool"
    return f"no call matches `tool: {probe.check.tool}` in the check of {_quoted(probe.text)} ({seen})"


def _waiting(probes: Sequence[Probe], audits: Sequence[Audit]) -> Iterator[Unmatched]:
    """Yield the pins that apply, but only after the last compaction or in conversations without one."""
    judged = {line.text for audit in audits for line in audit.lines if line.pinned and line.verdicts}
    for probe in probes:
        if probe.text not in judged and not any(is_masked_form(text, probe.text) for text in judged):
            yield Unmatched("pin", f"this pinned line has met no compaction yet: {_quoted(probe.text)}")


def _idle_in_gate(gate: Gate, audits: Sequence[Audit]) -> Iterator[Unmatched]:
    policy = gate.policy
    for waiver in policy.waive:
        if not any(_waives_in(waiver, audit) for audit in audits):
            yield Unmatched("waiver", f"the waiver of {waiver.id or _quoted(waiver.text or '')} matches no line here")
    if gate.baseline.losses and not any(_knows_a_loss_in(gate, audit) for audit in audits):
        yield Unmatched("baseline", "the baseline holds no loss of these conversations")
    lines = [line for audit in audits for line in audit.lines if line.verdicts]
    if not policy.pinned_only and any(line.origin != "agent" for line in lines) and not any(map(gate.counts, lines)):
        yield Unmatched("policy", "the policy's `kinds` matches no line, so no loss can fail the floor")
    if not policy.verdicts and not policy.min_survival:
        yield Unmatched("policy", "the policy's `verdicts` is empty, so no loss can fail the floor")


def _waives_in(waiver: Waiver, audit: Audit) -> bool:
    compactions = {
        verdict.compaction
        for line in audit.lines
        if waiver.names(audit.session, line.text, line.id)
        for verdict in line.verdicts
    }
    compactions |= {order.compaction for order in audit.invented if waiver.names(audit.session, order.text)}
    return bool(compactions) if waiver.compaction is None else waiver.compaction in compactions


def _knows_a_loss_in(gate: Gate, audit: Audit) -> bool:
    return any(
        gate.baseline.accepts(audit.session, line, loss) for line in audit.lines for loss in split_losses(line)
    ) or any(gate.baseline.accepts_order(audit.session, order) for order in audit.invented)


def _quoted(text: str) -> str:
    return f'"{mask_secrets(text)}"'
