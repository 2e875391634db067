"""ChCD on small copies of the images, which no weakness of D can blind."""

import torch
from torch import Tensor

from cdlgan.methods.spread import floored_variance
from cdlgan.methods.term import LossTerm
from cdlgan.methods.thumbnails import thumbnails
from cdlgan.methods.update import Update

# t ~ N(0, SCALE²·I/s²), where s² is the total variance of the small real images.
SCALE = 2


def _small(images: Tensor) -> Tensor:
    return thumbnails(images).movedim(1, -1).flatten(1)


class PixelChcd(LossTerm):
    """Over all frequencies, the mean of cos t·(x − y) is a Gaussian kernel k(x, y).

    So this needs no draws: it is mean k(real, real) + mean k(fake, fake) − 2·mean k(real, fake).
    No image is paired with itself, which would reward G for making its images alike.
    """

    name = "pixel_chcd"

    def __init__(self, weight: float) -> None:
        super().__init__()
        self.weight = weight

    def compared(self, update: Update) -> tuple[Tensor, Tensor]:
        """A row for each of this rank's reals, and for each of its fakes."""
        return _small(update.real), _small(update.fake)

    def generator_loss(self, update: Update) -> Tensor:
        count, ranks = update.batch_size, update.ranks
        my_real, mine = self.compared(update)
        real, fake = ranks.stack(torch.stack([my_real, mine], 1)).flatten(0, 1).unbind(1)
        centre = real.mean(0)
        real, fake, mine = real - centre, fake - centre, mine - centre
        variance = floored_variance(real.square().sum() / count, fake.square().sum() / count)

        def kernel_sums(rows: Tensor, others: Tensor) -> Tensor:
            distances = rows.square().sum(1)[:, None] + others.square().sum(1) - 2 * rows @ others.T
            return (distances * (-(SCALE**2) / 2 / variance)).exp().sum(1)

        # Each rank takes its own rows, and DDP averages them.
        among_reals = (kernel_sums(real[ranks.share(count)], real) - 1) / (count - 1)
        among_fakes = (kernel_sums(mine, fake) - 1) / (count - 1)
        # A fake is in as many pairs again as the partner, where it carries no gradient.
        among_fakes = 2 * among_fakes - among_fakes.detach()
        across = kernel_sums(mine, real) / count
        return self.weight * (among_reals + among_fakes - 2 * across).mean()


class FeatureChcd(PixelChcd):
    """The same on the maps of D's frozen network, each averaged over its places."""

    name = "feature_chcd"

    def compared(self, update: Update) -> tuple[Tensor, Tensor]:
        real, fake = (
            torch.cat([each.float().mean((2, 3)) for each in maps], 1)
            for _, *maps in (update.real_input(), update.fake_inputs[0])
        )
        return real, fake
