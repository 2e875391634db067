"""A tar's files, read where they lie."""

import posixpath
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cdlgan.data.archives.entries import CHUNK_BYTES, FileEntry, unreadable
from cdlgan.data.limits import Unreadable

_MAX_LINK_HOPS = 8


class _Header(tarfile.TarInfo):
    """tarfile reads an extended header whole, whatever size it claims."""

    def _proc_member(self, tar: tarfile.TarFile) -> Any:
        if self.type not in tarfile.REGULAR_TYPES and self.size > CHUNK_BYTES:
            raise tarfile.ReadError("a header is too large")
        return super()._proc_member(tar)  # type: ignore[misc]


def tar_entries(archive: FileEntry, prefix: str) -> Iterator[FileEntry]:
    links: dict[str, str] = {}
    for header in _headers(archive):
        if header.issym() or header.islnk():
            folder = posixpath.dirname(header.name) if header.issym() else ""
            links[posixpath.normpath(header.name)] = posixpath.normpath(
                posixpath.join(folder, header.linkname)
            )
        elif header.isfile():
            yield _entry(archive, prefix + header.name, header)
    if links:
        yield from _linked(archive, prefix, links)


def _headers(archive: FileEntry) -> Iterator[tarfile.TarInfo]:
    end = archive.offset + archive.size
    with Path(archive.path).open("rb") as file:
        file.seek(archive.offset)
        try:
            with tarfile.TarFile(fileobj=file, tarinfo=_Header) as tar:
                while header := tar.next():
                    tar.members.clear()  # type: ignore[attr-defined]
                    if header.size < 0 or tar.offset > end:
                        raise tarfile.ReadError("it is cut short")
                    yield header
                # tarfile takes a missing or broken header for the end of the archive.
                file.seek(tar.offset)
                if tar.offset >= end or file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                    raise tarfile.ReadError("it is cut short, or a header is broken")
        except (tarfile.TarError, ValueError, RecursionError) as error:
            raise Unreadable(f"damaged: {error}") from None


def _entry(archive: FileEntry, name: str, header: tarfile.TarInfo) -> FileEntry:
    if header.issparse():
        return unreadable(name, "stored as a sparse file; pack it again without --sparse")
    return FileEntry(name, archive.path, header.offset_data, header.size)


def _linked(archive: FileEntry, prefix: str, links: dict[str, str]) -> Iterator[FileEntry]:
    """A link stands for another file of the same tar, and never for one on the disk."""
    names_of: dict[str, list[str]] = {}
    for name, target in links.items():
        for _ in range(_MAX_LINK_HOPS):
            target = links.get(target, target)
        names_of.setdefault(target, []).append(prefix + name)
    for header in _headers(archive):
        if header.isfile():
            for name in names_of.pop(posixpath.normpath(header.name), ()):
                yield _entry(archive, name, header)
    for names in names_of.values():
        for name in names:
            yield unreadable(name, "a link to something that is not a file in the archive")
