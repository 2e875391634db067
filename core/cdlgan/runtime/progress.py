"""Reporting how far a job has come."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from cdlgan.formats.events import EventSink, Progress, Working

_REPORT_SECONDS = 0.8
_REPORTS_IN_WINDOW = 30


class Stopped(Exception):
    """Raised on every rank at once, when any was asked to stop."""


class ProgressReporter:
    """Speed and time left, over the last half minute or so."""

    def __init__(self, done: int, images_each: int, on_event: EventSink) -> None:
        self._images_each, self._on_event = images_each, on_event
        self._marks = deque([(time.monotonic(), done)], maxlen=_REPORTS_IN_WINDOW)

    def report(self, done: int, total: int) -> None:
        now = time.monotonic()
        if done == self._marks[0][1]:
            return self._on_event(Progress(step=done, total=total))
        first_or_last = len(self._marks) == 1 or done == total
        if not first_or_last and now - self._marks[-1][0] < _REPORT_SECONDS:
            return None
        then, done_then = self._marks[0]
        self._marks.append((now, done))
        rate = (done - done_then) / max(now - then, 1e-9)
        return self._on_event(
            Progress(
                step=done,
                total=total,
                images_per_second=rate * self._images_each,
                eta_seconds=(total - done) / rate,
            )
        )


@contextmanager
def reported_while_busy(event: Working, on_event: EventSink, seconds: float = 5) -> Iterator[None]:
    """For one long call, such as precision and recall, that would otherwise look like a hang.

    The event is repeated only while the process computes, so a real hang still falls silent.
    """
    is_over = threading.Event()

    def repeat() -> None:
        used = time.process_time()
        while not is_over.wait(seconds):
            before, used = used, time.process_time()
            if used - before > seconds / 20:
                on_event(event)

    on_event(event)
    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
