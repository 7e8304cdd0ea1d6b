"""Finding the profiles that a job works on, in a Hermes home or in the zip that `hermes backup` writes."""

from __future__ import annotations

import lzma
import re
import zipfile
import zlib
from pathlib import Path

from compaction_audit.agents.hermes.home import DATABASE, DEFAULT_PROFILE, Profile, is_hermes, profiles
from compaction_audit.core.errors import InputError
from compaction_audit.core.files import StrPath, unreadable

ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError, RuntimeError, OSError)
"""What `zipfile` raises on a damaged, encrypted or unsupported archive."""


def must_exist(path: StrPath) -> Path:
    """Return the path, or raise an error that says why it cannot be read."""
    try:
        Path(path).stat()
    except OSError as error:
        raise unreadable(path, error) from None
    return Path(path)


def select_profiles(home: StrPath, name: str | None) -> list[Profile]:
    """Return a home's profiles, or only the one with this name."""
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


def points_outside(name: str) -> bool:
    """Whether a stored name points outside the folder that it would be restored into."""
    return bool(re.match(r"[/\\]|[A-Za-z]:", name)) or ".." in re.split(r"[/\\]", name) or "\0" in name


class Backup:
    """The files of a backup zip, by profile."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        files = [member for member in archive.infolist() if not member.is_dir()]
        self.escaping = sum(points_outside(member.filename) for member in files)
        paths = {member.filename.replace("\\", "/"): member for member in files if not points_outside(member.filename)}
        prefix = _home_prefix(list(paths))
        self.members: dict[tuple[str, str], zipfile.ZipInfo] = {}
        """By profile and path within it."""
        for path, member in paths.items():
            if path.startswith(prefix):
                path = path.removeprefix(prefix)
                named = re.fullmatch(r"profiles/([^/]+)/(.+)", path)
                self.members[(named[1], named[2]) if named else (DEFAULT_PROFILE, path)] = member

    @property
    def profiles(self) -> list[str]:
        marked = {name for name, path in self.members if path in (DATABASE, "config.yaml", ".env")}
        return sorted(marked, key=lambda name: (name != DEFAULT_PROFILE, name))


def _home_prefix(paths: list[str]) -> str:
    """Return the folder name before every path, which a home that was zipped by hand has."""
    marks = (re.fullmatch(r"(.*/|)(?:state\.db|config\.yaml|\.env)", path) for path in paths)
    folders = [re.sub(r"(^|/)(?:profiles|state-snapshots)/[^/]+/$", r"\1", mark[1]) for mark in marks if mark]
    return min(folders, key=len, default="")
