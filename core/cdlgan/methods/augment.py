"""Zhao et al., "Differentiable Augmentation for Data-Efficient GAN Training".

D sees only changed images, real and fake alike, so it cannot learn a small set by heart.
Each change takes N × H × W × C images and three uniform numbers for each.
"""

from collections.abc import Sequence

import torch
from torch import Tensor


def _colour(images: Tensor, chances: Tensor) -> Tensor:
    brightness, saturation, contrast = chances[:, :, None, None, None].unbind(1)
    images = images + (brightness - 0.5)
    images = images.mean(3, keepdim=True).lerp(images, 2 * saturation)
    return images.mean((1, 2, 3), keepdim=True).lerp(images, contrast + 0.5)


def _translation(images: Tensor, chances: Tensor) -> Tensor:
    """By up to an eighth of the side, bringing in mid-grey."""
    side, reach = images.shape[1], images.shape[1] // 8
    offsets = (chances[:, :2, None] * (2 * reach + 1)).long() - reach
    wanted = torch.arange(side, device=images.device) + offsets
    found = wanted.clamp(0, side - 1)
    sources = (found[:, 0, :, None] * side + found[:, 1, None]).view(len(images), -1, 1)
    moved = images.flatten(1, 2).gather(1, sources.expand(-1, -1, images.shape[3]))
    return moved.view(images.shape) * _in_both(found == wanted)


def _cutout(images: Tensor, chances: Tensor) -> Tensor:
    """A mid-grey square of half the side, which may hang over an edge."""
    side = images.shape[1]
    starts = (chances[:, :2, None] * (side + 1)).long() - side // 4
    past_start = torch.arange(side, device=images.device) - starts
    return images * ~_in_both((past_start >= 0) & (past_start < side // 2))


def _in_both(rows_and_columns: Tensor) -> Tensor:
    rows, columns = rows_and_columns.unbind(1)
    return (rows[:, :, None] & columns[:, None])[..., None]


CHANGES = {"colour": _colour, "translation": _translation, "cutout": _cutout}


def augmented(images: Tensor, names: Sequence[str], chances: Tensor) -> Tensor:
    """`images` is N × C × H × W, and `chances` N × len(names) × 3."""
    images = images.permute(0, 2, 3, 1)
    for index, name in enumerate(names):
        images = CHANGES[name](images, chances[:, index])
    return images.permute(0, 3, 1, 2)
