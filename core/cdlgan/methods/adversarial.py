"""The base losses."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import relu, softplus

from cdlgan.methods.term import LossTerm
from cdlgan.methods.update import Update

Cost = Callable[[Tensor], Tensor]

# What a logit costs: D on a real, D on a fake, G on a fake.
COSTS: dict[str, tuple[Cost, Cost, Cost]] = {
    "hinge": (lambda x: relu(1 - x), lambda x: relu(1 + x), torch.neg),
    "non-saturating": (lambda x: softplus(-x), softplus, lambda x: softplus(-x)),
    "minimax": (lambda x: softplus(-x), softplus, lambda x: -softplus(x)),
    "wasserstein": (torch.neg, lambda x: x, torch.neg),
}


def total(parts: list[Tensor]) -> Tensor:
    return sum(parts[1:], start=parts[0])


class Adversarial(LossTerm):
    """Each batch of fakes is set against the reals, so with Siamese twins the reals count twice."""

    name = "adversarial"

    def __init__(self, loss: str) -> None:
        super().__init__()
        self.d_real, self.d_fake, self.g_fake = COSTS[loss]

    def discriminator_loss(self, update: Update) -> Tensor:
        real = self.d_real(update.real_verdict().logits).mean()
        return total([real + self.d_fake(fake.logits).mean() for fake in update.fake_verdicts])

    def generator_loss(self, update: Update) -> Tensor:
        return total([self.g_fake(fake.logits).mean() for fake in update.fake_verdicts])


class Relativistic(LossTerm):
    """Each fake is set against one real: the loss of Huang et al., "The GAN is dead" (R3GAN)."""

    name = "adversarial"

    def discriminator_loss(self, update: Update) -> Tensor:
        real = update.real_verdict().logits
        return total([softplus(fake.logits - real).mean() for fake in update.fake_verdicts])

    def generator_loss(self, update: Update) -> Tensor:
        real = update.real_verdict().logits
        return total([softplus(real - fake.logits).mean() for fake in update.fake_verdicts])
