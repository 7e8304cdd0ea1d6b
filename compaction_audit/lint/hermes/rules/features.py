"""Rules about features that only some versions have, or that take over from the compressor."""

from __future__ import annotations

from collections.abc import Iterator

from compaction_audit.lint.document import dotted
from compaction_audit.lint.editing import Remove, Set
from compaction_audit.lint.hermes.config import HermesConfig
from compaction_audit.lint.hermes.schema import COMPRESSION, RELEASED
from compaction_audit.lint.rule import Hit, rule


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


@rule("micro-compaction")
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


@rule("prepared-counter-off")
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
