"""One profile's config.yaml as Hermes reads it, described in sentences, and the rules that may explain a loss."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self

from compaction_audit.agents.hermes.lint.evidence import History, Home, Model
from compaction_audit.agents.hermes.lint.schema import (
    COMPRESSION,
    LARGE_WINDOW,
    LATER,
    MINIMUM,
    RELEASED,
    SCHEMA,
    TAIL_MESSAGES,
    Policy,
    Trigger,
    Version,
    built_in_threshold,
    matching_key,
    parse_version,
    tail_ratio,
    trigger,
)
from compaction_audit.agents.shared import guess
from compaction_audit.agents.shared.config import Config
from compaction_audit.agents.shared.document import Document, Key
from compaction_audit.agents.shared.findings import Effective, ModelTrigger
from compaction_audit.core.result import Audit, Line
from compaction_audit.core.text_page import count

_COMMON_WINDOWS = (128_000, 200_000, 400_000, 1_000_000)


_WRONG_SECTIONS: tuple[Key, ...] = (
    (),
    ("auxiliary", "compression"),
    *((name, *rest) for name in ("agent", "context", "model") for rest in ((), ("compression",))),
)
_SQUEEZED = {guess.squeezed(name): name for name in COMPRESSION if name not in ("enabled", "max_attempts")}


class HermesConfig(Config):
    """One profile's config.yaml, together with the evidence in its home."""

    agent = "hermes"
    title = "Hermes"
    syntax = "yaml"
    schema = SCHEMA
    unreadable = "Hermes cannot read it, ignores all of it and runs on its defaults"
    bad_section = "Hermes does not use it"

    def with_document(self, document: Document) -> Self:
        config = super().with_document(document)
        config.home = self.home
        return config

    def notes(self) -> list[str]:
        return self.home.notes

    def is_from_environment(self, value: Any) -> bool:
        return isinstance(value, str) and re.search(r"\$\{[^}]+\}", value) is not None

    def intended_key(self, key: Key) -> Key | None:
        spelt_out = tuple(part for name in key for part in name.split("."))
        if spelt_out != key and spelt_out in SCHEMA.settings:
            return spelt_out
        name = _SQUEEZED.get(guess.squeezed(key[-1]))
        return ("compression", name) if name and key[:-1] in _WRONG_SECTIONS else None

    @cached_property
    def home(self) -> Home:
        return Home(self.target.folder, self.target.find_lines)

    @cached_property
    def version(self) -> Version:
        if self.target.agent_version is not None:
            return parse_version(self.target.agent_version)
        if self.home.has_later_columns is not None:
            return Version(self.home.has_later_columns, "from the database's columns")
        if any(name in COMPRESSION and name not in RELEASED for name in self.document.children(("compression",))):
            return Version(True, "from the config's keys")
        return Version(False, "assumed; --agent-version overrides it")

    def later(self, name: str) -> Any:
        """Return the value of a key that came after 0.19, or None on a version that ignores it."""
        return self[f"compression.{name}"] if self.version.is_later else None

    @property
    def other_engine(self) -> Key | None:
        """The key that hands compaction to something else than Hermes's compressor."""
        if self["context.engine"] not in (None, "", "compressor"):
            return ("context", "engine")
        on_codex = self._text("model", "openai_runtime") == "codex_app_server"
        return ("model", "openai_runtime") if on_codex and self.model.provider in ("openai", "openai-codex") else None

    @property
    def is_automatic(self) -> bool:
        """Whether Hermes's own compressor runs by itself."""
        return bool(self["compression.enabled"]) and self.other_engine is None

    @cached_property
    def model(self) -> Model:
        """The model that a new session gets."""
        name = self._text("model") or self._text("model", "default") or self._text("model", "model")
        name = name or self._text("model", "name")
        provider = self._text("model", "provider") or self._text("provider")
        base_url = self._text("model", "base_url") or self._text("base_url") or self._text("model", "api_base")
        used = next((model for model in self.home.models if model.name == name or not name), Model(name or ""))
        is_named = provider not in (None, "auto")
        return Model(used.name, provider if is_named else used.provider, base_url or used.base_url)

    @cached_property
    def models(self) -> list[Model]:
        """The configured model, then the others that the home has used."""
        others = [model for model in self.home.models if model.name != self.model.name]
        return [self.model, *others] if self.model.name else others

    @cached_property
    def window(self) -> tuple[int, str] | None:
        """The configured model's window, and where that comes from."""
        if self.target.window:
            return self.target.window, "--window"
        for written in (self["model.context_length"], self.document.value("context_length")):
            if type(written) is int and 0 < written < 10**15:
                return written, "model.context_length"
        return self._looked_up(self.model)

    def window_of(self, model: Model) -> int | None:
        found = self.window if model == self.model else self._looked_up(model)
        return found[0] if found else None

    @cached_property
    def summariser_window(self) -> int | None:
        written, name = self["auxiliary.compression.context_length"], self["auxiliary.compression.model"]
        if written and written > 0:
            return int(written)
        if not name or name == self.model.name:
            return None
        return self.window_of(Model(name, None, self._text("auxiliary", "compression", "base_url")))

    def threshold_key(self, model: Model) -> Key:
        """Return the key that gives a model its threshold."""
        name = matching_key(self.later("model_thresholds") or {}, model.name, model.provider)
        return ("compression", "threshold") if name is None else ("compression", "model_thresholds", name)

    def policy(self, model: Model) -> Policy:
        """Return the settings that a model's trigger depends on."""
        key = self.threshold_key(model)
        if len(key) > 2:
            threshold = self.later("model_thresholds")[key[2]]
        else:
            autoraise = self["compression.codex_gpt55_autoraise"]
            threshold = built_in_threshold(
                self["compression.threshold"], model.name, model.provider, autoraise=autoraise
            )
        return Policy(
            threshold,
            target_ratio=self["compression.target_ratio"],
            max_tokens=self["model.max_tokens"] if self.version.reads_max_tokens else None,
            is_later=self.version.is_later,
            cap=self.later("threshold_tokens"),
            is_lean=self.later("tail_mode") == "lean",
            summariser_window=self.summariser_window,
        )

    def trigger_of(self, model: Model) -> Trigger | None:
        window = self.window_of(model)
        return trigger(window, self.policy(model)) if window and self.is_automatic else None

    @cached_property
    def trigger(self) -> Trigger | None:
        return self.trigger_of(self.model)

    def effective(self) -> Effective:
        names = RELEASED | LATER if self.version.is_later else RELEASED
        keys: list[Key] = [("compression", name) for name in names]
        fired, triggers = self.trigger, [self.trigger_of(model) for model in self.models]
        return self.described(
            version=self.version.name,
            version_source=self.version.source,
            enabled=self["compression.enabled"],
            model=self.model.name or None,
            window=self.window[0] if self.window else None,
            window_source=self.window[1] if self.window else None,
            threshold=fired.share if fired else None,
            trigger_tokens=fired.tokens if fired else None,
            tail_token_budget=fired.tail_tokens if fired else None,
            max_summary_tokens=fired.summary_tokens if fired else None,
            models=[
                ModelTrigger(model=model.name, window=self.window_of(model), trigger_tokens=its and its.tokens)
                for model, its in zip(self.models, triggers, strict=True)
            ],
            settings=self.values([*keys, ("model", "max_tokens"), ("auxiliary", "compression", "model")]),
            behaviour=_describe(self),
        )

    def _text(self, *key: str) -> str | None:
        value = self.document.value(*key)
        return value if isinstance(value, str) and value else None

    def _looked_up(self, model: Model) -> tuple[int, str] | None:
        """Return a model's window and its source: the provider's entry in the config, else the home."""
        listed, named = self.document.value("custom_providers"), self.document.value("providers")
        providers = [
            *(listed if isinstance(listed, list) else ()),
            *(named.values() if isinstance(named, dict) else ()),
        ]
        for provider in providers:
            try:
                url = provider.get("base_url") or provider.get("url") or provider["api"]
                window = int(provider["models"][model.name]["context_length"])
                if 0 < window < 10**15 and (not model.base_url or url.rstrip("/") == model.base_url.rstrip("/")):
                    return window, "the provider's entry in the config"
            except (AttributeError, LookupError, TypeError, ValueError, OverflowError):
                continue
        return self.home.window_of(model)


