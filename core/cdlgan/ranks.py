"""This process's place among the ranks of a job. Without a process group it is the only one."""

import os
from contextlib import suppress
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

# The others wait while the first rank scores, and NCCL by itself gives up after ten minutes.
# A rank that dies is noticed sooner, by torchrun or the worker.
_PATIENCE = timedelta(days=1)


def join(device: torch.device, **rendezvous: Any) -> None:
    """Starts the default process group. The keywords are those of `init_process_group`."""
    if device.type == "cpu" and hasattr(os, "SCHED_BATCH"):
        # gloo's listener spins until it gets a lock. As an ordinary thread it first pushes the
        # lock's holder off the core, which costs a time slice for each message.
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    backend = "nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, **{"timeout": _PATIENCE, **rendezvous})


def _stacked(local: Tensor) -> Tensor:
    """For small tensors, gathering takes half the round trips of reducing."""
    everyone = local.new_empty((dist.get_world_size(), *local.shape))
    dist.all_gather(list(everyone), local.contiguous())
    return everyone


class _MeanOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, local: Tensor, alike: bool) -> Tensor:
        ctx.alike = alike
        return _stacked(local).mean(0)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return gradient if ctx.alike else _MeanOverRanks.apply(gradient, False), None


class Ranks:
    def __init__(self, device: torch.device, *, alone: bool = False) -> None:
        grouped = not alone and dist.is_available() and dist.is_initialized()
        self.index = dist.get_rank() if grouped else 0
        self.count = dist.get_world_size() if grouped else 1
        self.device = device

    @property
    def is_first(self) -> bool:
        return self.index == 0

    def share(self, size: int) -> slice:
        """This rank's rows of a global batch."""
        local = size // self.count
        return slice(self.index * local, (self.index + 1) * local)

    def mean(self, local: Tensor, *, alike: bool = False) -> Tensor:
        """The mean over ranks. Gradients flow back to every rank.

        `alike` promises that all ranks go on to compute the same loss from it, with nothing of
        their own. Their gradients are then equal already, and are not exchanged.
        """
        return local if self.count == 1 else _MeanOverRanks.apply(local, alike)

    def stack(self, local: Tensor) -> Tensor:
        """Every rank's tensor, in rank order, with no gradient."""
        return local.detach()[None] if self.count == 1 else _stacked(local.detach())

    def largest(self, *numbers: int) -> list[int]:
        """Each number's maximum over ranks: how ranks agree on what to do next."""
        if self.count == 1:
            return list(numbers)
        local = torch.tensor(numbers, dtype=torch.int64, device=self.device)
        return _stacked(local).amax(0).tolist()

    def gather[T](self, local: T) -> list[T]:
        """Every rank's value, in rank order."""
        gathered = [local] * self.count
        if self.count > 1:
            dist.all_gather_object(gathered, local)
        return gathered
