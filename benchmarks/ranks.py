"""Training on gloo ranks of one thread each."""

import multiprocessing
import os
import sys
import tempfile
from typing import Any

import torch

from benchmarks import ours
from benchmarks.harness import Work
from cdlgan.ranks import join


def _join(rank: int, count: int, meeting: str, steps: int, fields: dict[str, Any]) -> Work:
    torch.set_num_threads(1)
    if count > 1:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
        join(torch.device("cpu"), init_method=f"file://{meeting}", rank=rank, world_size=count)
    return ours.training(32, "cpu", steps, resources={"processes": count}, **fields)


def _follow(start: Any, *arguments: Any) -> None:
    work = _join(*arguments)
    try:
        while start.recv():
            work()
    except EOFError:
        return


def training(count: int, steps: int, **fields: Any) -> Work:
    context, starts = multiprocessing.get_context("spawn"), []
    meeting = f"{tempfile.mkdtemp()}/rendezvous"
    for rank in range(1, count):
        start, send = context.Pipe(duplex=False)
        context.Process(target=_follow, args=(start, rank, count, meeting, steps, fields)).start()
        starts.append(send)
    lead = _join(0, count, meeting, steps, fields)

    def work() -> None:
        for send in starts:
            send.send(True)
        lead()

    return work
