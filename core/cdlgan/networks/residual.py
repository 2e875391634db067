"""The pre-activation residual block of `sngan` and `adain`."""

import math
from collections.abc import Callable

from torch import Tensor, nn
from torch.nn import functional as F

from cdlgan.networks.convolution import Resample
from cdlgan.networks.layers import Conv


def activate(x: Tensor, slope: float, *, inplace: bool) -> Tensor:
    return F.leaky_relu(x, slope, inplace) if slope else F.relu(x, inplace)


class Residual(nn.Module):
    """Norm, activation and conv3, twice, plus a shortcut.

    It upsamples before the first convolution, or pools after the second. A block that reads the
    image has no activation before it.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        resample: Resample = None,
        *,
        norm: Callable[[int], nn.Module] | None = None,
        slope: float = 0,
        spectral: bool = False,
        reads_image: bool = False,
    ) -> None:
        super().__init__()
        hidden = outputs if resample == "up" or reads_image else inputs
        first, second = (resample, None) if resample == "up" else (None, resample)
        # A normalisation further on would subtract any bias.
        bias, gain = norm is None, math.sqrt(2)
        self.norm1 = norm(inputs) if norm else None
        self.norm2 = norm(hidden) if norm else None
        self.conv1 = Conv(inputs, hidden, 3, first, bias=bias, spectral=spectral, gain=gain)
        self.conv2 = Conv(hidden, outputs, 3, second, bias=bias, spectral=spectral, gain=gain)
        self.shortcut: nn.Module = nn.Identity()
        if resample or inputs != outputs:
            self.shortcut = Conv(inputs, outputs, 1, resample, bias=False, spectral=spectral)
        self.slope, self.reads_image = slope, reads_image

    def forward(self, x: Tensor, *style: Tensor) -> Tensor:
        h = self.norm1(x, *style) if self.norm1 else x
        if not self.reads_image:
            h = activate(h, self.slope, inplace=h is not x)
        h = self.conv1(h)
        h = self.norm2(h, *style) if self.norm2 else h
        residual: Tensor = self.conv2(activate(h, self.slope, inplace=True))
        return residual.add_(self.shortcut(x))
