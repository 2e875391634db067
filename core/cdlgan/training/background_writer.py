"""Writes files and reports events on another thread, so that neither holds up a step."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Self

from cdlgan.formats.events import Event, EventSink, FileWritten

# Each waiting file holds a copy of the weights in memory.
_MAX_WAITING_FILES = 3


class BackgroundWriter:
    """Everything comes out in the order that it went in. A failure is raised by a later call."""

    def __init__(self, on_event: EventSink) -> None:
        self._on_event = on_event
        self._thread = ThreadPoolExecutor(1, "writer")
        self._events: deque[Future[None]] = deque()
        self._files: deque[Future[None]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self._thread.shutdown()
        self._collect()

    def emit(self, event: Event) -> None:
        self._collect()
        self._events.append(self._thread.submit(self._on_event, event))

    def write(self, event: FileWritten, write_to: Callable[[Path], object]) -> None:
        def write_and_report() -> None:
            write_to(event.path)
            self._on_event(event)

        if len(self._files) >= _MAX_WAITING_FILES:
            self._files.popleft().result()
        self._files.append(self._thread.submit(write_and_report))

    def flush(self) -> None:
        """Returns once every file is on the disk."""
        while self._files:
            self._files.popleft().result()

    def drain(self) -> None:
        """Returns once every event has been heard, too."""
        self._thread.submit(lambda: None).result()

    def _collect(self) -> None:
        for waiting in (self._files, self._events):
            while waiting and waiting[0].done():
                waiting.popleft().result()
