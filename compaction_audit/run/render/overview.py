"""A whole run at a glance: the same finding gathered across conversations, and the conversations worst first."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from compaction_audit.core.masking import MASK
from compaction_audit.core.result import LOSSES, Audit, Floor, text_key
from compaction_audit.core.text_page import count, survival_figure
from compaction_audit.run.data import RunData
from compaction_audit.run.render.digest import Digest, coverage, digest, low_survival
from compaction_audit.run.render.findings import Finding, Wipe, title_of
from compaction_audit.run.render.steps import Steps

if TYPE_CHECKING:
    from compaction_audit.scoring.judge.consult import Judge


@dataclass(frozen=True)
class Concern:
    """One line, order or defect, with its finding in each conversation that has it. The worst is first."""

    findings: list[Finding]

    @property
    def worst(self) -> Finding:
        return self.findings[0]

    @property
    def what(self) -> str:
        """Such as "dropped", or "lost in 12 conversations"."""
        names = {one.name for one in self.findings}
        name = names.pop().replace("-", " ") if len(names) == 1 else "lost"
        return f"{name} in {len(self.findings):,} conversations" if self.findings[1:] else name

    def where(self, found: Sequence[Digest]) -> str:
        """Return the conversation by name, or the job if all are its runs."""
        audit = self.worst.audit
        runs = {id(one.audit) for one in found if (one.audit.profile, one.audit.job) == (audit.profile, audit.job)}
        if audit.job and self.findings[1:] and all(id(one.audit) in runs for one in self.findings):
            return f"{len(self.findings):,} of the {len(runs):,} runs of job {audit.job}"
        return title_of(audit) + (f", and {len(self.findings) - 1:,} more" if self.findings[1:] else "")


def concerns(found: Iterable[Digest]) -> list[Concern]:
    """Return all that is not accepted, the most harmful first. Of equal harm, what happened most often is first."""
    gathered: dict[tuple[str, int], list[Finding]] = {}
    for one in found:
        seen: Counter[str] = Counter()  # Two probes with the same words stay two.
        for finding in one.findings:
            if not finding.accepted:
                seen[key := f"{type(finding)}{text_key(finding.words)}"] += 1
                gathered.setdefault((key, seen[key]), []).append(finding)
    every = [Concern(sorted(same, key=lambda one: one.harm, reverse=True)) for same in gathered.values()]
    every.sort(key=lambda one: one.worst.harm, reverse=True)
    turns: Counter[object] = Counter()

    def rank(one: Concern) -> tuple[int, ...]:
        # Conversations take turns, so that the worst one does not fill the screen alone.
        level = (*one.worst.harm[:2], len(one.findings))
        turns[level, id(one.worst.audit)] += 1
        return (*level, -turns[level, id(one.worst.audit)])

    return sorted(every, key=rank, reverse=True)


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
    def name(self) -> str:
        audit = self.worst.audit
        if audit.job is None:
            return title_of(audit)
        return f"job {audit.job}" + (f" ({audit.profile})" if audit.profile not in (None, "default") else "")

    @property
    def verdict(self) -> str:
        if self.worst.audit.job is None:
            return self.worst.brief_verdict
        same = sum(run.standing.floor == self.floor for run in self.runs)
        word = {"fail": "fails", "unknown": "unknown", "pass": "no alarm"}[self.floor]
        return f"{word} in {same:,} of {count(len(self.runs), 'run')}"

    def examples(self, most: int) -> list[tuple[str, str]]:
        """Return the worst findings, as what happened and the words."""
        worst = [one for one in concerns(self.runs) if one.worst.alarm == (self.floor == "fail")][:most]
        return [
            (f"{one.worst.words}, lost", one.worst.losses[0].words)
            if isinstance(one.worst, Wipe)
            else (one.what if one.worst.alarm else f"maybe {one.what}", one.worst.words)
            for one in worst
        ]


def steps_for(result: RunData, *, anywhere: bool = False) -> Steps:
    """Return the writer of this run's commands."""
    logs = Counter(audit.trace for audit in result.audits)
    is_narrowed = result.settings.session or result.settings.source or result.left_out
    masked = frozenset(line.text for one in result.audits for line in one.lines if line.pinned and MASK in line.text)
    return Steps(result.settings, frozenset(log for log in logs if logs[log] > 1 or is_narrowed), anywhere, masked)


def survival(found: Iterable[Digest]) -> str:
    """Return the run's survival in words."""
    tallies = [tally for one in found for tally in one.tallies]
    return survival_figure(sum(tally.survived for tally in tallies), sum(tally.carried for tally in tallies))


def digests(result: RunData) -> list[Digest]:
    """Return the digest of each audit."""
    gate = result.settings.gate
    return [digest(audit, standing, gate) for audit, standing in zip(result.audits, result.standings(), strict=True)]


def has_news(found: Digest) -> bool:
    """Whether the conversation was compacted, or is damaged and may have been."""
    return bool(found.audit.compactions) or found.standing.damaged


