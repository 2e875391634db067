"""Muon (Jordan et al., 2024): a step of equal length along every direction of a matrix's gradient.

A GAN's gradients have a few strong directions and many weak ones, which Adam learns slowly.
"""

import math
from collections.abc import Sequence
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


def _blocks(matrix: Tensor) -> Tensor:
    """Along the shorter side, each with that side first. Zeros fill the last."""
    wide = matrix.T if matrix.shape[0] > matrix.shape[1] else matrix
    if len(wide) > BLOCK and len(wide) % BLOCK:
        wide = F.pad(wide, (0, -len(wide) % BLOCK) * 2)
    return torch.unflatten(wide, 0, (-1, min(len(wide), BLOCK)))


def _times(left: Tensor, right: Tensor) -> Tensor:
    # A product over one value is no sum. On CUDA, `bmm` gives it to Triton, which needs a compiler.
    return left * right if left.shape[2] == 1 else torch.bmm(left, right)


def _whitening(gram: Tensor) -> Tensor:
    """From each XXᵀ, the matrix by which all the iterations together multiply X."""
    square = gram.diagonal(dim1=1, dim2=2).sum(1).clamp_min(1e-36)[:, None, None]
    gram, product = gram / square, None
    for remaining in reversed(range(_ITERATIONS)):
        factor = torch.baddbmm(gram, gram, gram, beta=_B, alpha=_C)
        factor.diagonal(dim1=1, dim2=2).add_(_A)
        product = factor * square.rsqrt() if product is None else _times(factor, product)
        if remaining:
            gram = _times(_times(factor, gram), factor)
    assert product is not None
    return product


def orthogonalised(matrices: Sequence[Tensor]) -> list[Tensor]:
    """Nearly UVᵀ, for each block USVᵀ along each matrix's shorter side.

    Each iteration multiplies X by a polynomial of XXᵀ, so all of them can run on that small square,
    and all squares of one size in one batch. That squares rounding errors, so TF32 will not do.
    """
    blocks, results = list(map(_blocks, matrices)), list(matrices)
    with tensor_float_32(False) if matrices[0].is_cuda else nullcontext():
        for size in {each.shape[1] for each in blocks}:
            alike = {index: each for index, each in enumerate(blocks) if each.shape[1] == size}
            grams = [_times(each, each.mT) for each in alike.values()]
            whitenings = _whitening(torch.cat(grams)).split([len(gram) for gram in grams])
            for (index, each), whitening in zip(alike.items(), whitenings, strict=True):
                rows, columns = matrices[index].shape
                wide = _times(whitening, each).flatten(0, 1)
                results[index] = (wide.T if rows > columns else wide)[:rows, :columns]
    return results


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
    weights: list[Tensor],
    gradients: list[Tensor],
    means: list[Tensor],
    blurs: Sequence[Tensor | None],
    rate: Tensor,
    momentum: float,
) -> None:
    """With Nesterov's momentum. Values move by about `rate`, in RMS, as they do under Adam."""
    torch._foreach_lerp_(means, gradients, 1 - momentum)
    # Not in place: DDP moves gradients about, and how a product rounds depends on its alignment.
    ahead = torch._foreach_lerp(gradients, means, momentum)
    # The order of columns changes nothing, and this one needs no copy.
    directions = orthogonalised([each.movedim(1, -1).flatten(1) for each in ahead])
    for weight, direction, blur in zip(weights, directions, blurs, strict=True):
        values, length = weight.movedim(1, -1), -math.sqrt(max(direction.shape))
        if blur is not None:
            direction = blur @ direction.reshape(len(weight), len(blur), -1)
        values.addcmul_(direction.reshape(values.shape), rate, value=length)
