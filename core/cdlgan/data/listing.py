"""Every file of a source, through folders and archives, less the litter."""

import bz2
import gzip
import lzma
import os
import stat
import tarfile
import unicodedata
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from cdlgan.data import limits, litter
from cdlgan.data.limits import Unreadable
from cdlgan.data.members import (
    CHUNK_BYTES,
    THE_FILE,
    Member,
    reading,
    reason_of,
    unreadable,
    whole_file,
)
from cdlgan.data.tars import tar_members
from cdlgan.data.workspace import Spool, Workspace, printable
from cdlgan.data.zips import zip_members
from cdlgan.errors import DatasetError

_COMPRESSIONS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
}
NPY, PARQUET, IDX = b"\x93NUMPY", b"PAR1", b"\0\0\x08"
# Left as holes, so that a bomb of zeros takes no disk before it is refused.
_ZEROS = bytes(CHUNK_BYTES)
_ZIP = (b"PK\3\4", b"PK\5\6", b"PK\7\10")


class Listing:
    def __init__(self, source: Path, workspace: Workspace) -> None:
        self.files: Spool[Member] = Spool(workspace.new_path())
        """Any of them may be a picture."""
        self.folders: Counter[str] = Counter()
        """How many of `files` each folder holds, notes apart."""
        self.named_as_pictures = 0
        self.packed_tables: list[tuple[Member, int]] = []
        """Files that are named as arrays or Parquet, and how many archives deep they lie."""
        self._tables: list[Member] = []
        self._archives: list[tuple[Member, int]] = []
        self._workspace = workspace
        self._seen = 0
        if source.is_dir():
            self._add(folder_members(source), depth=0)
        else:
            self._open(whole_file(THE_FILE, source), prefix="", depth=0)
        self._open_archives()

    def tables(self) -> list[Member]:
        """Arrays and Parquet files, unpacked. An .npz is a folder of arrays."""
        waiting = list(self.packed_tables)
        while waiting:
            known = len(self.packed_tables)
            member, depth = waiting.pop()
            self._workspace.working("unpacking", len(self._tables), known)
            self._open(member, f"{litter.table_stem(member.name)}/", depth)
            waiting += self.packed_tables[known:]
        return sorted(self._tables)

    def _add(self, members: Iterable[Member], depth: int) -> None:
        budget = self._workspace.budget
        for member in members:
            self._seen += 1
            if not self._seen % 256:
                self._workspace.working("listing files", self._seen, self._seen)
            limits.check_file_count(self._seen)
            if member.zipped:
                budget.spend(member.size)
            elif not depth:
                budget.earn(member.size)
            raw_folder, _, base = member.name.rpartition("/")
            folder = _tidy_folder(raw_folder)
            if folder is None or litter.is_litter(base):
                continue
            if folder != raw_folder or member.name[0] == "/":
                member = member._replace(name=f"{folder}/{base}" if folder else base)
            suffix = litter.suffix_of(base)
            if suffix in litter.PICTURES:
                self.named_as_pictures += 1
                self._add_file(member, folder, suffix)
            elif litter.table_stem(base):
                self.packed_tables.append((member, depth))
            elif litter.archive_stem(base):
                self._archives.append((member, depth))
            else:
                self._add_file(member, folder, suffix)

    def _add_file(self, member: Member, folder: str, suffix: str) -> None:
        self.files.append(member)
        if suffix not in litter.NOTES:
            self.folders[folder] += 1

    def _open_archives(self) -> None:
        """An archive beside pictures is mostly the one that they came out of."""
        while self._archives and not self.named_as_pictures:
            archives, self._archives = sorted(self._archives), []
            for member, depth in archives:
                self._open(member, f"{litter.archive_stem(member.name)}/", depth)
        for member, _ in self._archives:
            self._workspace.skip(member.name, "an archive beside pictures; unpack it to include it")

    def _open(self, member: Member, prefix: str, depth: int) -> None:
        """Goes by content. A container that is damaged refuses the import: its loss is unknown."""
        try:
            if depth > limits.MAX_ARCHIVE_DEPTH:
                raise Unreadable(f"more than {limits.MAX_ARCHIVE_DEPTH} archives deep")
            if member.name == THE_FILE:
                self._workspace.budget.earn(member.size)
            member, head = self._unpacked(member)
            if head.startswith(_ZIP):
                self._add(zip_members(member, prefix), depth + 1)
            elif _is_tar(head):
                self._add(tar_members(member, prefix), depth + 1)
            elif head.startswith(PARQUET):
                self._tables.append(self._alone(member))
            elif head.startswith((NPY, IDX)):
                self._tables.append(member)
            elif member.name == THE_FILE:
                self._add_file(member, "", "")
            else:
                raise Unreadable("not what its name says; it may be a download that failed")
        except Unreadable as error:
            raise container_error(member.name, reason_of(error)) from None

    def _unpacked(self, member: Member) -> tuple[Member, bytes]:
        """The same bytes, lying plainly in a file, and the first of them."""
        with reading() as reader:
            if member.zipped:
                member = self._copied(member.name, reader.chunks(member), member.size)
            head = reader.head(member)
            for magic, opener in _COMPRESSIONS.items():
                if head.startswith(magic):
                    chunks = self._decompressed(self._alone(member), opener)
                    member = self._copied(member.name, chunks, 0)
                    return member, reader.head(member)
        return member, head

    def _alone(self, member: Member) -> Member:
        """In a file of its own, for libraries that read a file to its end."""
        if not member.offset:
            return member
        with reading() as reader:
            return self._copied(member.name, reader.chunks(member), member.size)

    def _decompressed(self, member: Member, opener: Callable[..., Any]) -> Iterator[bytes]:
        # Growth is also judged as it goes, so a large bomb is refused as soon as a small one.
        so_far, earned = limits.UnpackBudget(), 0
        with Path(member.path).open("rb") as packed, opener(packed) as stream:
            try:
                for chunk in iter(partial(stream.read, CHUNK_BYTES), b""):
                    so_far.earn(packed.tell() - earned)
                    earned = packed.tell()
                    so_far.spend(len(chunk))
                    self._workspace.budget.spend(len(chunk))
                    yield chunk
            except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
                raise Unreadable(reason_of(error)) from None

    def _copied(self, name: str, chunks: Iterable[bytes], size: int) -> Member:
        path = self._workspace.new_path()
        with path.open("wb") as file:
            for chunk in chunks:
                if chunk == _ZEROS:
                    file.seek(len(chunk), os.SEEK_CUR)
                else:
                    file.write(chunk)
                self._workspace.working("unpacking", file.tell(), max(size, file.tell()))
            file.truncate()
        return whole_file(name, path)


