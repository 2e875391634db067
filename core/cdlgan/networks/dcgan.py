"""Stride-2 4×4 convolutions between 4×4 and the image."""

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
from cdlgan.networks.layers import Flatten, Squash, StridedConv, TransposedConv
from cdlgan.specs.train import ModelSpec


def generator(model: ModelSpec, shape: DataShape) -> nn.Module:
    channels = widening(width_of(model), doublings(shape.resolution))[::-1]
    layers = [projection(model.latent, channels[0], shape), *batch_norm_relu(channels[0], shape)]
    for inputs, outputs in pairwise(channels):
        layers += [TransposedConv(inputs, outputs, 4), *batch_norm_relu(outputs, shape)]
    return Chain(
        *layers, TransposedConv(channels[-1], shape.channels, 4, bias=True), Squash(model.overshoot)
    )


def discriminator(model: ModelSpec, shape: DataShape, outputs: int) -> Discriminator:
    channels = scaled(widening(width_of(model), doublings(shape.resolution)), model)
    layers: list[nn.Module] = []
    for pair in pairwise([shape.channels, *channels]):
        layers.append(StridedConv(*pair, 4, spectral=model.spectral_norm))
        layers.append(nn.LeakyReLU(model.d_leak, True))
    return Discriminator([*layers, Flatten()], 16 * channels[-1], outputs, model, shape)
