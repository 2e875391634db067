"""A clock that stands still while this process does, as when a laptop sleeps.

Whether `time.monotonic` does depends on the system, and on how the process was stopped.
"""

import threading
import time

# The worker's main loop reads the clock more often than this, so a longer gap is a sleep.
_LONGEST_TICK_SECONDS = 0.5


class _Clock:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._seconds, self._read_at = 0.0, time.monotonic()

    def read(self) -> float:
        with self._lock:
            before, self._read_at = self._read_at, time.monotonic()
            self._seconds += min(self._read_at - before, _LONGEST_TICK_SECONDS)
            return self._seconds


awake_seconds = _Clock().read
