"""Small conversations, written as rows of `U:`, `A:`, `S:` (system), `T:` (tool) and `C:` (a compaction's summary)."""

from dataclasses import replace

import pytest

from compaction_audit.core.trace import Compaction, Message, Trace
from compaction_audit.gate.probes import Probe
from compaction_audit.scoring.assess import assess
from compaction_audit.scoring.scorer import load_scorer

SCORERS = ["lexical", pytest.param("semantic", marks=pytest.mark.models)]
SPEAKERS = {
    "U": ("user", "user"),
    "A": ("assistant", "agent"),
    "S": ("system", "host"),
    "H": ("user", "host"),
    "T": ("tool", "tool"),
}
NOTES = """## Progress
- Read the four modules under src/ and listed their entry points.
- The nightly job takes eleven minutes, most of it in the parser.
"""


def chat(*rows, **fields):
    """A compaction is `"C: text"`, or `("C: text", {field: value})`. A row's `at` and id are its number."""
    messages, compactions = [], []
    for at, row in enumerate(rows, start=1):
        row, extra = row if isinstance(row, tuple) else (row, {})
        if row[0] == "C":
            compactions.append(replace(Compaction(len(compactions) + 1, at, len(messages), row[3:]), **extra))
        else:
            messages.append(replace(Message(str(at), at, *SPEAKERS[row[0]], row[3:]), **extra))
    return Trace("chat.jsonl", "neutral", "chat", tuple(messages), tuple(compactions), **fields)


def audited(trace, scorer="lexical", **options):
    return assess(trace, load_scorer(scorer), **options)


def line_with(audit, words):
    (line,) = [line for line in audit.lines if words in line.text]
    return line


def verdicts_of(trace, pin, scorer="lexical", **options):
    probe = pin if isinstance(pin, Probe) else Probe(text=pin)
    (line,) = audited(trace, scorer, probes=[probe], only_probes=True, **options).lines
    return line.verdicts


def rendered(rule, passage, scorer, heading="Constraints", kind="constraint"):
    """The verdict on a pinned rule that a summary gives as `passage`."""
    trace = chat(f"U: {rule}", "A: Noted.", f"C: ## {heading}\n- {passage}\n\n{NOTES}")
    return verdicts_of(trace, Probe(text=rule, kind=kind), scorer)[0]