def first_loss(line: Line) -> int | None:
    """Return the position of the first loss among the line's verdicts, or None."""
    return next((place for place, verdict in enumerate(line.verdicts) if verdict.is_loss), None)


def fitting_rules(config: HermesConfig, audit: Audit, line: Line, place: int) -> Iterator[str]:
    """Yield the names of the rules that may explain the loss in the verdict at `place`.

    Past settings are not stored, so each is a possible cause and no proof.
    """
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


def describe_trigger(config: HermesConfig) -> str:
    """Return the words that complete "Hermes compacts ..."."""
    if fired := config.trigger:
        return f"at {fired.tokens:,} tokens, {fired.tokens / fired.window:.0%} of the {fired.window:,}-token window"
    policy = config.policy(config.model)
    cases = [f"{trigger(window, policy).tokens:,} on {_abbreviate(window)}" for window in _COMMON_WINDOWS]
    cases[0] = cases[0].replace(" on ", " tokens on a window of ")
    return f"at {', '.join(cases[:-1])} and {cases[-1]}"


def explain_trigger(config: HermesConfig, fired: Trigger) -> str:
    """Return the steps from the configured threshold to the trigger, as sentences."""
    asked, steps = config.policy(config.model).threshold, []
    if len(key := config.threshold_key(config.model)) > 2:
        steps.append(f"`model_thresholds` gives this model {asked:g}, through `{key[2]}`.")
    elif asked != config["compression.threshold"]:
        steps.append(f"Hermes has its own threshold of {asked:g} for this model.")
    if fired.share != asked:
        steps.append(f"Under a {_abbreviate(LARGE_WINDOW)} window it raises {asked:g} to {fired.share:g}.")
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


