"""Convolution with resampling, done with fewer multiplications than the textbook's two steps."""

from torch import Tensor
from torch.nn import functional as F

from cdlgan.networks import thin, winograd
from cdlgan.networks.winograd import Resample

__all__ = ["Resample", "conv1x1", "conv3x3", "strided", "transposed"]


def _summed_over_shifts(weight: Tensor) -> Tensor:
    """A 3×3 kernel, padded to 4×4 and summed over its four positions."""
    taps = weight.permute(0, 2, 3, 1)
    rows = F.pad(taps, (0, 0, 0, 0, 0, 1)) + F.pad(taps, (0, 0, 0, 0, 1, 0))
    return (F.pad(rows, (0, 0, 0, 1)) + F.pad(rows, (0, 0, 1, 0))).permute(0, 3, 1, 2)


def conv3x3(x: Tensor, weight: Tensor, bias: Tensor | None, resample: Resample) -> Tensor:
    """`up` is nearest upsampling, then the convolution. `down` is it, then 2×2 average pooling."""
    if winograd.suits(x, weight, resample):
        return winograd.conv3x3(x, weight, bias, resample)
    if resample == "up":
        kernel = _summed_over_shifts(weight.flip(2, 3).transpose(0, 1))
        return F.conv_transpose2d(x, kernel, bias, stride=2, padding=1)
    if resample == "down":
        return F.conv2d(x, _summed_over_shifts(weight / 4), bias, stride=2, padding=1)
    return F.conv2d(x, weight, bias, padding=1)


def conv1x1(x: Tensor, weight: Tensor, bias: Tensor | None, resample: Resample) -> Tensor:
    """It commutes with resampling, so it runs on the small side."""
    x = F.conv2d(F.avg_pool2d(x, 2) if resample == "down" else x, weight, bias)
    return F.interpolate(x, scale_factor=2.0) if resample == "up" else x


def strided(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if x.requires_grad and weight.shape[-1] == 4 and thin.suits(x, weight):
        y: Tensor = thin.FromImage.apply(x, weight, bias)
        return y
    return F.conv2d(x, weight, bias, stride=2, padding=1)


def transposed(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if thin.suits(x, weight):
        margin = 4 - weight.shape[-1]
        y: Tensor = thin.ToImage.apply(x, F.pad(weight, (0, margin, 0, margin)))
        return y if bias is None else y + bias[:, None, None]
    return F.conv_transpose2d(x, weight, bias, 2, padding=1, output_padding=weight.shape[-1] % 2)
