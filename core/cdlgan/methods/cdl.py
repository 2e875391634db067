"""CDL-GAN's two regularisers: CoCD on twin latents, and ChCD on D's features."""

import math

import torch
from torch import Tensor
from torch.linalg import vector_norm

from cdlgan.formats.checkpoint import DataShape
from cdlgan.methods.density import Density
from cdlgan.methods.pixel_chcd import FeatureChcd, PixelChcd
from cdlgan.methods.spread import floored_variance
from cdlgan.methods.term import LossTerm
from cdlgan.methods.update import Extra, Update
from cdlgan.specs.methods import ChcdOptions, CocdOptions, TwinOptions
from cdlgan.specs.train import TrainSpec


class SiamesePairs(LossTerm):
    """Every latent has a twin, whose fake is judged like its own."""

    name = "twins"

    def __init__(self, options: TwinOptions) -> None:
        super().__init__()
        self.gamma = options.gamma

    def extra_latents(self, update: Update) -> dict[str, Extra]:
        return {"twin": Extra((1 + self.gamma) * update.latents, judged=True)}


class Cocd(LossTerm):
    """Rewards G for r = ‖G(z′) − G(z)‖ / ‖z′ − z‖, so that nearby latents do not collapse."""

    name = "cocd"

    def __init__(self, options: CocdOptions) -> None:
        super().__init__()
        self.options = options
        self.every = 1 if options.siamese else options.twin_every

    def _twinned(self, update: Update) -> slice:
        """Counted along the global batch, so that the number of ranks changes nothing."""
        return slice(-update.ranks.share(update.batch_size).start % self.every, None, self.every)

    def extra_latents(self, update: Update) -> dict[str, Extra]:
        if self.options.siamese or not update.trains_generator:
            return {}
        rows = self._twinned(update)
        return {"twin": Extra((1 + self.options.gamma) * update.latents[rows], rows=rows)}

    def generator_loss(self, update: Update) -> Tensor:
        options, rows = self.options, self._twinned(update)
        latents, moved = update.latents[rows], update.extra_fakes["twin"] - update.fake[rows]
        ratios = vector_norm(moved, dim=(1, 2, 3)) / vector_norm(latents, dim=1).clamp_min(1e-12)
        twins_per_rank = math.ceil(update.batch_size / self.every) / update.ranks.count
        ratio = update.ranks.mean(ratios.sum(), alike=True) / (options.gamma * twins_per_rank)
        if options.cocd_form == "literal":
            return -options.cocd_weight * ratio
        in_rms_units = math.sqrt(latents.shape[1] / math.prod(moved.shape[1:]))
        return options.cocd_weight / (ratio * in_rms_units + 1e-5)


def characteristic_distance(
    update: Update, real: Tensor, fakes: list[Tensor], frequencies: Tensor
) -> Tensor:
    """The mean of |ψ_real(t) − ψ_fake(t)|² over the columns t, summed over batches of fakes."""
    phases = torch.stack([values @ frequencies for values in (real, *fakes)], dim=1)
    psi = update.batch_mean(torch.cat([phases.cos(), phases.sin()], dim=2), alike=True)
    return (psi[1:] - psi[:1]).square().sum() / frequencies.shape[1]


class Chcd(LossTerm):
    """The distance between the characteristic functions of real and fake features."""

    name = "chcd"

    def __init__(self, options: ChcdOptions) -> None:
        super().__init__()
        self.options = options

    def discriminator_loss(self, update: Update) -> Tensor | None:
        options = self.options
        return self._loss(update, options.chcd_d_weight, options.chcd_d_law, options.chcd_d_scale)

    def generator_loss(self, update: Update) -> Tensor | None:
        options = self.options
        return self._loss(update, options.chcd_g_weight, options.chcd_g_law, options.chcd_g_scale)

    def _loss(self, update: Update, weight: float, law: str, scale: float) -> Tensor | None:
        if not weight:
            return None
        real = update.real_verdict().features
        dimensions = real.shape[1]
        frequencies = update.draw("chcd", dimensions, self.options.frequencies)
        fakes = [fake.features for fake in update.fake_verdicts]
        if law == "features":
            frequencies = frequencies * (scale * _total_variance(update, real, fakes[0]).rsqrt())
        else:
            frequencies = frequencies * (scale / math.sqrt(dimensions if law == "dimension" else 1))
        return weight * characteristic_distance(update, real, fakes, frequencies)


def _total_variance(update: Update, real: Tensor, fake: Tensor) -> Tensor:
    """Ranks exchange only their means and their own variances, in one message."""
    both = torch.stack([real.detach(), fake.detach()])
    means = both.mean(1)
    within = (both - means[:, None]).square().sum((1, 2)) / len(real)
    gathered = update.ranks.stack(torch.cat([means, within[:, None]], dim=1))
    offsets = gathered[..., :-1] - gathered[:, 0, :-1].mean(0)
    of_real, of_fake = (gathered[..., -1] + offsets.square().sum(2)).mean(0).unbind()
    return floored_variance(of_real, of_fake)


def terms(spec: TrainSpec, shape: DataShape) -> list[LossTerm]:
    options = spec.options
    assert isinstance(options, TwinOptions)
    chosen: list[LossTerm] = [SiamesePairs(options)] if options.siamese else []
    if isinstance(options, CocdOptions) and options.cocd_weight:
        chosen.append(Cocd(options))
    if isinstance(options, ChcdOptions):
        chosen.append(Chcd(options))
        if options.chcd_pixel_weight:
            chosen.append(PixelChcd(options.chcd_pixel_weight))
        if options.chcd_feature_weight and getattr(spec.model.d_options, "features", None):
            chosen.append(FeatureChcd(options.chcd_feature_weight))
        if options.density_weight:
            chosen.append(Density(options.density_weight))
    return chosen
