"""What a Hermes config does, in plain sentences."""

from __future__ import annotations

from typing import TYPE_CHECKING

from compaction_audit.lint.hermes.trigger import LARGE_WINDOW, MINIMUM, TAIL_MESSAGES, Trigger, tail_ratio, trigger
from compaction_audit.lint.rule import count

if TYPE_CHECKING:
    from compaction_audit.lint.hermes.config import HermesConfig

COMMON_WINDOWS = (128_000, 200_000, 400_000, 1_000_000)


def describe(config: HermesConfig) -> list[str]:
    if config.other_engine:
        return ["Compaction is left to another engine, so the `compression` settings do not say what happens."]
    failure = (
        "If the summary call fails, nothing is dropped and Hermes tries again."
        if config["compression.abort_on_summary_failure"]
        else "If the summary call fails, the middle is dropped without a summary."
    )
    return [_when(config), _kept(config), _summary(config), failure]


def when_it_fires(config: HermesConfig) -> str:
    """Completes "Hermes compacts ..."."""
    if fired := config.trigger:
        return f"at {fired.tokens:,} tokens, {fired.tokens / fired.window:.0%} of the {fired.window:,}-token window"
    policy = config.policy(config.model)
    cases = [f"{trigger(window, policy).tokens:,} on {_short(window)}" for window in COMMON_WINDOWS]
    cases[0] = cases[0].replace(" on ", " tokens on a window of ")
    return f"at {', '.join(cases[:-1])} and {cases[-1]}"


def why_there(config: HermesConfig, fired: Trigger) -> str:
    """The steps from the configured threshold to the trigger."""
    asked, steps = config.policy(config.model).threshold, []
    if len(key := config.threshold_key(config.model)) > 2:
        steps.append(f"`model_thresholds` gives this model {asked:g}, through `{key[2]}`.")
    elif asked != config["compression.threshold"]:
        steps.append(f"Hermes has its own threshold of {asked:g} for this model.")
    if fired.share != asked:
        steps.append(f"Under a {_short(LARGE_WINDOW)} window it raises {asked:g} to {fired.share:g}.")
    if fired.usable != fired.window:
        steps.append(f"`max_tokens` reserves {fired.window - fired.usable:,} for the reply, leaving {fired.usable:,}.")
    below = f"{fired.share:g} of {fired.usable:,} is below its minimum trigger of {MINIMUM:,}"
    if fired.cause == "minimum":
        steps.append(f"{below}, which applies instead.")
    elif fired.cause == "fallback":
        reason = "That leaves no room" if fired.share >= 1 else f"{below}, and that minimum does not fit"
        steps.append(f"{reason}, so it takes 85% of {fired.usable:,}.")
    elif fired.cause == "cap":
        steps.append("`threshold_tokens` is lower than the share, and wins.")
    elif fired.cause == "summariser":
        steps.append(f"The summariser's window is smaller than {fired.before_summariser:,}, and wins.")
    return " ".join(steps)


def _when(config: HermesConfig) -> str:
    if not config.is_automatic:
        return "Hermes compacts only when you type /compress."
    if config.window is None:
        return f"The model's window is not known (give --window). Hermes compacts {when_it_fires(config)}."
    model = f"With {config.model.name}, " if config.model.name else ""
    return f"{model}Hermes compacts {when_it_fires(config)} (from {config.window[1]})."


def _kept(config: HermesConfig) -> str:
    policy, first = config.policy(config.model), max(0, config["compression.protect_first_n"])
    messages = max(TAIL_MESSAGES[0], min(config["compression.protect_last_n"], TAIL_MESSAGES[1]))
    if config.trigger:
        size = f"about {config.trigger.tail_tokens:,} tokens"
    else:
        size = "10,000 to 25,000 tokens" if policy.is_lean else f"{tail_ratio(policy):.0%} of the trigger"
    head = f" The first compaction also keeps the opening {count(first, 'message')}; later ones do not."
    return f"It keeps the newest messages word for word: {size}, and at least {messages} messages.{head * bool(first)}"


def _summary(config: HermesConfig) -> str:
    size = f" of at most {config.trigger.summary_tokens:,} tokens" if config.trigger else ""
    return (
        f"The rest becomes one summary{size}, written by {config['auxiliary.compression.model'] or 'the main model'}."
    )


def _short(window: int) -> str:
    return f"{window // 1_000_000}M" if window >= 1_000_000 else f"{window // 1000}K"
