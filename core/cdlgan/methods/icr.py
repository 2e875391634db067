"""Zhao et al., "Improved Consistency Regularization for GANs"."""

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from cdlgan.formats.checkpoint import DataShape
from cdlgan.methods.draws import uniform
from cdlgan.methods.term import LossTerm
from cdlgan.methods.update import Extra, Update
from cdlgan.specs.methods import IcrOptions
from cdlgan.specs.names import is_stacked
from cdlgan.specs.train import TrainSpec


def flip_and_shift(images: Tensor, chances: Tensor, reach: int, flip: bool) -> Tensor:
    """Shifts by up to `reach` pixels, reflecting at the edges. `chances` is N × 3, uniform."""
    count, _, side, _ = images.shape
    offsets = (chances[:, :2] * (2 * reach + 1)).long() - reach
    moved = (torch.arange(side, device=images.device) + offsets[:, :, None]).abs()
    rows, columns = (side - 1 - (side - 1 - moved).abs()).unbind(1)
    if flip:
        columns = torch.where(chances[:, 2:] < 0.5, side - 1 - columns, columns)
    samples = torch.arange(count, device=images.device)[:, None, None]
    return images.permute(0, 2, 3, 1)[samples, rows[:, :, None], columns[:, None]].permute(
        0, 3, 1, 2
    )


class Icr(LossTerm):
    """D should not notice small changes of an image or a latent. G should."""

    name = "icr"

    def __init__(self, options: IcrOptions, reach: int, flip: bool) -> None:
        super().__init__()
        self.options, self.reach, self.flip = options, reach, flip

    def extra_latents(self, update: Update) -> dict[str, Extra]:
        noise = update.draw_per_sample("nearby", update.latents.shape[1])
        return {"nearby": Extra(update.latents + self.options.latent_noise * noise)}

    def discriminator_loss(self, update: Update) -> Tensor:
        moved_real, moved_fake, nearby = update.judge(
            self._transform(update, "move real", update.real),
            self._transform(update, "move fake", update.fake),
            update.extra_fakes["nearby"],
        )
        real, fake = update.real_verdict().logits, update.fake_verdicts[0].logits
        return (
            self.options.real_weight * mse_loss(real, moved_real.logits)
            + self.options.fake_weight * mse_loss(fake, moved_fake.logits)
            + self.options.latent_d_weight * mse_loss(fake, nearby.logits)
        )

    def generator_loss(self, update: Update) -> Tensor:
        return -self.options.latent_g_weight * mse_loss(update.fake, update.extra_fakes["nearby"])

    def _transform(self, update: Update, purpose: str, images: Tensor) -> Tensor:
        chances = update.draw_per_sample(purpose, 3, fill=uniform)
        return flip_and_shift(images, chances, self.reach, self.flip)


def terms(spec: TrainSpec, shape: DataShape) -> list[LossTerm]:
    options = spec.options
    assert isinstance(options, IcrOptions)
    maybe_digits = shape.channels == 1 or is_stacked(spec.dataset)
    flip = not maybe_digits if options.flip is None else options.flip
    return [Icr(options, int(options.shift * shape.resolution), flip)]
