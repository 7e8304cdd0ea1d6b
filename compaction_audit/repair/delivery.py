"""The block that a hook delivers, the same for every agent."""

from __future__ import annotations

import json
from pathlib import Path

from compaction_audit.errors import InputError
from compaction_audit.policy import Policy, find_policy, load_policy
from compaction_audit.repair.block import Block, fit
from compaction_audit.repair.choose import live_quotes, with_pins
from compaction_audit.repair.options import HookOptions
from compaction_audit.settings import make_settings
from compaction_audit.survival import load_scorer
from compaction_audit.trace import Trace

MOST_BYTES = 9_900
"""Claude Code and Hermes cut a hook's text at 10,000 characters, Codex at 2,500 tokens of four bytes."""


def block_for(trace: Trace, options: HookOptions, folder: object) -> Block:
    """`folder` is where the agent works. The policy there can opt in to the agent's decisions."""
    settings = make_settings(probes=options.probes, pins=options.pins, policy=Policy())
    quotes = live_quotes(
        trace,
        load_scorer(options.scorer),
        with_pins(settings.probes, options.pins, trace),
        only_probes=options.only_probes,
        agent_decisions=options.agent_decisions or _policy_in(folder).agent_decisions,
    )
    return fit(quotes, MOST_BYTES, _size_in_json, in_order_said=True)


def note_on(block: Block, trace: Trace) -> str:
    outcome = f"lines put back: {len(block.quotes):,}" if block.text else "no block: no live line"
    left_out = f", left out for lack of room: {len(block.left_out):,}" if block.left_out else ""
    return f"session {trace.session}: {outcome}{left_out}"


def required(event: dict[str, object], key: str) -> str:
    value = event.get(key)
    if not isinstance(value, str) or not value:
        raise InputError(f"the event has no `{key}`")
    return value


def _policy_in(folder: object) -> Policy:
    path = find_policy(Path(folder)) if isinstance(folder, str) and folder else None
    return load_policy(path) if path else Policy()


def _size_in_json(text: str) -> int:
    return len(json.dumps(text, ensure_ascii=False).encode()) - len('""')
