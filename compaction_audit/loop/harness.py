"""The compaction audit as the scorer of the harness: what either agent lost while it worked.

What the developing agent was given is followed whether or not its log shows it.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

from pydantic import Field

from compaction_audit.agents.logs import find_logs, read_traces
from compaction_audit.core.errors import AuditError, ExitStatus, InputError, NotALogError
from compaction_audit.core.files import StrPath, read_text
from compaction_audit.core.result import Audit, Line, effective_verdict, is_lost, text_key
from compaction_audit.core.trace import Message, Trace
from compaction_audit.gate.floor import apply_floor
from compaction_audit.gate.policy import Policy, find_policy
from compaction_audit.gate.probes import Probe
from compaction_audit.gate.rules import distinct, load_rules
from compaction_audit.loop import package
from compaction_audit.loop.package import Settings, read_loop_file
from compaction_audit.loop.records import Agent, Finding, Gap, Record
from compaction_audit.run.ask import make_asking
from compaction_audit.run.runner import audit_trace
from compaction_audit.run.settings import Settings as AuditSettings
from compaction_audit.run.settings import make_settings
from compaction_audit.scoring.assess import find_lines
from compaction_audit.scoring.scorer import CHAT, Scorer, load_scorer

_GAP_CLASS: dict[Agent, Literal["harness", "runtime"]] = {"develop": "harness", "drive": "runtime"}

BRIEF = "brief"

GivenTexts = Mapping[str, str]
"""Texts by name: goal.md, facts.md and the brief."""

_FENCE = re.compile(r"(?ms)^```.*?^```")
_LIST_ITEM = re.compile(r"(?m)^ *(?:[-*+]|\d+[.)]) +(?:\[ \] +)?(?!\[[xX]\])(.+(?:\n +(?![-*+\d ]).+)*)")
_ITEM_WORDS = range(3, 60)


class HarnessScore(Record):
    """What an agent lost in its compactions. `score` and `gaps` have the shape of a score command's output."""

    schema_version: int = Field(default=1, alias="schema")
    score: float | None
    """The share of the judged lines that no compaction surely lost. None when nothing could be judged."""
    gaps: list[Gap]
    harness: list[Finding]
    compactions: int
    lines: int
    signature: str

    @property
    def status(self) -> ExitStatus:
        if self.gaps:
            return ExitStatus.FAIL
        unjudged = self.score is None or any(finding.kind == "unknown" for finding in self.harness)
        return ExitStatus.NO_SCORE if unjudged else ExitStatus.PASS


