"""This process's place among the ranks of a job. Without a process group it is the only one."""

from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")


class _MeanOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, local: Tensor) -> Tensor:
        total = local.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total / dist.get_world_size()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return _MeanOverRanks.apply(gradient)


class Ranks:
    def __init__(self, device: torch.device) -> None:
        grouped = dist.is_available() and dist.is_initialized()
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

    def mean(self, local: Tensor) -> Tensor:
        """The mean over ranks. Gradients flow back to every rank."""
        return local if self.count == 1 else _MeanOverRanks.apply(local)

    def largest(self, *numbers: int) -> list[int]:
        """Each number's maximum over ranks: how ranks agree on what to do next."""
        if self.count == 1:
            return list(numbers)
        agreed = torch.tensor(numbers, dtype=torch.int64, device=self.device)
        dist.all_reduce(agreed, dist.ReduceOp.MAX)
        return agreed.tolist()

    def gather(self, local: T) -> list[T]:
        """Every rank's value, in rank order."""
        gathered = [local] * self.count
        if self.count > 1:
            dist.all_gather_object(gathered, local)
        return gathered