def container_error(name: str, reason: str) -> DatasetError:
    subject = "The file" if name == THE_FILE else f"'{printable(name)}'"
    return DatasetError(f"{subject} cannot be imported ({printable(reason, 400)}).")


def _is_tar(head: bytes) -> bool:
    try:
        tarfile.TarInfo.frombuf(head[: tarfile.BLOCKSIZE], "utf-8", "surrogateescape")
    except (tarfile.TarError, ValueError):
        return False
    return True


@lru_cache(maxsize=256)
def _tidy_folder(folder: str) -> str | None:
    """One spelling for a folder, or None if it lies in litter."""
    parts = [part for part in folder.split("/") if part not in ("", ".", "..")]
    if any(map(litter.is_litter, parts)):
        return None
    # macOS spells accents as two characters.
    return unicodedata.normalize("NFC", "/".join(parts))


def folder_members(root: Path) -> Iterator[Member]:
    """Follows links, except those that lead back to a folder above."""
    waiting = [(os.fspath(root), "", frozenset({_identity(root.stat())}))]
    while waiting:
        path, prefix, above = waiting.pop()
        try:
            entries = os.scandir(path)
        except OSError as error:
            raise container_error(prefix or root.name, reason_of(error)) from None
        with entries:
            for entry in entries:
                if litter.is_litter(entry.name):
                    continue
                name = prefix + entry.name
                try:
                    status = entry.stat()
                except OSError as error:
                    yield unreadable(name, reason_of(error))
                    continue
                if stat.S_ISREG(status.st_mode):
                    yield Member(name, entry.path, 0, status.st_size)
                elif stat.S_ISDIR(status.st_mode) and _identity(status) not in above:
                    waiting.append((entry.path, f"{name}/", above | {_identity(status)}))


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino
