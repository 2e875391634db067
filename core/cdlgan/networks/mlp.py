"""The one-dimensional teaching GAN. A number travels as an image of one pixel."""

from itertools import pairwise

from torch import nn

from cdlgan.formats.checkpoint import DataShape
from cdlgan.networks.base import Discriminator, scaled, width_of
from cdlgan.networks.layers import Linear
from cdlgan.specs.train import ModelSpec

SLOPE = 0.1


def generator(model: ModelSpec, shape: DataShape) -> nn.Module:
    width = width_of(model)
    layers: list[nn.Module] = []
    for pair in pairwise([model.latent, width, width * 3 // 2, 1]):
        layers += [nn.Linear(*pair), nn.LeakyReLU(SLOPE)]
    return nn.Sequential(*layers, nn.Unflatten(1, (1, 1, 1)))


def discriminator(model: ModelSpec, shape: DataShape, outputs: int) -> Discriminator:
    [hidden] = scaled([width_of(model)], model)
    first = Linear(1, hidden, spectral=model.spectral_norm)
    assert first.bias is not None
    # With no biases every kink would start at zero, and D could only tell the sign.
    nn.init.uniform_(first.bias, -1, 1)
    return Discriminator([nn.Flatten(), first, nn.LeakyReLU(SLOPE)], hidden, outputs, model)