def _describe(config: HermesConfig) -> list[str]:
    """Return what the config does, in plain sentences."""
    if config.other_engine:
        return ["Compaction is left to another engine, so the `compression` settings do not say what happens."]
    failure = (
        "If the summary call fails, nothing is dropped and Hermes tries again."
        if config["compression.abort_on_summary_failure"]
        else "If the summary call fails, the middle is dropped without a summary."
    )
    return [_describe_timing(config), _describe_kept(config), _describe_summary(config), failure]


def _describe_timing(config: HermesConfig) -> str:
    if not config.is_automatic:
        return "Hermes compacts only when you type /compress."
    if config.window is None:
        return f"The model's window is not known (give --window). Hermes compacts {describe_trigger(config)}."
    model = f"With {config.model.name}, " if config.model.name else ""
    return f"{model}Hermes compacts {describe_trigger(config)} (from {config.window[1]})."


def _describe_kept(config: HermesConfig) -> str:
    policy, first = config.policy(config.model), max(0, config["compression.protect_first_n"])
    messages = max(TAIL_MESSAGES[0], min(config["compression.protect_last_n"], TAIL_MESSAGES[1]))
    if config.trigger:
        size = f"about {config.trigger.tail_tokens:,} tokens"
    else:
        size = "10,000 to 25,000 tokens" if policy.is_lean else f"{tail_ratio(policy):.0%} of the trigger"
    head = f" The first compaction also keeps the opening {count(first, 'message')}; later ones do not."
    return f"It keeps the newest messages word for word: {size}, and at least {messages} messages.{head * bool(first)}"


def _describe_summary(config: HermesConfig) -> str:
    size = f" of at most {config.trigger.summary_tokens:,} tokens" if config.trigger else ""
    return (
        f"The rest becomes one summary{size}, written by {config['auxiliary.compression.model'] or 'the main model'}."
    )


def _abbreviate(window: int) -> str:
    return f"{window // 1_000_000}M" if window >= 1_000_000 else f"{window // 1000}K"
