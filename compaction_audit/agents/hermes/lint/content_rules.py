"""Lint rules about what a Hermes compaction keeps, features of some versions, and sessions, memory and backups."""

from __future__ import annotations

from collections.abc import Iterator

from compaction_audit.agents.hermes.lint.config import HermesConfig
from compaction_audit.agents.hermes.lint.evidence import exports, has_full_backup, memory_size, quick_snapshots
from compaction_audit.agents.hermes.lint.schema import (
    COMPRESSION,
    LATER_SOURCE,
    RELEASED,
    TAIL_MESSAGES,
    TAIL_RATIOS,
    tail_ratio,
)
from compaction_audit.agents.shared.document import Remove, Set, dotted
from compaction_audit.agents.shared.findings import Hit, listing, rule
from compaction_audit.core.text_page import count

_RATIO = ("compression", "target_ratio")


_IN_PLACE = ("compression", "in_place")
_NEARLY_FULL = 0.9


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


@rule("target-ratio-unused", checked_against=LATER_SOURCE)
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


@rule("needs-later-version")
def needs_later_version(config: HermesConfig) -> Iterator[Hit]:
    """A key does not exist in this version of Hermes."""
    for name in () if config.version.is_later else config.document.children(("compression",)):
        key = ("compression", name)
        if name in RELEASED or name not in COMPRESSION or config.reading(key).value == COMPRESSION[name].default:
            continue
        yield Hit(
            "warning",
            key,
            f"Hermes {config.version.name} ({config.version.source}) does not have `{name}`, and ignores it silently.",
            "Upgrade Hermes, or remove the key. If you run a later build, give --agent-version.",
            (Remove(key),),
        )


@rule("micro-compaction", checked_against=LATER_SOURCE)
def micro_compaction(config: HermesConfig) -> Iterator[Hit]:
    """Micro-compaction breaks the prompt cache at each pass."""
    if config.other_engine or not config.later("micro_compact"):
        return
    key, turns = ("compression", "micro_compact"), config.later("micro_compact_every_n_turns")
    yield Hit(
        "warning" if turns <= 1 or config.later("prepare_ahead") else "info",
        key,
        f"`micro_compact` rewrites the context {'after every turn' if turns <= 1 else f'every {turns} turns'}, and "
        "each pass breaks the prompt cache. It also keeps `prepare_ahead` from running.",
        "Set it to false, or raise `micro_compact_every_n_turns` and do without `prepare_ahead`.",
        (Set(key, False),),
    )


@rule("prepared-counter-off", checked_against=LATER_SOURCE)
def prepared_counter_off(config: HermesConfig) -> Iterator[Hit]:
    """The prepared-compaction counter is not counting."""
    if config.other_engine or not config.version.is_later:
        return
    off = [key for key in ("compression.prepare_ahead", "telemetry.shared_metrics.enabled") if not config[key]]
    if off:
        names = " and ".join(f"`{key}`" for key in off)
        yield Hit(
            "info",
            tuple(off[0].split(".")),
            f"{names} {'are' if len(off) > 1 else 'is'} off, so the prepared-compaction counter stays empty. "
            "Nothing is lost by that.",
            f"To count, set {'both' if len(off) > 1 else 'it'} to true in one profile.",
        )


@rule("other-engine")
def other_engine(config: HermesConfig) -> Iterator[Hit]:
    """Something else than Hermes's compressor compacts."""
    if key := config.other_engine:
        yield Hit(
            "info",
            key,
            f"`{dotted(key)}` hands compaction to another engine, so the `compression` settings were not checked.",
            "Check that engine's own settings.",
        )


@rule("value-from-environment")
def value_from_environment(config: HermesConfig) -> Iterator[Hit]:
    """A setting comes from an environment variable, and cannot be checked."""
    for key in config.schema.settings:
        if config.reading(key).from_environment:
            yield Hit(
                "info",
                key,
                f"`{dotted(key)}` comes from Hermes's environment, which is not read here. This report assumes the "
                "default.",
                "Write the value in the file to have it checked.",
            )


@rule("session-rotation")
def session_rotation(config: HermesConfig) -> Iterator[Hit]:
    """Each compaction starts a new session."""
    if config.is_set("compression.in_place") and not config["compression.in_place"]:
        message = "Each compaction starts a child session with a new id, and whatever holds the old id loses track."
        yield Hit("warning", _IN_PLACE, message, "Set `in_place` to true.", (Set(_IN_PLACE, True),))


@rule("export-lacks-history")
def export_lacks_history(config: HermesConfig) -> Iterator[Hit]:
    """A session export holds none of the compacted history."""
    folder = config.target.folder
    if folder and config["compression.in_place"] and (found := exports(folder)):
        yield Hit(
            "info",
            _IN_PLACE,
            f"This home uses session exports ({listing(found)}). With `in_place: true` an export holds only the live "
            "messages: all that was compacted is missing, and `--delete-after-verified` destroys it.",
            "Keep state.db as the archive.",
        )


@rule("memory-near-limit")
def memory_near_limit(config: HermesConfig) -> Iterator[Hit]:
    """A memory file is nearly full."""
    folder = config.target.folder
    for name, setting in (("MEMORY.md", "memory_char_limit"), ("USER.md", "user_char_limit")):
        key, size = ("memory", setting), memory_size(folder, name) if folder else 0
        reading = config.reading(key)
        if not size or size < _NEARLY_FULL * reading.value or reading.misread or reading.from_environment:
            continue
        raised = (size * 3 // 2 // 100 + 1) * 100
        yield Hit(
            "warning",
            key,
            f"memories/{name} holds {size:,} of {reading.value:,} characters. A write that does not fit makes the "
            "model merge or remove entries, and Hermes keeps no copy.",
            f"Copy the file, and raise `{setting}` to {raised}.",
            (Set(key, raised),),
        )


@rule("only-quick-snapshots")
def only_quick_snapshots(config: HermesConfig) -> Iterator[Hit]:
    """Quick snapshots are the only backup that can be seen."""
    folder = config.target.folder
    if folder and (number := quick_snapshots(folder)) and not has_full_backup(folder):
        yield Hit(
            "info",
            ("state-snapshots",),
            f"This home has {count(number, 'quick snapshot')}, and no full backup in or beside it. A quick snapshot "
            "has no memory files, is restored without a check, and `hermes update` deletes all but one.",
            "Test one with `audit-compaction snapshot HOME`, and also run `hermes backup`.",
        )
