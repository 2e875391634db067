"""Object storage: the interface, and its form as a folder."""

import hashlib
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from cdlgan.formats.files import written_whole
from cdlgan_store.errors import SetupError
from cdlgan_store.storage import disk

CHUNK_BYTES = 2**20


class StorageError(Exception):
    """Storage refused the call."""


class StorageAway(StorageError):
    """Storage cannot be reached, or is failing. Trying later may work."""


class BadObject(StorageError):
    """An object is missing, or is not what was stored."""


class Objects(ABC):
    """Keys are made by the service, never by a client. An object appears whole or not at all."""

    @abstractmethod
    def put(self, key: str, content: BinaryIO) -> None: ...

    @abstractmethod
    def read(self, key: str, start: int = 0, length: int | None = None) -> Generator[bytes]: ...

    @abstractmethod
    def delete(self, path: str) -> None:
        """One object, or all under a prefix that ends in a slash. None need exist."""

    @abstractmethod
    def check(self) -> None:
        """Raises StorageError or OSError, promptly, unless storage is usable."""

    def put_file(self, key: str, path: Path) -> None:
        """The file must not be changed afterwards."""
        with path.open("rb") as content:
            self.put(key, content)

    def in_place(self, key: str) -> Path | None:
        """Where a key or a prefix can be read with no copy, if anywhere."""
        return None

    def fetch(self, key: str, path: Path, sha256: str | None = None) -> None:
        digest = hashlib.sha256()
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            for chunk in self.read(key):
                digest.update(chunk)
                file.write(chunk)
        if sha256 and digest.hexdigest() != sha256:
            path.unlink()
            raise BadObject(f"{path.name} is damaged in storage: its SHA-256 has changed.")


class Folder(Objects):
    def __init__(self, root: Path) -> None:
        self._root = root
        root.mkdir(parents=True, exist_ok=True)

    def put(self, key: str, content: BinaryIO) -> None:
        with written_whole(self._root / key) as partial, partial.open("wb") as file:
            while chunk := content.read(CHUNK_BYTES):
                disk.require_room(self._root)
                file.write(chunk)

    def put_file(self, key: str, path: Path) -> None:
        with written_whole(self._root / key) as partial:
            try:
                partial.hardlink_to(path)
            except OSError:
                shutil.copyfile(path, partial)

    def read(self, key: str, start: int = 0, length: int | None = None) -> Generator[bytes]:
        try:
            file = (self._root / key).open("rb")
        except FileNotFoundError:
            raise BadObject(f"{Path(key).name} is missing from storage.") from None
        with file:
            file.seek(start)
            left = os.fstat(file.fileno()).st_size if length is None else length
            while chunk := file.read(min(left, CHUNK_BYTES)):
                left -= len(chunk)
                yield chunk

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            (shutil.rmtree if path.endswith("/") else Path.unlink)(self._root / path)

    def check(self) -> None:
        if not os.access(self._root, os.W_OK):
            raise StorageAway("The storage folder is missing or cannot be written.")
        disk.require_room(self._root)

    def in_place(self, key: str) -> Path:
        return self._root / key


def open_objects(url: str) -> Objects:
    if url.startswith("s3://"):
        # boto3 is slow to import, and the embedded service has no use for it.
        from cdlgan_store.storage.s3 import Bucket

        return Bucket(url)
    folder = url.removeprefix("file://")
    if "://" in folder:
        raise SetupError("CDLGAN_STORAGE_URL must be s3://bucket/prefix or a folder.")
    return Folder(Path(folder).expanduser().absolute())
