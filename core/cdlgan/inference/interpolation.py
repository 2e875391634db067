"""The pictures that lie between two samples."""

import torch
from torch import Tensor, nn

from cdlgan.networks.conditioning import ClassNorm


def latents_between(start: Tensor, end: Tensor, share: Tensor) -> Tensor:
    """Along an arc. A straight line would pass near zero, where G has seen no latents."""
    share = share[:, None]
    chord, length = start.lerp(end, share), _length(start).lerp(_length(end), share)
    return chord * (length / _length(chord).clamp(min=1e-12))


def _length(latents: Tensor) -> Tensor:
    return latents.square().sum(1, keepdim=True).sqrt()


def classes_between(
    generator: nn.Module, start: Tensor, end: Tensor, share: Tensor
) -> dict[str, Tensor]:
    """In place of G's tables of classes: tables whose row i blends two labels by `share[i]`."""
    return {
        name: torch.lerp(table[start], table[end], share[:, None])
        for prefix, part in generator.named_modules()
        if isinstance(part, nn.Embedding | ClassNorm)
        for name, table in part.named_parameters(prefix, recurse=False)
    }
