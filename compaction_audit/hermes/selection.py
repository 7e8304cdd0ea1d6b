"""Choosing the profiles that a job works on."""

from __future__ import annotations

from pathlib import Path

from compaction_audit.errors import InputError
from compaction_audit.files import StrPath, unreadable
from compaction_audit.readers.hermes import Profile, is_hermes, profiles


def must_exist(path: StrPath) -> Path:
    try:
        Path(path).stat()
    except OSError as error:
        raise unreadable(path, error) from None
    return Path(path)


def select_profiles(home: StrPath, name: str | None) -> list[Profile]:
    path = must_exist(home)
    found = profiles(path) if path.is_dir() or path.name == "config.yaml" or is_hermes(path) else []
    if not found:
        hint = "name the folder that holds config.yaml and state.db, usually ~/.hermes"
        raise InputError("this is not a Hermes home", path=home, hint=hint)
    chosen = [profile for profile in found if name is None or profile.name.casefold() == name.casefold()]
    if not chosen:
        hint = f"the profiles are {', '.join(profile.name for profile in found)}"
        raise InputError(f"there is no profile named {name!r}", path=home, hint=hint)
    return chosen
