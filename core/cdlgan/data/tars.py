"""A tar's files, read where they lie."""

import posixpath
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cdlgan.data.limits import Unreadable
from cdlgan.data.members import CHUNK_BYTES, Member, unreadable

_MAX_LINK_HOPS = 8


class _Header(tarfile.TarInfo):
    """tarfile reads an extended header whole, whatever size it claims."""

    def _proc_member(self, tar: tarfile.TarFile) -> Any:
        if self.type not in tarfile.REGULAR_TYPES and self.size > CHUNK_BYTES:
            raise tarfile.ReadError("a header is too large")
        return super()._proc_member(tar)  # type: ignore[misc]


def tar_members(archive: Member, prefix: str) -> Iterator[Member]:
    links: dict[str, str] = {}
    for entry in _entries(archive):
        if entry.issym() or entry.islnk():
            folder = posixpath.dirname(entry.name) if entry.issym() else ""
            links[posixpath.normpath(entry.name)] = posixpath.normpath(
                posixpath.join(folder, entry.linkname)
            )
        elif entry.isfile():
            yield _member(archive, prefix + entry.name, entry)
    if links:
        yield from _linked(archive, prefix, links)


def _entries(archive: Member) -> Iterator[tarfile.TarInfo]:
    end = archive.offset + archive.size
    with Path(archive.path).open("rb") as file:
        file.seek(archive.offset)
        try:
            with tarfile.TarFile(fileobj=file, tarinfo=_Header) as tar:
                while entry := tar.next():
                    tar.members.clear()  # type: ignore[attr-defined]
                    if entry.size < 0 or tar.offset > end:
                        raise tarfile.ReadError("it is cut short")
                    yield entry
                # tarfile takes a missing or broken header for the end of the archive.
                file.seek(tar.offset)
                if tar.offset >= end or file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                    raise tarfile.ReadError("it is cut short, or a header is broken")
        except (tarfile.TarError, ValueError, RecursionError) as error:
            raise Unreadable(f"damaged: {error}") from None


def _member(archive: Member, name: str, entry: tarfile.TarInfo) -> Member:
    if entry.issparse():
        return unreadable(name, "stored as a sparse file; pack it again without --sparse")
    return Member(name, archive.path, entry.offset_data, entry.size)


def _linked(archive: Member, prefix: str, links: dict[str, str]) -> Iterator[Member]:
    """A link stands for another file of the same tar, and never for one on the disk."""
    names_of: dict[str, list[str]] = {}
    for name, target in links.items():
        for _ in range(_MAX_LINK_HOPS):
            target = links.get(target, target)
        names_of.setdefault(target, []).append(prefix + name)
    for entry in _entries(archive):
        if entry.isfile():
            for name in names_of.pop(posixpath.normpath(entry.name), ()):
                yield _member(archive, name, entry)
    for names in names_of.values():
        for name in names:
            yield unreadable(name, "a link to something that is not a file in the archive")