def groups(found: Sequence[Digest]) -> list[Group]:
    """Return the groups that have a compaction, worst first. A job's uncompacted runs count among its runs."""
    runs: dict[object, list[Digest]] = {}
    for number, one in enumerate(found):
        key = number if one.audit.job is None else (one.audit.profile, one.audit.job)
        runs.setdefault(key, []).append(one)
    every = [Group(sorted(group, key=_rank, reverse=True)) for group in runs.values() if any(map(has_news, group))]
    return sorted(every, key=lambda group: (group.floor == "fail", group.badness), reverse=True)


def headline(result: RunData, found: Sequence[Digest]) -> str:
    """Return the whole run in one sentence."""
    news = [one for one in found if has_news(one)]
    total = count(len(news), "compacted conversation")
    failed = sum(one.standing.floor == "fail" for one in news)
    unknown = sum(one.standing.floor == "unknown" for one in news)
    if failed:
        parts = [f"the floor fails in {failed:,} of {total}"]
    elif unknown and result.floor == "unknown":
        parts = [f"the floor is unknown in {unknown:,} of {total}"]
    elif news:
        parts = list(filter(None, [f"no alarm in {total}", coverage(news), low_survival(news)]))
    elif result.settings.gate.seen is not None and (found or result.left_out):
        parts = ["no new compaction"]
    elif result.settings.gate.since and result.left_out:
        parts = [f"no compaction since {result.settings.gate.since.astimezone():%Y-%m-%d %H:%M}"]
    else:
        parts = [f"no compaction in {count(len(found), 'conversation')}"] if found or not result.failures else []
    if result.failures:
        parts.append(f"{count(len(result.failures), 'input')} could not be audited")
    if blocking := sum(one.blocks_pass for one in result.unmatched):
        none_applies = len(result.unused_probes) == len(result.settings.pins)
        idle = f"{count(blocking, 'pin or check', 'pins or checks')} matched nothing"
        parts.insert(len(parts) if failed else 0, "no pinned line applies" if none_applies else idle)
    return "; ".join(parts)


def summary(result: RunData, found: Sequence[Digest]) -> str:
    """Return why the floor is what it is: the verdict of a lone conversation, if that is the whole story."""
    return found[0].verdict if len(found) == 1 and follows_its_audits(result) else headline(result, found)


def follows_its_audits(result: RunData) -> bool:
    """Whether the run's floor rests on its audits alone."""
    return not result.failures and not any(one.blocks_pass for one in result.unmatched)


def notes(result: RunData, found: Sequence[Digest], *, reasons: str = "--all shows why") -> list[str]:
    """Return notes on what was left out or accepted, and what would sharpen the audit."""
    settings, said = result.settings, []
    unlogged = {one.audit.unlogged_instructions for one in found if one.audit.compactions}
    if names := " or ".join(sorted(filter(None, unlogged))):
        said.append(f"To count the rules in {names} as kept: --instructions FILE")
    if any(one.found_no_line for one in found) and result.floor == "unknown":
        said.append("To check a line that was not found, pin it with --pin TEXT or --probes FILE.")
    if accepted := sum(len(one.accepted) for one in found):
        said.append(f"Accepted: {count(accepted, 'known loss', 'known losses')} ({reasons}).")
    if left_out := _left_out(result, found):
        said.append(f"Not listed: {', '.join(left_out)}.")
    if settings.asking and (waiting := len(settings.asking.tally.waiting)):
        said.append(f"Waiting: {count(waiting, 'question')}. Save a chat model's reply to each HASH.question.md")
        said[-1] += " as HASH.answer.txt, and run this again."
    if settings.judge:
        said.append(_judge_note(settings.judge, [one.audit for one in found]))
    if settings.policy_file:
        minimum = settings.gate.policy.min_survival
        said.append(f"Policy: {settings.policy_file}" + (f" (minimum survival {minimum * 100:g}%)" if minimum else ""))
    return said


def _judge_note(judge: Judge, audits: Iterable[Audit]) -> str:
    """Return what a judge did. The losses that a gating one clears leave the report, so this tells of them."""
    opinions = ({one.judge.verdict for one in line.verdicts if one.judge} for audit in audits for line in audit.lines)
    upheld = [bool(verdicts & LOSSES) for verdicts in opinions if verdicts]
    losses = count(len(upheld), "doubtful loss", "doubtful losses")
    deed = f"confirmed {sum(upheld):,} of {losses}" if upheld else "gave no opinion"
    if not judge.gates:
        return f"Judge: {judge.model} {deed}. It does not move the floor until it passes `calibrate`."
    cleared = "" if all(upheld) else " and cleared the rest (--all shows them)"
    return f"Judge: {judge.model} {deed}{cleared}. It is calibrated, so the floor follows it."


def _left_out(result: RunData, found: Sequence[Digest]) -> list[str]:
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
