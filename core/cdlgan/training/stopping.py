"""Ends a run at a checkpoint when its caller asks, fails, or presses Ctrl-C."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from cdlgan.formats.events import Event

Callback = Callable[[Event], object]


class Stopper:
    """Passes events to `callbacks`. One that returns True, or raises, asks for a stop."""

    def __init__(self, callbacks: Sequence[Callback]) -> None:
        self._callbacks = list(callbacks)
        self.is_asked = False
        self.error: BaseException | None = None
        """To be raised once the run is saved."""

    def __call__(self, event: Event) -> None:
        for callback in tuple(self._callbacks):
            try:
                answer = callback(event)
            except BaseException as error:
                self._callbacks.remove(callback)
                self.is_asked, self.error = True, self.error or error
            else:
                # Not any true value: `lambda event: file.write(...)` returns a count.
                self.is_asked |= answer is True or answer is np.True_

    @contextmanager
    def holding_interrupt(self) -> Iterator[None]:
        """A first Ctrl-C waits for the step to end. A second does not."""

        def hold(*_: object) -> None:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            self.is_asked, self.error = True, self.error or KeyboardInterrupt()

        # Only the main thread may set a handler, and a program's own is left alone.
        is_main = threading.current_thread() is threading.main_thread()
        if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            yield
            return
        signal.signal(signal.SIGINT, hold)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)
