"""Layers with weights, each with optional spectral normalisation."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cdlgan.networks.convolution import Resample, conv1x1, conv3x3, strided, transposed


class Weighted(nn.Module):
    u: Tensor | None

    def __init__(self, shape: tuple[int, ...], *, bias: bool, spectral: bool, gain: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(shape), gain))
        self.bias = nn.Parameter(torch.zeros(shape[0])) if bias else None
        self.register_buffer("u", F.normalize(torch.randn(shape[0]), dim=0) if spectral else None)

    def kernel(self) -> Tensor:
        """The weight, over its largest singular value after one more power iteration."""
        if self.u is None:
            return self.weight
        # The order of columns does not change singular values, and this one needs no copy.
        matrix = self.weight.movedim(1, -1).flatten(1)
        with torch.autocast(matrix.device.type, enabled=False):
            with torch.no_grad():
                v = F.normalize(self.u @ matrix, dim=0)
            scaled_u = matrix @ v
            sigma: Tensor = torch.linalg.vector_norm(scaled_u)
        if self.training:
            with torch.no_grad():
                self.u.copy_(scaled_u / sigma)
        return self.weight * sigma.reciprocal()


class Linear(Weighted):
    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        bias: bool = True,
        spectral: bool = False,
        gain: float = 1,
    ) -> None:
        super().__init__((outputs, inputs), bias=bias, spectral=spectral, gain=gain)

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.kernel(), self.bias)


class Conv(Weighted):
    """A 3×3 or 1×1 convolution, after nearest upsampling or before average pooling."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: int,
        resample: Resample = None,
        *,
        bias: bool = True,
        spectral: bool = False,
        gain: float = 1,
    ) -> None:
        super().__init__((outputs, inputs, size, size), bias=bias, spectral=spectral, gain=gain)
        self.resample = resample

    def forward(self, x: Tensor) -> Tensor:
        convolve = conv3x3 if self.weight.shape[-1] == 3 else conv1x1
        return convolve(x, self.kernel(), self.bias, self.resample)


class StridedConv(Weighted):
    """Halves the side with a 3×3 or 4×4 kernel."""

    def __init__(
        self, inputs: int, outputs: int, size: int, *, bias: bool = True, spectral: bool = False
    ) -> None:
        super().__init__((outputs, inputs, size, size), bias=bias, spectral=spectral, gain=1)

    def forward(self, x: Tensor) -> Tensor:
        return strided(x, self.kernel(), self.bias)


class TransposedConv(Weighted):
    """Doubles the side with a 3×3 or 4×4 kernel."""

    def __init__(self, inputs: int, outputs: int, size: int, *, bias: bool = False) -> None:
        super().__init__((inputs, outputs, size, size), bias=False, spectral=False, gain=1)
        self.bias = nn.Parameter(torch.zeros(outputs)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        return transposed(x, self.weight, self.bias)


class Projection(Linear):
    """From a latent to a square feature map, which comes out channels-last with no copy."""

    def __init__(self, latent: int, channels: int, side: int = 4) -> None:
        super().__init__(latent, side * side * channels)
        self.shape = (side, side, channels)

    def forward(self, z: Tensor) -> Tensor:
        return super().forward(z).view(-1, *self.shape).permute(0, 3, 1, 2)


class Noise(nn.Module):
    """Adds one channel of noise, with a learned strength for each of the map's channels.

    In training the step draws it. Otherwise it is fixed, so that a latent alone decides a picture.
    """

    fixed: Tensor

    def __init__(self, channels: int, side: int) -> None:
        super().__init__()
        self.strength = nn.Parameter(torch.zeros(channels))
        self.register_buffer("fixed", torch.randn(1, 1, side, side))
        self.drawn: Tensor | None = None

    def forward(self, x: Tensor) -> Tensor:
        noise = self.fixed if self.drawn is None else self.drawn
        # As a product of matrices, since broadcasting over a few channels wastes vector lanes.
        return x + F.linear(noise.movedim(1, -1), self.strength[:, None]).movedim(-1, 1)


class Squash(nn.Module):
    """Into [−1, 1]. tanh alone never gets there, and D spots a background that is nearly black."""

    def __init__(self, overshoot: float) -> None:
        super().__init__()
        self.reach = 1 + overshoot

    def forward(self, x: Tensor) -> Tensor:
        return x.tanh() if self.reach == 1 else F.hardtanh(self.reach * x.tanh())


class Flatten(nn.Module):
    """A channels-last map as a vector, with no copy."""

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)


class SumPool(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.sum((2, 3))
