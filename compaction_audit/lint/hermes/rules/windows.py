"""Rules about the windows of the model and of its summariser."""

from __future__ import annotations

from collections.abc import Iterator

from compaction_audit.lint.editing import Edit, Remove, Set
from compaction_audit.lint.hermes.config import HermesConfig
from compaction_audit.lint.hermes.trigger import MINIMUM
from compaction_audit.lint.rule import Hit, rule

_SUMMARISER = ("auxiliary", "compression")
_LENGTH = (*_SUMMARISER, "context_length")
_CROWDED = 0.9
_REPLY_TOKENS = 8192


@rule("window-too-small")
def window_too_small(config: HermesConfig) -> Iterator[Hit]:
    """Hermes refuses a model with a window under 64,000 tokens."""
    if config.window and config.window[0] < MINIMUM:
        yield Hit(
            "error",
            ("model", "context_length"),
            f"The window is {config.window[0]:,} tokens. Hermes does not start with less than {MINIMUM:,}.",
            "Use a model with a larger window, or correct `model.context_length` if the real one is larger.",
        )


@rule("no-headroom")
def no_headroom(config: HermesConfig) -> Iterator[Hit]:
    """The minimum trigger of 64,000 tokens lies at the very edge of the window."""
    fired = config.trigger
    if not fired or fired.cause != "minimum" or fired.tokens / fired.usable < _CROWDED:
        return
    key, reply = ("model", "max_tokens"), max(fired.window - MINIMUM, _REPLY_TOKENS)
    name = config.document.value("model")
    edit = Set(key[:1], {"default": name, "max_tokens": reply}) if isinstance(name, str) else Set(key, reply)
    yield Hit(
        "warning",
        key,
        f"Hermes's minimum trigger of {MINIMUM:,} is {fired.tokens / fired.usable:.0%} of the {fired.usable:,} tokens "
        "that a prompt may use. One long tool result can overflow the window before compaction fires.",
        f"Set `model.max_tokens` to {reply}, which makes it fire at 85% of the rest, or upgrade.",
        (edit,),
    )


@rule("small-summariser")
def small_summariser(config: HermesConfig) -> Iterator[Hit]:
    """The summariser's window is smaller than the trigger."""
    window, fired = config.summariser_window, config.trigger
    if not window or not config.is_automatic:
        return
    if window < MINIMUM:
        consequence = f"Hermes refuses one with less than {MINIMUM:,}, so compaction fails"
    elif fired and fired.cause == "summariser":
        consequence = f"Hermes lowers the trigger from {fired.before_summariser:,} to that, and compacts more often"
    else:
        return
    edits: tuple[Edit, ...]
    if config["auxiliary.compression.model"] in ("", config.model.name):
        fix, edits = "The summariser is the main model: remove this `context_length`.", (Remove(_LENGTH),)
    else:
        fix = "Name a summariser with a larger window, or remove this one, so that the main model summarises."
        keys = [(*_SUMMARISER, name) for name in ("provider", "model", "base_url", "context_length")]
        edits = tuple(Remove(key) for key in keys if config.document.value(*key))
    yield Hit(
        "error" if window < MINIMUM else "warning",
        _LENGTH if config.document.get(_LENGTH) else (*_SUMMARISER, "model"),
        f"The summariser's window is {window:,} tokens. {consequence}.",
        fix,
        edits,
    )
