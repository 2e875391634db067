"""ChCD's Gaussian kernel as an estimate of density, for a D too small to tell G much."""

import math

import torch
from torch import Tensor

from cdlgan.methods.draws import uniform
from cdlgan.methods.spread import floored_variance
from cdlgan.methods.term import LossTerm
from cdlgan.methods.thumbnails import SIDE, thumbnails
from cdlgan.methods.update import Update

# The kernel is exp(−SHARPNESS·‖x − y‖²/s²), where s² is the total variance of the reals.
SHARPNESS = 8


def _quarters(images: Tensor, offsets: Tensor) -> Tensor:
    """N × 4C × pixels. The cuts lie at `offsets`, as shares of a quarter, and edges wrap around."""
    images = thumbnails(images, 2 * SIDE)
    side = images.shape[-1]
    half = side // 2
    rows, columns = (
        (offsets[:, None] * half).long() + torch.arange(side, device=images.device)
    ) % side
    order = (rows.view(2, 1, half, 1) * side + columns.view(1, 2, 1, half)).flatten()
    return images.flatten(2).index_select(2, order).view(len(images), -1, half * half)


def _log_ratio(update: Update, real: Tensor, mine: Tensor) -> Tensor:
    """The mean of log(density of fakes / density of reals) at this rank's N × parts × pixels."""
    count, ranks = update.batch_size, update.ranks
    everyone = ranks.stack(torch.stack([real, mine.detach()], 1)).flatten(0, 1)
    centre = everyone[:, 0].mean(0)
    # Parts × (the reals, then the fakes) × pixels.
    others = (everyone - centre).permute(2, 1, 0, 3).flatten(1, 2)
    squares = others.square().sum(2)
    variance = floored_variance(squares[:, :count].mean(), squares[:, count:].mean())
    # −‖x − y‖², less the ‖x‖² that both densities share.
    nearness = torch.baddbmm(-squares[:, None], (mine - centre).transpose(0, 1), others.mT, alpha=2)
    to_reals, to_fakes = (nearness * (SHARPNESS / variance)).chunk(2, dim=2)
    itself = torch.eye(count, dtype=torch.bool, device=real.device)[ranks.share(count)]
    ratios = to_fakes.masked_fill(itself, -math.inf).logsumexp(2) - to_reals.logsumexp(2)
    return ratios.mean() + math.log(count / (count - 1))


class Density(LossTerm):
    """Each fake moves towards the reals nearest to it, and away from the other fakes.

    ChCD's pull fades with distance, so it cannot use a narrow kernel. A logarithm's pull does not.
    A batch holds nearer matches for an image's parts than for the whole, so both are compared.
    """

    name = "density"

    def __init__(self, weight: float) -> None:
        super().__init__()
        self.weight = weight

    def generator_loss(self, update: Update) -> Tensor:
        offsets, both = update.draw("quarters", 2, fill=uniform), (update.real, update.fake)
        wholes = (thumbnails(images).flatten(1)[:, None] for images in both)
        parts = (_quarters(images, offsets) for images in both)
        return self.weight * (_log_ratio(update, *wholes) + _log_ratio(update, *parts))
