"""Ends a process when its worker is gone, however the worker died."""

import os
import signal
import threading


def hold() -> None:
    """Standard input is a pipe that the worker keeps open and never writes to."""
    threading.Thread(target=_die_when_cut, daemon=True).start()


def _die_when_cut() -> None:
    os.read(0, 1)
    # The worker and torchrun each give a child its own group, which holds its helpers too.
    os.killpg(0, signal.SIGKILL)
