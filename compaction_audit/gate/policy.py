"""What fails the floor, as a project states it in `compaction-audit.toml` or `pyproject.toml`."""

from __future__ import annotations

import difflib
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from compaction_audit.core.errors import InputError, unknown_version
from compaction_audit.core.files import StrPath, read_text
from compaction_audit.core.masking import is_masked_form
from compaction_audit.core.result import Kind, text_key

POLICY_VERSION = 1
OWN_FILE = "compaction-audit.toml"
PROJECT_FILE = "pyproject.toml"

_TABLE = re.compile(r"^[ \t]*(?:\[+[ \t]*)?(?:tool\.)?[\"']?compaction[-_]audit[\"']?[ \t]*[].]", re.I | re.M)


class Waiver(BaseModel):
    """A false alarm that a person has looked at."""

    model_config = ConfigDict(frozen=True, extra="forbid", str_strip_whitespace=True, coerce_numbers_to_str=True)

    reason: str = Field(min_length=1)
    id: str | None = None
    """The line's id, as the report prints it."""
    text: str | None = None
    """The line's words, or those of an invented order."""
    session: str | None = None
    compaction: int | None = None

    def names(self, session: str, text: str, line_id: str | None = None) -> bool:
        """Whether this is the waiver's line or invented order, at whichever compaction."""
        if self.session not in (None, session):
            return False
        if self.id is not None and self.id == line_id:
            return True
        return is_masked_form(text_key(text), text_key(self.text)) if self.text else False

    @model_validator(mode="after")
    def _names_a_line(self) -> Self:
        if not self.id and not self.text:
            raise ValueError("needs the line's `id` or its `text`")
        return self


class Policy(BaseModel):
    """Which losses fail the floor."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    kinds: tuple[Kind, ...] = ("task", "constraint", "decision")
    """The kinds of extracted line that count. A pinned line counts whatever its kind."""
    verdicts: tuple[Literal["weakened", "altered", "dropped", "invented"], ...] = (
        "weakened",
        "altered",
        "dropped",
        "invented",
    )
    pinned_only: bool = False
    require_all_pins: bool = False
    """Give no score when any pin applies nowhere, or any check's `tool` is never called."""
    agent_decisions: bool = False
    """Hold the agent's own decisions and approved plans to the floor too."""
    min_survival: float = Field(default=0, ge=0, le=1)
    """Also fail when a compaction keeps less than this share of the live lines, sure or not."""
    baseline: Path | None = None
    waive: tuple[Waiver, ...] = ()

    @field_validator("kinds", "verdicts", mode="before")
    @classmethod
    def _as_names(cls, names: Any) -> Any:
        if isinstance(names, str):
            names = names.split(",")
        return [str(name).strip().lower() for name in names] if isinstance(names, list | tuple | set) else names

    @field_validator("min_survival", mode="before")
    @classmethod
    def _as_share(cls, share: Any) -> Any:
        percent = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*%\s*", share) if isinstance(share, str) else None
        return float(percent[1]) / 100 if percent else share


def find_policy(start: Path) -> Path | None:
    """Return the nearest file with a policy, from `start` up to the root of its repository."""
    for folder in (start, *start.parents):
        try:
            if (folder / OWN_FILE).is_file():
                return folder / OWN_FILE
            if (folder / PROJECT_FILE).is_file() and _TABLE.search(read_text(folder / PROJECT_FILE)):
                return folder / PROJECT_FILE
            if (folder / ".git").exists():
                break
        except PermissionError:
            break
    return None


def load_policy(path: StrPath) -> Policy:
    """Read a policy from a TOML file. A baseline's path is relative to that file."""
    path = Path(path)
    text = read_text(path)
    fields = _normalise_keys(_own_table(_parse(text, path), path))
    version = fields.pop("version", POLICY_VERSION)
    if str(version) != str(POLICY_VERSION):
        raise unknown_version("policy", version, POLICY_VERSION, path)
    if isinstance(fields.get("baseline"), str):
        fields["baseline"] = path.parent / fields["baseline"]
    waivers = fields.get("waive", [])
    waivers = waivers if isinstance(waivers, list) else [waivers]
    fields["waive"] = [_normalise_keys(waiver) if isinstance(waiver, dict) else waiver for waiver in waivers]
    try:
        return Policy.model_validate(fields)
    except ValidationError as error:
        raise _explain(error, path) from None


def _parse(text: str, path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        place = re.search(r"at line (\d+)", str(error))
        line = int(place[1]) if place else None
        hint = _toml_hint(text.split("\n")[line - 1] if line else "")
        raise InputError("this is not valid TOML", path=path, line=line, hint=hint) from None


def _toml_hint(row: str) -> str:
    """Return the fix for a row that is no TOML. What came along with a paste is named, since it is easily missed."""
    if row.lstrip().startswith("```"):
        return "delete the ``` lines around the settings"
    if unseen := next((one for one in row if not one.isprintable() and one not in "\t\r"), None):
        return f"this line holds an invisible character (U+{ord(unseen):04X}); type the line again"
    return 'write `key = value`, with straight quotes around "text", and true or false in lower case'


def _own_table(document: dict[str, Any], path: Path) -> Mapping[str, Any]:
    tools = document.get("tool")
    for parent in (tools if isinstance(tools, dict) else {}, document):
        table = _normalise_keys(parent).get("compaction_audit")
        if isinstance(table, dict):
            return table
    return {} if path.name == PROJECT_FILE else document


def _normalise_keys(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key.lower().replace("-", "_"): value for key, value in table.items()}


def _explain(error: ValidationError, path: Path) -> InputError:
    first = error.errors()[0]
    place = first["loc"]
    in_waiver = place[0] == "waive" and len(place) > 1
    prefix = f"waiver {int(place[1]) + 1}: " if in_waiver else ""
    key = "".join(map(str, place[2:3] if in_waiver else place[:1])).replace("_", "-")
    hint = None
    if first["type"] == "extra_forbidden":
        known = [name.replace("_", "-") for name in (Waiver if in_waiver else Policy).model_fields]
        close = difflib.get_close_matches(key, known, n=1)
        message = f"unknown key `{key}`"
        hint = f"did you mean `{close[0]}`?" if close else f"the keys are {', '.join(known)}"
    elif key == "reason":
        message, hint = "it gives no reason", 'add reason = "why this alarm is false"'
    elif key == "min-survival":
        message, hint = "`min-survival` has to be a share from 0 to 1", 'write 0.9 or "90%"'
    else:
        problem = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
        message = f"`{key}` {problem}" if key else f"it {problem}"
    return InputError(prefix + message, path=path, hint=hint)
