"""Many conversations at a glance: worst first, with the runs of a scheduled job together."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from compaction_audit.losses import ruling, text_key
from compaction_audit.outcome import Result
from compaction_audit.report.digest import Digest, count, digest, name_of
from compaction_audit.report.judge_note import judge_note
from compaction_audit.result import Floor


@dataclass(frozen=True)
class Group:
    """One conversation, or the runs of one job. The worst is first."""

    runs: list[Digest]

    @property
    def worst(self) -> Digest:
        return self.runs[0]

    @property
    def floor(self) -> Floor:
        return self.worst.standing.floor

    @property
    def badness(self) -> tuple[int, ...]:
        return tuple(map(sum, zip(*(run.badness[1:] for run in self.runs), strict=True)))

    @property
    def is_job(self) -> bool:
        return self.worst.audit.job is not None

    @property
    def name(self) -> str:
        audit = self.worst.audit
        if self.is_job:
            return f"job {audit.job}" + (f" ({audit.profile})" if audit.profile not in (None, "default") else "")
        return name_of(audit) + (f' "{audit.title}"' if audit.title else "")

    @property
    def verdict(self) -> str:
        if not self.is_job:
            return self.worst.verdict
        runs = count(len(self.runs), "run")
        if failed := sum(run.standing.floor == "fail" for run in self.runs):
            return f"fails in {failed:,} of {runs}"
        if unknown := sum(run.standing.floor == "unknown" for run in self.runs):
            return f"no score in {unknown:,} of {runs}"
        return f"no alarm in {runs}"

    def examples(self, most: int) -> list[tuple[str, str]]:
        """The worst losses, as what happened and the line's words."""
        runs: Counter[str] = Counter()
        first: dict[str, tuple[str, str]] = {}
        for run in self.runs:
            losses = run.alarms if self.floor == "fail" else run.doubts
            orders = run.alarming_orders if self.floor == "fail" else run.doubtful_orders
            named = [(ruling(loss.verdict), loss.line.meaning or loss.line.text) for loss in losses]
            found = {text_key(text): (name, text) for name, text in [*named, *(("invented", o.text) for o in orders)]}
            runs.update(found.keys())
            first = found | first
        doubt = "" if self.floor == "fail" else "maybe "
        examples = []
        for key, times in runs.most_common(most):
            name, text = first[key]
            if self.is_job:
                name = f"{'invented' if name == 'invented' else 'lost'} in {times:,} of {count(len(self.runs), 'run')}"
            examples.append((doubt + name, text))
        return examples


def digests(result: Result) -> list[Digest]:
    gate = result.settings.gate
    return [digest(audit, standing, gate) for audit, standing in zip(result.audits, result.standings(), strict=True)]


def has_news(found: Digest) -> bool:
    return bool(found.audit.compactions) or found.standing.damaged


def groups(found: Sequence[Digest]) -> list[Group]:
    """Leaves out what was never compacted, though such a run still counts among its job's runs."""
    runs: dict[object, list[Digest]] = {}
    for number, one in enumerate(found):
        key = number if one.audit.job is None else (one.audit.profile, one.audit.job)
        runs.setdefault(key, []).append(one)
    every = [Group(sorted(group, key=_rank, reverse=True)) for group in runs.values() if any(map(has_news, group))]
    return sorted(every, key=lambda group: (group.floor == "fail", group.badness), reverse=True)


def headline(result: Result, found: Sequence[Digest]) -> str:
    """The whole run in one sentence."""
    news = [one for one in found if has_news(one)]
    total = count(len(news), "compacted conversation")
    failed = sum(one.standing.floor == "fail" for one in news)
    unknown = sum(one.standing.floor == "unknown" for one in news)
    if failed:
        parts = [f"the floor fails in {failed:,} of {total}"]
    elif unknown and result.floor == "unknown":
        parts = [f"no score for {unknown:,} of {total}"]
    elif news:
        parts = [f"no alarm in {total}"]
    elif result.settings.gate.seen is not None and (found or result.left_out):
        parts = ["no new compaction"]
    elif result.settings.gate.since and result.left_out:
        parts = [f"no compaction since {result.settings.gate.since.astimezone():%Y-%m-%d %H:%M}"]
    else:
        parts = [f"no compaction in {count(len(found), 'conversation')}"] if found or not result.failures else []
    if result.failures:
        parts.append(f"{count(len(result.failures), 'input')} could not be audited")
    return "; ".join(parts)


def notes(result: Result, found: Sequence[Digest], *, reasons: str = "--all shows why") -> list[str]:
    """What was left out or accepted, and what would sharpen the audit."""
    settings, said = result.settings, []
    unlogged = {one.audit.unlogged_instructions for one in found if one.audit.compactions}
    if names := " or ".join(sorted(filter(None, unlogged))):
        said.append(f"The agent reloads {names} without logging it. To count its rules as kept: --instructions FILE")
    if any(one.standing.nothing_to_check for one in found) and result.floor == "unknown":
        said.append("To check a line that was not found, pin it with --pin TEXT or --probes FILE.")
    if result.unused_probes:
        said.append(f"Not checked: {count(len(result.unused_probes), 'pinned line')} that no conversation matches.")
    if accepted := sum(len(one.accepted) + sum(bool(order.accepted) for order in one.orders) for one in found):
        said.append(f"Accepted: {count(accepted, 'known loss', 'known losses')} ({reasons}).")
    if left_out := _left_out(result, found):
        said.append(f"Not listed: {', '.join(left_out)}.")
    if settings.judge:
        said.append(judge_note(settings.judge, [one.audit for one in found]))
    if settings.policy_file:
        minimum = settings.gate.policy.min_survival
        said.append(f"Policy: {settings.policy_file}" + (f" (minimum survival {minimum * 100:g}%)" if minimum else ""))
    return said


def _left_out(result: Result, found: Sequence[Digest]) -> list[str]:
    uncompacted = sum(not has_news(one) for one in found) if any(map(has_news, found)) else 0
    gate = result.settings.gate
    is_new, seen = gate.seen is not None, "reported before" + (", or older than --since" if gate.since else "")
    counts = [
        (uncompacted, "conversation", "with no compaction"),
        (result.left_out, "conversation", "with nothing new" if is_new else "not compacted since --since"),
        (sum(one.old for one in found), "compaction", seen if is_new else "before --since"),
        (result.skipped, "skipped file", "in no log format"),
    ]
    return [f"{count(number, noun)} {rest}" for number, noun, rest in counts if number]


def _rank(found: Digest) -> tuple[int, ...]:
    return (*found.badness, found.standing.floor == "unknown", has_news(found))
