"""The goals/ folder: writing a new one, and reading one."""

from __future__ import annotations

import re
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from compaction_audit.errors import InputError
from compaction_audit.files import StrPath, read_text, write_atomically
from compaction_audit.loop.records import Direction, Round, read_record
from compaction_audit.loop.settings import REQUIRED_COMMANDS, Settings, read_loop_file

GOAL = "goals/goal.md"
FACTS = "goals/facts.md"
PLAN = "goals/plan.md"
LOOP = "goals/LOOP.md"
STATE = "goals/STATE.md"
CORPUS = "goals/corpus"
ROUNDS = "goals/rounds"
DIRECTION = f"{ROUNDS}/decisions.json"
RECORD = "round.json"


@dataclass(frozen=True)
class Package:
    """Only LOOP.md has to exist for reading; `require_runnable` asks for the rest."""

    root: Path
    settings: Settings
    procedure: str
    goal: str
    facts: str
    plan: str
    requests: list[str]
    rounds: list[Round]
    direction: Direction

    @classmethod
    def load(cls, root: Path) -> Package:
        if not (root / LOOP).exists():
            raise InputError(f"there is no {LOOP}", path=root, hint="run `audit-compaction loop init`")
        settings, procedure = read_loop_file(root / LOOP)
        goal, facts, plan = (read_prose(root / name) for name in (GOAL, FACTS, PLAN))
        records = [path for path in (root / ROUNDS).glob(f"*/{RECORD}") if path.parent.name.isdecimal()]
        rounds = sorted((read_record(Round, path) for path in records), key=lambda round_: round_.number)
        direction = read_record(Direction, root / DIRECTION) if (root / DIRECTION).exists() else Direction()
        return cls(
            root, settings, _without_comments(procedure), goal, facts, plan, _requests(root / CORPUS), rounds, direction
        )

    @property
    def finished(self) -> list[Round]:
        return [round_ for round_ in self.rounds if round_.outcome]

    def request(self, name: str) -> bytes:
        return (self.root / CORPUS / name).read_bytes()

    def require_runnable(self) -> None:
        missing = [name for name in REQUIRED_COMMANDS if not self.settings.command(name)]
        if missing:
            hint = "set each to a shell command, and commit"
            raise InputError(f"these commands are not set: {', '.join(missing)}", path=LOOP, hint=hint)
        if not re.search(r"(?m)^(?!#+ (?:Goal|Exclusions|Complete when)$).*\w", self.goal):
            raise InputError("there is no goal", path=GOAL, hint="write down the goal, and commit")
        if not self.requests:
            hint = "add one file for each request that you approve, and commit"
            raise InputError("there is no request", path=CORPUS, hint=hint)
        for name in self.requests:
            if not self.request(name).strip():
                raise InputError("this request is empty", path=f"{CORPUS}/{name}", hint="write it, or remove the file")
        if not self.settings.checks:
            hint = 'every round has to add a check: say where, as in `checks: ["tests/**"]`'
            raise InputError("`checks` is not set", path=LOOP, hint=hint)


def find_root(folder: StrPath) -> Path:
    """The root of the repository that holds `folder`, or the folder itself where there is none."""
    start = Path(folder).resolve()
    if not start.is_dir():
        raise InputError("no such folder", path=folder, hint="check the path")
    return next((place for place in (start, *start.parents) if (place / ".git").exists()), start)


def write_templates(root: Path) -> list[Path]:
    """Write the files of the package that are missing, and return them."""
    templates = resources.files(__package__) / "templates"
    texts = {name: (templates / Path(name).name).read_text("utf-8") for name in (GOAL, FACTS, PLAN, LOOP, STATE)}
    texts |= {f"{folder}/.gitkeep": "" for folder in (CORPUS, ROUNDS) if not (root / folder).exists()}
    missing = [name for name in texts if not (root / name).exists() and not (root / name).is_symlink()]
    for name in missing:
        write_atomically(root / name, texts[name])
    return [root / name for name in missing]


def read_prose(path: Path) -> str:
    """A file of the package, without the comments that guide its writer. Empty when it is missing."""
    return _without_comments(read_text(path)) if path.exists() else ""


def _without_comments(text: str) -> str:
    return re.sub(r"(?ms)^<!--.*?-->\n*", "", text)


def _requests(corpus: Path) -> list[str]:
    names = (path.relative_to(corpus) for path in corpus.rglob("*") if path.is_file())
    return sorted(
        name.as_posix()
        for name in names
        if name.name.lower() != "readme.md"
        and not name.name.endswith("~")
        and not any(part.startswith(".") for part in name.parts)
    )
