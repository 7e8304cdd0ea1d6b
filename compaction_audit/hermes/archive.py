"""The layout of the zip that `hermes backup` writes."""

from __future__ import annotations

import lzma
import re
import zipfile
import zlib

from compaction_audit.readers.hermes.home import DATABASE, DEFAULT_PROFILE

ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError, RuntimeError, OSError)
"""What `zipfile` raises on a damaged, encrypted or unsupported archive."""


def escapes(name: str) -> bool:
    """Whether a stored name points outside the folder that it would be restored into."""
    return bool(re.match(r"[/\\]|[A-Za-z]:", name)) or ".." in re.split(r"[/\\]", name) or "\0" in name


class Backup:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        files = [member for member in archive.infolist() if not member.is_dir()]
        self.escaping = sum(escapes(member.filename) for member in files)
        paths = {member.filename.replace("\\", "/"): member for member in files if not escapes(member.filename)}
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
    """Someone who zips the home by hand gets its folder's name before every path."""
    marks = (re.fullmatch(r"(.*/|)(?:state\.db|config\.yaml|\.env)", path) for path in paths)
    folders = [re.sub(r"(^|/)(?:profiles|state-snapshots)/[^/]+/$", r"\1", mark[1]) for mark in marks if mark]
    return min(folders, key=len, default="")
