"""The small networks of Metz et al., "Unrolled Generative Adversarial Networks"."""

from itertools import pairwise

from torch import nn

from cdlgan.formats.checkpoint import DataShape
from cdlgan.networks.base import (
    Discriminator,
    doublings,
    scaled,
    widening,
    width_of,
)
from cdlgan.networks.conditioning import Chain, batch_norm_relu, projection
from cdlgan.networks.layers import Conv, Flatten, Squash, StridedConv, TransposedConv
from cdlgan.specs.train import ModelSpec


def generator(model: ModelSpec, shape: DataShape) -> nn.Module:
    channels = widening(width_of(model), doublings(shape.resolution) + 1)[::-1]
    layers = [projection(model.latent, channels[0], shape), *batch_norm_relu(channels[0], shape)]
    for inputs, outputs in pairwise(channels):
        layers += [TransposedConv(inputs, outputs, 3), *batch_norm_relu(outputs, shape)]
    return Chain(*layers, Conv(channels[-1], shape.channels, 3), Squash(model.overshoot))


def discriminator(model: ModelSpec, shape: DataShape, outputs: int) -> Discriminator:
    channels = scaled(widening(width_of(model), doublings(shape.resolution)), model)
    layers: list[nn.Module] = []
    for pair in pairwise([shape.channels, *channels]):
        layers.append(
            StridedConv(*pair, 3, bias=not model.d_batch_norm, spectral=model.spectral_norm)
        )
        if model.d_batch_norm:
            layers.append(nn.BatchNorm2d(pair[1]))
        layers.append(nn.LeakyReLU(model.d_leak, True))
    return Discriminator([*layers, Flatten()], 16 * channels[-1], outputs, model, shape)
