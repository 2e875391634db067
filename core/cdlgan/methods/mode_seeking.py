"""Mao et al., "Mode Seeking Generative Adversarial Networks for Diverse Image Synthesis"."""

import torch
from torch import Tensor

from cdlgan.formats.checkpoint import DataShape
from cdlgan.methods.term import LossTerm
from cdlgan.methods.update import Extra, Update
from cdlgan.specs.methods import ModeSeekingOptions
from cdlgan.specs.train import TrainSpec


class ModeSeeking(LossTerm):
    """Rewards G for keeping the fakes of independent latents apart."""

    name = "mode_seeking"

    def __init__(self, weight: float) -> None:
        super().__init__()
        self.weight = weight

    def extra_latents(self, update: Update) -> dict[str, Extra]:
        return {"other": Extra(update.draw_latents("other"))} if update.trains_generator else {}

    def generator_loss(self, update: Update) -> Tensor:
        apart = (
            update.fake - update.extra_fakes["other"],
            update.latents - update.draw_latents("other"),
        )
        local = torch.stack([difference.abs().mean() for difference in apart])
        images, latents = update.ranks.mean(local, alike=True).unbind()
        return self.weight / (images / latents + 1e-5)


def terms(spec: TrainSpec, shape: DataShape) -> list[LossTerm]:
    assert isinstance(spec.options, ModeSeekingOptions)
    return [ModeSeeking(spec.options.weight)]
