"""A frozen depthwise convolution with stride 2.

In bfloat16, oneDNN's kernel for its input's gradient takes over a hundred times as long as the
convolution. A depthwise convolution of the gradient, spread out with zeros, takes three times.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def _convolved(x: Tensor, weight: Tensor, bias: Tensor | None, stride: int) -> Tensor:
    return F.conv2d(x, weight, bias, stride, weight.shape[-1] // 2, groups=len(weight))


class _Halve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.weight, ctx.size = weight.to(x.dtype), x.movedim(1, -1).shape
        return _convolved(x, ctx.weight, bias.to(x.dtype), 2)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        spread = dy.new_zeros(ctx.size).movedim(-1, 1)
        spread[:, :, ::2, ::2] = dy
        return _convolved(spread, ctx.weight.flip(2, 3), None, 1), None, None


class HalvingDepthwise(nn.Module):
    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        assert convolution.bias is not None
        self.weight, self.bias = convolution.weight, convolution.bias

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cpu and x.dtype == torch.bfloat16:
            y: Tensor = _Halve.apply(x, self.weight, self.bias)
            return y
        return _convolved(x, self.weight, self.bias, 2)
