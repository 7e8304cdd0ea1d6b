"""Following what the developing agent was told, whether or not its log shows the telling."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace

from compaction_audit.assess import find_lines
from compaction_audit.lines.probes import Probe
from compaction_audit.losses import text_key
from compaction_audit.survival import Scorer
from compaction_audit.trace import Message, Trace

BRIEF = "brief"

Told = Mapping[str, str]
"""Texts by name: goal.md, facts.md and the brief."""

_FENCE = re.compile(r"(?ms)^```.*?^```")
_LIST_ITEM = re.compile(r"(?m)^ *(?:[-*+]|\d+[.)]) +(?:\[ \] +)?(?!\[[xX]\])(.+(?:\n +(?![-*+\d ]).+)*)")
_ITEM_WORDS = range(3, 60)


def holds(trace: Trace, prompt: str) -> bool:
    """Whether this prompt was given in the conversation, perhaps inside a wrapper."""
    words = " ".join(prompt.split())
    return any(message.role == "user" and words in " ".join(message.text.split()) for message in trace.messages)


def with_opening(trace: Trace, told: Told) -> Trace:
    """Put the texts in front as the user's words, so that their lines are found and weighed like any others."""
    opening = tuple(_said(name, text) for name, text in told.items() if name != BRIEF or not holds(trace, text))
    compactions = tuple(replace(one, position=one.position + len(opening)) for one in trace.compactions)
    return replace(trace, messages=opening + trace.messages, compactions=compactions)


def standing_lines(told: Told, scorer: Scorer) -> list[Probe]:
    """The rules and the list items of the goal and the facts. They bind: that is why they are there."""
    probes: list[Probe] = []
    for name, text in told.items():
        if name == BRIEF:
            continue
        found = find_lines(Trace(name, "neutral", name, (_said(name, text),), ()), scorer)
        rules = [line for line in found if line.kind != "task" and line.retired_at is None]
        items = [" ".join(item.split()) for item in _LIST_ITEM.findall(_FENCE.sub("", text))]
        probes += (Probe(text=line.text, kind=line.kind) for line in rules)
        probes += (
            Probe(text=item)
            for item in items
            if len(item.split()) in _ITEM_WORDS and not any(text_key(line.text) in text_key(item) for line in rules)
        )
    return list({text_key(probe.text): probe for probe in probes}.values())


def source_of(text: str, told: Told) -> str:
    return next((name for name, whole in told.items() if text_key(text) in text_key(whole)), "log")


def _said(name: str, text: str) -> Message:
    return Message(id=f"goal-loop:{name}", at=0, role="user", origin="user", text=text)