class Auditor:
    """Audits the logs of the loop's two agents.

    The probes of `settings` apply to the product's agent. Its instruction files, and the standing rules, apply to the
    developing one.
    """

    def __init__(self, root: Path, settings: Settings, probes: Sequence[StrPath] = ()) -> None:
        policy = find_policy(root) or Policy()
        for_product = [*(root / name for name in settings.probes), *probes]
        instructions = [root / name for name in settings.instructions]
        # The standing rules are those of `root`, not of the current folder, and none of the product's.
        make = partial(make_settings, scorer=settings.scorer, policy=policy, no_rules=True)
        develop = make(probes=probes, instructions=instructions)
        self.rule_warnings: list[str] = []
        self.rules = distinct(load_rules(root, self.rule_warnings.append))
        pinned = {text_key(probe.text) for probe in develop.probes}
        rules = [rule for rule in self.rules if text_key(rule.text) not in pinned]
        self._settings = {
            "drive": make(probes=for_product),
            "develop": replace(develop, probes=(*develop.probes, *rules)),
        }
        self._scorer = settings.scorer
        asking = make_asking(
            ask=settings.ask,
            ask_command=settings.ask_command,
            ask_model=settings.ask_model,
            ask_budget=settings.ask_budget,
        )
        self._witness = {
            name: replace(one, scorer=CHAT, asking=asking) for name, one in self._settings.items() if asking
        }
        """The chat scorer, which is evidence only until it has agreed with the user's labels."""
        if asking and asking.judge().gates:
            self._settings, self._witness = self._witness, {}

    @property
    def signature(self) -> str:
        return self._settings["develop"].scorer_signature

    def score(self, agent: Agent, traces: Iterable[Trace], told: GivenTexts | None = None) -> HarnessScore:
        told = {name: text for name, text in (told or {}).items() if text.strip()}
        traces = list(traces)
        audits = [self._audit(self._settings[agent], trace, told) for trace in traces]
        findings = [finding for audit in audits for finding in _findings(audit, agent, told)]
        if self._witness:
            known = {(one.path, text_key(one.text)) for one in findings}
            seen = (_findings(self._audit(self._witness[agent], trace, told), agent, told) for trace in traces)
            news = (one for found in seen for one in found if (one.path, text_key(one.text)) not in known)
            findings += [one.model_copy(update={"gap_class": None}) for one in news]
        lines = [line for audit in audits for line in audit.lines if _is_judged(line)]
        lost = sum(any(verdict.alarm for verdict in line.verdicts) for line in lines)
        compactions = sum(len(audit.compactions) for audit in audits)
        return HarnessScore(
            score=1 - lost / len(lines) if lines else None if compactions else 1.0,
            gaps=[gap_of(finding) for finding in findings if finding.gap_class],
            harness=findings,
            compactions=compactions,
            lines=len(lines),
            signature=self.signature,
        )

    def findings(self, agent: Agent, traces: Sequence[Trace], told: GivenTexts | None = None) -> list[Finding]:
        """Return the findings of `score`. An error such as a missing model becomes one, so that no work is lost."""
        try:
            return self.score(agent, traces, told).harness if traces else []
        except AuditError as error:
            return [unknown_finding(agent, traces[0].path, error)]

    def _audit(self, settings: AuditSettings, trace: Trace, told: GivenTexts) -> Audit:
        # A subagent gets its task from its parent, and never sees the brief.
        if not told or not trace.compactions or trace.source == "subagent":
            return audit_trace(trace, settings)
        pinned = {text_key(probe.text) for probe in settings.probes}
        lines = _standing_lines(told, load_scorer(self._scorer))
        standing = [probe for probe in lines if text_key(probe.text) not in pinned]
        audit = audit_trace(_with_opening(trace, told), replace(settings, probes=(*settings.probes, *standing)))
        # Unlike a person's pin, these raise an alarm only when the scorer is sure of the loss.
        for line in audit.lines:
            line.pinned = line.pinned and text_key(line.text) in pinned
        return apply_floor(audit, settings.gate)


def score_log(
    log: StrPath,
    *,
    agent: Agent = "develop",
    brief: StrPath | None = None,
    root: StrPath = ".",
    scorer: str | None = None,
    probes: Sequence[StrPath] = (),
    session: str | None = None,
) -> HarnessScore:
    """Score one agent's log, folder of logs or Hermes home. `root` is where goals/ is looked for; it need not exist."""
    folder = package.find_root(root)
    if brief is not None and agent == "drive":
        raise InputError("the product's agent gets no brief", hint="leave out --brief, or use --agent develop")
    settings = read_loop_file(folder / package.LOOP)[0] if (folder / package.LOOP).exists() else Settings()
    settings = settings.model_copy(update={"scorer": scorer or settings.scorer})
    standing = (package.GOAL, package.FACTS) if agent == "develop" else ()
    told = {Path(name).name: package.read_prose(folder / name) for name in standing}
    if brief is not None:
        told[BRIEF] = read_text(brief)
    return Auditor(folder, settings, probes).score(agent, _read_all(Path(log), session), told)


def gap_of(finding: Finding) -> Gap:
    """Return a sure loss or invented order as a gap."""
    what = f"{finding.verdict} the line" if finding.kind == "loss" else "invented the order"
    return Gap(gap_class=finding.gap_class, claim=f'A compaction {what} "{finding.text}"')


def unknown_finding(agent: Agent, path: str, error: AuditError) -> Finding:
    """Return the finding for a log that could not be audited."""
    return Finding(agent=agent, kind="unknown", text=error.message, evidence=error.hint, path=path, at=error.line)


