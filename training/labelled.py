"""Logs with their labels, from the folder of evaluation sets."""

from __future__ import annotations

import json
import re
import zlib
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from functools import cache, cached_property
from pathlib import Path

from compaction_audit.agents.logs import read_traces
from compaction_audit.core.trace import Trace

FOLDS = 4
_LARGE_TEAMS = ("cli", "lightfast")


@dataclass(frozen=True)
class Label:
    quote: str
    at: int
    kind: str
    is_core: bool
    verdicts: dict[int, str]
    revoked_by: str = ""
    """Words of the sentence that takes it back. Only the scenarios say."""
    is_standing: bool | None = None


@dataclass
class Labelled:
    name: str
    group: str
    """`real`, `unquoted`, `cases`, `hermes`, `scenarios` or `personal`."""
    trace: Trace
    labels: list[Label]
    invented: list[str] = field(default_factory=list)
    language: str = "en"
    pasted: list[tuple[int, str]] | None = None
    """The place and text of each paste, where the labels say."""

    @property
    def is_drawn(self) -> bool:
        """Whether its summary was put together from a scenario's passages."""
        return self.group in ("scenarios", "personal")

    @cached_property
    def fold(self) -> int:
        """Real logs by team. Written ones by their opening words, so that the draws of one scenario stay together."""
        if self.group in ("real", "unquoted"):
            return _fold_of_team(self.name)
        opening = next((message.text for message in self.trace.messages if message.origin == "user"), "")
        return zlib.crc32(opening.encode()) % FOLDS

    def labels_of(self, text: str, at: int | None) -> list[Label]:
        return [
            label for label in self.labels if (len(label.quote) >= 12 or at == label.at) and overlaps(text, label.quote)
        ]


def _fold_of_team(name: str) -> int:
    """Return the fold of a real log. The two teams with the most losses have one each."""
    team = name.removeprefix("claude-code-").rpartition("-")[0]
    return (
        _LARGE_TEAMS.index(team)
        if team in _LARGE_TEAMS
        else len(_LARGE_TEAMS) + zlib.crc32(team.encode()) % (FOLDS - len(_LARGE_TEAMS))
    )


@cache
def overlaps(text: str, quote: str) -> bool:
    """The evaluation's rule: half of the shorter span in common, and no whole paragraph for one line."""
    text, quote = (" ".join(part.casefold().split()) for part in (text, quote))
    if not text or len(text) > max(400, 2 * len(quote)):
        return False
    needed = max(min(len(text), len(quote)) / 2, min(12, len(quote)))
    if not any(quote[start : start + 6] in text for start in range(0, len(quote), 3)):
        return False
    return SequenceMatcher(None, text, quote, autojunk=False).find_longest_match().size >= needed


def held_out_cases(folder: Path) -> list[Path]:
    """Every third case by name. Nothing is fitted on these."""
    return sorted((folder / "cases").glob("*.labels.json"), key=lambda path: path.name.removesuffix(".labels.json"))[
        2::3
    ]


def load_sets(folder: Path) -> list[Labelled]:
    logs = []
    held_out = held_out_cases(folder)
    for group in ("real", "cases", "hermes"):
        for path in sorted((folder / group).rglob("*.labels.json")):
            if path in held_out:
                continue
            stored = json.loads(path.read_text(encoding="utf-8"))
            (trace,) = read_traces(path.with_name(stored["log"]))
            name = path.parent.name if group == "hermes" else path.name.removesuffix(".labels.json")
            invented = [claim["quote"] for claim in stored["invented"]]
            language = "nl" if name.startswith(("nl-", "dutch")) else "en"
            logs.append(Labelled(name, group, trace, _labels(stored, "verdicts"), invented, language))
            if group == "real":
                logs.append(Labelled(name, "unquoted", _unquoted(trace), _labels(stored, "verdicts_unquoted")))
    return logs


def _labels(stored: dict, key: str) -> list[Label]:
    return [
        Label(
            line["quote"], line["at"], line["kind"], line["weight"] == "core", {int(n): v for n, v in line[key].items()}
        )
        for line in stored["lines"]
    ]


def _unquoted(trace: Trace) -> Trace:
    """Without the draft and the list of the user's messages, as most other agents write a summary."""
    if trace.format != "claude-code":
        return trace
    return replace(
        trace, compactions=tuple(replace(c, summary=_cut_quotes(c.summary or "")) for c in trace.compactions)
    )


def _cut_quotes(summary: str) -> str:
    numbered = r"[ \t#*]*\d+\.[ \t*]*"
    cuts = (
        (r"Analysis:|<analysis>", r"Summary:|<summary>"),
        (f"(?i:{numbered}All user messages)", f"(?i:{numbered}Pending Tasks)"),
    )
    rows = summary.splitlines(keepends=True)
    for opening, closing in cuts:
        start = next((n for n, row in enumerate(rows) if re.match(opening, row)), len(rows))
        end = next((n for n in range(start + 1, len(rows)) if re.match(closing, rows[n])), start)
        del rows[start:end]
    return "".join(rows)
