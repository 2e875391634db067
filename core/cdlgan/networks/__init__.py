"""Backbones. Each is a module with a `generator` and a `discriminator` function."""

import importlib

import torch
from torch import Tensor, nn

from cdlgan.formats.checkpoint import DataShape
from cdlgan.networks.base import Discriminator, Verdict
from cdlgan.specs.train import ModelSpec

__all__ = ["Discriminator", "Verdict", "build_discriminator", "build_generator", "fill_latents"]


def build_generator(model: ModelSpec, shape: DataShape) -> nn.Module:
    """Latents, and labels if there are classes, in; N × C × H × W in [−1, 1] out."""
    network: nn.Module = importlib.import_module(f"{__name__}.{model.backbone}").generator(
        model, shape
    )
    return network.to(memory_format=torch.channels_last)


def build_discriminator(model: ModelSpec, shape: DataShape, outputs: int = 1) -> Discriminator:
    network = importlib.import_module(f"{__name__}.{model.backbone}").discriminator(
        model, shape, outputs
    )
    return network.to(memory_format=torch.channels_last)  # type: ignore[no-any-return]


def fill_latents(model: ModelSpec, latents: Tensor, random: torch.Generator) -> Tensor:
    if model.backbone == "mlp":
        return latents.uniform_(-1, 1, generator=random)
    return latents.normal_(generator=random)
