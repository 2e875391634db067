"""The ResNet of Miyato et al., "Spectral Normalization for Generative Adversarial Networks"."""

from functools import partial
from itertools import pairwise

from torch import nn

from cdlgan.formats.checkpoint import DataShape
from cdlgan.networks.base import (
    MAX_CHANNELS,
    Discriminator,
    doublings,
    scaled,
    widening,
)
from cdlgan.networks.conditioning import Chain, batch_norm, batch_norm_relu, projection
from cdlgan.networks.layers import Conv, Squash, SumPool
from cdlgan.networks.residual import Residual
from cdlgan.specs.train import ModelSpec


def _channels(model: ModelSpec, resolution: int, count: int, standard_at_32: int) -> list[int]:
    """From the image inwards. They are constant up to 32 px, and double above it."""
    if resolution <= 32:
        return [model.width or standard_at_32] * count
    width = model.width or 64
    return widening(width, count, min(16 * width, MAX_CHANNELS))


def generator(model: ModelSpec, shape: DataShape) -> nn.Module:
    channels = _channels(model, shape.resolution, doublings(shape.resolution) + 1, 256)[::-1]
    return Chain(
        projection(model.latent, channels[0], shape),
        *(
            Residual(*pair, "up", norm=partial(batch_norm, shape=shape))
            for pair in pairwise(channels)
        ),
        *batch_norm_relu(channels[-1], shape),
        Conv(channels[-1], shape.channels, 3),
        Squash(model.overshoot),
    )


def discriminator(model: ModelSpec, shape: DataShape, outputs: int) -> Discriminator:
    levels = doublings(shape.resolution)
    count, pooled = {16: (4, 2), 32: (4, 2), 64: (5, 5)}.get(shape.resolution, (levels + 1, levels))
    channels = scaled(_channels(model, shape.resolution, count, 128), model)
    blocks = [
        Residual(
            *pair,
            "down" if level < pooled else None,
            slope=model.d_leak,
            spectral=model.spectral_norm,
            reads_image=level == 0,
        )
        for level, pair in enumerate(pairwise([shape.channels, *channels]))
    ]
    body = [*blocks, nn.LeakyReLU(model.d_leak, True), SumPool()]
    return Discriminator(body, channels[-1], outputs, model, shape)
