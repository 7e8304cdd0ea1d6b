"""Send one approved request through fresh interactions, collect the evidence, and have it scored."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, TypeGuard

from compaction_audit.core.trace import Trace
from compaction_audit.loop.agents import AgentRun
from compaction_audit.loop.commands import Completed, UnhealthyError
from compaction_audit.loop.context import RoundContext, digest, hash_command, hash_files
from compaction_audit.loop.gaps import fails
from compaction_audit.loop.harness import gap_of
from compaction_audit.loop.records import (
    GAP_CLASSES,
    VERSION,
    Gap,
    Measurement,
    Provenance,
    Runs,
    Sample,
    indented_json,
)

EVIDENCE = "evidence.json"

_HELD_OUT = "The request fails in another wording, which is held out."


@dataclass(frozen=True)
class _SampleRun:
    sample: Sample
    fixture: str
    models: set[str]
    audited: bool


def measure(context: RoundContext, request: str, label: str, *, sparing: bool = False) -> Measurement:
    """Send a request and each of its variants `samples` times. Raises UnhealthyError when there can be no score.

    With `sparing`, one sample is enough for a wording if it passes.
    """
    settings, repo, revision = context.settings, context.repo, context.workspace.shown
    judge = hash_command(repo, revision, settings.judge)
    judge_counts = context.goals.direction.trusts(judge)

    def send(where: RoundContext, wording: bytes, title: str) -> list[_SampleRun]:
        taken: list[_SampleRun] = []
        for number in range(1, settings.samples + 1):
            once = sparing and number == 1
            context.say(f"sending {title} ({'once, if it passes' if once else f'{number} of {settings.samples}'})")
            taken.append(_sample(where, request, wording, f"{label}-{number}", judge_counts))
            if once and not fails(taken[0].sample, settings.target):
                break
        return taken

    taken = send(context, context.goals.request(request), f"{request}{' again' if label == 'after' else ''}")
    held_out = []
    if variants := context.goals.variants.get(request):
        with context.off_record() as hidden:
            for number, wording in enumerate(variants, 1):
                title = f"held-out wording {number} of {request}"
                try:
                    held_out.append(Runs(samples=[_without_words(one.sample) for one in send(hidden, wording, title)]))
                except UnhealthyError as error:
                    raise UnhealthyError(error.command, f"failed on {title}") from None

    fixtures = sorted({one.fixture for one in taken})
    if len(fixtures) > 1 and not settings.fixture:
        context.round.note(
            "`effects` printed different states after `reset`. Mend `reset`, or name files in `fixture`."
        )
    models = sorted({model for one in taken for model in one.models})
    provenance = Provenance(
        fixture=hash_files(repo, revision, settings.fixture) if settings.fixture else digest(settings.reset, fixtures),
        revision=revision,
        model=", ".join(models) or settings.model or "unknown",
        contract=hash_files(repo, revision, settings.contract or [*settings.free, *settings.propose]),
        scorer=digest(
            hash_command(repo, revision, settings.score),
            hash_files(repo, revision, settings.frozen),
            judge if judge_counts else None,
        ),
        audit=context.auditor.signature if any(one.audited for one in taken) else None,
        judge=judge,
        judge_counts=judge_counts,
    )
    samples = [one.sample for one in taken]
    return Measurement(request=request, provenance=provenance, samples=samples, held_out=held_out)


def passes_once(context: RoundContext, request: str) -> bool:
    """Whether one run of a request passes by the score command."""
    return not fails(
        _sample(context, request, context.goals.request(request), "try", False).sample, context.settings.target
    )


def _without_words(sample: Sample) -> Sample:
    """Keep only the numbers and classes of a held-out run, since a claim or a lost line may quote the wording."""
    gaps = [gap.model_copy(update={"claim": _HELD_OUT}) for gap in sample.gaps]
    return sample.model_copy(update={"run": "", "gaps": gaps, "lost": [_HELD_OUT] * len(sample.lost)})


def _sample(context: RoundContext, name: str, request: bytes, label: str, judge_counts: bool) -> _SampleRun:
    context.prepare()
    fixture = _effects(context)
    context.keep(f"{label}/request.txt", request)
    with context.run_agent("drive", request, label) as run:
        context.keep_evidence(run, label)
        run.done.require_started()
        effects = _effects(context)
        if not run.done.ok:
            # A product that fails is evidence, unless the environment failed under it.
            context.run("preflight").require_ok()
            context.round.note(f"`drive` {run.done.problem}")
        findings = context.audit("drive", run, label)
        evidence = {
            "version": VERSION,
            "request": request.decode("utf-8-sig", "replace"),
            "request_name": name,
            **_observed(run),
            "effects_before": fixture.stdout,
            "effects": effects.stdout,
            "effects_status": effects.status,
        }
        context.keep(f"{label}/{EVIDENCE}", indented_json(evidence).encode())
        given = json.dumps({**evidence, "out": str(run.out)}, default=str).encode()
        score, gaps = _score(context, "score", given, label)
        judged = _judge(context, given, label, judge_counts)
    if judged and judge_counts:
        score, gaps = (score + judged[0]) / 2, gaps + judged[1]
    sample = Sample(
        run=f"{context.round.name}/{label}",
        score=score,
        gaps=gaps,
        lost=[gap_of(finding).claim for finding in findings if finding.gap_class],
        judge=judged[0] if judged else None,
        exit_status=run.done.status,
        seconds=run.done.seconds,
    )
    models = {trace.model for trace in run.traces if trace.model}
    return _SampleRun(sample, digest(fixture.stdout), models, bool(run.traces))


def _effects(context: RoundContext) -> Completed:
    """Run `effects`. A missing state is evidence too, so only a command that cannot run is unhealthy."""
    done = context.shell.run("effects")
    done.require_started()
    if done.status is None:
        done.require_ok()
    return done


def _observed(run: AgentRun) -> dict[str, Any]:
    calls = _tool_calls(run.traces)
    return {
        "answer": run.done.stdout,
        "exit_status": run.done.status,
        "tool_calls": calls,
        "rejected_actions": [call for call in calls if call["rejected"]],
        "files": [path.relative_to(run.out).as_posix() for path in run.files],
    }


def _tool_calls(traces: Sequence[Trace]) -> list[dict[str, Any]]:
    calls: list[dict[str, Any]] = []
    for trace in traces:
        by_id: dict[str | None, dict[str, Any]] = {}
        for message in trace.messages:
            for call in message.tool_calls:
                calls.append({"name": call.name, "arguments": dict(call.arguments), "rejected": False})
                by_id[call.id] = by_id[None] = calls[-1]
            if (message.is_error or message.channel == "refusal") and message.tool_call_id in by_id:
                by_id[message.tool_call_id]["rejected"] = True
    return calls


def _judge(context: RoundContext, evidence: bytes, label: str, counts: bool) -> tuple[float, list[Gap]] | None:
    """Return the judge's score and gaps. A judge that does not count yet may fail without stopping the round."""
    try:
        return _score(context, "judge", evidence, label) if context.settings.judge else None
    except UnhealthyError as error:
        if counts:
            raise
        context.round.note(str(error))
        return None


