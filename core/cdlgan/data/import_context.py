"""What one import has to hand: a hidden folder, its allowance, and its reports."""

import itertools
import time
from collections.abc import Iterable
from pathlib import Path

from cdlgan.data import limits
from cdlgan.formats.dataset import Skipped
from cdlgan.formats.events import EventSink, Progress, Working

REPORT_SECONDS = 1.0


class ImportContext:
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


def listed(names: Iterable[str], most: int = 10) -> str:
    """For a message."""
    names = list(names)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(f"'{printable(name, 60)}'" for name in names[:most]) + more


def printable(text: str, most: int = 200) -> str:
    """Safe in JSON, a database and a terminal, whatever bytes a name was made of."""
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[1 - most // 2 :]}"
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
