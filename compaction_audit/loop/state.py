"""The loop's own Markdown: STATE.md, and a round's proposals."""

from __future__ import annotations

from collections.abc import Sequence

from compaction_audit.loop.records import Proposal, Round
from compaction_audit.loop.standing import Status
from compaction_audit.report.markdown import escape, table

_RECENT_FAILURES = 10
_ASKS = {"add-rule": "Add a rule or a check", "remove-check": "Remove a check", "change": "Apply a patch"}


def render_state(status: Status, rounds: Sequence[Round]) -> str:
    queue = table(
        ["Request", "State", "Score", "Failed rounds"],
        (
            [
                escape(item.request),
                item.in_words,
                "" if item.score is None else f"{item.score:.3g}",
                str(item.failed_rounds),
            ]
            for item in status.queue
        ),
    )
    failed = [round_ for round_ in rounds if round_.outcome not in (None, "kept", "no-gap")][-_RECENT_FAILURES:]
    lost = (finding.text for round_ in status.rounds for finding in round_.harness if finding.gap_class == "harness")
    sections = {
        "Next action": status.next_action,
        "Queue": queue,
        "Failures": _items([f"Round {one.number}: {escape(one.reason or '')}" for one in failed]) or "None.",
        "Harness gaps in this batch": _items([escape(text) for text in dict.fromkeys(lost)]),
        "Proposals in this batch": _items([f"{escape(one.text)} (`{one.file}`)" for one in status.proposals]),
    }
    last = rounds[-1]
    ending = f" Batch {last.batch} stopped: {last.stopped}." if last.stopped else ""
    body = "".join(f"\n## {title}\n\n{text}\n" for title, text in sections.items() if text)
    return f"# State\n\nWritten by the loop at round {last.number}.{ending}\n{body}"


def render_proposals(proposals: Sequence[Proposal]) -> str:
    parts = (
        f"## {_ASKS[one.kind]}\n\n{escape(one.text)}\n\nThis came up in rounds {', '.join(map(str, one.rounds))}.\n"
        for one in proposals
    )
    return "# Proposals\n\nNothing changes until a person acts on them.\n\n" + "\n".join(parts)


def _items(texts: Sequence[str]) -> str:
    return "\n".join(f"- {text}" for text in texts)
