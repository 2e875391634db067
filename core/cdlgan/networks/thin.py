"""Stride-2 convolutions to and from an image or another thin map, on the CPU.

oneDNN fills its vector lanes with output channels, so a transposed convolution to eight or fewer
channels wastes much of each. A 2×2 convolution to the four pixels of each block wastes little.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.grad import conv2d_weight

from cdlgan.networks.winograd import is_eager_float_on_cpu


def suits(x: Tensor, weight: Tensor) -> bool:
    """`weight` is features × thin channels × taps, in both directions. The forms take 4×4."""
    return weight.shape[1] <= 8 and is_eager_float_on_cpu(x)


class ToImage(torch.autograd.Function):
    """`conv_transpose2d` with stride 2 and padding 1."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        features, channels, blocks = *weight.shape[:2], x.shape[-1] + 1
        taps = weight.view(features, channels, 2, 2, 2, 2).flip(2, 4)
        kernel = taps.permute(3, 5, 1, 0, 2, 4).reshape(4 * channels, features, 2, 2)
        y = F.conv2d(x, kernel, padding=1).permute(0, 2, 3, 1)
        y = y.reshape(-1, blocks, blocks, 2, 2 * channels).transpose(2, 3)
        y = y.reshape(-1, 2 * blocks, 2 * blocks, channels)
        return y[:, 1:-1, 1:-1].contiguous().permute(0, 3, 1, 2)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        x, weight = ctx.saved_tensors
        return F.conv2d(dy, weight, None, 2, 1), conv2d_weight(dy, weight.shape, x, 2, 1)


class FromImage(torch.autograd.Function):
    """`conv2d` with stride 2 and padding 1. Its input's gradient is the slow direction."""

    @staticmethod
    def forward(ctx: Any, image: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(image, weight)
        return F.conv2d(image, weight, bias, 2, 1)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        (image, weight), wanted = ctx.saved_tensors, ctx.needs_input_grad
        return (
            ToImage.apply(dy, weight) if wanted[0] else None,
            conv2d_weight(image, weight.shape, dy, 2, 1) if wanted[1] else None,
            dy.sum((0, 2, 3)) if wanted[2] else None,
        )
