"""Read text and YAML files in any usual encoding, and write files atomically."""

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
from typing import TYPE_CHECKING, Any, BinaryIO, Literal

from compaction_audit.core import limits
from compaction_audit.core.errors import InputError

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

STDIN = "-"

StrPath = str | PathLike[str]

_OWN_FILE_START = 64 * 1024

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def user_dir(kind: Literal["cache", "config", "data"]) -> Path:
    """Return our folder of this kind: under `$XDG_*_HOME` on any system, else in the platform's usual place."""
    base = Path(os.environ.get(f"XDG_{kind.upper()}_HOME", ""))
    if base.is_absolute():
        return base / "compaction-audit"
    import platformdirs

    return Path(getattr(platformdirs, f"user_{kind}_dir")("compaction-audit", appauthor=False))


def cache_dir() -> Path:
    """Return our cache folder, created and private to the user where that can be done."""
    folder = user_dir("cache")
    with contextlib.suppress(OSError):  # A read-only home costs the cache, not the run.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def unreadable(path: StrPath, error: OSError) -> InputError:
    """Return the error for a file that the system would not let us read."""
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
    """Return the Unicode encoding of a text or a stream, from its first bytes."""
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    if re.match(rb"[^\0]\0[^\0]\0", start):
        return "utf-16-le"
    if re.match(rb"\0[^\0]\0[^\0]", start):
        return "utf-16-be"
    return "utf-8"


def decode(data: bytes, path: StrPath | None = None) -> tuple[str, str]:
    """Return a file's text and its encoding: `utf-8`, `windows-1252`, or a form of UTF-16 or UTF-32.

    Line ends and a UTF-8 byte order mark stay. Bytes that are damaged, or no text, raise `InputError` about `path`.
    """
    line = 1
    try:
        if b"\0" not in data:
            return data.decode(), "utf-8"  # The usual case is spared the import, of a tenth of a second.
    except UnicodeDecodeError as error:
        line += data.count(b"\n", 0, error.start)
    from bs4.dammit import UnicodeDammit

    # Latin-1 takes any bytes, so neither a declaration in the text nor an installed guesser is ever asked.
    found = UnicodeDammit(data, user_encodings=[detect_encoding(data), "windows-1252", "latin-1"])
    text, encoding = found.unicode_markup or "", found.original_encoding or ""
    partly_unicode = b"\0" in data or not data.decode("utf-8", "ignore").isascii()
    if encoding == "latin-1" or (encoding == "windows-1252" and partly_unicode):
        raise InputError("this is not readable text", path=path, line=line, hint="save it as UTF-8")
    if "\0" in text:
        raise InputError("this is not a text file", path=path, hint="save it as plain text, in UTF-8")
    return text, encoding


def check_size(
    size: int, most: int, path: StrPath, *, what: str = "file", hint: str = "check that it is the file you meant"
) -> None:
    """Raise `InputError` if `size` is over `most`, a whole number of MiB."""
    if size > most:
        raise InputError(f"this {what} is larger than {most // limits.MIB} MiB", path=path, hint=hint)


def read_text(path: StrPath) -> str:
    """Read a small text file in any usual encoding, with `\\n` for every line end."""
    with open_bytes(path) as file:
        try:
            data = file.read(limits.MAX_TEXT_BYTES + 1)
        except OSError as error:
            raise unreadable(path, error) from None
    check_size(len(data), limits.MAX_TEXT_BYTES, path)
    text, _ = decode(data, path)
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def load_yaml(text: str, path: StrPath) -> Any:
    """Parse YAML or JSON, keeping comments and line numbers. An empty text gives None."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    check_size(len(text), limits.MAX_YAML_BYTES, path, what="YAML file", hint="split it")
    first_error: Exception | None = None
    for attempt in _without_tabs(text):
        yaml = YAML(typ="rt")
        yaml.preserve_quotes = True
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # The parser's warnings quote the file.
                check_yaml_events(YAML(typ="rt").parse(attempt), path)
                return yaml.load(attempt)
        except (YAMLError, ValueError, TypeError, LookupError, AssertionError, AttributeError, OverflowError) as error:
            first_error = first_error or error
    raise _yaml_error(first_error, path) from None


def check_yaml_events(events: Iterable[Any], path: StrPath) -> None:
    """Refuse deep nesting and alias bombs before anything is built. The events are ruamel.yaml's or PyYAML's."""
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    nodes = aliases = 0
    for event in events:
        kind, fault = type(event).__name__, None
        if kind in ("MappingStartEvent", "SequenceStartEvent"):
            opened.append((event.anchor, nodes))
            nodes += 1
        elif kind in ("MappingEndEvent", "SequenceEndEvent"):
            anchor, start = opened.pop()
            sizes[anchor] = nodes - start
        elif kind == "ScalarEvent":
            nodes += 1
        elif kind == "AliasEvent":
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


def refuse_to_replace(path: StrPath, what: str, is_own: Callable[[bytes], object], flag: str = "--out") -> None:
    """Raise `InputError` if a file is there that `is_own` does not know by its start. An empty one may go."""
    if not os.path.isfile(path):  # noqa: PTH113 (pathlib raises on a name that is too long)
        return
    with open_bytes(Path(path).absolute()) as file:
        start = file.read(_OWN_FILE_START)
    if start and not is_own(start):
        message = f"this file is there and is no {what}, so it is not replaced"
        raise InputError(message, path=path, hint=f"give {flag} another name, or delete the file first")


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


def _without_tabs(text: str) -> Iterator[str]:
    """Yield the text as it is, then with tabs outside the values read as spaces."""
    yield text
    if "\t" in text:
        spaced = re.sub(r"(?m)(?:(?<=[:-])\t+|\t+(?=#|$))", " ", text)
        for width in (2, 4, 8):
            yield "\n".join(_expand_indent(line, width) for line in spaced.split("\n"))


def _expand_indent(line: str, width: int) -> str:
    rest = line.lstrip(" \t")
    return line[: len(line) - len(rest)].expandtabs(width) + rest


def _yaml_error(error: Exception | None, path: StrPath) -> InputError:
    """Return the error in our own words: the parser's messages quote the file, which may hold keys."""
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
