"""Rules about `model_thresholds`."""

from __future__ import annotations

from collections.abc import Iterator

from compaction_audit.lint.editing import Remove, Rename
from compaction_audit.lint.hermes.config import HermesConfig
from compaction_audit.lint.hermes.home import Model
from compaction_audit.lint.hermes.trigger import matches
from compaction_audit.lint.rule import Hit, listing, rule

_KEY = ("compression", "model_thresholds")
_MOST_MODELS = 20


@rule("empty-model-thresholds")
def empty_model_thresholds(config: HermesConfig) -> Iterator[Hit]:
    """One threshold serves every model."""
    if not config.is_automatic or config["compression.model_thresholds"]:
        return
    state = "is empty" if config.document.get(_KEY) else "is not set"
    message = f"`model_thresholds` {state}: one number serves every model, in every profile that has these settings."
    if config.models:
        label = "Models used in this home" if config.home.models else "Configured model"
        message += f" {label}: {listing([_described(config, model) for model in config.models], _MOST_MODELS)}."
    if config.version.is_later:
        fix = "If a model needs its own, add a part of its name with a share: `model_thresholds: {sonnet: 0.8}`."
    else:
        fix = "Hermes 0.19 ignores this key. Give a model that needs its own threshold its own profile, or upgrade."
    yield Hit("info", _KEY, message, fix)


@rule("unmatched-model-threshold")
def unmatched_model_threshold(config: HermesConfig) -> Iterator[Hit]:
    """A key of `model_thresholds` matches no model."""
    thresholds = config.later("model_thresholds") or {}
    for name in thresholds if config.models else ():
        if any(matches(name, model.name, model.provider) for model in config.models):
            continue
        key = (*_KEY, name)
        message = f"`{name}` matches no model that is configured or has been used here, so it has no effect."
        model = next((model for model in config.models if name and name.lower() in model.name.lower()), None)
        if model is None:
            known = listing([model.name for model in config.models], _MOST_MODELS)
            yield Hit("info", key, message, f"Use a part of a model's name ({known}), or keep it for a later one.")
            continue
        start = model.name.lower().index(name.lower())
        meant, why = model.name[start : start + len(name)], "Keys are case-sensitive."
        if ":" in meant:
            meant = f"{model.provider}:{meant}" if model.provider else max(meant.split(":"), key=len)
            why = "Hermes reads what stands before a colon as a provider."
        edit = Remove(key) if meant in thresholds else Rename(key, meant)
        yield Hit("warning", key, f"{message} {why}", f"Write `{meant}`.", (edit,))


def _described(config: HermesConfig, model: Model) -> str:
    fired = config.trigger_of(model)
    return f"{model.name} ({f'compacts at {fired.tokens:,} of {fired.window:,}' if fired else 'window not known'})"
