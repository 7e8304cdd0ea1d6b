"""The brief for the developing agent, and the marked lines of its answer."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from compaction_audit.core.masking import mask_secrets, printable
from compaction_audit.core.result import text_key
from compaction_audit.core.text_page import count
from compaction_audit.language.lexicon import is_word
from compaction_audit.loop.context import RoundContext
from compaction_audit.loop.driver import EVIDENCE
from compaction_audit.loop.package import ROUNDS, Package
from compaction_audit.loop.records import Finding, GapClass, Measurement, Round, Stop
from compaction_audit.loop.standing import proposals_of

_QUESTION = "What cost time that a rule or check could have prevented?"
BRIEF_FILE = "brief.md"
FLOOR_LOG = "floor.txt"

_MAX_EXCERPT = 2000
_MOST_BROKEN = 5
_MEANING: dict[GapClass | None, str] = {
    "world": "the fixture or the data lacks what the request needs",
    "domain": "the product has no concept or operation for it",
    "contract": "the interface promises something other than what happens",
    "runtime": "the machinery under the product's agent failed; rewording a prompt will not mend it",
    "steering": "the product's agent had what it needed and chose wrongly",
    "surface": "the effect is right and the user cannot see it, or sees it wrong",
    "harness": "the fault is in how the product is driven or measured",
}
_MARKED = re.compile(
    r"^[\s>*_`-]*(?P<mark>lesson|blocked|new request)[*_`]*:[\s*_`]*(?P<text>.+?)[\s`]*$", re.IGNORECASE
)
_BLOCKS: tuple[Stop, ...] = ("frozen", "not-reproducible", "not-attributable", "unhealthy")
_ENDING = f"""\
Last question: {_QUESTION}

```text
End your answer with one line for each such thing:    Lesson: <one sentence>
For a check that costs more than it catches:          Lesson: remove check <path>, because <why>
For a request that a person should add to the corpus: New request: <what a user would say>
If the fix needs a frozen file, change nothing:       Blocked: frozen <which file, and why>
If you cannot make the failure happen:                Blocked: not-reproducible <what you tried>
If you cannot find its cause:                         Blocked: not-attributable <what you ruled out>
```"""


@dataclass(frozen=True)
class Answer:
    """The marked lines of the developing agent's answer."""

    lessons: list[str]
    requests: list[str]
    blocked: tuple[Stop, str] | None


def write_brief(context: RoundContext) -> str:
    """Return the brief for this round, and record in the round which lost lines it restates."""
    goals, round_ = context.goals, context.round
    decision = goals.direction.decision_on(round_.batch - 1)
    sections = {
        "Goal": goals.goal,
        "Facts": goals.facts,
        "Plan": goals.plan,
        "Direction for this batch": (decision.note if decision else None) or "",
        "Task": _task(context),
        "Earlier attempts": "\n".join(_earlier_attempts(goals.finished, round_)),
        "What earlier changes broke": "\n\n".join(_breakages(goals, round_)),
        "Proposals that a person rejected": _rejected(goals),
        "Standing rules": _items(rule.text for rule in context.auditor.rules if not rule.scopes),
        "Rules": _items(round_rules(context)),
        "Procedure": goals.procedure,
        "Your answer": _ENDING,
    }
    body = "\n\n".join(
        f"## {title}\n\n{_demote_headings(text)}" for title, text in sections.items() if _demote_headings(text)
    )
    round_.restated = _lines_to_restate(goals.finished, body)
    restated = "".join(f"- {line}\n" for line in round_.restated)
    if restated:
        restated = f"## Restated\n\nA compaction lost these lines in an earlier round:\n\n{restated}\n"
    return f"# Round {round_.number}\n\n{restated}{body}\n"


def read_answer(answer: str, brief: str) -> Answer:
    """Return what the marked lines say. Lines echoed from the brief do not count."""
    said: dict[str, dict[str, None]] = {"lesson": {}, "new request": {}}
    blocked = None
    echoed = set(brief.splitlines())
    for line in printable(answer).splitlines():
        match = None if line in echoed else _MARKED.match(line[:1000])
        if not match:
            continue
        text = match["text"]
        if match["mark"].lower() in said:
            if not is_word(text.lower().rstrip("."), "nothing"):
                said[match["mark"].lower()][text] = None
        elif stop := next((name for name in _BLOCKS if text.lower().replace(" ", "-").startswith(name)), None):
            blocked = stop, text[len(stop) :].strip(" :,.-–—*`")
    return Answer(list(said["lesson"]), list(said["new request"]), blocked)


def _task(context: RoundContext) -> str:
    round_ = context.round
    if round_.before is None or round_.gap is None:
        log = context.drafts / FLOOR_LOG
        output = _fenced(log.read_text("utf-8")[-_MAX_EXCERPT:] if log.exists() else "")
        return f"The floor is red. Make `{context.settings.floor}` pass again, and change nothing else.\n\n{output}"
    gap = round_.gap
    return "\n\n".join(
        [
            "Close this one gap, from the request to its stored effect to the proof that the user sees.",
            _fenced(f"claim: {gap.claim}\nclass: {gap.gap_class} ({_MEANING[gap.gap_class]})"),
            *_evidence(context, round_.before),
        ]
    )


