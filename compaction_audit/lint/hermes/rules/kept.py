"""Rules about what a compaction keeps word for word, and what the summariser gets to see."""

from __future__ import annotations

from collections.abc import Iterator

from compaction_audit.lint.editing import Remove, Set
from compaction_audit.lint.hermes.config import HermesConfig
from compaction_audit.lint.hermes.trigger import TAIL_MESSAGES, TAIL_RATIOS, tail_ratio
from compaction_audit.lint.rule import Hit, count, listing, rule

_RATIO = ("compression", "target_ratio")


@rule("opening-unprotected")
def opening_unprotected(config: HermesConfig) -> Iterator[Hit]:
    """The opening request is protected at the first compaction only."""
    history = config.home.history
    if config.other_engine or config["compression.protect_first_n"] <= 0:
        return
    fate = (
        "they go to the summariser like any other"
        if config.version.is_later
        else "Hermes 0.19 drops them without showing them to the summariser"
    )
    message = f"`protect_first_n` keeps the opening messages at the first compaction only. At the second, {fate}."
    if history:
        message += f" {count(history.compacted_twice, 'conversation')} in this home got that far."
    if config.home.has_cron:
        fix = "Put standing rules in SOUL.md, not in memory: this home has cron runs, which load only SOUL.md."
    else:
        fix = "Put standing rules in memory or SOUL.md. Cron runs load no memory, but do load SOUL.md."
    if not config.version.is_later:
        fix += " Or upgrade, or set it to 0, so that the first compaction summarises the opening."
    yield Hit("info", ("compression", "protect_first_n"), message, fix)


@rule("tail-capped")
def tail_capped(config: HermesConfig) -> Iterator[Hit]:
    """`protect_last_n` guarantees no more than 8 messages."""
    asked, most = config["compression.protect_last_n"], TAIL_MESSAGES[1]
    if config.other_engine or not config.is_set("compression.protect_last_n") or asked <= most:
        return
    lever = "`min_tail_user_messages`" if config.version.is_later else "`target_ratio`, the tail's share of the trigger"
    yield Hit(
        "info",
        ("compression", "protect_last_n"),
        f"`protect_last_n: {asked}` guarantees only {most} messages, tool results included. The full number only "
        "keeps tool results from being shortened.",
        f"To keep more, raise {lever}.",
    )


@rule("target-ratio-unused")
def target_ratio_unused(config: HermesConfig) -> Iterator[Hit]:
    """In lean tail mode, `target_ratio` does not size the tail."""
    if config.other_engine or config.later("tail_mode") != "lean" or not config.is_set("compression.target_ratio"):
        return
    value = config["compression.target_ratio"]
    yield Hit(
        "info" if value == config.schema.settings[_RATIO].default else "warning",
        _RATIO,
        f"`target_ratio: {value:g}` does not size the tail: with `tail_mode: lean`, the default since August 2026, "
        "the tail is 2.5% of the window, within 10,000 to 25,000 tokens.",
        "Remove it, or set `tail_mode: legacy`.",
        (Remove(_RATIO),),
    )


@rule("target-ratio-clamped")
def target_ratio_clamped(config: HermesConfig) -> Iterator[Hit]:
    """`target_ratio` is outside 0.10 to 0.80."""
    value = config["compression.target_ratio"]
    if (
        config.other_engine
        or not config.is_set("compression.target_ratio")
        or TAIL_RATIOS[0] <= value <= TAIL_RATIOS[1]
    ):
        return
    used = tail_ratio(config.policy(config.model))
    meant = value / 100 if 10 <= value <= 80 else used
    yield Hit(
        "warning",
        _RATIO,
        f"`target_ratio: {value:g}` is outside 0.1 to 0.8, and Hermes silently uses {used:g}.",
        f"Write {meant:g}, or another value in that range.",
        (Set(_RATIO, meant),),
    )


@rule("line-in-cut-message")
def line_in_cut_message(config: HermesConfig) -> Iterator[Hit]:
    """A load-bearing line stood in the part of a long message that the summariser never sees."""
    cut = config.home.history.cut_lines if config.home.history else []
    if not cut:
        return
    places = listing(list(dict.fromkeys(f"session {line.session}, row {line.at}" for line in cut)))
    yield Hit(
        "info",
        ("auxiliary", "compression"),
        f"{count(len(cut), 'load-bearing line')} stood in the middle of a message over 6,000 characters ({places}). "
        "The summariser gets only the first 4,000 and the last 1,500 characters of such a message.",
        "Send rules as a message of their own, apart from what you paste.",
    )
