"""Reporting how far a job has come."""

import time
from collections import deque

from cdlgan.formats.events import EventSink, Progress

_REPORT_SECONDS = 0.8
_REPORTS_IN_WINDOW = 30


class Stopped(Exception):
    """Raised on every rank at once, when any was asked to stop."""


class Pace:
    """Speed and time left, over the last half minute or so."""

    def __init__(self, done: int, total: int, images_each: int, on_event: EventSink) -> None:
        self._total, self._images_each, self._on_event = total, images_each, on_event
        self._marks = deque([(time.monotonic(), done)], maxlen=_REPORTS_IN_WINDOW)
        on_event(Progress(step=done, total=total))

    def report(self, done: int) -> None:
        now = time.monotonic()
        first_or_last = len(self._marks) == 1 or done == self._total
        if not first_or_last and now - self._marks[-1][0] < _REPORT_SECONDS:
            return
        then, done_then = self._marks[0]
        self._marks.append((now, done))
        rate = (done - done_then) / max(now - then, 1e-9)
        self._on_event(
            Progress(
                step=done,
                total=self._total,
                images_per_second=rate * self._images_each,
                eta_seconds=(self._total - done) / rate,
            )
        )
