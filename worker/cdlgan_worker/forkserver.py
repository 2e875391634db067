"""Starts processes that need torch by forking one that has loaded it, so a worker loads it once."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from multiprocessing import connection

PYTHON = (sys.executable, "-P", "-u")
FOR_EVERY_JOB = (
    "threadpoolctl",
    "cdlgan_worker.tasks",
    "cdlgan.training",
    "cdlgan.scores",
    "cdlgan.inference.sampling",
    "cdlgan.inference.export",
)
# Worth loading only ahead of time. A job that needs them can also import them itself.
FOR_SOME_JOBS = ("timm", "torch._dynamo")
# On macOS the system's own libraries, Metal among them, are not safe to use after a fork.
_CAN_FORK = sys.platform == "linux"
# An import that asks whether there is a GPU must not start the driver to find out.
_NO_DEVICE = {"CUDA_VISIBLE_DEVICES": "", "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
_FORK_SECONDS = 10


def _socket_pair() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair(type=socket.SOCK_SEQPACKET)


class Forked:
    """As much of `Popen` as ranks need, for a process that is another's child."""

    def __init__(self, server: socket.socket, request: bytes) -> None:
        self.returncode: int | None = None
        with ExitStack() as ours, ExitStack() as theirs:
            self._status, status = _socket_pair()
            ours.enter_context(self._status)
            descriptors, streams = [theirs.enter_context(status).fileno()], []
            for mode in ("wb", "rb", "rb"):
                near, far = os.pipe()[:: 1 if mode == "rb" else -1]
                theirs.callback(os.close, far)
                descriptors.append(far)
                streams.append(ours.enter_context(os.fdopen(near, mode)))
            self.stdin, self.stdout, self.stderr = streams
            socket.send_fds(server, [request], descriptors)
            theirs.close()
            self._status.settimeout(_FORK_SECONDS)
            if not (pid := self._status.recv(32)):
                raise ChildProcessError("The fork failed.")
            self.pid = int(pid)
            ours.pop_all()

    def poll(self) -> int | None:
        if self.returncode is None and connection.wait([self._status], 0):
            self.wait()
        return self.returncode

    def wait(self) -> int:
        if self.returncode is None:
            self.returncode = -signal.SIGKILL
            with self._status, suppress(TimeoutError):
                # The stream ends once the process in between has gone too.
                while code := self._status.recv(32):
                    self.returncode = int(code)
        return self.returncode


class ForkServer:
    """Keeps the preloaded process, from when it is first wanted. It gets only `environment`."""

    def __init__(self, environment: Mapping[str, str], *, ahead_of_time: bool) -> None:
        self._environment = {**environment, **_NO_DEVICE}
        self._modules = FOR_EVERY_JOB + (FOR_SOME_JOBS if ahead_of_time else ())
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._socket: socket.socket | None = None
        self._settled = threading.Event()
        self._settled.set()
        self._is_closed = not _CAN_FORK

    def load(self) -> threading.Event:
        """Returns at once. The event is set when the process is ready, or has failed to be."""
        with self._lock:
            if not self._process and not self._is_closed:
                ours, theirs = _socket_pair()
                with theirs, suppress(OSError):
                    self._process = subprocess.Popen(
                        [*PYTHON, "-m", "cdlgan_worker.preloaded", *self._modules],
                        env=self._environment,
                        stdin=theirs.fileno(),
                        stdout=subprocess.DEVNULL,
                        start_new_session=True,
                    )
                    self._settled = threading.Event()
                    watched = (self._process, ours, self._settled)
                    threading.Thread(target=self._watch, args=watched, daemon=True).start()
            return self._settled

    def fork(self, arguments: Sequence[str], environment: Mapping[str, str]) -> Forked | None:
        """As `python -m ARGUMENTS`, in a session of its own. None if no process is ready."""
        with self._lock:
            if self._socket:
                try:
                    return Forked(self._socket, json.dumps([arguments, environment]).encode())
                except OSError:
                    self.kill()
        return None

    def kill(self) -> None:
        """Those that were forked run on."""
        if process := self._process:
            process.kill()
            process.wait()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self.kill()

    def _watch(
        self, process: subprocess.Popen[bytes], ours: socket.socket, settled: threading.Event
    ) -> None:
        with ours:
            if was_ready := bool(ours.recv(32)):
                self._socket = ours
                settled.set()
            process.wait()
            with self._lock:
                self._process = self._socket = None
        settled.set()
        # One that could not load is tried again by the next job, and not in a loop.
        if was_ready:
            self.load()
