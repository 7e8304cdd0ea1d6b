"""What a judge did in a run. The losses that a gating one clears leave the report, so this has to tell of them."""

from __future__ import annotations

from collections.abc import Iterable

from compaction_audit.judge.model import Judge
from compaction_audit.report.digest import count
from compaction_audit.result import LOSSES, Audit


def judge_note(judge: Judge, audits: Iterable[Audit]) -> str:
    opinions = ({one.judge.verdict for one in line.verdicts if one.judge} for audit in audits for line in audit.lines)
    upheld = [bool(verdicts & LOSSES) for verdicts in opinions if verdicts]
    losses = count(len(upheld), "doubtful loss", "doubtful losses")
    deed = f"confirmed {sum(upheld):,} of {losses}" if upheld else "gave no opinion"
    if not judge.gates:
        return f"Judge: {judge.model} {deed}. It does not move the floor until it passes `calibrate`."
    cleared = "" if all(upheld) else " and cleared the rest (--all shows them)"
    return f"Judge: {judge.model} {deed}{cleared}. It is calibrated, so the floor follows it."