def _score(
    context: RoundContext, name: Literal["score", "judge"], evidence: bytes, label: str
) -> tuple[float, list[Gap]]:
    done = context.run(name, log=f"{label}/{name}.txt", stdin=evidence)
    done.require_ok()
    data = _last_object(done.stdout)
    score, gaps = data.get("score"), data.get("gaps") or []
    if not _is_number(score) or not isinstance(gaps, list):
        raise UnhealthyError(name, 'printed no JSON of the form {"score": 0.5, "gaps": [...]}')
    return float(score), [_gap(gap if isinstance(gap, dict) else {"claim": gap}) for gap in gaps]


def _last_object(text: str) -> dict[str, Any]:
    """Return the JSON result in a script's output, which may have other lines before it."""
    for start in (0, text.rfind("\n{") + 1):
        with suppress(ValueError, RecursionError):
            data, _ = json.JSONDecoder().raw_decode(text[start:].lstrip("\ufeff \t\r\n"))
            if isinstance(data, dict) and "score" in data:
                return data
    return {}


def _gap(data: dict[str, Any]) -> Gap:
    named, size = str(data.get("class")).strip().lower(), data.get("size")
    return Gap(
        gap_class=next((known for known in GAP_CLASSES if known == named), None),
        claim=str(data.get("claim") or "The score command gave no claim."),
        size=size if _is_number(size) else None,
    )


def _is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < math.inf
