"""One settings file as its agent sees it. Each agent's adapter is a subclass."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from compaction_audit.lint import guess
from compaction_audit.lint.document import Document, Key, Syntax, dotted
from compaction_audit.lint.findings import Effective
from compaction_audit.lint.settings import Misread, Reading, Schema


@dataclass(frozen=True)
class Target:
    file: Path
    profile: str | None = None
    folder: Path | None = None
    """The agent's own folder, where the file lies in one: it holds the evidence."""
    window: int | None = None
    agent_version: str | None = None


class Config(ABC):
    agent: ClassVar[str]
    title: ClassVar[str]
    syntax: ClassVar[Syntax]
    schema: ClassVar[Schema]
    unreadable: ClassVar[str | None] = None
    """What follows when the file is not UTF-8, where that is known to matter."""
    bad_section: ClassVar[str]
    """What follows when a section is no mapping."""

    def __init__(self, target: Target, document: Document, flaw: str | None = None) -> None:
        self.target = target
        self.document = document
        self.flaw = flaw
        """Why the agent cannot read the file as it is saved."""

    def with_document(self, document: Document) -> Self:
        """The same file after an edit."""
        return type(self)(self.target, document)

    @abstractmethod
    def effective(self) -> Effective: ...

    def notes(self) -> list[str]:
        """Evidence that could not be read."""
        return []

    def intended_key(self, key: Key) -> Key | None:
        """Where a key belongs that the agent knows, but not in this place."""
        return None

    def is_from_environment(self, value: Any) -> bool:
        return False

    def reading(self, key: Key) -> Reading:
        setting, entry = self.schema.settings[key], self.document.get(key)
        if entry is None or (entry.value is None and setting.default in (None, "", {})):
            return Reading(setting.default)
        if self.is_from_environment(entry.value):
            return Reading(setting.default, from_environment=True)
        source = self.document.source(entry)
        try:
            value = setting.kind.read(entry.value)
            if type(value) is int and isinstance(entry.value, float) and guess.has_thousands(source):
                raise Misread(f"the point is read as a decimal point, which makes it {value}")
            return Reading(value, is_set=True)
        except Misread as misread:
            meant = setting.kind.guess(source if isinstance(entry.value, float) else entry.value)
            value = setting.default if misread.value is None else misread.value
            return Reading(value, misread=misread.consequence, meant=meant)

    def __getitem__(self, key: str) -> Any:
        """The value in force, by its dotted key."""
        return self.reading(tuple(key.split("."))).value

    def is_set(self, key: str) -> bool:
        return self.reading(tuple(key.split("."))).is_set

    def described(self, **fields: Any) -> Effective:
        target = self.target
        return Effective(
            agent=self.agent, file=str(target.file), profile=target.profile, loaded=self.flaw is None, **fields
        )

    def values(self, keys: list[Key]) -> dict[str, Any]:
        return {dotted(key): self.reading(key).value for key in keys}
