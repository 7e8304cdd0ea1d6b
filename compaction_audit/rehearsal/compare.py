"""Run every variant on every conversation, audit each, and compare them."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, Unpack, cast

from compaction_audit.core.asking.chat import Chat, tokens_of
from compaction_audit.core.asking.errors import NoAnswerError
from compaction_audit.core.errors import ExitStatus, InputError
from compaction_audit.core.files import StrPath
from compaction_audit.core.result import Audit, Floor, effective_verdict, is_lost
from compaction_audit.core.shares import share_interval
from compaction_audit.core.trace import Trace
from compaction_audit.fidelity.measure import SurvivalCounts
from compaction_audit.rehearsal.export import prepare_folder, write_files
from compaction_audit.rehearsal.model import Figures, Intact, LostLine, Variant
from compaction_audit.rehearsal.replay import Replay, tokens_left, with_hook
from compaction_audit.rehearsal.text import Rehearsal
from compaction_audit.rehearsal.variants import Plan, make_plans
from compaction_audit.run.ask import AskOptions
from compaction_audit.run.batch import Reader
from compaction_audit.run.outcome import Outcome, Result
from compaction_audit.run.runner import audit_trace, signature_of
from compaction_audit.run.settings import Options, Settings, make_settings

_MOST_ROUNDS = 100
_FLOORS: dict[ExitStatus, Floor] = {ExitStatus.PASS: "pass", ExitStatus.FAIL: "fail"}


def rehearse(
    *paths: StrPath,
    summarisers: str | Sequence[str],
    prompts: StrPath | Sequence[StrPath] = (),
    configs: StrPath | Sequence[StrPath] = (),
    rounds: int | None = None,
    window: int | None = None,
    out: StrPath | None = None,
    **options: Unpack[Options],
) -> Rehearsal:
    """Replay logs through each summariser, prompt and Hermes config. The options are those of `audit`."""
    if rounds is not None and not 1 <= rounds <= _MOST_ROUNDS:
        raise InputError(f"--rounds has to be 1 to {_MOST_ROUNDS}")
    given = cast(dict[str, Any], options)
    asked = cast(AskOptions, {name: given.get(name) for name in AskOptions.__annotations__})
    plans = make_plans(_listed(summarisers), _listed(prompts), _listed(configs), window, asked)
    if asked["ask"] is None and asked["ask_command"] is None:  # Their companions are for the summarisers alone.
        given = {name: value for name, value in given.items() if name not in asked}
    settings = make_settings(**given)
    reader = Reader(paths, settings)
    logs, failures = list(reader), reader.failures
    if not logs:
        raise InputError("no conversation lies in the period of --since")
    replays = [[plan.replay(log, rounds) for log in logs] for plan in plans]
    if out is not None:
        prepare_folder(out, logs)
    variants, rehearsed, statuses = [], [], {failure.status for failure in failures}
    notices = [str(failure.as_error()) for failure in failures]
    for plan, own in zip(plans, replays, strict=True):
        read = _summarise(plan, own)
        traces = [replay.trace() for replay in own]
        hooked = [with_hook(trace, settings.probes, only_probes=settings.only_probes) for trace in traces]
        figures, result = _audit(traces, settings)
        variants.append(
            Variant(
                **dict(figures),
                name=plan.name,
                compactions=sum(len(trace.compactions) for trace in traces),
                tokens_read=read,
                errors=list(dict.fromkeys(replay.failure.in_brief for replay in own if replay.failure)),
                with_hook=_audit(hooked, settings)[0],
            )
        )
        rehearsed.append((traces, hooked))
        statuses.add(result.status)
        notices += [f"warning: {message}" for message in result.idle_probes()]
    notices += [f"{log.path}: warning: {one.message}" for log in logs for one in log.problems if one.blocks_pass]
    if not any(variant.compactions or variant.errors for variant in variants):
        notices.append("warning: nothing was compacted, so nothing was tested: give --rounds, or longer logs")
        statuses.add(ExitStatus.NO_SCORE)
    status = min(statuses - {ExitStatus.PASS}, default=ExitStatus.PASS)
    counts = [asking.tally.counts() for asking in {settings.asking, *(plan.asking for plan in plans)} if asking]
    rehearsal = Rehearsal(
        floor=_FLOORS.get(status, "unknown"),
        status=status,
        signature=signature_of(settings),
        runs=len(logs),
        variants=variants,
        winner=_winner(variants),
        questions={key: sum(one[key] for one in counts) for key in counts[0]},
        notices=list(dict.fromkeys(notices)),
    )
    if out is not None:
        write_files(rehearsal, rehearsed, out)
    return rehearsal


def _listed(given: StrPath | Sequence[StrPath]) -> list[str]:
    return [os.fspath(one) for one in ([given] if isinstance(given, str | os.PathLike) else given)]


def _summarise(plan: Plan, replays: Sequence[Replay]) -> int:
    """Run the replays side by side, a compaction at a time. Return the tokens that the summariser read."""
    by_chat: dict[Chat, list[Replay]] = defaultdict(list)
    for replay in replays:
        by_chat[plan.asking.chat(replay.log.format)].append(replay)
    read = 0
    for chat, own in by_chat.items():
        chat.announce(sum(replay.size for replay in own), "summaries")
        while questions := {replay: question for replay in own if (question := replay.question())}:
            replies = chat.ask_all(list(questions.values()), fresh=plan.is_fresh, author=chat.identity)
            for (replay, question), reply in zip(questions.items(), replies, strict=True):
                replay.answer(reply if isinstance(reply, NoAnswerError) else reply.text)
                read += 0 if replay.failure else tokens_of(question)
    return read


def _audit(traces: Sequence[Trace], settings: Settings) -> tuple[Figures, Result]:
    outcome, survival = Outcome([audit_trace(trace, settings) for trace in traces]), SurvivalCounts()
    ends = []
    for trace, audit in zip(traces, outcome.audits, strict=True):
        outcome.note_probes(settings.probes, trace)
        survival.add(audit)
        last = [line.verdicts[-1] for line in audit.lines if line.verdicts and line.origin in ("user", "probe")]
        kept = sum(effective_verdict(verdict) == "kept" for verdict in last)
        ends.append((kept, kept + sum(map(is_lost, last))))
    result, sizes = Result.of([outcome], settings), [size for trace in traces for size in tokens_left(trace)]
    hits, totals = zip(*ends, strict=True)
    figures = Figures(
        floor=result.floor,
        survival=survival.overall(),
        at_end=Intact(kept=sum(hits), total=sum(totals), interval=share_interval(hits, totals))
        if any(totals)
        else None,
        tokens_left=sum(sizes) // len(sizes) if sizes else None,
        lost=sorted((one for audit in result.audits for one in _lost(audit)), key=lambda one: not one.alarm),
    )
    return figures, result


def _lost(audit: Audit) -> Iterator[LostLine]:
    place: dict[str, Any] = {"trace": audit.trace, "session": audit.session}
    for line in audit.lines:
        losses = list(filter(is_lost, line.verdicts))
        alarm = any(verdict.alarm for verdict in losses)
        if losses and (alarm or line.origin != "agent"):
            first = losses[0].model_dump(include={"compaction", "evidence"})
            yield LostLine(
                **place, **first, id=line.id, text=line.text, verdict=effective_verdict(losses[0]), alarm=alarm
            )
    for order in audit.invented:
        if order.alarm:
            yield LostLine(
                **place, id=None, text=order.text, verdict="invented", compaction=order.compaction, alarm=True
            )


def _winner(variants: Sequence[Variant]) -> str | None:
    """Return the name of the variant that is surely best. One that was not scored in full leaves that open."""
    spans = sorted((one.at_end.interval, one.name) for one in variants if one.at_end and not one.errors)
    if len(spans) < max(len(variants), 2):
        return None
    (low, _), name = spans.pop()
    return name if all(high < low for (_, high), _ in spans) else None
