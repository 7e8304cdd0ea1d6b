"""The variants of a rehearsal: each summariser with each prompt and each Hermes config."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from compaction_audit.agents.hermes.compressor import Compressor
from compaction_audit.agents.hermes.lint.config import HermesConfig
from compaction_audit.agents.hermes.lint.schema import trigger
from compaction_audit.core.asking.store import FILES
from compaction_audit.core.errors import InputError
from compaction_audit.core.files import StrPath, read_text
from compaction_audit.core.text_page import clean
from compaction_audit.core.trace import Trace
from compaction_audit.lint.run import open_configs
from compaction_audit.rehearsal.replay import PROMPT, Replay
from compaction_audit.run.ask import Asking, AskOptions, is_who, make_asking


@dataclass(frozen=True)
class Plan:
    """One variant, before it has run."""

    name: str
    asking: Asking
    prompt: str
    config: HermesConfig | None

    @property
    def is_fresh(self) -> bool:
        """Whether stored summaries are passed over: what a command does can change while its words do not."""
        return self.asking.command is not None and self.asking.answers is None

    def replay(self, log: Trace, rounds: int | None) -> Replay:
        """Raises InputError if this log cannot be rehearsed so. Nobody is asked yet."""
        self.asking.chat(log.format)
        return Replay(log, self.prompt, self._compressor(log), rounds)

    def _compressor(self, log: Trace) -> Compressor | None:
        if (config := self.config) is None:
            return None
        if (window := config.window[0] if config.window else log.window) is None:
            hint = "give --window, such as --window 200k"
            raise InputError("neither this config nor the log states the window", path=config.target.file, hint=hint)
        found = trigger(window, config.policy(config.model))
        first, last = (max(config[f"compression.protect_{end}_n"], 0) for end in ("first", "last"))
        return Compressor(found.tokens if config.is_automatic else None, found.tail_tokens, first, last)


def make_plans(
    summarisers: Sequence[str],
    prompts: Sequence[StrPath],
    configs: Sequence[StrPath],
    window: int | None,
    options: AskOptions,
) -> list[Plan]:
    """Check every part, and return their combinations in the order given."""
    if not summarisers or not all(map(str.strip, summarisers)):
        raise InputError("a rehearsal needs a summariser", hint="give --summariser a command, or what --ask takes")
    if FILES in summarisers and summarisers.count(FILES) > 1:
        raise InputError("`files` is given twice, and one answer would serve both", hint="use one --answers each")
    askings = [(text, _asking(text, options)) for text in summarisers]
    texts = [(str(path), _prompt(path)) for path in prompts] or [("", PROMPT)]
    settings: list[tuple[str, HermesConfig | None]] = [(str(path), _config(path, window)) for path in configs]
    return [
        Plan(clean(", ".join(filter(None, (who, prompt, config)))), asking, text, setting)
        for (who, asking), (prompt, text), (config, setting) in product(askings, texts, settings or [("", None)])
    ]


def _asking(summariser: str, options: AskOptions) -> Asking:
    who, _, model = summariser.strip().partition("#")
    named: AskOptions = {"ask": None, "ask_command": summariser}
    if is_who(who):
        named = {"ask": who, "ask_command": None, "ask_model": model or options.get("ask_model")}
    asking = make_asking(**options | named)
    assert asking is not None
    return asking


def _prompt(path: StrPath) -> str:
    if not (text := read_text(path)).strip():
        raise InputError("this prompt is empty", path=path, hint="write what the summariser has to do")
    return text


def _config(path: StrPath, window: int | None) -> HermesConfig:
    config = open_configs([path], window=window)[0][0]
    if not isinstance(config, HermesConfig) or config.other_engine:
        hint = "give a config.yaml that uses Hermes's own compressor"
        raise InputError("only the compactions of Hermes can be rehearsed from settings", path=path, hint=hint)
    if not config.effective().loaded:
        raise InputError("Hermes cannot read this config", path=path, hint="`audit-compaction lint` says why")
    return config
