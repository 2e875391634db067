"""Backbones, and the parts to build one from. `cdlgan.specs.backbones` is their registry."""

import torch
from torch import Tensor, nn

from cdlgan.formats.checkpoint import DataShape
from cdlgan.networks.base import Discriminator
from cdlgan.networks.frozen import Frozen
from cdlgan.networks.layers import Noise
from cdlgan.networks.verdict import Head, Verdict
from cdlgan.specs.backbones import BACKBONES
from cdlgan.specs.train import ModelSpec

__all__ = [
    "Discriminator",
    "Frozen",
    "Head",
    "Noise",
    "Verdict",
    "build_discriminator",
    "build_generator",
    "fill_latents",
]


def build_generator(model: ModelSpec, shape: DataShape) -> nn.Module:
    """Latents, and labels if there are classes, in; N × C × H × W in [−1, 1] out."""
    network: nn.Module = BACKBONES.require(model.backbone).generator(model, shape)
    return network.to(memory_format=torch.channels_last)


def build_discriminator(model: ModelSpec, shape: DataShape, outputs: int = 1) -> nn.Module:
    """Images, and labels if there are classes, in; a `Verdict` out."""
    network: nn.Module = BACKBONES.require(model.d_backbone).discriminator(model, shape, outputs)
    return network.to(memory_format=torch.channels_last)


def fill_latents(model: ModelSpec, latents: Tensor, random: torch.Generator) -> Tensor:
    if model.makes_numbers:
        return latents.uniform_(-1, 1, generator=random)
    return latents.normal_(generator=random)
