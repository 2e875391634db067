"""Muon (Jordan et al., 2024): a step of equal length along every direction of a matrix's gradient.

A GAN's gradients have a few strong directions and many weak ones, which Adam learns slowly.
"""

import math
from contextlib import nullcontext

import torch
from torch import Tensor
from torch.nn import functional as F

from cdlgan.runtime.device import tensor_float_32

# X ← aX + b(XXᵀ)X + c(XXᵀ)²X, five times, takes singular values above 0.002 to between 0.7 and 1.2.
_A, _B, _C = 3.4445, -4.775, 2.0315
_ITERATIONS = 5
# Larger matrices are done so many rows at a time, which keeps the cost in step with their size.
BLOCK = 64
_IMAGE_CHANNELS = 3


def orthogonalised(matrix: Tensor) -> Tensor:
    """Nearly UVᵀ, for each block USVᵀ along the matrix's shorter side.

    Each iteration multiplies X by a polynomial of XXᵀ, so all of them can run on that small square.
    That halves the work, but squares rounding errors, so it needs true float32.
    """
    rows, columns = matrix.shape
    if rows > columns:
        return orthogonalised(matrix.T).T
    if rows > BLOCK and rows % BLOCK:
        return orthogonalised(F.pad(matrix, (0, -rows % BLOCK) * 2))[:rows, :columns]
    blocks = matrix.unflatten(0, (-1, min(rows, BLOCK)))
    blocks = blocks / torch.linalg.vector_norm(blocks, dim=(1, 2), keepdim=True).clamp_min(1e-20)
    # A product over one value is no sum. On CUDA, `bmm` gives it to Triton, which needs a compiler.
    times = torch.mul if rows == 1 else torch.bmm
    with tensor_float_32(False) if matrix.is_cuda else nullcontext():
        gram, product = blocks @ blocks.mT, None
        for remaining in reversed(range(_ITERATIONS)):
            factor = torch.baddbmm(gram, gram, gram, beta=_B, alpha=_C)
            factor.diagonal(dim1=1, dim2=2).add_(_A)
            product = factor if product is None else times(factor, product)
            if remaining:
                gram = times(times(factor, gram), factor)
        assert product is not None
        return times(product, blocks).flatten(0, 1)


def suits(weight: Tensor) -> bool:
    return weight.ndim > 1 and len(weight) > 1


def blur_for(weight: Tensor, share: float) -> Tensor | None:
    """A taps × taps matrix that smooths a kernel's step, and keeps the RMS of a random one.

    Smooth kernels give G no chequerboard to unlearn, and D none to dwell on. Layers that touch the
    image get none, since they must learn its finest detail.
    """
    side = weight.shape[-1]
    if not share or weight.ndim != 4 or side == 1 or min(weight.shape[:2]) <= _IMAGE_CHANNELS:
        return None
    apart = (torch.arange(side)[:, None] - torch.arange(side)).abs()
    along = (1 - 2 * share) * (apart == 0) + share * (apart == 1)
    return (torch.kron(along, along) * side / along.square().sum()).to(weight)


def step(
    weight: Tensor,
    gradient: Tensor,
    mean: Tensor,
    blur: Tensor | None,
    rate: Tensor,
    momentum: float,
) -> None:
    """With Nesterov's momentum. Values move by about `rate`, in RMS, as they do under Adam."""
    ahead = gradient.lerp(mean.lerp_(gradient, 1 - momentum), momentum)
    # The order of columns changes nothing, and this one needs no copy.
    matrix = ahead.movedim(1, -1).flatten(1)
    values = weight.movedim(1, -1)
    length = -math.sqrt(max(matrix.shape))
    direction = orthogonalised(matrix)
    if blur is not None:
        direction = blur @ direction.reshape(len(weight), len(blur), -1)
    values.addcmul_(direction.reshape(values.shape), rate, value=length)
