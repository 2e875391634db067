"""What an import keeps on disk while it runs."""

import fcntl
import os
import pickle
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = ".importing-"
_SECONDS_TO_LOCK = 10


class DiskList[T]:
    """A list kept on disk, so that memory does not grow with it."""

    _PAGE = 2048

    def __init__(self, path: Path) -> None:
        path.touch()
        self._path = path
        self._page: list[T] = []
        self._pages = 0

    def __len__(self) -> int:
        return self._pages * self._PAGE + len(self._page)

    def append(self, item: T) -> None:
        self._page.append(item)
        if len(self._page) == self._PAGE:
            with self._path.open("ab") as file:
                pickle.dump(self._page, file)
            self._page = []
            self._pages += 1

    def __iter__(self) -> Iterator[T]:
        with self._path.open("rb") as file:
            for _ in range(self._pages):
                yield from pickle.load(file)
        yield from self._page


@contextmanager
def temporary_folder(parent: Path) -> Iterator[Path]:
    """Removed on leaving. One that a killed import left is removed by the next."""
    parent.mkdir(parents=True, exist_ok=True)
    _sweep(parent.glob(f"{_PREFIX}*"))
    with tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent) as name, _locked(Path(name)):
        yield Path(name)


def _sweep(folders: Iterable[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            # An empty, new folder may be one whose owner is about to lock it.
            if any(folder.iterdir()) or time.time() - folder.stat().st_mtime > _SECONDS_TO_LOCK:
                with _locked(folder):
                    shutil.rmtree(folder)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
