"""Which findings fit a loss. Past settings are not stored, so a fit is a possible cause and no proof."""

from __future__ import annotations

from collections.abc import Iterator

from compaction_audit.lint.hermes.config import HermesConfig
from compaction_audit.lint.hermes.history import History
from compaction_audit.result import Audit, Line


def first_loss(line: Line) -> int | None:
    """Its position among the line's verdicts."""
    return next((place for place, verdict in enumerate(line.verdicts) if verdict.is_loss), None)


def fitting_rules(config: HermesConfig, audit: Audit, line: Line, place: int) -> Iterator[str]:
    verdict = line.verdicts[place]
    compaction = next((each for each in audit.compactions if each.index == verdict.compaction), None)
    history = config.home.history or History()
    if compaction is None:
        return
    if compaction.defect == "fallback":
        yield from ("summary-failure-drops-middle", "fallback-summary")
    last_seen = [earlier.where for earlier in line.verdicts[:place] if earlier.verdict == "kept"][-1:]
    if last_seen == ["head"]:
        yield "opening-unprotected"
    cut = (each.text for each in history.cut_lines if (each.session, each.at) == (audit.session, line.at))
    if any(text in line.text or line.text in text for text in cut):
        yield "line-in-cut-message"
    recent = history.recent_rows.get((audit.session, compaction.index), [])
    if line.at in recent[::-1][: config["compression.protect_last_n"]]:
        yield from ("tail-capped", "target-ratio-unused")
    if compaction.trigger == "micro":
        yield "micro-compaction"
    elif line.kind == "task" and compaction.trigger != "manual":
        yield "fractional-threshold"
    fired, size = config.trigger, compaction.tokens_before
    if fired and size and fired.tokens <= size < fired.by_share:
        yield from ("cap-overrides-threshold", "small-summariser")
