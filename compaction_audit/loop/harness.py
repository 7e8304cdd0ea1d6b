"""The compaction audit as the scorer of the harness: what either agent lost while it worked."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from pydantic import Field

from compaction_audit.errors import AuditError, ExitStatus, InputError, NotALogError
from compaction_audit.files import StrPath, read_text
from compaction_audit.floor import apply_floor
from compaction_audit.loop import package
from compaction_audit.loop.records import Agent, Finding, Gap, Record
from compaction_audit.loop.settings import Settings, read_loop_file
from compaction_audit.loop.told import BRIEF, Told, source_of, standing_lines, with_opening
from compaction_audit.losses import is_lost, ruling, text_key
from compaction_audit.policy import Policy, find_policy
from compaction_audit.readers import find_logs, read_traces
from compaction_audit.result import Audit, Line
from compaction_audit.runner import audit_trace
from compaction_audit.settings import make_settings
from compaction_audit.survival import load_scorer
from compaction_audit.trace import Trace

_GAP_CLASS: dict[Agent, Literal["harness", "runtime"]] = {"develop": "harness", "drive": "runtime"}


class HarnessScore(Record):
    """`score` and `gaps` have the shape that the loop expects of a score command."""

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
    def __init__(self, root: Path, settings: Settings, probes: Sequence[StrPath] = ()) -> None:
        """The probes of `settings` speak of the product's agent, and its instruction files of the developing one."""
        policy = find_policy(root) or Policy()
        for_product = [*(root / name for name in settings.probes), *probes]
        instructions = [root / name for name in settings.instructions]
        self._settings = {
            "drive": make_settings(scorer=settings.scorer, probes=for_product, policy=policy),
            "develop": make_settings(scorer=settings.scorer, probes=probes, instructions=instructions, policy=policy),
        }
        self._scorer = settings.scorer

    @property
    def signature(self) -> str:
        return load_scorer(self._scorer).signature

    def score(self, agent: Agent, traces: Iterable[Trace], told: Told | None = None) -> HarnessScore:
        told = {name: text for name, text in (told or {}).items() if text.strip()}
        audits = [self._audit(agent, trace, told) for trace in traces]
        findings = [finding for audit in audits for finding in _findings(audit, agent, told)]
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

    def findings(self, agent: Agent, traces: Sequence[Trace], told: Told | None = None) -> list[Finding]:
        """As `score`, for use in a round: a missing model costs the audit, not the agent's work."""
        try:
            return self.score(agent, traces, told).harness if traces else []
        except AuditError as error:
            return [unjudged(agent, traces[0].path, error)]

    def _audit(self, agent: Agent, trace: Trace, told: Told) -> Audit:
        settings = self._settings[agent]
        # A subagent gets its task from its parent, and never sees the brief.
        if not told or not trace.compactions or trace.source == "subagent":
            return audit_trace(trace, settings)
        pinned = {text_key(probe.text) for probe in settings.probes}
        lines = standing_lines(told, load_scorer(self._scorer))
        standing = [probe for probe in lines if text_key(probe.text) not in pinned]
        audit = audit_trace(with_opening(trace, told), replace(settings, probes=(*settings.probes, *standing)))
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
    what = f"{finding.verdict} the line" if finding.kind == "loss" else "invented the order"
    return Gap(gap_class=finding.gap_class, claim=f'A compaction {what} "{finding.text}"')


def unjudged(agent: Agent, path: str, error: AuditError) -> Finding:
    return Finding(agent=agent, kind="unknown", text=error.message, evidence=error.hint, path=path, at=error.line)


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
    return line.origin != "agent" and any(ruling(verdict) not in ("unknown", "retired") for verdict in line.verdicts)


def _findings(audit: Audit, agent: Agent, told: Told) -> Iterator[Finding]:
    def finding(kind: str, text: str, *, sure: bool = False, **facts: object) -> Finding:
        known = {"agent": agent, "class": _GAP_CLASS[agent] if sure else None, "path": audit.trace}
        return Finding.model_validate({**known, "kind": kind, "text": text, **facts})

    unknown = 0
    for line in audit.lines:
        if line.origin == "agent":
            continue
        unknown += any(ruling(verdict) == "unknown" for verdict in line.verdicts)
        losses = [verdict for verdict in line.verdicts if is_lost(verdict) and not verdict.accepted]
        if losses:
            worst = max(losses, key=lambda verdict: verdict.alarm)
            yield finding(
                "loss",
                line.text,
                sure=worst.alarm,
                verdict=ruling(worst),
                source="probe" if line.pinned else source_of(line.text, told),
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
