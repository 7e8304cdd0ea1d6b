"""Reading a log's JSON records with their places, however it is packed or encoded, and noting damaged ones."""

from __future__ import annotations

import codecs
import io
import json
import re
import zlib
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any, BinaryIO, TypeVar

import msgspec

from compaction_audit.agents.shared.values import TooDeep
from compaction_audit.core import limits
from compaction_audit.core.errors import InputError
from compaction_audit.core.files import decode, detect_encoding, unreadable
from compaction_audit.core.trace import Problem

_CHUNK_BYTES = 256 * 1024
_GZIP = b"\x1f\x8b"
_ZSTD = (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")
# zstd's decompressor takes no output limit; this much input unpacks to 16 MiB at most.
_PACKED_SLICE_BYTES = 512


T = TypeVar("T")

OBJECTS = msgspec.json.Decoder(dict[str, Any])

_SAMPLE_RECORDS = 500
_SAMPLE_BYTES = 16 * limits.MIB

# An array, or objects spread over several lines. `opencode export` may print a notice first.
_DOCUMENT = re.compile(
    rb"\s*+(?:```\w*+\s*+)?(?:Exporting session: \w+\s*+(?=\{)|(?=\[\s*+\{|\{[ \t\r]*+\n|\{[^\n]*[,{\[]\r?\n[ \t]++\S))"
)
_BETWEEN_ITEMS = re.compile(r"[\s,\[\]`\0]*")
# An object that opens where no value can: a record that was written straight after a cut-off one.
_RESTART = re.compile(r'[^:,\[\s]\s*+(?=\{")')
_MOST_RESTARTS = 20
_SPACE = re.compile(r"\s*")
_PADDING = "skipped NUL bytes, which a crash leaves behind; what the agent was writing then may be missing"
_HALF_A_WORD = re.compile(r"[\w.+\\-]{0,6}\s*")
_FENCE = re.compile(rb"```\w*\s*")
_COMMENT = re.compile(rb"(?:#|//) [^{}\0]*")
# Signs that a damaged line may have held the human's words or a compaction.
_MAY_MATTER = re.compile(
    rb'\0|"(?:user|enqueue|queued_command|compact\w*|isCompactSummary|session|thread_rolled_back|context_edit)"'
)


class Records:
    """The records of one log, read in one pass. `sample` may look at the start; `decode` still begins at the top."""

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
        self._stream = _Utf8Stream(file, path)
        self._reader = io.BufferedReader(self._stream, _CHUNK_BYTES)
        self.head = self._stream.head
        opening = _DOCUMENT.match(self.head)
        self.is_document = opening is not None
        self._rest = self._items(opening.end()) if opening else self._lines()
        self._sampled: list[tuple[int, bytes]] = []
        self._first_lines: dict[int, int] = {}

    @property
    def ends_early(self) -> bool:
        """Whether the packed file is cut off or damaged."""
        return self._stream.ends_early

    def sample(self) -> Iterator[dict[str, Any]]:
        """Yield the first objects, to recognise the format by."""
        size = 0
        for at, data in self._rest:
            self.at = at
            self._sampled.append((at, data))
            if (record := decode_leniently(OBJECTS, data)) is not None:
                yield record
            else:
                yield from filter(None, (decode_leniently(OBJECTS, piece) for piece in _pieces(data)))
            size += len(data)
            if len(self._sampled) >= _SAMPLE_RECORDS or size > _SAMPLE_BYTES:
                return

    def decode(self, decoder: msgspec.json.Decoder[T], harmless: re.Pattern[bytes] | None = None) -> Iterator[T]:
        """Yield every valid record, and note each damaged one.

        A damaged line blocks a pass unless `harmless` matches it, which shows that it held no human words and no
        compaction.
        """
        unread: tuple[int, bytes] | None = None
        for at, data, record in self._decoded(decoder):
            if unread:
                self._note_damage(*unread, harmless)
                unread = None
            self.at, self.data = at, data
            self.count += 1
            if self.is_document:
                self.first_line = self._first_lines.pop(at)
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
        """Record a problem, by default at the current record."""
        self._problems.append(Problem(message, at or self.at, blocks_pass))

    def skip(self, cause: str, *, at: int | None = None, blocks_pass: bool = True) -> None:
        """Note a record that cannot be used. Raises `InputError` when there are too many."""
        self._damaged += 1
        if self._damaged > limits.MAX_DAMAGED_LINES:
            message = f"more than {limits.MAX_DAMAGED_LINES:,} lines cannot be read, the latest because {cause}"
            raise InputError(message, path=self.path, line=at or self.at, hint="restore the log from a sound copy")
        risk = "; it may have held a user message or a compaction" if blocks_pass else ""
        self.note(f"skipped this line, because {cause}{risk}", at=at, blocks_pass=blocks_pass)

    def take_problems(self) -> tuple[Problem, ...]:
        """Return the problems noted since the last call."""
        problems, self._problems = self._problems, []
        return tuple(problems)

    def _decoded(self, decoder: msgspec.json.Decoder[T]) -> Iterator[tuple[int, bytes, T | None]]:
        """Yield each record's place, bytes and value, which is None if it is damaged. A line may hold several."""
        decode = decoder.decode
        for at, data in chain(self._sampled, self._rest):
            self.at = at
            try:
                record: T | None = decode(data)
            except (ValueError, msgspec.DecodeError):
                record = decode_leniently(decoder, data)
            if record is not None or self.is_document:
                yield at, data, record
                continue
            pieces = _pieces(data)
            if b"\0" in data and not any(b"\0" in piece for piece in pieces):
                self.note(_PADDING)
            elif len(pieces) > 1:
                self.note("several records stand on this line, and were read one by one")
            for piece in pieces:
                yield at, piece, None if piece is data else decode_leniently(decoder, piece)

    def _note_damage(self, at: int, data: bytes, harmless: re.Pattern[bytes] | None) -> None:
        is_harmless = harmless is not None and harmless.search(data) and not _MAY_MATTER.search(data)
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
        """Yield the numbered items of a log that is one JSON document."""
        # Latin-1 gives one character a byte, which is all that finding an item's end needs.
        text = self._whole().decode("latin-1")
        scan = json.JSONDecoder(strict=False, object_pairs_hook=len, parse_int=len).raw_decode
        number, line, counted, end = 0, 1, 0, start
        while (start := _skip(_BETWEEN_ITEMS, text, end)) < len(text):
            line += text.count("\n", counted, start)
            counted = start
            try:
                _, end = scan(text, start)
            except RecursionError:
                raise TooDeep(line) from None
            except json.JSONDecodeError as error:
                self._stop_at(error, number, is_cut_off=_is_valid_until_end(error, text))
                return
            number += 1
            self._first_lines[number] = line
            yield number, text[start:end].encode("latin-1")
        if "\0" in text[end:]:
            self.note(_PADDING)

    def _whole(self) -> bytearray:
        data = bytearray()
        while chunk := self._reader.read(limits.MIB):
            data += chunk
            if len(data) > limits.MAX_DOCUMENT_BYTES:
                message = f"this JSON document is larger than {limits.MAX_DOCUMENT_BYTES // limits.MIB} MiB"
                raise InputError(message, path=self.path, hint="save it as JSON Lines, which is read as a stream")
        return data

    def _stop_at(self, error: json.JSONDecodeError, items: int, *, is_cut_off: bool) -> None:
        """Raise for a broken document, unless only its last item is cut off."""
        if not items or not is_cut_off:
            cause = "the JSON is cut off here" if is_cut_off else "the JSON is damaged here"
            raise InputError(cause, path=self.path, line=error.lineno, hint="export or copy the log again")
        self.note("the last record is cut off and was skipped; the agent may still be writing", at=items + 1)


class _Utf8Stream(io.RawIOBase):
    """A log's bytes, unpacked and as UTF-8. It reads `file` once from front to back, so a pipe works too."""

    def __init__(self, file: BinaryIO, path: str) -> None:
        self._path = path
        self.ends_early = False
        """The packed data stopped short or is damaged, so the log's end is missing."""
        head, chunks = _peek(self._read(file))
        if head.startswith(_GZIP):
            head, chunks = _peek(self._unpack(chunks, lambda: zlib.decompressobj(wbits=31), zlib.error))
        elif head.startswith(_ZSTD):
            import zstandard

            head, chunks = _peek(self._unpack(chunks, zstandard.ZstdDecompressor().decompressobj, zstandard.ZstdError))
        encoding = detect_encoding(head)
        if encoding != "utf-8":
            head, chunks = _peek(_transcode(chunks, encoding))
        if b"\r" in head and b"\n" not in head:
            head, chunks = _peek(chunk.replace(b"\r", b"\n") for chunk in chunks)
        self.head = head[:_CHUNK_BYTES]
        """The log's start, to recognise it by."""
        self._chunks = chunks
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._rest:
            chunk = next(self._chunks, None)
            if chunk is None:
                return 0
            self._rest = memoryview(chunk)
        size = min(len(buffer), len(self._rest))
        buffer[:size] = self._rest[:size]
        self._rest = self._rest[size:]
        return size

    def _read(self, file: BinaryIO) -> Iterator[bytes]:
        try:
            while chunk := file.read(_CHUNK_BYTES):
                yield chunk
        except OSError as error:
            raise unreadable(self._path, error) from None

    def _unpack(self, chunks: Iterator[bytes], new: Callable[[], Any], damaged: type[Exception]) -> Iterator[bytes]:
        unpacker = new()
        packed = unpacked = 0
        for chunk in chunks:
            for start in range(0, len(chunk), _PACKED_SLICE_BYTES):
                data = chunk[start : start + _PACKED_SLICE_BYTES]
                packed += len(data)
                while data:
                    if unpacker.eof:
                        if not data.strip(b"\0"):
                            break
                        unpacker = new()  # Packed files may be joined end to end.
                    try:
                        plain = unpacker.decompress(data)
                    except damaged:
                        self.ends_early = True
                        return
                    data = unpacker.unused_data if unpacker.eof else b""
                    unpacked += len(plain)
                    self._check_growth(packed, unpacked)
                    yield plain
        self.ends_early = not unpacker.eof

    def _check_growth(self, packed: int, unpacked: int) -> None:
        """Refuse a decompression bomb."""
        allowed = max(limits.UNPACK_ALLOWANCE_BYTES, packed * limits.MAX_UNPACK_RATIO)
        if unpacked > limits.MAX_UNPACKED_BYTES:
            fault = f"more than {limits.MAX_UNPACKED_BYTES // limits.MIB:,} MiB"
        elif unpacked > allowed:
            fault = f"more than {limits.MAX_UNPACK_RATIO:,} times its size"
        else:
            return
        raise InputError(f"this file unpacks to {fault}", path=self._path, hint="if you trust it, unpack it first")


def _peek(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """Return the start of the data, and an iterator over all of it."""
    head = bytearray()
    for chunk in chunks:
        head += chunk
        if len(head) >= _CHUNK_BYTES:
            break
    start = bytes(head)
    return start, chain([start], chunks)


def _transcode(chunks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    if encoding == "utf-8-sig":
        yield next(chunks).removeprefix(codecs.BOM_UTF8)
        yield from chunks
        return
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    for chunk in chunks:
        yield decoder.decode(chunk).encode()


def _pieces(line: bytes) -> list[bytes]:
    """Split a line that is not one record into its whole records and, as one piece, what is left. NUL padding goes.

    Fragments on both sides of padding are joined by a NUL, since the padding may stand for any number of records.
    """
    pieces: list[str] = []
    left: int | None = None
    for part in filter(str.strip, re.split("\0+", line.decode("latin-1"))):
        for piece, is_whole in _unglued(part):
            if not is_whole and left is not None:
                pieces[left] += f"\0{piece}"
            else:
                left = left if is_whole else len(pieces)
                pieces.append(piece)
    return [line] if len(pieces) == 1 and b"\0" not in line else [piece.encode("latin-1") for piece in pieces]


def _unglued(text: str) -> Iterator[tuple[str, bool]]:
    """Yield the parts of a text, each with whether it is a whole JSON object."""
    objects, end = _objects_from(text, 0)
    yield from ((one, True) for one in objects)
    if end == len(text):
        return
    for restart in islice(_RESTART.finditer(text, end), _MOST_RESTARTS):
        objects, last = _objects_from(text, restart.end())
        if last == len(text):
            yield text[end : restart.end()], False
            yield from ((one, True) for one in objects)
            return
    yield text[end:], False


def _objects_from(text: str, start: int) -> tuple[list[str], int]:
    """Return the JSON objects that follow each other from `start`, and where the first other thing begins."""
    scan = json.JSONDecoder(strict=False, object_pairs_hook=len, parse_int=len).raw_decode
    objects = []
    while text.startswith("{", start := _skip(_SPACE, text, start)):
        try:
            _, end = scan(text, start)
        except ValueError:
            break
        objects.append(text[start:end])
        start = end
    return objects, start


def _skip(pattern: re.Pattern[str], text: str, start: int) -> int:
    match = pattern.match(text, start)
    return match.end() if match else start


def _is_valid_until_end(error: json.JSONDecodeError, text: str) -> bool:
    """Whether the text is valid JSON until it stops, perhaps inside a word such as `false` or an escape."""
    return error.msg.startswith("Unterminated") or _HALF_A_WORD.fullmatch(text, error.pos) is not None


def _is_cut_off(data: bytes) -> bool:
    text = data.decode("latin-1").strip()
    try:
        json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        return text.startswith("{") and _is_valid_until_end(error, text)
    except ValueError:
        pass
    return False


def decode_leniently(decoder: msgspec.json.Decoder[T], data: bytes) -> T | None:
    """Decode what real writers emit beyond strict JSON (half an emoji, NaN, a BOM, Windows-1252), else None."""
    try:
        text = "" if b"\0" in data else decode(data)[0].removeprefix("\ufeff")
    except InputError:
        return None
    try:
        value = json.loads(text.strip().removesuffix(","), strict=False, parse_constant=lambda _: None)
        return decoder.decode(json.dumps(value, ensure_ascii=False).encode("utf-8", "replace"))
    except (ValueError, msgspec.DecodeError):
        return None
