"""Every file of a source, through folders and archives, less those that are ignored."""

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

from cdlgan.data import limits
from cdlgan.data.archives.entries import (
    CHUNK_BYTES,
    THE_FILE,
    FileEntry,
    open_reader,
    reason_of,
    unreadable,
    whole_file,
)
from cdlgan.data.archives.tars import tar_entries
from cdlgan.data.archives.zips import zip_entries
from cdlgan.data.conventions import file_names
from cdlgan.data.conventions.masks import names_a_mask
from cdlgan.data.import_context import ImportContext, printable
from cdlgan.data.limits import Unreadable
from cdlgan.data.temporary_files import DiskList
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
    def __init__(self, source: Path, context: ImportContext) -> None:
        self.files: DiskList[FileEntry] = DiskList(context.new_path())
        """Any of them may be a picture."""
        self.folders: Counter[str] = Counter()
        """How many of `files` each folder holds, notes apart."""
        self.named_as_pictures = 0
        self.suffixes: set[str] = set()
        self.may_hold_masks = False
        self.packed_tables: list[tuple[FileEntry, int]] = []
        """Files that are named as arrays or Parquet, and how many archives deep they lie."""
        self._tables: list[FileEntry] = []
        self._archives: list[tuple[FileEntry, int]] = []
        self._context = context
        self._seen = 0
        if source.is_dir():
            self._add(folder_entries(source), depth=0)
        else:
            self._open(whole_file(THE_FILE, source), prefix="", depth=0)
        self._open_archives()

    def tables(self) -> list[FileEntry]:
        """Arrays and Parquet files, unpacked. An .npz is a folder of arrays."""
        waiting = list(self.packed_tables)
        while waiting:
            known = len(self.packed_tables)
            entry, depth = waiting.pop()
            self._context.working("unpacking", len(self._tables), known)
            self._open(entry, f"{file_names.table_stem(entry.name)}/", depth)
            waiting += self.packed_tables[known:]
        return sorted(self._tables)

    def in_own_file(self, entry: FileEntry) -> FileEntry:
        """For libraries that open a file by its path."""
        if not entry.offset and not entry.zipped:
            return entry
        with open_reader() as reader:
            return self._copied(entry.name, reader.chunks(entry), entry.size)

    def _add(self, entries: Iterable[FileEntry], depth: int) -> None:
        budget = self._context.budget
        for entry in entries:
            self._seen += 1
            if not self._seen % 256:
                self._context.working("listing files", self._seen, self._seen)
            limits.check_file_count(self._seen)
            if entry.zipped:
                budget.spend(entry.size)
            elif not depth:
                budget.earn(entry.size)
            raw_folder, _, base = entry.name.rpartition("/")
            folder = _tidy_folder(raw_folder)
            if folder is None or file_names.is_ignored(base):
                continue
            if folder != raw_folder or entry.name[0] == "/":
                entry = entry._replace(name=f"{folder}/{base}" if folder else base)
            suffix = file_names.suffix_of(base)
            if suffix in file_names.PICTURES:
                self.named_as_pictures += 1
                self._add_file(entry, folder, suffix)
            elif file_names.table_stem(base):
                self.packed_tables.append((entry, depth))
            elif file_names.archive_stem(base):
                self._archives.append((entry, depth))
            else:
                self._add_file(entry, folder, suffix)

    def _add_file(self, entry: FileEntry, folder: str, suffix: str) -> None:
        self.files.append(entry)
        self.suffixes.add(suffix)
        if suffix not in file_names.DOCUMENTS:
            self.folders[folder] += 1
            self.may_hold_masks = self.may_hold_masks or names_a_mask(entry.name)

    def _open_archives(self) -> None:
        """An archive beside pictures is mostly the one that they came out of."""
        while self._archives and not self.named_as_pictures:
            archives, self._archives = sorted(self._archives), []
            for entry, depth in archives:
                self._open(entry, f"{file_names.archive_stem(entry.name)}/", depth)
        for entry, _ in self._archives:
            self._context.skip(entry.name, "an archive beside pictures; unpack it to include it")

    def _open(self, entry: FileEntry, prefix: str, depth: int) -> None:
        """Goes by content. A container that is damaged refuses the import: its loss is unknown."""
        try:
            if depth > limits.MAX_ARCHIVE_DEPTH:
                raise Unreadable(f"more than {limits.MAX_ARCHIVE_DEPTH} archives deep")
            if entry.name == THE_FILE:
                self._context.budget.earn(entry.size)
            entry, head = self._unpacked(entry)
            if head.startswith(_ZIP):
                self._add(zip_entries(entry, prefix), depth + 1)
            elif _is_tar(head):
                self._add(tar_entries(entry, prefix), depth + 1)
            elif head.startswith(PARQUET):
                self._tables.append(self.in_own_file(entry))
            elif head.startswith((NPY, IDX)):
                self._tables.append(entry)
            elif entry.name == THE_FILE:
                self._add_file(entry, "", "")
            else:
                raise Unreadable("not what its name says; it may be a download that failed")
        except Unreadable as error:
            raise container_error(entry.name, reason_of(error)) from None

    def _unpacked(self, entry: FileEntry) -> tuple[FileEntry, bytes]:
        """The same bytes, lying plainly in a file, and the first of them."""
        with open_reader() as reader:
            if entry.zipped:
                entry = self._copied(entry.name, reader.chunks(entry), entry.size)
            head = reader.head(entry)
            for magic, opener in _COMPRESSIONS.items():
                if head.startswith(magic):
                    chunks = self._decompressed(self.in_own_file(entry), opener)
                    entry = self._copied(entry.name, chunks, 0)
                    return entry, reader.head(entry)
        return entry, head

    def _decompressed(self, entry: FileEntry, opener: Callable[..., Any]) -> Iterator[bytes]:
        # Growth is also judged as it goes, so a large bomb is refused as soon as a small one.
        so_far, earned = limits.UnpackBudget(), 0
        with Path(entry.path).open("rb") as packed, opener(packed) as stream:
            try:
                for chunk in iter(partial(stream.read, CHUNK_BYTES), b""):
                    so_far.earn(packed.tell() - earned)
                    earned = packed.tell()
                    so_far.spend(len(chunk))
                    self._context.budget.spend(len(chunk))
                    yield chunk
            except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
                raise Unreadable(reason_of(error)) from None

    def _copied(self, name: str, chunks: Iterable[bytes], size: int) -> FileEntry:
        path = self._context.new_path()
        with path.open("wb") as file:
            for chunk in chunks:
                if chunk == _ZEROS:
                    file.seek(len(chunk), os.SEEK_CUR)
                else:
                    file.write(chunk)
                self._context.working("unpacking", file.tell(), max(size, file.tell()))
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
    """One spelling for a folder, or None if it lies in one that is ignored."""
    parts = [part for part in folder.split("/") if part not in ("", ".", "..")]
    if any(map(file_names.is_ignored, parts)):
        return None
    # macOS spells accents as two characters.
    return unicodedata.normalize("NFC", "/".join(parts))


def folder_entries(root: Path) -> Iterator[FileEntry]:
    """Follows links, except those that lead back to a folder above."""
    waiting = [(os.fspath(root), "", frozenset({_identity(root.stat())}))]
    while waiting:
        path, prefix, above = waiting.pop()
        try:
            children = os.scandir(path)
        except OSError as error:
            raise container_error(prefix or root.name, reason_of(error)) from None
        with children:
            for child in children:
                if file_names.is_ignored(child.name):
                    continue
                name = prefix + child.name
                try:
                    status = child.stat()
                except OSError as error:
                    yield unreadable(name, reason_of(error))
                    continue
                if stat.S_ISREG(status.st_mode):
                    yield FileEntry(name, child.path, 0, status.st_size)
                elif stat.S_ISDIR(status.st_mode) and _identity(status) not in above:
                    waiting.append((child.path, f"{name}/", above | {_identity(status)}))


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino
