"""What an agent makes of each value in its settings."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from compaction_audit.lint import guess
from compaction_audit.lint.document import Key


class Misread(Exception):
    """The agent does not take a value as it was meant. `value` is what it goes on with, if not the default."""

    def __init__(self, consequence: str, value: Any = None) -> None:
        super().__init__(consequence)
        self.consequence = consequence
        self.value = value


@dataclass(frozen=True)
class Kind:
    expects: str
    read: Callable[[Any], Any]
    """Converts as the agent does, or raises `Misread`."""
    guess: Callable[[Any], Any] = lambda _: None


@dataclass(frozen=True)
class Setting:
    kind: Kind
    default: Any = None
    aliases: tuple[str, ...] = ()
    """Wrong names that are too far off to be found by their spelling."""


@dataclass(frozen=True)
class Reading:
    value: Any
    is_set: bool = False
    """The file gives it, in a form that the agent takes."""
    misread: str | None = None
    meant: Any = None
    from_environment: bool = False


@dataclass(frozen=True)
class Schema:
    settings: Mapping[Key, Setting]
    section_aliases: Mapping[Key, tuple[str, ...]] = field(default_factory=dict)

    @property
    def sections(self) -> list[Key]:
        """Every mapping that holds a setting, outer ones first."""
        return list(dict.fromkeys(key[:depth] for key in self.settings for depth in range(1, len(key))))

    def names_in(self, section: Key) -> dict[str, tuple[str, ...]]:
        """The keys that belong in a section, each with its aliases."""
        names = {key[-1]: self.section_aliases.get(key, ()) for key in self.sections if key[:-1] == section}
        return names | {key[-1]: setting.aliases for key, setting in self.settings.items() if key[:-1] == section}


def exactly(kind: type, expects: str, consequence: str, guessed: Callable[[Any], Any] = lambda _: None) -> Kind:
    """A value that the agent takes in one type and converts from no other."""

    def read(value: Any) -> Any:
        if type(value) is not kind:
            raise Misread(consequence)
        return value

    return Kind(expects, read, guessed)


def one_of(*choices: str, consequence: str) -> Kind:
    def read(value: Any) -> str:
        if value not in choices:
            raise Misread(consequence)
        return str(value)

    return Kind(f"one of {', '.join(choices)}", read, lambda value: guess.near_miss(guess.bare(value), choices))


def anything() -> Kind:
    """A key that is known by name only."""
    return Kind("a value", lambda value: value)


def type_name(value: Any) -> str:
    """Messages name a wrong value's type and never the value, which could be a key pasted in the wrong place."""
    if value is None or value == "":
        return "empty"
    if isinstance(value, str):
        return "text in curly quotes" if value[0] in "“‘„”" else "text"
    names = {bool: "true or false", int: "a whole number", float: "a decimal number", list: "a list", dict: "a mapping"}
    return names.get(type(value), "a date")
