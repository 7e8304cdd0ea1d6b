"""What a hook delivers at one moment of one conversation."""

from __future__ import annotations

import html
from collections.abc import Sequence
from pathlib import Path

from compaction_audit.agents.shared.hooks import COMPACTED, HookOptions, Moment
from compaction_audit.core.trace import Trace
from compaction_audit.gate.policy import Policy, find_policy, load_policy
from compaction_audit.gate.probes import Probe, in_scope
from compaction_audit.repair.block import MOST_BYTES, Block, Quote, fit, rules_only, size_in_json, wording
from compaction_audit.repair.pins import Pin


def block_for(
    trace: Trace, options: HookOptions, pins: Sequence[Pin] = (), moment: Moment = "after", folder: object = None
) -> Block:
    """Return the pinned lines and the live ones. The policy in the agent's `folder` can opt in to its decisions."""
    pins = [pin for pin in pins if in_scope(Probe(**pin.probe), trace)]
    if moment == "turn":
        told = _delivered(trace)
        if not trace.compactions or COMPACTED in told:
            return rules_only((pin.text for pin in pins if pin.is_rule and _row(pin) not in told), "start")
        moment = "after"
    # Most prompts end above, and need no scorer.
    from compaction_audit.repair.quotes import live_quotes
    from compaction_audit.repair.worth import worth_its_room
    from compaction_audit.scoring.scorer import load_scorer

    # Among a store's conversations, a probe would otherwise apply only where it was said.
    probes = {pin.text: Probe(**pin.probe | {"session": trace.session}) for pin in pins}
    quotes = live_quotes(
        trace,
        load_scorer(options.scorer),
        list(probes.values()),
        only_probes=options.only_probes,
        agent_decisions=options.agent_decisions or _policy_in(folder).agent_decisions,
        is_wanted=worth_its_room(trace),
    )
    found = {quote.text: quote for quote in quotes if quote.author == "pinned"}
    pinned = [found.get(text) or Quote(text, "pinned", (0, 0)) for text in probes]
    return fit([*pinned, *(quote for quote in quotes if quote.author != "pinned")], MOST_BYTES, size_in_json, moment)


def _delivered(trace: Trace) -> str:
    """Return the blocks that have gone out since the last compaction."""
    last = trace.compactions[-1] if trace.compactions else None
    messages = trace.messages[last.position if last else 0 :]
    texts = [message.text for message in messages if message.origin == "reinjected"]
    texts += [text.text for text in (last.context if last else ()) if text.where == "reinjected"]
    return "\n".join([*texts, *map(html.unescape, texts)])  # Gemini CLI escapes a hook's text.


def _row(pin: Pin) -> str:
    return wording(Quote(pin.text, "pinned", (0, 0)))[1:]


def _policy_in(folder: object) -> Policy:
    path = find_policy(Path(folder)) if isinstance(folder, str) and folder else None
    return load_policy(path) if path else Policy()