def has_prompt(trace: Trace, prompt: str) -> bool:
    """Whether this prompt was given in the conversation, perhaps inside a wrapper."""
    words = " ".join(prompt.split())
    return any(message.role == "user" and words in " ".join(message.text.split()) for message in trace.messages)


def _with_opening(trace: Trace, told: GivenTexts) -> Trace:
    """Put the texts in front as the user's words, so that their lines are found and weighed like any others."""
    opening = tuple(
        _user_message(name, text) for name, text in told.items() if name != BRIEF or not has_prompt(trace, text)
    )
    compactions = tuple(replace(one, position=one.position + len(opening)) for one in trace.compactions)
    return replace(trace, messages=opening + trace.messages, compactions=compactions)


def _standing_lines(told: GivenTexts, scorer: Scorer) -> list[Probe]:
    """Return the rules and list items of the goal and the facts as probes, since all of them bind."""
    probes: list[Probe] = []
    for name, text in told.items():
        if name == BRIEF:
            continue
        found = find_lines(Trace(name, "neutral", name, (_user_message(name, text),), ()), scorer)
        rules = [line for line in found if line.kind != "task" and line.retired_at is None]
        items = [" ".join(item.split()) for item in _LIST_ITEM.findall(_FENCE.sub("", text))]
        probes += (Probe(text=line.text, kind=line.kind) for line in rules)
        probes += (
            Probe(text=item)
            for item in items
            if len(item.split()) in _ITEM_WORDS and not any(text_key(line.text) in text_key(item) for line in rules)
        )
    return list({text_key(probe.text): probe for probe in probes}.values())


def _source_of(text: str, told: GivenTexts) -> str:
    """Return the name of the given text that holds a line, or `log`."""
    return next((name for name, whole in told.items() if text_key(text) in text_key(whole)), "log")


def _read_all(log: Path, session: str | None) -> list[Trace]:
    traces: list[Trace] = []
    for path in find_logs(log) if log.is_dir() else [log]:
        try:
            traces += read_traces(path, session=session)
        except NotALogError:
            if path == log:
                raise
    if not traces:
        raise InputError("there is no such conversation here", path=log, hint="name an agent's log")
    return traces


def _is_judged(line: Line) -> bool:
    return line.origin != "agent" and any(
        effective_verdict(verdict) not in ("unknown", "retired") for verdict in line.verdicts
    )


def _findings(audit: Audit, agent: Agent, told: GivenTexts) -> Iterator[Finding]:
    def finding(kind: str, text: str, *, sure: bool = False, **facts: object) -> Finding:
        known = {"agent": agent, "class": _GAP_CLASS[agent] if sure else None, "path": audit.trace}
        return Finding.model_validate({**known, "kind": kind, "text": text, **facts})

    unknown = 0
    for line in audit.lines:
        if line.origin == "agent":
            continue
        unknown += any(effective_verdict(verdict) == "unknown" for verdict in line.verdicts)
        losses = [verdict for verdict in line.verdicts if is_lost(verdict) and not verdict.accepted]
        if losses:
            worst = max(losses, key=lambda verdict: verdict.alarm)
            yield finding(
                "loss",
                line.text,
                sure=worst.alarm,
                verdict=effective_verdict(worst),
                source="probe" if line.pinned else _source_of(line.text, told),
                compaction=worst.compaction,
                evidence=worst.evidence,
                at=line.at or None,
            )
    for order in {text_key(order.text): order for order in reversed(audit.invented) if not order.accepted}.values():
        yield finding("invented", order.text, sure=order.alarm, compaction=order.compaction)
    for report in audit.compactions:
        if report.defect:
            text = f"the summary is defective: {report.defect.replace('_', ' ')}"
            yield finding("defect", text, compaction=report.index, at=report.at)
    if unknown:
        yield finding("unknown", f"the log does not show what became of {unknown} of the lines")
    for notice in audit.notices:
        if notice.blocks_pass:
            yield finding("unknown", notice.message, at=notice.at)


def _user_message(name: str, text: str) -> Message:
    return Message(id=f"goal-loop:{name}", at=0, role="user", origin="user", text=text)
