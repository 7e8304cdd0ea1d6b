"""The options of a run, checked once and with their files read, in a form that can be sent to another process."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, TypedDict, Unpack

from compaction_audit.baseline import Baseline, load_baseline
from compaction_audit.errors import InputError
from compaction_audit.files import StrPath, read_text
from compaction_audit.floor import Gate
from compaction_audit.judge.model import Judge, choose_judge
from compaction_audit.lines.probes import Probe, load_probes
from compaction_audit.policy import Policy, find_policy, load_policy
from compaction_audit.when import parse_when

SCORERS = ("semantic", "lexical")


class Options(TypedDict, total=False):
    """The keywords of `audit`. Each is the flag of the same name; where a flag repeats, a list will do."""

    probes: StrPath | Probe | Iterable[StrPath | Probe] | None
    pins: str | Iterable[str] | None
    only_probes: bool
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


@dataclass(frozen=True)
class Settings:
    probes: tuple[Probe, ...] = ()
    only_probes: bool = False
    instructions: tuple[str, ...] = ()
    """The texts of the instruction files."""
    scorer: str = "semantic"
    session: str | None = None
    profile: str | None = None
    source: str | None = None
    gate: Gate = field(default_factory=Gate)
    policy_file: str | None = None
    judge: Judge | None = None

    @cached_property
    def probes_hash(self) -> str | None:
        """The same for the same probes, whatever their order and file format."""
        described = sorted(ascii(probe.model_dump(exclude_defaults=True)) for probe in self.probes)
        return hashlib.sha256("\n".join(described).encode()).hexdigest()[:16] if described else None


def make_settings(**options: Unpack[Options]) -> Settings:
    if unknown := sorted(set(options) - set(Options.__annotations__)):
        raise TypeError(f"unknown option {unknown[0]!r}; the options are {', '.join(Options.__annotations__)}")
    scorer = options.get("scorer") or "semantic"
    if scorer not in SCORERS:
        raise InputError(f"there is no scorer named {scorer!r}", hint=f"use {' or '.join(SCORERS)}")
    probes = _gather_probes(_each(options.get("probes")), _each(options.get("pins")))
    if options.get("only_probes") and not probes:
        raise InputError("--only-probes leaves nothing to check", hint="pin lines with --probes FILE or --pin TEXT")
    policy, policy_file = _choose_policy(options.get("policy"))
    baseline = options.get("baseline") or policy.baseline or Baseline()
    if not isinstance(baseline, Baseline):
        baseline = load_baseline(baseline)
    return Settings(
        probes=probes,
        only_probes=bool(options.get("only_probes")),
        instructions=tuple(read_text(path) for path in _each(options.get("instructions"))),
        scorer=scorer,
        session=options.get("session"),
        profile=options.get("profile"),
        source=options.get("source"),
        gate=Gate(policy, baseline, _as_moment(options.get("since"))),
        policy_file=policy_file,
        judge=choose_judge(options.get("judge_url"), options.get("judge_model"), options.get("judge_timeout")),
    )


def _each(given: object) -> list[Any]:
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
        return load_policy(given), str(given)
    path = find_policy(Path.cwd())
    return (Policy(), None) if path is None else (load_policy(path), os.path.relpath(path))


def _as_moment(since: str | datetime | None) -> datetime | None:
    if isinstance(since, str):
        return parse_when(since)
    return since.astimezone() if since else None
