"""The random inputs of a training step."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from cdlgan.runtime.seeds import derive_seed

Fill = Callable[[Tensor, torch.Generator], Tensor]

# Up to so many values, the host draws them faster than a GPU trains on them.
_MOST_NOISE_FROM_HOST = 2**15
# SplitMix64's step, and the shifts and factors of its mixing, as signed numbers.
_STEP = 0x9E3779B97F4A7C15 - 2**64
_ROUNDS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64))


def normal(tensor: Tensor, random: torch.Generator) -> Tensor:
    return tensor.normal_(generator=random)


def uniform(tensor: Tensor, random: torch.Generator) -> Tensor:
    return tensor.uniform_(generator=random)


def hashed_normal(tensor: Tensor, seed: int) -> Tensor:
    """Each value comes from the seed and its place, by whole numbers, so alike on any device."""
    bits = torch.arange(1, tensor.numel() + 1, device=tensor.device).mul_(_STEP).add_(seed)
    for shift, factor in _ROUNDS:
        bits.bitwise_xor_((bits >> shift).bitwise_and_(2 ** (64 - shift) - 1)).mul_(factor)
    # The top 24 bits, as a number strictly between −1 and 1.
    tensor.copy_(bits.bitwise_right_shift_(40).view(tensor.shape)).add_(0.5).mul_(2**-23)
    return tensor.erfinv_().mul_(math.sqrt(2))


class Draws:
    """A draw depends only on (seed, step, substep, purpose), and is the same on every rank.

    Each lives in one buffer that is refilled before a step, so a step holds no random operation
    and can be replayed as a CUDA graph. A GPU's own generator is never used, since what it draws
    depends on the card's number of multiprocessors.
    """

    def __init__(self, seed: int, device: torch.device) -> None:
        self._seed, self._step, self._device = seed, 0, device
        self._random = torch.Generator()
        self._buffers: dict[tuple[int, str], tuple[Tensor, Fill]] = {}

    def move_to(self, step: int) -> None:
        self._step = step
        for key in self._buffers:
            self._refill(key)

    def get(self, substep: int, purpose: str, shape: tuple[int, ...], fill: Fill) -> Tensor:
        key = (substep, purpose)
        if key not in self._buffers or self._buffers[key][0].shape != shape:
            self._buffers[key] = (torch.empty(shape, device=self._device), fill)
            self._refill(key)
        return self._buffers[key][0]

    def _refill(self, key: tuple[int, str]) -> None:
        buffer, fill = self._buffers[key]
        seed = derive_seed(self._seed, self._step, *key)
        if buffer.is_cpu:
            fill(buffer, self._random.manual_seed(seed))
        elif fill is normal and buffer.numel() > _MOST_NOISE_FROM_HOST:
            hashed_normal(buffer, seed)
        else:
            # From pinned memory the copy joins the GPU's queue, and neither side waits.
            on_host = torch.empty(buffer.shape, pin_memory=buffer.is_cuda)
            fill(on_host, self._random.manual_seed(seed))
            buffer.copy_(on_host, non_blocking=buffer.is_cuda)
