"""The random inputs of a training step."""

from collections.abc import Callable

import torch
from torch import Tensor

from cdlgan.runtime.seeds import derive_seed

Fill = Callable[[Tensor, torch.Generator], Tensor]


def normal(tensor: Tensor, random: torch.Generator) -> Tensor:
    return tensor.normal_(generator=random)


def uniform(tensor: Tensor, random: torch.Generator) -> Tensor:
    return tensor.uniform_(generator=random)


class Draws:
    """A draw depends only on (seed, step, substep, purpose), and is the same on every rank.

    Each lives in one buffer that is refilled before a step, so a step holds no random operation
    and can be replayed as a CUDA graph.
    """

    def __init__(self, seed: int, device: torch.device) -> None:
        self._seed, self._step = seed, 0
        self._random = torch.Generator(device)
        self._buffers: dict[tuple[int, str], tuple[Tensor, Fill]] = {}

    def move_to(self, step: int) -> None:
        self._step = step
        for key in self._buffers:
            self._refill(key)

    def get(self, substep: int, purpose: str, shape: tuple[int, ...], fill: Fill) -> Tensor:
        key = (substep, purpose)
        if key not in self._buffers or self._buffers[key][0].shape != shape:
            self._buffers[key] = (torch.empty(shape, device=self._random.device), fill)
            self._refill(key)
        return self._buffers[key][0]

    def _refill(self, key: tuple[int, str]) -> None:
        buffer, fill = self._buffers[key]
        fill(buffer, self._random.manual_seed(derive_seed(self._seed, self._step, *key)))
