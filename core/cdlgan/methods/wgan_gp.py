"""The gradient penalty of Gulrajani et al., "Improved Training of Wasserstein GANs"."""

import torch
from torch import Tensor

from cdlgan.formats.checkpoint import DataShape
from cdlgan.methods.draws import uniform
from cdlgan.methods.term import LossTerm
from cdlgan.methods.update import Update
from cdlgan.specs.methods import PenaltyOptions
from cdlgan.specs.train import TrainSpec


class GradientPenalty(LossTerm):
    """(‖∇D(x̂)‖ − 1)², at a uniform point x̂ between each real and its fake."""

    name = "gradient_penalty"

    def __init__(self, weight: float) -> None:
        super().__init__()
        self.weight = weight

    def discriminator_loss(self, update: Update) -> Tensor:
        share = update.draw_per_sample("between", 1, 1, 1, fill=uniform)
        gradient = update.input_gradient(update.real.lerp(update.fake, share))
        norms: Tensor = torch.linalg.vector_norm(gradient, dim=(1, 2, 3))
        return self.weight * (norms - 1).square().mean()


def terms(spec: TrainSpec, shape: DataShape) -> list[LossTerm]:
    assert isinstance(spec.options, PenaltyOptions)
    return [GradientPenalty(spec.options.penalty_weight)]
