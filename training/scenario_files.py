"""Read the scenarios. README.md describes their format."""

from __future__ import annotations

import re
import zlib
from dataclasses import dataclass, field
from pathlib import Path

from compaction_audit.core.trace import Message, Origin, Role

FOLDER = Path(__file__).parent / "scenarios"
PAIRS = FOLDER.with_name("pairs")
TALKS = FOLDER.with_name("talks")
_SPAN = re.compile(r"\[\[(\w+): ?(.*?)\]\](?!\])", re.S)
_PASSAGE = re.compile(r"([KWXDRFIS]): *(?:\[([^\]]*)\])? *(.+)")
_SPEAKERS: dict[str, tuple[Role, Origin]] = {"U": ("user", "user"), "A": ("assistant", "agent"), "T": ("tool", "tool")}
VERDICTS = {"K": "kept", "W": "weakened", "X": "altered", "D": "dropped"}


@dataclass(frozen=True)
class Rendering:
    code: str
    heading: str
    text: str
    source: str = ""
    """The user's words that support an `S` passage."""


@dataclass
class ScenarioLine:
    quote: str
    position: int
    kind: str = ""
    weight: str = ""
    renderings: list[Rendering] = field(default_factory=list)
    revoked_by: str = ""
    is_standing: bool = False


@dataclass
class Scenario:
    name: str
    language: str
    messages: list[Message] = field(default_factory=list)
    lines: dict[str, ScenarioLine] = field(default_factory=dict)
    finished: list[ScenarioLine] = field(default_factory=list)
    fillers: list[Rendering] = field(default_factory=list)
    invented: list[Rendering] = field(default_factory=list)
    pasted: list[ScenarioLine] = field(default_factory=list)

    @property
    def is_fully_marked(self) -> bool:
        """Whether its file marks standing rules and pasted text."""
        return self.name.startswith(("personal-", "credit-"))

    @property
    def trains_adapter(self) -> bool:
        """The others are kept from the adapter, so that the verdict models learn how it behaves on unseen text."""
        is_set_aside = self.name.startswith("personal-3")
        return self.has_changes and not is_set_aside and zlib.crc32(self.name.encode()) % 10 < 7

    @property
    def has_changes(self) -> bool:
        """Those without are about finding and retiring lines."""
        return any(rendering.code in "WX" for line in self.lines.values() for rendering in line.renderings)


def load_scenarios(folder: Path = FOLDER) -> list[Scenario]:
    return [scenario for file in sorted(folder.glob("*.txt")) for scenario in _read(file)]


def _read(file: Path) -> list[Scenario]:
    scenarios: list[Scenario] = []
    line = None
    for number, row in enumerate(file.read_text(encoding="utf-8").splitlines(), start=1):
        if row.startswith("==="):
            name, language, _ = (part.strip() for part in row[3:].split("|"))
            scenarios.append(Scenario(f"{file.stem}/{name}", language))
        elif row[:2] in ("U:", "A:", "T:"):
            _add_message(scenarios[-1], row)
        elif row.startswith("@") and row[1:].split()[0] in scenarios[-1].lines:
            key, kind, weight, *standing = row[1:].split()
            line = scenarios[-1].lines[key]
            line.kind, line.weight, line.is_standing = kind, weight, bool(standing)
        elif row.startswith("B: ") and line:
            line.revoked_by = row[3:]
        elif (match := _PASSAGE.fullmatch(row)) and line:
            homes = {"F": scenarios[-1].fillers, "S": scenarios[-1].fillers, "I": scenarios[-1].invented}
            homes.get(match[1], line.renderings).append(_rendering(match))
        elif row.strip():
            raise ValueError(f"{file.name}:{number}: this row is in no known form")
    return scenarios


def load_pairs(file: Path) -> list[ScenarioLine]:
    """Return the lines of a pair file, each with its passages."""
    lines: list[ScenarioLine] = []
    for number, row in enumerate(file.read_text(encoding="utf-8").splitlines(), start=1):
        if row.startswith("L: "):
            lines.append(ScenarioLine(row[3:].replace("\\n", " "), 0))
        elif match := _PASSAGE.fullmatch(row):
            lines[-1].renderings.append(_rendering(match))
        elif row.strip():
            raise ValueError(f"{file.name}:{number}: this row is in no known form")
    return lines


def _rendering(match: re.Match[str]) -> Rendering:
    text, _, source = match[3].rpartition(" <= ") if match[1] == "S" else (match[3], "", "")
    return Rendering(match[1], match[2] or "", text.replace("\\n", " "), source)


def _add_message(scenario: Scenario, row: str) -> None:
    text, position = row[2:].strip().replace("\\n", "\n"), len(scenario.messages)
    for key, quote in _SPAN.findall(text):
        if key == "done":
            scenario.finished.append(ScenarioLine(quote, position, "task"))
        elif key == "paste":
            scenario.pasted.append(ScenarioLine(quote, position))
        else:
            scenario.lines.setdefault(key, ScenarioLine(quote, position))
    role, origin = _SPEAKERS[row[0]]
    scenario.messages.append(Message(f"m{position + 1}", position + 1, role, origin, _SPAN.sub(r"\2", text)))
