"""The base losses."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import relu, softplus

from cdlgan.methods.term import LossTerm
from cdlgan.methods.update import Update
from cdlgan.networks.verdict import total

Cost = Callable[[Tensor], Tensor]

# What a logit costs: D on a real, D on a fake, G on a fake.
COSTS: dict[str, tuple[Cost, Cost, Cost]] = {
    "hinge": (lambda x: relu(1 - x), lambda x: relu(1 + x), torch.neg),
    "non-saturating": (lambda x: softplus(-x), softplus, lambda x: softplus(-x)),
    "minimax": (lambda x: softplus(-x), softplus, lambda x: -softplus(x)),
    "wasserstein": (torch.neg, lambda x: x, torch.neg),
}


class Adversarial(LossTerm):
    """Each batch of fakes is set against the reals, so with Siamese twins the reals count twice."""

    name = "adversarial"

    def __init__(self, loss: str) -> None:
        super().__init__()
        self.d_real, self.d_fake, self.g_fake = COSTS[loss]

    def discriminator_loss(self, update: Update) -> Tensor:
        real = update.real_verdict().mean(self.d_real)
        return total([real + fake.mean(self.d_fake) for fake in update.fake_verdicts])

    def generator_loss(self, update: Update) -> Tensor:
        return total([fake.mean(self.g_fake) for fake in update.fake_verdicts])


def _outranking(first: Tensor, second: Tensor) -> Tensor:
    return softplus(first - second)


class Relativistic(LossTerm):
    """Each fake is set against one real: the loss of Huang et al., "The GAN is dead" (R3GAN)."""

    name = "adversarial"

    def discriminator_loss(self, update: Update) -> Tensor:
        real = update.real_verdict()
        return total([fake.mean(_outranking, real) for fake in update.fake_verdicts])

    def generator_loss(self, update: Update) -> Tensor:
        real = update.real_verdict()
        return total([real.mean(_outranking, fake) for fake in update.fake_verdicts])
