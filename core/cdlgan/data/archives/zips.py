"""A zip's directory, one entry at a time.

`zipfile` holds the whole directory, at about 600 bytes an entry, before any limit can be checked.
The layout is that of PKWARE's APPNOTE, section 4.3.
"""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from cdlgan.data import limits
from cdlgan.data.archives.entries import ZIP_METHODS, FileEntry
from cdlgan.data.limits import Unreadable

_END = struct.Struct("<4sH4xHIIH")
_END_64 = struct.Struct("<4s28xQQQ")
_LOCATOR_64_BYTES = 20
_ENTRY = struct.Struct("<4s4xHH4xIIIHHH8xI")
_IN_ZIP64_FIELD = 0xFFFFFFFF
_ENCRYPTED = 1


def zip_entries(archive: FileEntry, prefix: str) -> Iterator[FileEntry]:
    with Path(archive.path).open("rb") as file:
        try:
            start, length = _find_directory(file, archive)
            file.seek(archive.offset + start)
            while length > 0:
                signature, flags, method, crc, packed, size, named, extra, comment, offset = (
                    _ENTRY.unpack(file.read(_ENTRY.size))
                )
                if signature != b"PK\1\2":
                    raise Unreadable("damaged: its list of files is broken")
                tail = file.read(named + extra + comment)
                length -= _ENTRY.size + len(tail)
                if _IN_ZIP64_FIELD in (size, packed, offset):
                    size, packed, offset = _widened(tail[named:], size, packed, offset)
                name = _name(tail[:named])
                if name.endswith("/"):
                    continue
                if offset + packed > archive.size:
                    raise Unreadable("damaged: its list of files is broken")
                where = (archive.path, archive.offset + offset, size, (method, packed, crc))
                yield FileEntry(prefix + name, *where, _problem(flags, method))
        except (struct.error, StopIteration):
            raise Unreadable("damaged: its list of files is broken") from None


def _find_directory(file: BinaryIO, archive: FileEntry) -> tuple[int, int]:
    reach = min(archive.size, 2**16 + _END.size + _LOCATOR_64_BYTES + _END_64.size)
    file.seek(archive.offset + archive.size - reach)
    tail = file.read(reach)
    end = tail.rfind(b"PK\5\6", 0, len(tail) - _END.size + 4)
    if end < 0:
        raise Unreadable("damaged: it is cut short, and its list of files is missing")
    _, disk, count, length, start, _ = _END.unpack_from(tail, end)
    end_64 = end - _LOCATOR_64_BYTES - _END_64.size
    if end_64 >= 0 and tail.startswith(b"PK\6\6", end_64):
        _, count, length, start = _END_64.unpack_from(tail, end_64)
    elif disk:
        raise Unreadable("one part of a split zip; join the parts first")
    limits.check_file_count(count)
    if start + length > archive.size:
        raise Unreadable("damaged: its list of files is broken")
    return start, length


def _widened(extra: bytes, *values: int) -> list[int]:
    while True:
        kind, length = struct.unpack_from("<HH", extra)
        if kind == 1:
            wide = iter(struct.unpack_from(f"<{length // 8}Q", extra, 4))
            return [next(wide) if value == _IN_ZIP64_FIELD else value for value in values]
        extra = extra[4 + length :]


def _name(raw: bytes) -> str:
    # macOS writes UTF-8 and leaves the flag for it unset. Old Windows tools write backslashes.
    try:
        return raw.decode().replace("\\", "/")
    except UnicodeDecodeError:
        return raw.decode("cp437").replace("\\", "/")


def _problem(flags: int, method: int) -> str | None:
    if flags & _ENCRYPTED:
        return "protected by a password; zip it again without one"
    if method not in ZIP_METHODS:
        return f"packed with zip method {method}, which is not read; zip it again with Deflate"
    return None
