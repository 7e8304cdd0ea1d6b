"""The JSON records of a log with their places, and an account of those that could not be read."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any, BinaryIO, TypeVar

import msgspec

from compaction_audit import limits
from compaction_audit.errors import InputError
from compaction_audit.files import decode_legacy
from compaction_audit.readers.stream import Stream
from compaction_audit.readers.values import TooDeep
from compaction_audit.trace import Problem

T = TypeVar("T")

OBJECTS = msgspec.json.Decoder(dict[str, Any])

_SAMPLE_RECORDS = 500
_SAMPLE_BYTES = 16 * limits.MIB

# An array, or objects spread over several lines. `opencode export` may print a notice first.
_DOCUMENT = re.compile(
    rb"\s*+(?:```\w*+\s*+)?(?:Exporting session: \w+\s*+(?=\{)|(?=\[\s*+\{|\{[ \t\r]*+\n|\{[^\n]*[,{\[]\r?\n[ \t]++\S))"
)
_BETWEEN_ITEMS = re.compile(r"[\s,\[\]`]*")
_HALF_A_WORD = re.compile(r"[\w.+\\-]{0,6}\s*")
_FENCE = re.compile(rb"```\w*\s*")
_COMMENT = re.compile(rb"(?:#|//) [^{}\0]*")
_WEIGHTY = re.compile(
    rb'\0|"(?:user|enqueue|queued_command|compact\w*|isCompactSummary|session|thread_rolled_back|context_edit)"'
)


class Records:
    """One pass over a log. `sample` may look at the start first; `decode` then begins from the top."""

    def __init__(self, file: BinaryIO, path: str) -> None:
        self.path = path
        self.at = 0
        """The line of the current record. Where records are not one to a line, its number."""
        self.count = 0
        """Records so far, damaged ones included."""
        self.data = b""
        """The current record as it was written."""
        self.first_line: int | None = None
        """Where the current record starts, if the log is one JSON document."""
        self._problems: list[Problem] = []
        self._damaged = 0
        self._stream = Stream(file, path)
        self._reader = io.BufferedReader(self._stream, 256 * 1024)
        self.head = self._stream.head
        opening = _DOCUMENT.match(self.head)
        self.is_document = opening is not None
        self._rest = self._items(opening.end()) if opening else self._lines()
        self._sampled: list[tuple[int, bytes]] = []
        self._first_lines: dict[int, int] = {}

    @property
    def ends_early(self) -> bool:
        return self._stream.ends_early

    def sample(self) -> Iterator[dict[str, Any]]:
        """The first objects, to recognise the format by."""
        size = 0
        for at, data in self._rest:
            self.at = at
            self._sampled.append((at, data))
            if (record := _decode_leniently(OBJECTS, data)) is not None:
                yield record
            size += len(data)
            if len(self._sampled) >= _SAMPLE_RECORDS or size > _SAMPLE_BYTES:
                return

    def decode(self, decoder: msgspec.json.Decoder[T], harmless: re.Pattern[bytes] | None = None) -> Iterator[T]:
        """Every sound record. `harmless` spots what is left of one that held no human words and no compaction."""
        decode = decoder.decode
        unread: tuple[int, bytes] | None = None
        for at, data in chain(self._sampled, self._rest):
            if unread:
                self._note_damage(*unread, harmless)
                unread = None
            self.at, self.data = at, data
            self.count += 1
            if self.is_document:
                self.first_line = self._first_lines.pop(at)
            try:
                record: T | None = decode(data)
            except (ValueError, msgspec.DecodeError):
                record = _decode_leniently(decoder, data)
            if record is not None:
                yield record
            elif _FENCE.fullmatch(data) or (self.count == 1 and _COMMENT.fullmatch(data)):
                self.count -= 1  # A code fence around the log, or a comment above it, is no record.
            else:
                unread = (at, data)
        if unread and _is_cut_off(unread[1]):
            self.note("the last line is cut off and was skipped; the agent may still be writing", at=unread[0])
        elif unread:
            self._note_damage(*unread, harmless)
        if self.ends_early:
            self.note("the packed file is cut off or damaged, so the rest of the log is missing", blocks_pass=True)

    def note(self, message: str, *, at: int | None = None, blocks_pass: bool = False) -> None:
        self._problems.append(Problem(message, at or self.at, blocks_pass))

    def skip(self, cause: str, *, at: int | None = None, blocks_pass: bool = True) -> None:
        """Account for a record that cannot be used."""
        self._damaged += 1
        if self._damaged > limits.MAX_DAMAGED_LINES:
            message = f"more than {limits.MAX_DAMAGED_LINES:,} lines cannot be read, the latest because {cause}"
            raise InputError(message, path=self.path, line=at or self.at, hint="restore the log from a sound copy")
        risk = "; it may have held a user message or a compaction" if blocks_pass else ""
        self.note(f"skipped this line, because {cause}{risk}", at=at, blocks_pass=blocks_pass)

    def take_problems(self) -> tuple[Problem, ...]:
        """The problems since the last call."""
        problems, self._problems = self._problems, []
        return tuple(problems)

    def _note_damage(self, at: int, data: bytes, harmless: re.Pattern[bytes] | None) -> None:
        is_harmless = harmless is not None and harmless.search(data) and not _WEIGHTY.search(data)
        self.skip("it is not a valid JSON record", at=at, blocks_pass=not is_harmless)

    def _lines(self) -> Iterator[tuple[int, bytes]]:
        readline, limit = self._reader.readline, limits.MAX_LINE_BYTES
        number = blanks = 0
        while line := readline(limit + 1):
            number += 1
            if len(line) > limit:
                message = f"this line is longer than {limit // limits.MIB} MiB"
                raise InputError(message, path=self.path, line=number, hint="write one record a line, without images")
            if not line.isspace():
                blanks = 0
                yield number, line
            elif (blanks := blanks + 1) > limits.MAX_BLANK_LINES:
                message = f"more than {limits.MAX_BLANK_LINES:,} blank lines in a row"
                raise InputError(message, path=self.path, line=number, hint="remove them")

    def _items(self, start: int) -> Iterator[tuple[int, bytes]]:
        # Latin-1 gives one character a byte, which is all that finding an item's end needs.
        text = self._whole().decode("latin-1")
        scan = json.JSONDecoder(strict=False, object_pairs_hook=len, parse_int=len).raw_decode
        number, line, counted, end = 0, 1, 0, start
        while (start := _skip_separators(text, end)) < len(text):
            line += text.count("\n", counted, start)
            counted = start
            try:
                _, end = scan(text, start)
            except RecursionError:
                raise TooDeep(line) from None
            except json.JSONDecodeError as error:
                self._stop_at(error, number, is_cut_off=_ran_out(error, text))
                return
            number += 1
            self._first_lines[number] = line
            yield number, text[start:end].encode("latin-1")

    def _whole(self) -> bytearray:
        data = bytearray()
        while chunk := self._reader.read(limits.MIB):
            data += chunk
            if len(data) > limits.MAX_DOCUMENT_BYTES:
                message = f"this JSON document is larger than {limits.MAX_DOCUMENT_BYTES // limits.MIB} MiB"
                raise InputError(message, path=self.path, hint="save it as JSON Lines, which is read as a stream")
        return data

    def _stop_at(self, error: json.JSONDecodeError, items: int, *, is_cut_off: bool) -> None:
        if not items or not is_cut_off:
            cause = "the JSON is cut off here" if is_cut_off else "the JSON is damaged here"
            raise InputError(cause, path=self.path, line=error.lineno, hint="export or copy the log again")
        self.note("the last record is cut off and was skipped; the agent may still be writing", at=items + 1)


def _skip_separators(text: str, start: int) -> int:
    match = _BETWEEN_ITEMS.match(text, start)
    return match.end() if match else start


def _ran_out(error: json.JSONDecodeError, text: str) -> bool:
    """The text is sound JSON until it stops, perhaps inside a word such as `false` or an escape."""
    return error.msg.startswith("Unterminated") or _HALF_A_WORD.fullmatch(text, error.pos) is not None


def _is_cut_off(data: bytes) -> bool:
    text = data.decode("latin-1").strip()
    try:
        json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        return text.startswith("{") and _ran_out(error, text)
    except ValueError:
        pass
    return False


def _decode_leniently(decoder: msgspec.json.Decoder[T], data: bytes) -> T | None:
    """Also accept what real writers emit beyond strict JSON: half an emoji, NaN, a BOM, Windows-1252."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = decode_legacy(data) or ""
    if "\0" in text:
        return None
    try:
        value = json.loads(text.strip().removesuffix(","), strict=False, parse_constant=lambda _: None)
        return decoder.decode(json.dumps(value, ensure_ascii=False).encode("utf-8", "replace"))
    except (ValueError, msgspec.DecodeError):
        return None
