"""R1 and R2, from Mescheder et al., "Which Training Methods for GANs do actually Converge?"."""

from torch import Tensor

from cdlgan.methods.term import LossTerm
from cdlgan.methods.update import Update


class RPenalty(LossTerm):
    """γ/2 · ‖∇D‖², on the reals (R1) or on the fakes (R2)."""

    def __init__(self, gamma: float, *, on_reals: bool) -> None:
        super().__init__()
        self.gamma, self.on_reals, self.name = gamma, on_reals, "r1" if on_reals else "r2"

    def discriminator_loss(self, update: Update) -> Tensor:
        gradient = update.input_gradient(update.real if self.on_reals else update.fake)
        return self.gamma / 2 * gradient.square().sum((1, 2, 3)).mean()
