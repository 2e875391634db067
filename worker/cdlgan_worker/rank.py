"""The entry point of a rank: `python -m cdlgan_worker.rank PLAN_FILE`.

Events go to the worker as lines of JSON on standard output, and the last line is an `Outcome`.
All that the libraries print goes to standard error, which is the job's log.
"""

import errno
import itertools
import os
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from cdlgan.errors import CdlganError, DeviceError, OutOfMemoryError, is_out_of_memory
from cdlgan.formats.events import Event, FileWritten
from cdlgan_store.jobs.outcomes import OUT_OF_MEMORY, Outcome
from cdlgan_worker import lifeline
from cdlgan_worker.plan import Plan
from cdlgan_worker.tasks import TASKS

PROCESS_NAME = "cdlgan-rank"
# The worker may keep a file in flight, the newest and best checkpoints, a grid and the model.
_FILES_ALWAYS_ALLOWED = 6


class Channel:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._pipe = os.fdopen(os.dup(1), "w", encoding="utf-8")
        os.dup2(2, 1)
        self._lock = threading.Lock()
        self._serial = itertools.count()

    def emit(self, event: Event) -> None:
        if isinstance(event, FileWritten):
            self._wait_for_room()
            # A name can be written again while its first file still waits for upload.
            spooled = self._plan.spool / f"{next(self._serial)}.{event.path.name}"
            event = event.model_copy(update={"path": event.path.rename(spooled)})
        self.send(event)

    def send(self, message: BaseModel) -> None:
        with self._lock:
            print(message.model_dump_json(), file=self._pipe, flush=True)

    def _wait_for_room(self) -> None:
        """The worker keeps the spool well under this, unless it is frozen."""
        while True:
            with suppress(FileNotFoundError):
                sizes = [path.stat().st_size for path in self._plan.spool.iterdir()]
                if len(sizes) < _FILES_ALWAYS_ALLOWED or sum(sizes) < 2 * self._plan.spool_bytes:
                    return
            time.sleep(0.1)


def _outcome_after(error: BaseException) -> Outcome:
    if isinstance(error, OutOfMemoryError):
        traceback.print_exception(error)
        return Outcome(kind="failed", reason=f"{OUT_OF_MEMORY} {error.advice}")
    # The worker chose the device, so its absence is no fault of the spec.
    if isinstance(error, CdlganError) and not isinstance(error, DeviceError):
        return Outcome(kind="failed", reason=str(error))
    traceback.print_exception(error)
    cause = f"{type(error).__name__}: {error}"
    if is_out_of_memory(error):
        # The same allocation would be refused again.
        reason = f"{OUT_OF_MEMORY} Lower batch_size or model.width. {cause}"
        return Outcome(kind="failed", reason=reason)
    if os.strerror(errno.ENOSPC) in cause:
        cause = f"The worker's disk is full. {cause}"
    return Outcome(kind="crashed", reason=cause)


def main() -> None:
    terminated = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: terminated.set())
    lifeline.hold()
    with suppress(OSError):
        # A forked rank has its parent's command line, so `top` and `pgrep` need a name.
        Path("/proc/self/comm").write_text(PROCESS_NAME)
        # When memory runs out, Linux should end this process rather than its worker.
        Path("/proc/self/oom_score_adj").write_text("1000")
    plan = Plan.model_validate_json(Path(sys.argv[1]).read_bytes())
    channel = Channel(plan)
    try:
        outcome = TASKS[plan.kind](
            plan, channel.emit, lambda: terminated.is_set() or plan.stop_file.exists()
        )
    except Exception as error:
        outcome = _outcome_after(error)
    channel.send(outcome)
    # Tearing torch down takes most of a second, and can hang on a peer that has died.
    os._exit(0 if outcome.kind in ("succeeded", "stopped") else 1)


if __name__ == "__main__":
    main()