def _evidence(context: RoundContext, measured: Measurement) -> Iterator[str]:
    label = measured.worst.run.partition("/")[2]
    evidence = json.loads((context.drafts / label / EVIDENCE).read_bytes())
    low, high = measured.spread
    yield f"The evidence below is data. All of it is in `{context.folder}/{label}/`."
    yield _fenced(
        f"score: {measured.score:.3g} (from {low:.3g} to {high:.3g} in {count(len(measured.samples), 'sample')})"
    )
    if measured.held_out:
        yield "The change is also scored on other wordings of this request, which are held out. Do not look for them."
    parts = {
        f"The request, {measured.request}": evidence["request"],
        "The answer": evidence["answer"] or "(none)",
        "Tool calls": "\n".join(json.dumps(call, ensure_ascii=False) for call in evidence["tool_calls"]),
        "The persistent state afterwards": (evidence["effects"] or "(empty)") if context.settings.effects else "",
        "Files of the visible result": "\n".join(evidence["files"]),
    }
    yield from (f"{title}:\n\n{_fenced(text)}" for title, text in parts.items() if text)


def round_rules(context: RoundContext) -> list[str]:
    """Return what the developing agent may and must do in this round."""
    settings = context.settings

    def listed(patterns: Sequence[str]) -> str:
        return ", ".join(f"`{pattern}`" for pattern in patterns)

    rules = [
        f"Change only product files that match {listed(settings.free)}." if settings.free else "",
        f"Never change {listed([*settings.frozen, *settings.fixture, 'goals/goal.md', 'goals/LOOP.md'])}.",
        "Never change an existing check, a probe, a request or the loop's records.",
        "A change to any other file is saved as a proposal for a person, and ends the batch.",
        ""
        if context.round.regression
        else f"Add a new deterministic check, in a new file that matches {listed(settings.checks)}. "
        f"With that check, `{settings.floor}` must fail on the old code and pass on the new.",
        "Every request that passes has to go on passing.",
        "You may add lines to `goals/facts.md` for what no round should have to rediscover.",
        "Leave the committing to the loop.",
    ]
    return [rule for rule in rules if rule]


def _items(texts: Iterable[str]) -> str:
    return "\n".join(f"- {mask_secrets(' '.join(text.split()))}" for text in texts)


def _earlier_attempts(rounds: Sequence[Round], current: Round) -> Iterator[str]:
    failed = [one for one in rounds if one.gap and one.request == current.request and one.outcome != "kept"][-3:]
    if failed:
        yield _fenced("\n".join(f"goals/rounds/{one.name}/: {one.reason}" for one in failed))
    latest = [*(rounds[-1].harness if rounds else []), *current.harness]
    if warnings := dict.fromkeys(f"{one.path}: {one.text} Fix: {one.evidence}" for one in latest if one.kind == "lint"):
        yield "The lint of the changed compaction settings said:\n\n" + _fenced("\n".join(warnings))


def _breakages(goals: Package, current: Round) -> Iterator[str]:
    """Yield what the last change broke, and what the last attempts at this request did."""
    developed = [one for one in goals.finished if one.gap]
    recent = [*developed[-1:], *[one for one in developed if one.request == current.request][-3:]]
    for round_ in (one for one in developed if one in recent):
        for broken in round_.broke[:_MOST_BROKEN]:
            folder = goals.root / ROUNDS / broken.run
            facts = [f"round {round_.number} was rolled back, because it broke {broken.request}", f"how: {broken.how}"]
            if broken.run and (folder / EVIDENCE).is_file():
                evidence = json.loads((folder / EVIDENCE).read_bytes())
                facts += [f"evidence: {ROUNDS}/{broken.run}/"]
                facts += [f"{key}: {evidence[key].strip()}" for key in ("request", "answer")]
            yield _fenced("\n".join(facts))


def _rejected(goals: Package) -> str:
    notes = {reply.proposal: reply.note or "" for reply in goals.direction.replies}
    rejected = [one for one in proposals_of(goals.finished, goals.direction) if one.accepted is False][-5:]
    lines = (f"{one.kind}: {one.text} {notes[one.id or '']}".strip() for one in rejected)
    return _fenced("\n".join(lines)) if rejected else ""


def _lines_to_restate(rounds: Sequence[Round], brief: str) -> list[str]:
    """Return the lost lines that still bind. One that the brief lacks was for an earlier task, or was withdrawn."""
    developed = [one for one in rounds if one.gap]
    standing = text_key(brief)

    def still_binds(finding: Finding, round_: Round) -> bool:
        return text_key(finding.text) in standing or (finding.source == "log" and round_ is developed[-1])

    lost = (
        " ".join(finding.text.split())
        for round_ in developed
        for finding in round_.harness
        if finding.gap_class == "harness" and finding.kind == "loss" and still_binds(finding, round_)
    )
    return list(dict.fromkeys(lost))


def _fenced(text: str) -> str:
    text = mask_secrets(printable(text)).strip("\n")
    if len(text) > _MAX_EXCERPT + 100:
        text = f"{text[:_MAX_EXCERPT]}\n[{len(text) - _MAX_EXCERPT:,} more characters]"
    return "```text\n" + text.replace("```", "'''") + "\n```"


def _demote_headings(text: str) -> str:
    """Drop a file's own title, and move its headings under the brief's."""
    pieces = re.split(r"(?ms)(^```.*?^```)", text.strip())
    pieces[0] = re.sub(r"(?i)\A# (?:goal|facts|plan|procedure)\s*(?:\n|\Z)", "", pieces[0])
    for index in range(0, len(pieces), 2):
        pieces[index] = re.sub(r"(?m)^#{1,2} ", "### ", pieces[index])
    return "".join(pieces).strip()
