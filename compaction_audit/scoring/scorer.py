"""The `Scorer` protocol, and the registry of scorers. It imports nothing heavy, so `--help` can list the names."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Literal, Protocol, runtime_checkable

from compaction_audit.core.errors import InputError

if TYPE_CHECKING:
    from compaction_audit.core.result import Invented, Notice
    from compaction_audit.core.trace import Trace
    from compaction_audit.gate.probes import Probe
    from compaction_audit.scoring.context import Context
    from compaction_audit.scoring.model import Judgement, TrackedLine
    from compaction_audit.scoring.sources import Sources

SCORERS = {
    "semantic": "compaction_audit.scoring.offline.scorer",
    "lexical": "compaction_audit.scoring.offline.scorer",
}
"""Each name with the module whose `make_scorer(name)` builds it. The module is imported on first use."""

DEFAULT_SCORER = "semantic"

CHAT = "chat"
"""The scorer that `--ask` selects. It needs a model to ask, so `Settings.scorer_for` builds it."""

Search = Literal["none", "normal", "wide"]
"""How hard to look for lines beside the pins. `wide` also takes the doubtful ones, which a repair block can afford."""


class Scorer(Protocol):
    """Finds the lines of a conversation, and judges what a compaction left of them."""

    @property
    def signature(self) -> str:
        """Names all that can change a verdict. Only audits with the same signature are compared."""

    def extract(self, trace: Trace, pins: Sequence[Probe], *, search: Search) -> list[TrackedLine]:
        """Return the pins that apply and the lines found, in the order said. Never look at a summary for this."""

    def judge(self, lines: Sequence[TrackedLine], context: Context) -> list[Judgement]:
        """Return one judgement a line, on what `context` holds of it."""

    def invented(self, context: Context, said: Sources) -> list[Invented]:
        """Return the orders that the summary gives in the user's name, and that nothing in `said` supports."""


@runtime_checkable
class Reader(Protocol):
    """A scorer that reads as a person would. It needs no word lists or short cuts, and it may fail to answer."""

    def notices(self) -> list[Notice]:
        """Return what went wrong in the conversation that it has just judged."""


def check_scorer(name: str) -> str:
    """Return `name`, or raise InputError if no scorer has it."""
    if name == CHAT:
        raise InputError("the scorer chat needs someone to ask", hint="add --ask auto, or --ask-command CMD")
    if name not in SCORERS:
        raise InputError(f"there is no scorer named {name!r}", hint=f"use {' or '.join(SCORERS)}")
    return name


@cache
def load_scorer(name: str = DEFAULT_SCORER) -> Scorer:
    """Return the scorer of this name. There is one a process, so that its models load once."""
    scorer: Scorer = importlib.import_module(SCORERS[check_scorer(name)]).make_scorer(name)
    return scorer
