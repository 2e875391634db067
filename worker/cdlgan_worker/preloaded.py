"""The process that ranks are forked from: `python -m cdlgan_worker.preloaded MODULE...`.

It imports the modules and then only forks. It computes nothing and touches no device, because
neither OpenMP's threads nor CUDA outlast a fork. Its standard input is a socket to the worker.
"""

import fcntl
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import sys
import traceback
from typing import NoReturn

MAX_REQUEST_BYTES = 2**17


def main() -> None:
    # Slurm and systemd signal every process of a worker, whose ranks must still be seen out.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    worker = socket.socket(fileno=os.dup(0))
    # The worker sends nothing yet, so SIGIO means that it is gone, and ends this process.
    # It may also have gone before the signal was asked for.
    flags = fcntl.fcntl(worker, fcntl.F_GETFL)
    fcntl.fcntl(worker, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(worker, fcntl.F_SETFL, flags | os.O_ASYNC)
    if select.select([worker], [], [], 0)[0]:
        return
    for module in sys.argv[1:]:
        importlib.import_module(module)
    fcntl.fcntl(worker, fcntl.F_SETFL, flags)
    # A collection in a child would otherwise copy every page that holds an object.
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    worker.send(b"ready")
    while True:
        request, descriptors, *_ = socket.recv_fds(worker, MAX_REQUEST_BYTES, 4)
        if not request:
            os._exit(0)
        if not os.fork():
            try:
                worker.close()
                _keep(request, *descriptors)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        for descriptor in descriptors:
            os.close(descriptor)


def _keep(request: bytes, status: int, *streams: int) -> NoReturn:
    """Stands between, to tell how the child ended even if the preloaded process has died."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    if not (child := os.fork()):
        os.setsid()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.write(status, b"%d" % os.getpid())
        os.close(status)
        _run(*json.loads(request))
    os.closerange(0, len(streams))
    os.write(status, b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    os._exit(0)


def _run(arguments: list[str], environment: dict[str, str]) -> NoReturn:
    import threadpoolctl
    import torch

    # The libraries read this variable as they loaded. CUDA reads its own when it is first used.
    if (threads := environment["OMP_NUM_THREADS"]) != os.environ["OMP_NUM_THREADS"]:
        threadpoolctl.threadpool_limits(int(threads))
        torch.set_num_threads(int(threads))
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = arguments
    runpy.run_module(arguments[0], run_name="__main__")
    os._exit(0)


if __name__ == "__main__":
    main()
