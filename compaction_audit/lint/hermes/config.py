"""The adapter for Hermes Agent: one profile's config.yaml, with what its home shows."""

from __future__ import annotations

import re
from functools import cached_property
from typing import Any, Self

from compaction_audit.lint import guess
from compaction_audit.lint.config import Config
from compaction_audit.lint.document import Document, Key
from compaction_audit.lint.findings import Effective, ModelTrigger
from compaction_audit.lint.hermes.behaviour import describe
from compaction_audit.lint.hermes.home import Home, Model
from compaction_audit.lint.hermes.schema import COMPRESSION, LATER, RELEASED, SCHEMA
from compaction_audit.lint.hermes.trigger import Policy, Trigger, built_in_threshold, matching_key, trigger
from compaction_audit.lint.hermes.version import Version, parse_version

_WRONG_SECTIONS: tuple[Key, ...] = (
    (),
    ("auxiliary", "compression"),
    *((name, *rest) for name in ("agent", "context", "model") for rest in ((), ("compression",))),
)
_SQUEEZED = {guess.squeezed(name): name for name in COMPRESSION if name not in ("enabled", "max_attempts")}


class HermesConfig(Config):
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
        return Home(self.target.folder)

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
        """A later key's value, or None on a version that ignores it."""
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
        """Hermes's own compressor fires by itself."""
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
        """The key that gives a model its threshold."""
        name = matching_key(self.later("model_thresholds") or {}, model.name, model.provider)
        return ("compression", "threshold") if name is None else ("compression", "model_thresholds", name)

    def policy(self, model: Model) -> Policy:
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
            max_tokens=self["model.max_tokens"],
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
            behaviour=describe(self),
        )

    def _text(self, *key: str) -> str | None:
        value = self.document.value(*key)
        return value if isinstance(value, str) and value else None

    def _looked_up(self, model: Model) -> tuple[int, str] | None:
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
