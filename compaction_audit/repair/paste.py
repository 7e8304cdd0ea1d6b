"""`repair LOG`: the block to paste into one conversation."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from compaction_audit.core.masking import KnownSecrets
from compaction_audit.core.result import labelling_texts, mask_audit
from compaction_audit.core.tokens import count_tokens
from compaction_audit.core.trace import Trace
from compaction_audit.repair.block import Block, Quote, fit, render
from compaction_audit.repair.quotes import live_quotes, lost_quotes, with_pins
from compaction_audit.run.outcome import Outcome, Result
from compaction_audit.run.runner import read_one, unmasked_audit
from compaction_audit.run.settings import Settings


@dataclass(frozen=True)
class Repair:
    """A block to paste, and the conversation that it is for."""

    block: Block
    needed: int
    """The budget that would hold every line."""
    trace: Trace
    result: Result
    """The conversation's audit."""


def repair(
    path: str, settings: Settings, pins: tuple[str, ...], *, budget: int, everything: bool, agent_decisions: bool
) -> Repair:
    """Return the block of lost lines, within `budget` tokens. With `everything`, the lines that were kept go in too."""
    trace = read_one(path, settings)
    settings = replace(settings, probes=with_pins(settings.probes, pins, trace), to_the_end=True)
    audit = unmasked_audit(trace, settings)
    decisions = agent_decisions or settings.gate.policy.agent_decisions
    if everything:
        scorer = settings.scorer_for(trace)
        quotes = live_quotes(
            trace, scorer, settings.probes, only_probes=settings.only_probes, agent_decisions=decisions
        )
    else:
        quotes = lost_quotes(audit, trace, agent_decisions=decisions)
    secrets = KnownSecrets(labelling_texts(trace))
    quotes = [_masked(quote, secrets) for quote in quotes]
    outcome = Outcome([mask_audit(audit, trace)])
    outcome.note_probes(settings.probes, trace)
    result = Result.of([outcome], settings)
    needed = count_tokens(render(quotes, layout="paste"))
    return Repair(fit(quotes, budget, count_tokens, "paste"), needed, trace, result)


def _masked(quote: Quote, secrets: KnownSecrets) -> Quote:
    names = ("text", "exception", "question", "choice", "lead_in", "opening")
    texts: dict[str, Any] = {name: secrets.mask(text) for name in names if (text := getattr(quote, name))}
    return replace(quote, **texts, corrections=tuple(_masked(one, secrets) for one in quote.corrections))
