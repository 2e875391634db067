"""The encoder and decoder of the CDL-GAN paper's §4.1, with styles mapped from z."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cdlgan.formats.checkpoint import DataShape
from cdlgan.networks.base import Discriminator, doublings, scaled, widening, width_of
from cdlgan.networks.layers import Conv, Linear, Projection, Squash, SumPool
from cdlgan.networks.residual import Residual
from cdlgan.specs.train import ModelSpec

STYLE = 64
SLOPE = 0.2
MAX_CHANNELS = 512
# A projection to the whole of a large image would outweigh the rest of the network.
MAX_PROJECTED_SIDE = 16


class AdaIN(nn.Module):
    """Instance normalisation, with a gain and a bias for each sample from its style."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.affine = Linear(STYLE, 2 * channels)

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        gain, bias = torch.chunk(self.affine(style)[:, :, None, None], 2, dim=1)
        # Unlike instance_norm, group_norm stays channels-last.
        return (F.group_norm(x, x.shape[1]) * (1 + gain)).add_(bias)


class Generator(nn.Module):
    def __init__(self, model: ModelSpec, shape: DataShape) -> None:
        super().__init__()
        channels = widening(width_of(model), min(4, doublings(shape.resolution)) + 1, MAX_CHANNELS)
        self.mapping = nn.Sequential(
            Linear(model.latent, STYLE), nn.LeakyReLU(SLOPE), Linear(STYLE, STYLE)
        )
        if shape.classes:
            self.class_styles = nn.Embedding(len(shape.classes), model.latent)
        self.projection = Projection(model.latent, channels[0], MAX_PROJECTED_SIDE)
        self.zoom = shape.resolution / MAX_PROJECTED_SIDE
        self.blocks = nn.ModuleList(
            [
                *(Residual(*pair, "down", norm=AdaIN, slope=SLOPE) for pair in pairwise(channels)),
                *(Residual(channels[-1], channels[-1], norm=AdaIN, slope=SLOPE) for _ in range(4)),
                *(
                    Residual(*pair, "up", norm=AdaIN, slope=SLOPE)
                    for pair in pairwise(channels[::-1])
                ),
            ]
        )
        self.norm = AdaIN(channels[0])
        self.to_image = Conv(channels[0], shape.channels, 1, gain=0.5)
        self.squash = Squash(model.overshoot)

    def forward(self, z: Tensor, *labels: Tensor) -> Tensor:
        style = self.mapping(z + self.class_styles(*labels) if labels else z)
        x = F.interpolate(self.projection(z), scale_factor=self.zoom)
        for block in self.blocks:
            x = block(x, style)
        x = F.leaky_relu(self.norm(x, style), SLOPE, inplace=True)
        images: Tensor = self.squash(self.to_image(x))
        return images


generator = Generator


def discriminator(model: ModelSpec, shape: DataShape, outputs: int) -> Discriminator:
    pooled = doublings(shape.resolution)
    widths = widening(width_of(model), pooled + 1, MAX_CHANNELS)
    channels = scaled([widths[min(level, pooled)] for level in range(6)], model)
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
