"""What an agent gives `lint`: the schema of its settings, its view of one file, and where such files lie."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from compaction_audit.agents.shared import guess
from compaction_audit.agents.shared.document import Document, Key, Syntax, dotted
from compaction_audit.agents.shared.findings import Effective, Rule

if TYPE_CHECKING:
    from compaction_audit.core.result import Audit, Line
    from compaction_audit.core.trace import Trace

FindLines = Callable[["Trace"], Sequence["Line"]]


class Misread(Exception):
    """The agent does not take a value as it was meant. `value` is what it goes on with, if not the default."""

    def __init__(self, consequence: str, value: Any = None) -> None:
        super().__init__(consequence)
        self.consequence = consequence
        self.value = value


@dataclass(frozen=True)
class Kind:
    """A type of value: how the agent reads one, and how to guess what a wrong one meant."""

    expects: str
    read: Callable[[Any], Any]
    """Converts as the agent does, or raises `Misread`."""
    guess: Callable[[Any], Any] = lambda _: None


@dataclass(frozen=True)
class Setting:
    """One key that the agent knows."""

    kind: Kind
    default: Any = None
    aliases: tuple[str, ...] = ()
    """Wrong names that are too far off to be found by their spelling."""


@dataclass(frozen=True)
class Reading:
    """What the agent makes of one setting in one file."""

    value: Any
    is_set: bool = False
    """The file gives it, in a form that the agent takes."""
    misread: str | None = None
    meant: Any = None
    from_environment: bool = False


@dataclass(frozen=True)
class Schema:
    """The settings that an agent knows, by key."""

    settings: Mapping[Key, Setting]
    section_aliases: Mapping[Key, tuple[str, ...]] = field(default_factory=dict)

    @property
    def sections(self) -> list[Key]:
        """Every mapping that holds a setting, outer ones first."""
        return list(dict.fromkeys(key[:depth] for key in self.settings for depth in range(1, len(key))))

    def names_in(self, section: Key) -> dict[str, tuple[str, ...]]:
        """Return the keys that belong in a section, each with its aliases."""
        names = {key[-1]: self.section_aliases.get(key, ()) for key in self.sections if key[:-1] == section}
        return names | {key[-1]: setting.aliases for key, setting in self.settings.items() if key[:-1] == section}


def exactly(kind: type, expects: str, consequence: str, guessed: Callable[[Any], Any] = lambda _: None) -> Kind:
    """Return the kind of a value that the agent takes in one type and converts from no other."""

    def read(value: Any) -> Any:
        if type(value) is not kind:
            raise Misread(consequence)
        return value

    return Kind(expects, read, guessed)


def one_of(*choices: str, consequence: str) -> Kind:
    """Return the kind of a value that has to be one of these words."""

    def read(value: Any) -> str:
        if value not in choices:
            raise Misread(consequence)
        return str(value)

    return Kind(f"one of {', '.join(choices)}", read, lambda value: guess.near_miss(guess.bare(value), choices))


def anything() -> Kind:
    """Return the kind of a key that is known by name only."""
    return Kind("a value", lambda value: value)


def type_name(value: Any) -> str:
    """Return a value's type in plain words. Messages never show the value, which could be a misplaced secret."""
    if value is None or value == "":
        return "empty"
    if isinstance(value, str):
        return "text in curly quotes" if value[0] in "“‘„”" else "text"
    names = {bool: "true or false", int: "a whole number", float: "a decimal number", list: "a list", dict: "a mapping"}
    return names.get(type(value), "a date")


@dataclass(frozen=True)
class Target:
    """A settings file to lint, with what is known about it from outside."""

    file: Path
    profile: str | None = None
    folder: Path | None = None
    """The agent's own folder, where the file lies in one: it holds the evidence."""
    agent: str | None = None
    """Set for a profile in this agent's home. Otherwise the file's name and content tell whose it is."""
    window: int | None = None
    agent_version: str | None = None
    find_lines: FindLines | None = None
    """Finds the lines of a trace, for rules that search the agent's conversations."""


class Config(ABC):
    """One settings file as its agent sees it. Each agent has a subclass."""

    agent: ClassVar[str]
    title: ClassVar[str]
    syntax: ClassVar[Syntax]
    schema: Schema
    """Set on the class. An instance may add keys that depend on its file."""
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
        """Return the same file after an edit."""
        return type(self)(self.target, document)

    @abstractmethod
    def effective(self) -> Effective:
        """Return what these settings come down to."""

    def notes(self) -> list[str]:
        """Return notes on evidence that could not be read."""
        return []

    def intended_key(self, key: Key) -> Key | None:
        """Return where a key belongs that the agent knows, but not in this place."""
        return None

    def is_from_environment(self, value: Any) -> bool:
        """Whether the agent fills this value in from an environment variable."""
        return False

    def reading(self, key: Key) -> Reading:
        """Return what the agent makes of this setting."""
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
        """Return the value in force, by its dotted key."""
        return self.reading(tuple(key.split("."))).value

    def is_set(self, key: str) -> bool:
        """Whether the file gives this dotted key, in a form that the agent takes."""
        return self.reading(tuple(key.split("."))).is_set

    def described(self, **fields: Any) -> Effective:
        """Return an `Effective` of this file, with these further fields."""
        target = self.target
        return Effective(
            agent=self.agent, file=str(target.file), profile=target.profile, loaded=self.flaw is None, **fields
        )

    def values(self, keys: list[Key]) -> dict[str, Any]:
        """Return the values in force, by dotted key."""
        return {dotted(key): self.reading(key).value for key in keys}


@dataclass(frozen=True)
class Linter:
    """Where an agent's settings lie, and the rules for them. An agent with profiles overrides the methods."""

    config: type[Config]
    rules: tuple[Rule, ...]
    """Its own. Those of `shared.rules` apply to every agent."""
    files_title: str
    """What a hint tells the user to name, such as "Codex's config.toml"."""
    files: tuple[str, ...] = ()
    """Names of files that are its settings, whatever they hold."""
    folder: str | None = None
    """The folder that holds `files`, in a user's home or a project."""
    usual_keys: tuple[str, ...] = ()
    """Top-level keys outside the schema that show a file of another name to be its settings."""
    checked_against: str | None = None
    """The versions of the agent that the rules were checked against, unless a rule names its own."""

    def profiles_in(self, folder: Path, *, is_shared: bool) -> list[Target]:
        """Return the settings of each profile, if this is its home. `is_shared`: other settings lie there too."""
        return []

    def target_of(self, file: Path) -> Target | None:
        """Return the settings that a named file stands for, if its name is one that the agent uses."""
        return Target(file, folder=file.parent) if file.name in self.files else None

    def claims(self, config: Config) -> bool:
        """Whether a file that was read as another agent's is this one's."""
        return False

    def check_version(self, text: str) -> None:
        """Raise InputError if `--agent-version` cannot be read."""

    def rules_behind(self, config: Config, audit: Audit, line: Line) -> Iterable[str]:
        """Return the names of the rules whose findings may explain why this line was lost."""
        return ()
