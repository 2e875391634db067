"""3×3 convolution by Winograd's F(4×4, 3×3), for wide layers on the CPU.

Each tile is evaluated at 6×6 points, where convolution is one matrix product for each point:
36 products for 16 outputs, not 144. Upsampling before, or pooling after, cancels the point −1,
which leaves 25. See Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks".
"""

import platform
from collections.abc import Iterator
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

Resample = Literal["up", "down"] | None

# The sixth point is infinity. Upsampling cancels −1 only if the others come in ± pairs.
_POINTS = (0, 1, -1, 0.5, -0.5)
# A chunk's transformed tiles should stay in the cache.
_CHUNK_TILES = 288
# Wider vectors speed up a direct convolution, and not the copying of tiles.
_MIN_WIDTH = 80 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 32
_MIN_TILES = 64
AVAILABLE = platform.machine() == "x86_64"


class _Transforms(NamedTuple):
    tile: Tensor
    kernel: Tensor
    result: Tensor
    read: int
    """The side of an input tile, with its border of one pixel."""
    written: int


@cache
def _transforms(resample: Resample) -> _Transforms:
    def evaluation(terms: int) -> Any:
        return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])

    tile, kernel, result = np.linalg.inv(evaluation(6)).T, evaluation(3), evaluation(4).T
    if resample == "up":
        tile = tile @ np.eye(4)[[0, 1, 1, 2, 2, 3]]
    if resample == "down":
        result = (result[::2] + result[1::2]) / 2
    live = (abs(tile).sum(1) > 1e-9) & (abs(result).sum(0) > 1e-9)

    def in_2d(matrix: Any) -> Tensor:
        return torch.tensor(np.kron(matrix, matrix), dtype=torch.float32)

    return _Transforms(
        in_2d(tile[live]), in_2d(kernel[live]), in_2d(result[:, live]), tile.shape[1], len(result)
    )


def is_eager_float_on_cpu(x: Tensor) -> bool:
    plain = not (torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling())
    return plain and x.is_cpu and x.dtype == torch.float32


def suits(x: Tensor, weight: Tensor, resample: Resample) -> bool:
    """By shape alone, never by timing, so that a resumed run takes the same path."""
    if not (AVAILABLE and is_eager_float_on_cpu(x)):
        return False
    side = x.shape[-1] * (2 if resample == "up" else 1)
    outputs, inputs = weight.shape[:2]
    tiles = len(x) * (side // 4) ** 2
    # Transforming tiles costs in proportion to channels, and only the products to their square.
    wide_enough = inputs * outputs / (inputs + outputs) >= _MIN_WIDTH
    return wide_enough and side % 4 == 0 and tiles >= _MIN_TILES


def _output_shape(x: Tensor, weight: Tensor, resample: Resample) -> tuple[int, ...]:
    t = _transforms(resample)
    side = x.shape[-1] * t.written // (t.read - 2)
    return len(x), len(weight), side, side


def _chunks(x: Tensor, y: Tensor, t: _Transforms) -> Iterator[tuple[Tensor, Tensor]]:
    """Some images at a time: x at each point, as points × tiles × channels, and y's tiles there."""
    images = max(1, _CHUNK_TILES // (y.shape[-1] // t.written) ** 2)

    def tiles(maps: Tensor, side: int, stride: int) -> Tensor:
        return maps.unfold(1, side, stride).unfold(2, side, stride).movedim((4, 5), (0, 1))

    for inputs, outputs in zip(
        *(each.movedim(1, -1).split(images) for each in (x, y)), strict=True
    ):
        read = tiles(F.pad(inputs, (0, 0, 1, 1, 1, 1)), t.read, t.read - 2)
        at_points = t.tile @ read.reshape(t.read**2, -1)
        yield at_points.view(len(t.tile), -1, x.shape[1]), tiles(outputs, t.written, t.written)


def _convolve(x: Tensor, weight: Tensor, bias: Tensor | None, resample: Resample) -> Tensor:
    t = _transforms(resample)
    y = torch.empty(_output_shape(x, weight, resample), memory_format=torch.channels_last)
    kernels = (t.kernel @ weight.permute(2, 3, 0, 1).reshape(9, -1)).view(-1, *weight.shape[:2])
    for at_points, tiles in _chunks(x, y, t):
        results = (t.result @ (at_points @ kernels.mT).flatten(1)).view(tiles.shape)
        tiles.copy_(results) if bias is None else torch.add(results, bias, out=tiles)
    return y


def _weight_gradient(x: Tensor, dy: Tensor, resample: Resample) -> Tensor:
    t, channels = _transforms(resample), (dy.shape[1], x.shape[1])
    of_kernels = x.new_zeros(len(t.tile), *channels)
    for at_points, tiles in _chunks(x, dy, t):
        of_products = t.result.T @ tiles.reshape(t.written**2, -1)
        of_kernels.baddbmm_(of_products.view(len(t.tile), -1, channels[0]).mT, at_points)
    return (t.kernel.T @ of_kernels.flatten(1)).view(3, 3, *channels).permute(2, 3, 0, 1)


class _WeightGradient(torch.autograd.Function):
    """A node of its own, so that autograd skips it when a penalty wants only the input's."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, x: Tensor, resample: Resample) -> Tensor:
        ctx.save_for_backward(x)
        ctx.resample = resample
        return x.new_zeros(()).expand(_output_shape(x, weight, resample))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> Any:
        [x] = ctx.saved_tensors
        return _weight_gradient(x, dy, ctx.resample), None, None


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        weight_node: Tensor,
        resample: Resample,
    ) -> Tensor:
        ctx.save_for_backward(weight)
        ctx.resample = resample
        return _convolve(x, weight, bias, resample)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        [weight], dx = ctx.saved_tensors, None
        if ctx.needs_input_grad[0]:
            # The adjoint is a convolution of the same family, so penalties can differentiate it.
            opposite, scale = _ADJOINTS[ctx.resample]
            dx = conv3x3(dy, weight.flip(2, 3).transpose(0, 1) * scale, None, opposite)
        return dx, None, dy.sum((0, 2, 3)) if ctx.needs_input_grad[2] else None, dy, None


_ADJOINTS: dict[Resample, tuple[Resample, float]] = {
    None: (None, 1),
    "up": ("down", 4),
    "down": ("up", 0.25),
}


def conv3x3(x: Tensor, weight: Tensor, bias: Tensor | None, resample: Resample) -> Tensor:
    weight_node = _WeightGradient.apply(weight, x.detach(), resample)
    y: Tensor = _Convolution.apply(x, weight, bias, weight_node, resample)
    return y
