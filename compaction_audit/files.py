"""Reading files as people and their tools save them, and writing ours whole or not at all."""

from __future__ import annotations

import codecs
import contextlib
import os
import re
import secrets
import stat
import sys
import warnings
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from compaction_audit import limits
from compaction_audit.errors import InputError

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

STDIN = "-"

StrPath = str | PathLike[str]

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def cache_dir() -> Path:
    """Our cache folder, created and private to the user where that can be done."""
    base = os.environ.get("XDG_CACHE_HOME", "")
    if Path(base).is_absolute():
        folder = Path(base) / "compaction-audit"
    else:
        import platformdirs

        folder = platformdirs.user_cache_path("compaction-audit", appauthor=False)
    with contextlib.suppress(OSError):  # A read-only home costs the cache, not the run.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def unreadable(path: StrPath, error: OSError) -> InputError:
    """The message for a file that the system would not let us read."""
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return InputError("no such file or folder", path=path, hint="check the path")
    if isinstance(error, IsADirectoryError):
        return InputError("this is a folder", path=path, hint="name a file in it")
    if isinstance(error, PermissionError):
        return InputError("no permission to read this", path=path, hint="run as its owner, or use a copy")
    return InputError(f"cannot read this: {error.strerror or 'input error'}", path=path)


def open_bytes(path: StrPath) -> contextlib.AbstractContextManager[BinaryIO]:
    """Open a file, or standard input for `-`, which stays open afterwards."""
    if str(path) == STDIN:
        if sys.stdin is None or sys.stdin.isatty():
            raise InputError("nothing is piped in", path=path, hint="pipe a file in, or name one")
        return contextlib.nullcontext(sys.stdin.buffer)
    try:
        return Path(path).open("rb")
    except OSError as error:
        raise unreadable(path, error) from None
    except ValueError:
        raise InputError("this is no valid path", path=ascii(str(path))) from None


def detect_encoding(start: bytes) -> str:
    """The Unicode encoding of a text, from its first bytes."""
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    if re.match(rb"[^\0]\0[^\0]\0", start):
        return "utf-16-le"
    if re.match(rb"\0[^\0]\0[^\0]", start):
        return "utf-16-be"
    return "utf-8"


def decode_legacy(data: bytes) -> str | None:
    """Read bytes that are not UTF-8 as Windows-1252. None when they are damaged UTF-8, or no text at all."""
    if b"\0" in data or not data.decode("utf-8", "ignore").isascii():
        return None
    try:
        return data.decode("cp1252")
    except UnicodeDecodeError:
        return None


