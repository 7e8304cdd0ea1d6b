"""Rules about what is stored: sessions, memory and backups."""

from __future__ import annotations

from collections.abc import Iterator

from compaction_audit.lint.editing import Set
from compaction_audit.lint.hermes.config import HermesConfig
from compaction_audit.lint.hermes.stored import exports, has_full_backup, memory_size, quick_snapshots
from compaction_audit.lint.rule import Hit, count, listing, rule

_IN_PLACE = ("compression", "in_place")
_NEARLY_FULL = 0.9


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
