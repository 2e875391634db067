"""Decoder processes, one a core.

`multiprocessing` will not do. Forking is unsafe beside threads, spawning runs an unguarded script
again, and either way its workers outlive a killed parent. These end when their stdin closes.
"""

import os
import pickle
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from itertools import chain, islice
from queue import Empty, SimpleQueue
from typing import Any, Literal

from cdlgan.data.batches import Batch
from cdlgan.data.images.framing import Framing
from cdlgan.runtime.threads import usable_cores

Task = Literal["sides", "decode"]

# Below this, starting a process takes longer than the work.
_INLINE_BYTES, _INLINE_BATCHES = 2**20, 4
_SERVE = (
    "import sys; sys.path[:] = sys.argv[1:]; from cdlgan.data.decoder_pool import serve; serve()"
)


class Crashed(str):
    """The name of a file that killed its decoder."""


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    # Whatever a codec prints must not land among the replies.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    reply: object = "ready"
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
            replies.flush()
            task, batch, framing = pickle.load(sys.stdin.buffer)
            try:
                reply = getattr(batch, task)(framing)
            except Exception as error:
                reply = error


class _Decoder:
    def __init__(self) -> None:
        self._process: Any = subprocess.Popen(
            [sys.executable, "-c", _SERVE, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        )
        self._ready = False

    def call(self, *request: object) -> object:
        """None if the process died."""
        if not self._ready:
            try:
                self._ready = bool(pickle.load(self._process.stdout))
            except EOFError:
                raise RuntimeError("A decoder process did not start.") from None
        try:
            pickle.dump(request, self._process.stdin, pickle.HIGHEST_PROTOCOL)
            self._process.stdin.flush()
            reply = pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            return None
        if isinstance(reply, Exception):
            raise reply
        return reply

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        self.kill()
        with suppress(BrokenPipeError):
            self._process.__exit__(None, None, None)


class DecoderPool:
    """Starts no process until there is enough work for one."""

    def __init__(self) -> None:
        # Here, so that no decoder process spends its first moments loading joblib.

        self._cores = usable_cores()
        self._threads = ThreadPoolExecutor(self._cores)
        self._idle: SimpleQueue[_Decoder] = SimpleQueue()
        self._decoders: list[_Decoder] = []
        self._closed = False

    def close(self) -> None:
        self._closed = True
        for decoder in self._decoders:
            decoder.kill()
        self._threads.shutdown(cancel_futures=True)
        for decoder in self._decoders:
            decoder.close()

    def warm_up(self) -> None:
        """Lets the processes start while the caller lists files."""
        while len(self._decoders) < self._cores:
            self._idle.put(self._start())

    def map(
        self, task: Task, batches: Iterable[Batch], framing: Framing, waiting: Callable[[], None]
    ) -> Iterator[tuple[int, list[Any]]]:
        """For each batch in turn, its length and its results. Calls `waiting` twice a second."""
        batches = iter(batches)
        first = list(islice(batches, _INLINE_BATCHES + 1))
        if len(first) <= _INLINE_BATCHES and sum(batch.size for batch in first) <= _INLINE_BYTES:
            yield from ((len(batch), [getattr(batch, task)(framing)]) for batch in first)
            return
        submitted = (
            (len(batch), self._threads.submit(self._run, task, batch, framing))
            for batch in chain(first, batches)
        )
        pending: deque[tuple[int, Future[list[Any]]]] = deque(islice(submitted, 3 * self._cores))
        while pending:
            length, future = pending.popleft()
            while not wait([future], timeout=0.5).done:
                waiting()
            pending.extend(islice(submitted, 1))
            yield length, future.result()

    def _start(self) -> _Decoder:
        self._decoders.append(decoder := _Decoder())
        return decoder

    def _run(self, task: Task, batch: Batch, framing: Framing) -> list[Any]:
        if (result := self._call(task, batch, framing)) is not None:
            return [result]
        # One file at a time, to lose only the one that does it.
        results = ((name, self._call(task, single, framing)) for name, single in batch.singly())
        return [Crashed(name) if result is None else result for name, result in results]

    def _call(self, *request: object) -> object:
        try:
            decoder = self._idle.get_nowait()
        except Empty:
            decoder = self._start()
        try:
            reply = decoder.call(*request)
            if self._closed:
                raise RuntimeError("The import was stopped.")
            if reply is None:
                decoder.close()
                decoder = self._start()
            return reply
        finally:
            self._idle.put(decoder)
