"""The YAML at the top of LOOP.md."""

from __future__ import annotations

import difflib
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from compaction_audit.errors import InputError
from compaction_audit.files import load_yaml, read_text
from compaction_audit.loop.records import VERSION, Agent, refuse_newer

CommandName = Literal["reset", "preflight", "floor", "drive", "effects", "score", "judge", "develop"]

REQUIRED_COMMANDS: tuple[CommandName, ...] = ("floor", "drive", "score", "develop")
DEFAULT_SECONDS = 600.0
DEFAULT_DEVELOP_SECONDS = 3600.0

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(?P<yaml>.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_DURATION = re.compile(r"\s*(\d+(?:\.\d+)?)\s*([smh])\s*")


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

    scorer: Literal["semantic", "lexical"] = "semantic"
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

    def command(self, name: CommandName) -> str | None:
        command: str | None = getattr(self, name)
        return command

    def seconds(self, name: CommandName) -> float:
        usual = DEFAULT_DEVELOP_SECONDS if name == "develop" else DEFAULT_SECONDS
        return self.timeout.get(name) or self.timeout.get("default") or usual


def read_loop_file(path: Path) -> tuple[Settings, str]:
    """The settings, and the procedure that follows them."""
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
