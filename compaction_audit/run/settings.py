"""The options of a run, checked once and with their files read, in a form that can be sent to another process."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack, cast

from compaction_audit.core.errors import InputError
from compaction_audit.core.files import StrPath, read_text
from compaction_audit.core.result import text_key
from compaction_audit.core.trace import Trace
from compaction_audit.core.when import parse_when
from compaction_audit.gate.baseline import Baseline, load_baseline
from compaction_audit.gate.dismissed import load_dismissed
from compaction_audit.gate.floor import Gate
from compaction_audit.gate.policy import Policy, find_policy, load_policy
from compaction_audit.gate.probe_files import load_probes
from compaction_audit.gate.probes import Probe, Rule
from compaction_audit.gate.rules import distinct, load_rules
from compaction_audit.run.ask import Asking, AskOptions, choose_judge, make_asking
from compaction_audit.scoring.scorer import CHAT, DEFAULT_SCORER, Scorer, check_scorer, load_scorer

if TYPE_CHECKING:
    from compaction_audit.scoring.judge.consult import Judge


class Options(AskOptions, total=False):
    """The keywords of `audit`. Each is the flag of the same name; where a flag repeats, a list will do."""

    probes: StrPath | Probe | Iterable[StrPath | Probe] | None
    pins: str | Iterable[str] | None
    only_probes: bool
    no_rules: bool
    instructions: StrPath | Iterable[StrPath] | None
    scorer: str
    session: str | None
    since: str | datetime | None
    profile: str | None
    source: str | None
    policy: StrPath | Policy | None
    baseline: StrPath | Baseline | None
    judge_url: str | None
    judge_model: str | None
    judge_timeout: float | None


class Flags(NamedTuple):
    """The options as they were typed, for the commands that a report offers."""

    lines: tuple[str | Path, ...] = ()
    scorer: tuple[str | Path, ...] = ()
    scope: tuple[str | Path, ...] = ()


@dataclass(frozen=True)
class Settings:
    """The options of a run, checked and with their files read."""

    probes: tuple[Probe, ...] = ()
    """The pinned lines, and then the standing rules."""
    only_probes: bool = False
    instructions: tuple[str, ...] = ()
    """The texts of the instruction files."""
    scorer: str = DEFAULT_SCORER
    session: str | None = None
    profile: str | None = None
    source: str | None = None
    gate: Gate = field(default_factory=Gate)
    policy_file: str | None = None
    judge: Judge | None = None
    flags: Flags = field(default=Flags(), compare=False)
    asking: Asking | None = None
    """Whom the scorer `chat` asks."""
    to_the_end: bool = False
    """What the user said after the last compaction matters too, so a chat model has to read it."""

    @property
    def asks(self) -> bool:
        """Whether a chat model takes part, so that the same log may give a fuller result next time."""
        return bool(self.asking or self.judge)

    @property
    def scorer_signature(self) -> str:
        if self.asking is None:
            return load_scorer(self.scorer).signature
        from compaction_audit.scoring.chat.scorer import signature_of

        return signature_of(self.asking.name)

    def scorer_for(self, trace: Trace) -> Scorer:
        if self.asking is None:
            return load_scorer(self.scorer)
        from compaction_audit.scoring.chat.scorer import ChatScorer

        chat = self.asking.chat(trace.format)
        return ChatScorer(chat, self.scorer_signature, self.instructions, to_the_end=self.to_the_end)

    rule_warnings: tuple[str, ...] = ()

    @property
    def pins(self) -> list[Probe]:
        """The probes that were named for this run. Unlike a standing rule, each is expected to apply somewhere."""
        return [probe for probe in self.probes if not isinstance(probe, Rule)]

    @cached_property
    def probes_hash(self) -> str | None:
        """A hash of the probes, whatever their order and file format."""
        described = sorted(ascii(probe.model_dump(exclude_defaults=True)) for probe in self.probes)
        return hashlib.sha256("\n".join(described).encode()).hexdigest()[:16] if described else None


def make_settings(**options: Unpack[Options]) -> Settings:
    """Check the options and read the files that they name."""
    if unknown := sorted(set(options) - set(Options.__annotations__)):
        raise TypeError(f"unknown option {unknown[0]!r}; the options are {', '.join(Options.__annotations__)}")
    asking = make_asking(**cast(AskOptions, {name: options.get(name) for name in AskOptions.__annotations__}))
    scorer = CHAT if asking else check_scorer(options.get("scorer") or DEFAULT_SCORER)
    if asking and options.get("judge_url"):
        raise InputError("--ask and --judge-url exclude each other", hint="give the URL to --ask")
    probes = _gather_probes(_as_list(options.get("probes")), _as_list(options.get("pins")))
    rule_warnings: list[str] = []
    if not options.get("no_rules"):
        pinned = {text_key(probe.text) for probe in probes}
        rules = distinct(load_rules(Path.cwd(), rule_warnings.append))
        probes += tuple(rule for rule in rules if text_key(rule.text) not in pinned)
    if options.get("only_probes") and not probes:
        raise InputError("--only-probes leaves nothing to check", hint="pin lines with --probes FILE or --pin TEXT")
    policy, policy_file = _choose_policy(options.get("policy"))
    baseline = options.get("baseline") or policy.baseline or Baseline()
    if not isinstance(baseline, Baseline):
        baseline = load_baseline(Path(baseline).expanduser())
    dismissed = () if isinstance(options.get("policy"), Policy) else load_dismissed()
    return Settings(
        probes=probes,
        only_probes=bool(options.get("only_probes")),
        instructions=tuple(read_text(Path(path).expanduser()) for path in _as_list(options.get("instructions"))),
        scorer=scorer,
        session=options.get("session"),
        profile=options.get("profile"),
        source=options.get("source"),
        gate=Gate(policy, baseline, _as_moment(options.get("since")), dismissed=dismissed),
        policy_file=policy_file,
        rule_warnings=tuple(rule_warnings),
        flags=Flags(
            _as_flags(options, "pins", "probes", "instructions", "only_probes", "no_rules"),
            _as_flags(options, *(("ask", "ask_command", "ask_model", "answers") if asking else ("scorer",))),
            _as_flags(options, "since", "session", "profile", "source", "policy", "baseline"),
        ),
        judge=choose_judge(options.get("judge_url"), options.get("judge_model"), options.get("judge_timeout")),
        asking=asking,
    )


def _as_flags(options: Mapping[str, object], *names: str) -> tuple[str | Path, ...]:
    """Return these options as words of a command. A policy or baseline that is no file has none."""
    words: list[str | Path] = []
    for name in names:
        flag = f"--{name.replace('_', '-')}"
        for value in _as_list(options.get(name)):
            if isinstance(value, Probe) or name == "pins":
                words += ["--pin", getattr(value, "text", value)]
            elif value is True:
                words.append(flag)
            elif isinstance(value, str | PathLike | datetime) and (name, value) != ("scorer", DEFAULT_SCORER):
                is_file = name in ("probes", "instructions", "answers", "policy", "baseline")
                words += [flag, Path(str(value)).expanduser() if is_file else str(value)]
    return tuple(words)


def _as_list(given: object) -> list[Any]:
    if given is None:
        return []
    if isinstance(given, Iterable) and not isinstance(given, str | PathLike | Probe):
        return list(given)
    return [given]


def _gather_probes(sources: Iterable[StrPath | Probe], pins: Iterable[str]) -> tuple[Probe, ...]:
    probes = [probe for source in sources for probe in ([source] if isinstance(source, Probe) else load_probes(source))]
    for pin in pins:
        if not pin.strip():
            raise InputError("--pin got an empty text", hint='give the line in quotes: --pin "Never push to main"')
        probes.append(Probe(text=pin))
    return tuple(dict.fromkeys(probes))


def _choose_policy(given: StrPath | Policy | None) -> tuple[Policy, str | None]:
    if isinstance(given, Policy):
        return given, None
    if given is not None:
        return load_policy(Path(given).expanduser()), str(given)
    path = find_policy(Path.cwd())
    return (Policy(), None) if path is None else (load_policy(path), os.path.relpath(path))


def _as_moment(since: str | datetime | None) -> datetime | None:
    if isinstance(since, str):
        return parse_when(since)
    return since.astimezone() if since else None
