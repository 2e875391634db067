"""Zhao et al., "Differentiable Augmentation for Data-Efficient GAN Training".

D sees only changed images, real and fake alike, so it cannot learn a small set by heart.
Each change takes N × H × W × C images and three uniform numbers for each.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from cdlgan.networks import Verdict
from cdlgan.ranks import Ranks
from cdlgan.specs.train import TrainSpec

# An adaptive share can go from none to all while D sees so many images.
_ADAPTING_IMAGES = 20_000
# While D sees some images unchanged, G gains nothing by learning the changes.
_MOST_ADAPTED = 0.85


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


class Augment(nn.Module):
    """Changes a share of the images. That share is a buffer, for checkpoints and CUDA graphs.

    With a target it follows D's overfitting, as in Karras et al., "Training Generative Adversarial
    Networks with Limited Data". The ramp then only caps it: D also wins when G is merely poor.
    """

    share: Tensor
    limit: Tensor

    def __init__(self, spec: TrainSpec, images: int) -> None:
        super().__init__()
        self.names, self._target = spec.augment, spec.augment_target
        self._ramp_steps = spec.augment_ramp * images / (spec.batch_size * spec.d_steps)
        self._first_step = spec.anchor_steps
        self._stride = spec.batch_size / _ADAPTING_IMAGES
        self.register_buffer("share", torch.zeros(()))
        self.register_buffer("limit", torch.zeros(()), persistent=False)

    def move_to(self, step: int) -> None:
        ramp = min(1, step / self._ramp_steps) if self._ramp_steps else 1
        if self._target is None:
            self.share.fill_(ramp)
        else:
            # Anchors would teach G the changes.
            self.limit.fill_(min(ramp, _MOST_ADAPTED) if step >= self._first_step else 0)

    @torch.no_grad()
    def adapt(self, real: Verdict, ranks: Ranks) -> None:
        if self.names and self._target is not None:
            signs = real.mean(torch.sign) / real.mean(torch.ones_like)
            self.share.add_((ranks.mean(signs) - self._target).sign(), alpha=self._stride)
            self.share.clamp_(min=0).clamp_(max=self.limit)

    def forward(self, images: Tensor, draw: Callable[..., Tensor]) -> Tensor:
        """`draw(purpose, *shape)` gives uniform numbers for each image."""
        if not self.names:
            return images
        changed = augmented(images, self.names, draw("augment", len(self.names), 3))
        if not self._ramp_steps and self._target is None:
            return changed
        is_changed = draw("augmented", 1, 1, 1) < self.share
        return changed.movedim(1, -1).where(is_changed, images.movedim(1, -1)).movedim(-1, 1)
