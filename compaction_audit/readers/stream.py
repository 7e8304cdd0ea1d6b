"""A log's bytes as plain UTF-8, however it was packed or encoded."""

from __future__ import annotations

import codecs
import io
import zlib
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, BinaryIO

from compaction_audit import limits
from compaction_audit.errors import InputError
from compaction_audit.files import detect_encoding, unreadable

_CHUNK = 256 * 1024
_GZIP = b"\x1f\x8b"
_ZSTD = (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")
# zstd's decompressor takes no output limit; this much input unpacks to 16 MiB at most.
_PACKED_SLICE = 512


class Stream(io.RawIOBase):
    """Reads `file` once, from front to back, so a pipe does as well as a file."""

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
        self.head = head[:_CHUNK]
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
            while chunk := file.read(_CHUNK):
                yield chunk
        except OSError as error:
            raise unreadable(self._path, error) from None

    def _unpack(self, chunks: Iterator[bytes], new: Callable[[], Any], damaged: type[Exception]) -> Iterator[bytes]:
        unpacker = new()
        packed = unpacked = 0
        for chunk in chunks:
            for start in range(0, len(chunk), _PACKED_SLICE):
                data = chunk[start : start + _PACKED_SLICE]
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
        allowed = max(limits.UNPACK_ALLOWANCE_BYTES, packed * limits.MAX_UNPACK_RATIO)
        if unpacked > limits.MAX_UNPACKED_BYTES:
            fault = f"more than {limits.MAX_UNPACKED_BYTES // limits.MIB:,} MiB"
        elif unpacked > allowed:
            fault = f"more than {limits.MAX_UNPACK_RATIO:,} times its size"
        else:
            return
        raise InputError(f"this file unpacks to {fault}", path=self._path, hint="if you trust it, unpack it first")


def _peek(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """The start of the data, and all of the data."""
    head = bytearray()
    for chunk in chunks:
        head += chunk
        if len(head) >= _CHUNK:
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