def read_text(path: StrPath) -> str:
    """A small text file in any usual encoding, with `\\n` for every line end."""
    with open_bytes(path) as file:
        try:
            data = file.read(limits.MAX_TEXT_BYTES + 1)
        except OSError as error:
            raise unreadable(path, error) from None
    if len(data) > limits.MAX_TEXT_BYTES:
        message = f"this file is larger than {limits.MAX_TEXT_BYTES // limits.MIB} MiB"
        raise InputError(message, path=path, hint="check that it is the file you meant")
    encoding = detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        legacy = decode_legacy(data) if encoding == "utf-8" else None
        if legacy is None:
            line = data.count(b"\n", 0, error.start) + 1
            raise InputError("this is not readable text", path=path, line=line, hint="save it as UTF-8") from None
        text = legacy
    if "\0" in text:
        raise InputError("this is not a text file", path=path, hint="save it as plain text, in UTF-8")
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def load_yaml(text: str, path: StrPath) -> Any:
    """Parse YAML or JSON, keeping comments and line numbers. An empty text gives None."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    if len(text) > limits.MAX_YAML_BYTES:
        message = f"this YAML file is larger than {limits.MAX_YAML_BYTES // limits.MIB} MiB"
        raise InputError(message, path=path, hint="split it")
    first_error: Exception | None = None
    for attempt in _without_tabs(text):
        yaml = YAML(typ="rt")
        yaml.preserve_quotes = True
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # The parser's warnings quote the file.
                _check_size(YAML(typ="rt").parse(attempt), path)
                return yaml.load(attempt)
        except (YAMLError, ValueError, TypeError, LookupError, AssertionError, AttributeError, OverflowError) as error:
            first_error = first_error or error
    raise _yaml_error(first_error, path) from None


def _without_tabs(text: str) -> Iterator[str]:
    """The text as it is, then with tabs outside the values read as spaces."""
    yield text
    if "\t" in text:
        spaced = re.sub(r"(?m)(?:(?<=[:-])\t+|\t+(?=#|$))", " ", text)
        for width in (2, 4, 8):
            yield "\n".join(_expand_indent(line, width) for line in spaced.split("\n"))


def _expand_indent(line: str, width: int) -> str:
    rest = line.lstrip(" \t")
    return line[: len(line) - len(rest)].expandtabs(width) + rest


def _check_size(events: Iterable[Any], path: StrPath) -> None:
    """Refuse deep nesting and alias bombs before anything is built."""
    from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent, ScalarEvent

    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    nodes = aliases = 0
    for event in events:
        fault = None
        if isinstance(event, CollectionStartEvent):
            opened.append((event.anchor, nodes))
            nodes += 1
        elif isinstance(event, CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = nodes - start
        elif isinstance(event, ScalarEvent):
            nodes += 1
        elif isinstance(event, AliasEvent):
            aliases += 1
            nodes += sizes.get(event.anchor, 1)
            if any(anchor == event.anchor for anchor, _ in opened):
                fault = "a YAML alias refers to the value that holds it"
        if len(opened) > limits.MAX_YAML_DEPTH:
            fault = f"values are nested more than {limits.MAX_YAML_DEPTH} deep"
        elif aliases > limits.MAX_YAML_ALIASES:
            fault = f"there are more than {limits.MAX_YAML_ALIASES:,} YAML aliases"
        elif nodes > limits.MAX_YAML_NODES:
            fault = f"YAML aliases expand to more than {limits.MAX_YAML_NODES:,} values"
        if fault:
            raise InputError(fault, path=path, line=event.start_mark.line + 1, hint="write the values out plainly")


def _yaml_error(error: Exception | None, path: StrPath) -> InputError:
    """Say what is wrong in our own words: the parser's quote the file, which may hold keys."""
    mark = getattr(error, "problem_mark", None)
    problem = f"{getattr(error, 'context', '')} {getattr(error, 'problem', '')}"
    cause, hint = "this is not valid YAML", "check the indentation, and put quotes around text with ': ' or '#' in it"
    if "duplicate key" in problem:
        cause, hint = "this key is set twice", "remove one of the two"
    elif "single document" in problem:
        cause, hint = "a second YAML document starts here", "remove the '---' line"
    elif "undefined alias" in problem:
        cause, hint = "a value starts with '*', which YAML reads as an alias", "put quotes around it"
    elif "escape" in problem:
        cause, hint = "a backslash in double quotes starts no known escape", "use single quotes"
    elif "quoted scalar" in problem:
        cause, hint = "a quote is never closed", "close it"
        mark = getattr(error, "context_mark", None) or mark
    return InputError(cause, path=path, line=mark.line + 1 if mark else None, hint=hint)


def write_atomically(path: StrPath, data: str | bytes | Iterable[str], *, private: bool = False) -> None:
    """Replace a file in one step, so that a kill or a full disk leaves the old one. Text is written as UTF-8.

    A file that is there keeps its permissions. A new `private` one can be read by its owner alone.
    """
    pieces = [data] if isinstance(data, str | bytes) else data
    content = (piece.encode("utf-8", "replace") if isinstance(piece, str) else piece for piece in pieces)
    try:
        given = Path(path)
        if given.exists() and not given.is_file():
            with given.open("wb") as device:  # A pipe or a device cannot be replaced.
                device.writelines(content)
        else:
            _replace(Path(os.path.realpath(given)), content, 0o600 if private else None)
    except BrokenPipeError:
        raise
    except OSError as error:
        hint = "check that the folder is writable and that the disk has room"
        raise InputError(f"cannot write this: {error.strerror or 'output error'}", path=path, hint=hint) from None


def _replace(target: Path, content: Iterable[bytes], mode: int | None) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    mode = stat.S_IMODE(target.stat().st_mode) if target.exists() else mode
    scratch = target.with_name(f".{target.name[:60]}.{secrets.token_hex(4)}.tmp")
    try:
        with scratch.open("xb") as file:
            if mode is not None:
                scratch.chmod(mode)
            file.writelines(content)
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)
