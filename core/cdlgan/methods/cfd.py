"""Ansari et al., "A Characteristic Function Approach to Deep Implicit Generative Modeling"."""

import torch
from torch import Tensor, nn

from cdlgan.formats.checkpoint import DataShape
from cdlgan.methods.cdl import characteristic_distance
from cdlgan.methods.term import LossTerm
from cdlgan.methods.update import Update
from cdlgan.methods.wgan_gp import GradientPenalty
from cdlgan.specs.checks import critic_outputs
from cdlgan.specs.methods import CfdOptions
from cdlgan.specs.train import TrainSpec


class Cfd(LossTerm):
    """G minimises √C − weight·R, and D maximises it, over the scales of the frequencies too."""

    name = "cfd"

    def __init__(self, options: CfdOptions, critic_outputs: int) -> None:
        super().__init__()
        self.options, self.critic_outputs = options, critic_outputs
        self.log_scales = nn.Parameter(torch.zeros(critic_outputs, 1))

    def discriminator_loss(self, update: Update) -> Tensor:
        return -self.generator_loss(update)

    def generator_loss(self, update: Update) -> Tensor:
        real, fake = update.real_verdict().logits, update.fake_verdicts[0].logits
        scales = self.log_scales.exp()
        frequencies = scales * update.draw("cfd", self.critic_outputs, self.options.frequencies)
        distance = characteristic_distance(update, real, [fake], frequencies) / scales.norm()
        misranking = update.batch_mean(fake - real, alike=True).relu().mean()
        # The square root has no slope at zero.
        return (distance + 1e-12).sqrt() - self.options.ranking_weight * misranking  # type: ignore[no-any-return]


def terms(spec: TrainSpec, shape: DataShape) -> list[LossTerm]:
    options = spec.options
    assert isinstance(options, CfdOptions)
    outputs = critic_outputs(spec, shape.channels)
    return [Cfd(options, outputs), GradientPenalty(options.penalty_weight)]
