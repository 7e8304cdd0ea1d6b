"""The goals/ folder and the settings at the top of its LOOP.md: writing a new one, and reading one."""

from __future__ import annotations

import difflib
import os
import re
from dataclasses import dataclass, field, replace
from importlib import resources
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from compaction_audit.core.errors import InputError
from compaction_audit.core.files import StrPath, load_yaml, open_bytes, read_text, write_atomically
from compaction_audit.loop.decisions import Direction
from compaction_audit.loop.records import VERSION, Agent, Round, read_record, refuse_newer
from compaction_audit.scoring.scorer import DEFAULT_SCORER, SCORERS

CommandName = Literal["reset", "preflight", "floor", "drive", "effects", "score", "judge", "develop"]

REQUIRED_COMMANDS: tuple[CommandName, ...] = ("floor", "drive", "score", "develop")
DEFAULT_SECONDS = 600.0
DEFAULT_DEVELOP_SECONDS = 3600.0

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(?P<yaml>.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_DURATION = re.compile(r"\s*(\d+(?:\.\d+)?)\s*([smh])\s*")

GOAL = "goals/goal.md"
FACTS = "goals/facts.md"
PLAN = "goals/plan.md"
LOOP = "goals/LOOP.md"
STATE = "goals/STATE.md"
CORPUS = "goals/corpus"
VARIANTS = "goals/variants"
ROUNDS = "goals/rounds"
DIRECTION = f"{ROUNDS}/decisions.json"
RECORD = "round.json"
PATCH = "change.patch"
PROPOSAL = "proposal.patch"


def _command(value: object) -> object:
    # YAML reads the shell's `true` and `false` as booleans.
    if isinstance(value, bool):
        return str(value).lower()
    return (value.strip() or None) if isinstance(value, str) else value


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _glob(value: object) -> object:
    if not isinstance(value, str):
        return value
    pattern = value.strip().removeprefix("./").strip("/")
    if pattern.startswith("!") or ".." in pattern.split("/") or not pattern:
        raise ValueError("a pattern names paths from the repository's root, without '..' or '!'")
    return "**" if pattern == "." else pattern


def _seconds(value: object) -> object:
    match = _DURATION.fullmatch(value) if isinstance(value, str) else None
    return float(match[1]) * {"s": 1, "m": 60, "h": 3600}[match[2]] if match else value


Command = Annotated[str | None, BeforeValidator(_command)]
Globs = Annotated[list[Annotated[str, BeforeValidator(_glob)]], BeforeValidator(_listed)]
Places = Annotated[list[str], BeforeValidator(_listed)]
Seconds = Annotated[float, BeforeValidator(_seconds), Field(gt=0, allow_inf_nan=False)]


class Settings(BaseModel):
    """The YAML at the top of LOOP.md."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    version: int = VERSION

    reset: Command = None
    preflight: Command = None
    floor: Command = None
    drive: Command = None
    effects: Command = None
    score: Command = None
    judge: Command = None
    develop: Command = None

    samples: int = Field(default=3, ge=1)
    rounds: int = Field(default=3, ge=1)
    repeats: int = Field(default=2, ge=1)
    target: float = Field(default=1.0, allow_inf_nan=False)
    timeout: dict[CommandName | Literal["default"], Seconds] = {}

    free: Globs = []
    propose: Globs = []
    frozen: Globs = []
    checks: Globs = []

    fixture: Globs = []
    contract: Globs = []
    model: str | None = None
    variants: str | None = None

    scorer: str = DEFAULT_SCORER
    ask: str | None = None
    ask_command: str | None = None
    ask_model: str | None = None
    ask_budget: int | None = None
    probes: Places = []
    instructions: Places = []
    traces: dict[Agent, Places] = {}
    agent_settings: Places = []

    @field_validator("timeout", mode="before")
    @classmethod
    def _one_limit_for_all(cls, value: object) -> object:
        return value if isinstance(value, dict) else {"default": value}

    @field_validator("traces", mode="before")
    @classmethod
    def _same_for_both_agents(cls, value: object) -> object:
        return value if isinstance(value, dict) else {"drive": value, "develop": value}

    @field_validator("scorer", mode="before")
    @classmethod
    def _known_scorer(cls, value: object) -> object:
        if value not in list(SCORERS):
            raise ValueError(f"it should be {' or '.join(map(repr, SCORERS))}")
        return value

    def command(self, name: CommandName) -> str | None:
        command: str | None = getattr(self, name)
        return command

    def variants_folder(self, root: Path) -> Path:
        return (root / expand_names(self.variants or VARIANTS)).resolve()

    def seconds(self, name: CommandName) -> float:
        """Return a command's time limit."""
        usual = DEFAULT_DEVELOP_SECONDS if name == "develop" else DEFAULT_SECONDS
        return self.timeout.get(name) or self.timeout.get("default") or usual


def read_loop_file(path: Path) -> tuple[Settings, str]:
    """Return the settings, and the procedure that follows them."""
    text = read_text(path)
    match = _FRONT_MATTER.match(text)
    if not match:
        hint = "start the file with the settings, between two lines of `---`"
        raise InputError("there are no settings at the top", path=path, line=1, hint=hint)
    # The padding keeps YAML's line numbers equal to the file's.
    data = load_yaml("\n" * text.count("\n", 0, match.start("yaml")) + match["yaml"], path)
    if not isinstance(data, dict):
        raise InputError("the settings are no list of `key: value` lines", path=path, line=2)
    refuse_newer(data.get("version"), path)
    try:
        settings = Settings.model_validate({key: value for key, value in data.items() if value is not None})
    except ValidationError as error:
        raise _explain(error, data, path) from None
    return settings, text[match.end() :].strip()


@dataclass(frozen=True)
class Package:
    """The contents of goals/. Only LOOP.md has to exist for reading; `runnable` asks for the rest."""

    root: Path
    settings: Settings
    procedure: str
    goal: str
    facts: str
    plan: str
    requests: list[str]
    rounds: list[Round]
    direction: Direction
    variants: dict[str, list[bytes]] = field(default_factory=dict)
    """The held-out wordings of each request. Only `runnable` reads them."""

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

    def named(self, name: str) -> str | None:
        """Return the request that a name means. It may leave out the ending, where that leaves no doubt."""
        name = name.removeprefix(f"{CORPUS}/")
        alike = [one for one in self.requests if str(PurePosixPath(one).with_suffix("")) == name]
        return name if name in self.requests else alike[0] if len(alike) == 1 else None

    def runnable(self) -> Package:
        """Return the package with its variants. Raises InputError when a batch could not run on it."""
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
        return replace(self, variants=self._read_variants())

    def _read_variants(self) -> dict[str, list[bytes]]:
        folder = self.settings.variants_folder(self.root)
        names = _requests(folder)
        if self.settings.variants and not names:
            hint = "put the held-out wordings there, or correct `variants`; a variable in it has to be set"
            raise InputError("there is no variant here", path=folder, hint=hint)
        if folder.is_relative_to((self.root / CORPUS).resolve()):
            raise InputError("`variants` lies in the corpus, where briefs show it", path=LOOP, hint=f"use {VARIANTS}")
        variants: dict[str, list[bytes]] = {}
        for name in names:
            request = self.named(str(PurePosixPath(name).parent))
            if request is None:
                hint = f"put it in a folder that is named after its request, such as {self.requests[0]}/"
                raise InputError("this variant belongs to no request", path=folder / name, hint=hint)
            with open_bytes(folder / name) as file:
                variants.setdefault(request, []).append(file.read())
            if not variants[request][-1].strip():
                raise InputError("this variant is empty", path=folder / name, hint="write it, or remove the file")
        return variants


def expand_names(place: str) -> str:
    """Return a path of the settings with `~` and variables expanded."""
    return os.path.expanduser(os.path.expandvars(place))  # noqa: PTH111 (pathlib raises on an unknown user)


def find_root(folder: StrPath) -> Path:
    """Return the root of the repository that holds `folder`, or the folder itself where there is none."""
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
    """Return a file of the package without the comments that guide its writer. Empty when it is missing."""
    return _without_comments(read_text(path)) if path.exists() else ""


def _explain(error: ValidationError, data: Any, path: Path) -> InputError:
    first = error.errors()[0]
    key = first["loc"][0]
    line = data.lc.data[key][0] + 1 if key in (data.lc.data or {}) else None
    if first["type"] in ("extra_forbidden", "invalid_key"):
        close = difflib.get_close_matches(str(key).lower(), Settings.model_fields, n=1)
        hint = f"did you mean `{close[0]}`?" if close else f"the settings are {', '.join(Settings.model_fields)}"
        return InputError(f"there is no setting `{key}`", path=path, line=line, hint=hint)
    problem = first["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    is_command = first["type"] == "string_type" and len(first["loc"]) == 1
    return InputError(f"`{key}`: {problem}", path=path, line=line, hint="put quotes around it" if is_command else None)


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
