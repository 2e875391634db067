"""Where a file's bytes lie, so that any process can read them.

An entry's name is only ever a label. No path is made from it, so no archive can write anywhere.
"""

import bz2
import lzma
import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple
from zipfile import ZIP_BZIP2, ZIP_DEFLATED, ZIP_LZMA, ZIP_STORED

from cdlgan.data.limits import Unreadable

CHUNK_BYTES = 2**20
# What messages call a source that is one file. An upload's own name means nothing.
THE_FILE = "(the file)"
ZIP_METHODS = (ZIP_STORED, ZIP_DEFLATED, ZIP_BZIP2, ZIP_LZMA)
_LOCAL_HEADER = struct.Struct("<4s22xHH")


class FileEntry(NamedTuple):
    name: str
    """Its path within the source, with forward slashes."""
    path: str
    """The file on disk that holds it."""
    offset: int
    size: int
    zipped: tuple[int, int, int] | None = None
    """Method, packed size and CRC, if `offset` points at a zip entry."""
    problem: str | None = None
    """Why it cannot be read, if the listing showed that."""
    page: tuple[int, int] | None = None
    """Offset and frame, if it is one page of the TIFF at `path`. `size` is then of its pixels."""


def row_name(table: str, row: int) -> str:
    return f"row {row}" if table == THE_FILE else f"{table}, row {row}"


def unreadable(name: str, problem: str) -> FileEntry:
    return FileEntry(name, "", 0, 0, None, problem)


def whole_file(name: str, path: str | os.PathLike[str]) -> FileEntry:
    return FileEntry(name, os.fspath(path), 0, os.stat(path).st_size)  # noqa: PTH116


class Reader:
    """Keeps the last file open, since neighbours mostly share one."""

    def __init__(self) -> None:
        self._file: BinaryIO | None = None

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None

    def read(self, entry: FileEntry) -> bytes:
        return b"".join(self.chunks(entry, entry.size + 1))

    def head(self, entry: FileEntry) -> bytes:
        return next(self.chunks(entry, 2**16), b"")

    def chunks(self, entry: FileEntry, most: int = CHUNK_BYTES) -> Iterator[bytes]:
        if entry.problem:
            raise Unreadable(entry.problem)
        try:
            if not self._file or self._file.name != entry.path:
                self.close()
                self._file = open(entry.path, "rb")  # noqa: PTH123, SIM115
            self._file.seek(entry.offset)
            if entry.zipped:
                yield from _unzipped(self._file, entry.size, *entry.zipped, most)
            else:
                yield from _span(self._file, entry.size, most)
        except (OSError, zlib.error, lzma.LZMAError, struct.error, EOFError) as error:
            raise Unreadable(reason_of(error)) from None


@contextmanager
def open_reader() -> Iterator[Reader]:
    reader = Reader()
    try:
        yield reader
    finally:
        reader.close()


def reason_of(error: Exception) -> str:
    """What went wrong, without the path that an OSError carries."""
    if isinstance(error, Unreadable):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"cannot be read: {error.strerror}"
    return f"damaged: {str(error).strip() or type(error).__name__}"


def _span(file: BinaryIO, size: int, most: int) -> Iterator[bytes]:
    while size > 0:
        chunk = file.read(min(size, most))
        if not chunk:
            raise Unreadable("damaged: it is cut short")
        size -= len(chunk)
        yield chunk


def _unzipped(
    file: BinaryIO, size: int, method: int, packed: int, crc: int, most: int
) -> Iterator[bytes]:
    signature, name_length, extra_length = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
    if signature != b"PK\3\4":
        raise Unreadable("damaged: it is not where the zip says")
    file.seek(name_length + extra_length, os.SEEK_CUR)
    found_crc = 0
    for chunk in _decompressed(file, method, packed, most):
        size -= len(chunk)
        if size < 0:
            raise Unreadable("damaged: it is larger than the zip says")
        found_crc = zlib.crc32(chunk, found_crc)
        yield chunk
    if size or found_crc != crc:
        raise Unreadable("damaged: its checksum in the zip does not match")


def _decompressed(file: BinaryIO, method: int, packed: int, most: int) -> Iterator[bytes]:
    """No chunk is larger than `most`, whatever the data unpacks to."""
    if method == ZIP_STORED:
        yield from _span(file, packed, most)
        return
    codec: Any
    if method == ZIP_DEFLATED:
        codec = zlib.decompressobj(-zlib.MAX_WBITS)
    elif method == ZIP_BZIP2:
        codec = bz2.BZ2Decompressor()
    else:
        # Zip's LZMA header is that of a .lzma file, after a version and without the length.
        codec = lzma.LZMADecompressor(lzma.FORMAT_ALONE)
        codec.decompress(file.read(9)[4:] + b"\xff" * 8)
        packed -= 9
    for data in _span(file, packed, CHUNK_BYTES):
        while not codec.eof and (chunk := codec.decompress(data, most)):
            data = getattr(codec, "unconsumed_tail", b"")
            yield chunk
