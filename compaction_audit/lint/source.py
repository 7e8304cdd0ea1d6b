"""File -> config. The text stays as it is saved, so that a patch applies to it."""

from __future__ import annotations

import re
from pathlib import Path

from compaction_audit import limits
from compaction_audit.errors import InputError
from compaction_audit.files import decode_legacy, detect_encoding, open_bytes, unreadable
from compaction_audit.lint.config import Config, Target
from compaction_audit.lint.syntax import parse

TABS = "indented with tabs"


def read_source(path: Path) -> tuple[str, str | None]:
    """A file's text with its own line ends, and its encoding where that is not UTF-8."""
    with open_bytes(path) as file:
        try:
            data = file.read(limits.MAX_TEXT_BYTES)
        except OSError as error:
            raise unreadable(path, error) from None
    encoding = detect_encoding(data).removesuffix("-sig")
    try:
        text, name = data.decode(encoding), None if encoding == "utf-8" else encoding[:6].upper()
    except UnicodeDecodeError:
        text, name = decode_legacy(data) or "\0", "Windows-1252"
    if "\0" in text:
        hint = "name a Hermes home or config.yaml, Claude Code's settings.json or Codex's config.toml"
        raise InputError("this is not a text file", path=path, hint=hint)
    return text, name


def load(adapter: type[Config], target: Target, text: str, encoding: str | None) -> Config:
    """Read a config. One that its agent cannot read but a person can is read too, and carries its flaw."""
    flaw = f"saved as {encoding}" if encoding and adapter.unreadable else None
    try:
        return adapter(target, parse(text, adapter.syntax, target.file), flaw)
    except InputError:
        for width in (2, 4, 8) if adapter.syntax == "yaml" and "\t" in text else ():
            try:
                return adapter(target, parse(_without_tabs(text, width), "yaml", target.file), flaw or TABS)
            except InputError:
                continue
        raise


def _without_tabs(text: str, width: int) -> str:
    return re.sub(r"(?m)^[ \t]+(?:-\t)?", lambda indent: indent[0].expandtabs(width), text)
