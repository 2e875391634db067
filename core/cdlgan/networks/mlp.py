"""The one-dimensional teaching GAN. A number travels as an image of one pixel."""

import torch
from torch import Tensor, nn

from cdlgan.formats.checkpoint import DataShape
from cdlgan.networks.base import Discriminator, scaled, width_of
from cdlgan.networks.layers import Linear
from cdlgan.specs.train import ModelSpec

SLOPE = 0.1


def _signs(count: int) -> Tensor:
    return 1.0 - 2 * (torch.arange(count) % 2)


def _kinked(slopes: Tensor, reach: float, *, spectral: bool = False) -> Linear:
    """A first layer whose units bend at even steps from −`reach` to `reach`, facing both ways."""
    layer, slopes = Linear(1, len(slopes), spectral=spectral), slopes * _signs(len(slopes))
    assert layer.bias is not None
    layer.weight.data[:, 0] = slopes
    layer.bias.data = -slopes * torch.linspace(-reach, reach, len(slopes))
    return layer


def generator(model: ModelSpec, shape: DataShape) -> nn.Module:
    """It starts as a rising function through zero. Folds in a random one rarely train away."""
    width = width_of(model)
    hidden = width * 3 // 2
    first, middle, last = (
        _kinked(0.7 + 1.1 * torch.rand(width), 0.9),
        Linear(width, hidden),
        Linear(hidden, 1),
    )
    middle.weight.data = 0.43 * torch.rand(hidden, width) * _signs(hidden).outer(_signs(width))
    last.weight.data = 0.7 * torch.rand(1, hidden) * _signs(hidden)
    layers = [first, nn.LeakyReLU(SLOPE), middle, nn.LeakyReLU(SLOPE), last]
    assert last.bias is not None
    last.bias.data = -nn.Sequential(*layers)(torch.zeros(1)).detach()
    return nn.Sequential(*layers, nn.LeakyReLU(SLOPE), nn.Unflatten(1, (1, 1, 1)))


def discriminator(model: ModelSpec, shape: DataShape, outputs: int) -> Discriminator:
    """Steep features let it keep up with G. With the usual initial weights the two circle."""
    [hidden] = scaled([width_of(model)], model)
    first = _kinked(torch.full((hidden,), 8.0), 2, spectral=model.spectral_norm)
    network = Discriminator(
        [nn.Flatten(), first, nn.LeakyReLU(model.d_leak)], hidden, outputs, model, shape
    )
    network.head.weight.data /= 100
    return network
