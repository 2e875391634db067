"""A file or a folder as the body of an upload. A folder becomes one tar, made as it is sent."""

import hashlib
import tarfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from cdlgan.data.archives.entries import CHUNK_BYTES, FileEntry, whole_file
from cdlgan.data.archives.listing import folder_entries
from cdlgan.errors import DatasetError


class Upload:
    """Holds the files that an import of the same path in the library would read."""

    def __init__(self, path: Path) -> None:
        self.path, self._is_folder = path, path.is_dir()
        if not self._is_folder and not path.is_file():
            raise DatasetError(f"There is no folder or file at {path}.")
        self._files = sorted(folder_entries(path)) if self._is_folder else [whole_file("", path)]
        if not any(file.size for file in self._files):
            raise DatasetError(f"{path} is empty. Give a folder, archive or file of pictures.")

    @property
    def size(self) -> int:
        """Of the body. Long names add a little to it."""
        if not self._is_folder:
            return self._files[0].size
        return sum(tarfile.BLOCKSIZE + file.size + _padding(file.size) for file in self._files)

    def fingerprint(self) -> str:
        """Changes when a file is added, removed, renamed or written to. Reads no content."""
        digest = hashlib.sha256()
        for file in self._files:
            written = 0 if file.problem else Path(file.path).stat().st_mtime_ns
            digest.update(ascii((file.name, file.size, written)).encode())
        return digest.hexdigest()

    def chunks(self) -> Iterator[bytes]:
        if not self._is_folder:
            with Path(self._files[0].path).open("rb") as stream:
                yield from _content(stream, self._files[0])
            return
        # A chunk for each small file would cost both sides more than the bytes do.
        gathered = bytearray()
        for file in self._files:
            for piece in _entry(file):
                gathered += piece
                if len(gathered) >= CHUNK_BYTES:
                    yield bytes(gathered)
                    gathered.clear()
        yield bytes(gathered) + bytes(2 * tarfile.BLOCKSIZE)


def _entry(file: FileEntry) -> Iterator[bytes]:
    header = tarfile.TarInfo(file.name)
    with ExitStack() as stack:
        try:
            stream = None if file.problem else stack.enter_context(open(file.path, "rb"))  # noqa: PTH123
        except OSError:
            stream = None
        if not stream:
            # The import lists a link to nothing among the files that it skipped.
            header.type, header.linkname = tarfile.SYMTYPE, "/unreadable"
            yield header.tobuf()
            return
        header.size = file.size
        yield header.tobuf()
        yield from _content(stream, file)
        yield bytes(_padding(file.size))


def _content(stream: BinaryIO, file: FileEntry) -> Iterator[bytes]:
    left = file.size
    while chunk := stream.read(min(left + 1, CHUNK_BYTES)):
        left -= len(chunk)
        if left < 0:
            break
        yield chunk
    if left:
        raise DatasetError(f"{file.path} changed during the upload. Try again once it is written.")


def _padding(size: int) -> int:
    return -size % tarfile.BLOCKSIZE
