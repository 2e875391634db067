"""What one import has to hand: a hidden folder, its allowance, and its reports."""

import fcntl
import itertools
import os
import pickle
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Generic, TypeVar

from cdlgan.data import limits
from cdlgan.formats.dataset import Skipped
from cdlgan.formats.events import EventSink, Progress, Working

T = TypeVar("T")

REPORT_SECONDS = 1.0
_PREFIX = ".importing-"
_SECONDS_TO_LOCK = 10


class Workspace:
    def __init__(self, folder: Path, on_event: EventSink) -> None:
        self.folder = folder
        self.budget = limits.UnpackBudget()
        self.notes: list[str] = []
        self.skipped: list[Skipped] = []
        self.skipped_count = 0
        self._on_event = on_event
        self._progress = Progress(step=0, total=1)
        self._reported = time.monotonic()
        self._numbers = itertools.count()

    def new_path(self) -> Path:
        return self.folder / str(next(self._numbers))

    def note(self, text: str) -> None:
        self.notes.append(printable(text, 600))

    def skip(self, name: str, reason: str) -> None:
        self.skipped_count += 1
        if len(self.skipped) < limits.MAX_SKIPPED_LISTED:
            self.skipped.append(Skipped(file=printable(name), reason=printable(reason)))

    def working(self, activity: str, done: int, total: int) -> None:
        """Reports a phase before or after decoding, during which the count of images stands."""
        if self._due():
            self._on_event(Working(activity=activity, done=done, total=total))
            self._on_event(self._progress)

    def decoded(self, done: int, total: int, seconds: float) -> None:
        speed = done / seconds if done else None
        eta = (total - done) / speed if speed else None
        self._progress = Progress(step=done, total=total, images_per_second=speed, eta_seconds=eta)
        if self._due() or done in (0, total):
            self._on_event(self._progress)

    def _due(self) -> bool:
        now = time.monotonic()
        if due := now - self._reported >= REPORT_SECONDS:
            self._reported = now
        return due


def printable(text: str, most: int = 200) -> str:
    """Safe in JSON, a database and a terminal, whatever bytes a name was made of."""
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[1 - most // 2 :]}"
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


class Spool(Generic[T]):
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
def hidden_folder(parent: Path) -> Iterator[Path]:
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
