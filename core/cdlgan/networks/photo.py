"""A G with styles and noise, and a D with heads on a frozen pretrained network beside its pixels.

The heads follow Sauer et al., "Projected GANs Converge Faster", and keeping the D on pixels follows
Kumari et al., "Ensembling Off-the-shelf Models for GAN Training".
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cdlgan.formats.checkpoint import DataShape
from cdlgan.networks.base import Discriminator, doublings, scaled, widening, width_of
from cdlgan.networks.features import FeatureMaps
from cdlgan.networks.layers import Conv, Flatten, Linear, Noise, Projection, Squash, StridedConv
from cdlgan.networks.verdict import Head, Verdict
from cdlgan.specs.backbones import PhotoDOptions, PhotoOptions
from cdlgan.specs.train import ModelSpec

SLOPE = 0.2
STYLE = 128
_LARGEST_RESIDUAL_SIDE = 16
# Spectral norm takes the scale away, so weights this much larger only learn this much more slowly.
_HEAD_SLOWNESS = 3


class Block(nn.Module):
    """Doubles the side."""

    def __init__(self, inputs: int, outputs: int, side: int) -> None:
        super().__init__()
        self.conv = Conv(inputs, outputs, 3, "up", bias=False)
        self.norm = nn.BatchNorm2d(outputs)
        self.noise = Noise(outputs, side)
        self.gains = Linear(STYLE, outputs)
        self.residual = None
        if side <= _LARGEST_RESIDUAL_SIDE:
            self.residual = nn.Sequential(
                Conv(outputs, outputs, 3, bias=False),
                nn.BatchNorm2d(outputs),
                nn.LeakyReLU(SLOPE, True),
            )

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        gains = 2 * torch.sigmoid(0.2 * self.gains(style))
        x = self.noise(self.norm(self.conv(x))) * gains[:, :, None, None]
        x = F.leaky_relu(x, SLOPE, inplace=True)
        return x + self.residual(x) if self.residual else x


class Generator(nn.Module):
    def __init__(self, model: ModelSpec, shape: DataShape) -> None:
        super().__init__()
        assert isinstance(model.options, PhotoOptions)
        levels = doublings(shape.resolution) + 1
        channels = widening(width_of(model), levels, model.options.max_channels)[::-1]
        if shape.classes:
            self.shifts = nn.Embedding(len(shape.classes), model.latent)
        self.mapping = nn.Sequential(Linear(model.latent, STYLE), nn.LeakyReLU(SLOPE))
        self.stem = nn.Sequential(
            Projection(model.latent, channels[0]),
            nn.BatchNorm2d(channels[0]),
            nn.LeakyReLU(SLOPE, True),
        )
        self.blocks = nn.ModuleList(
            Block(*pair, 8 << level) for level, pair in enumerate(pairwise(channels))
        )
        self.to_image = Conv(channels[-1], shape.channels, 1, gain=0.5)
        self.squash = Squash(model.overshoot)

    def forward(self, z: Tensor, *labels: Tensor) -> Tensor:
        z = z + self.shifts(*labels) if labels else z
        style, x = self.mapping(z), self.stem(z)
        for block in self.blocks:
            x = block(x, style)
        images: Tensor = self.squash(self.to_image(x))
        return images


generator = Generator


class PatchHead(nn.Module):
    """A logit for each of up to 4×4 places of one frozen map."""

    def __init__(
        self, inputs: int, side: int, width: int, outputs: int, model: ModelSpec, classes: int
    ) -> None:
        super().__init__()
        spectral = model.spectral_norm
        convolutions = [
            Conv(inputs, width, 1, spectral=spectral),
            *(StridedConv(width, width, 4, spectral=spectral) for _ in range(doublings(side))),
            Conv(width, width, 3, spectral=spectral),
        ]
        self.body = nn.Sequential()
        for convolution in convolutions:
            convolution.weight.data *= _HEAD_SLOWNESS if spectral else 1
            self.body.extend([convolution, nn.LeakyReLU(SLOPE, True)])
        self.shared = Linear(width, outputs, spectral=spectral)
        if classes:
            self.branches = Linear(width, classes, bias=False, spectral=spectral)
        self.gain = model.d_gain if spectral else 1

    def forward(self, x: Tensor, *labels: Tensor) -> Tensor:
        places = self.body(x).movedim(1, -1).to(self.shared.weight.dtype)
        with torch.autocast(x.device.type, enabled=False):
            logits: Tensor = self.shared(places)
            if labels:
                branch = F.embedding(labels[0], self.branches.kernel())
                logits = logits + (places * branch[:, None, None]).sum(3, keepdim=True)
        return logits.movedim(-1, 1) * self.gain


class ProjectedDiscriminator(nn.Module):
    def __init__(self, pixels: nn.Module, model: ModelSpec, shape: DataShape, outputs: int) -> None:
        super().__init__()
        options = model.d_options
        assert isinstance(options, PhotoDOptions) and options.features
        self.pixels, self.head_weight = pixels, options.head_weight
        self.frozen_maps = FeatureMaps(options.features, options.feature_side)
        self.heads = nn.ModuleList(
            PatchHead(*size, options.head_width, outputs, model, len(shape.classes))
            for size in zip(self.frozen_maps.channels, self.frozen_maps.sides, strict=True)
        )

    def forward(self, images: Tensor, *labels: Tensor, maps: Sequence[Tensor] = ()) -> Verdict:
        """`maps` are those of these images, if the caller has them already."""
        logits, features, _ = self.pixels(images, *labels)
        pairs = zip(self.heads, maps or self.frozen_maps(images), strict=True)
        heads = [Head(head(each, *labels), self.head_weight) for head, each in pairs]
        return Verdict.of_heads([Head(logits), *heads], features)


def discriminator(model: ModelSpec, shape: DataShape, outputs: int) -> nn.Module:
    options = model.d_options
    assert isinstance(options, PhotoDOptions)
    widths = scaled(widening(width_of(model), doublings(shape.resolution)), model)
    channels = [min(width, options.max_channels) for width in widths]
    layers: list[nn.Module] = []
    for pair in pairwise([shape.channels, *channels]):
        layers.append(StridedConv(*pair, 4, spectral=model.spectral_norm))
        layers.append(nn.LeakyReLU(model.d_leak, True))
    pixels = Discriminator([*layers, Flatten()], 16 * channels[-1], outputs, model, shape)
    return ProjectedDiscriminator(pixels, model, shape, outputs) if options.features else pixels
