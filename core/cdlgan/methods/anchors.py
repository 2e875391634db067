"""A warm start, in which each fake has a real picture to aim at.

Left to D alone, a new G swings from one colour and layout to another. So at first a part of each
latent is the code of one real picture of the batch, and G is asked for a picture with that code.
Both fade out, and leave an ordinary GAN with normal latents.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from cdlgan.methods.term import LossTerm
from cdlgan.methods.thumbnails import thumbnails
from cdlgan.methods.update import Input, Update
from cdlgan.ranks import Ranks

FITTED_IMAGES = 512
_WEIGHT, _COMPONENTS = 8, 32
# Between a code and its latent. The noise fills the gaps between the reals' codes.
_CORRELATION = 0.9
# In a summary, the frozen maps together get this many times the variance of the pixels.
_MAPS_SHARE = 2
_LEAST_VARIANCE = 1e-2


def summary(seen: Input) -> list[Tensor]:
    """An 8 px copy of each image, and the mean of each of its maps."""
    images, *maps = seen
    return [thumbnails(images, 8).flatten(1), *(each.to(images).mean((2, 3)) for each in maps)]


class Anchors(LossTerm):
    """A code is the first principal components of a summary, with a total variance of 1."""

    name = "anchor"
    strength: Tensor
    projection: Tensor
    class_means: Tensor
    quantiles: Tensor

    def __init__(self, steps: int, latent: int, classes: int) -> None:
        super().__init__()
        self._steps, self._classes = steps, max(classes, 1)
        self._components = min(_COMPONENTS, (latent + 1) // 2)
        self.register_buffer("strength", torch.zeros(()), persistent=False)

    def fit(self, parts: Sequence[Tensor], labels: Tensor, ranks: Ranks) -> None:
        """To the summary of some reals, and their classes, on the CPU."""
        shares = [1.0, *(_MAPS_SHARE / (len(parts) - 1) for _ in parts[1:])]
        variances = [part.var(0, correction=0).sum().clamp_min(_LEAST_VARIANCE) for part in parts]
        scales = torch.cat([
            (share / variance).sqrt().expand(part.shape[1])
            for part, share, variance in zip(parts, shares, variances, strict=True)
        ])  # fmt: skip
        values = torch.cat(list(parts), 1)
        _, spreads, axes = torch.linalg.svd((values - values.mean(0)) * scales, full_matrices=False)
        variance = spreads[: self._components].square().sum() / len(values)
        projection = scales[:, None] * axes[: self._components].T
        projection /= variance.clamp_min(_LEAST_VARIANCE).sqrt()
        codes = values @ projection
        # Latents must not tell the class. A class with few pictures keeps near the common mean.
        sums = codes.mean(0).repeat(self._classes, 1).index_add(0, labels, codes)
        class_means = sums / (1 + labels.bincount(minlength=self._classes))[:, None]
        quantiles = (codes - class_means[labels]).T.sort().values.contiguous()
        fitted = {"projection": projection, "class_means": class_means, "quantiles": quantiles}
        # On another processor an axis may point the other way.
        for name, tensor in ranks.gather(fitted)[0].items():
            self.register_buffer(name, tensor.to(ranks.device).contiguous())

    def move_to(self, step: int) -> None:
        self.strength.fill_(min(1, max(0, 2 - 2 * step / self._steps)))

    def _codes(self, seen: Input) -> Tensor:
        return torch.cat(summary(seen), 1) @ self.projection

    def latents(self, update: Update, drawn: Tensor) -> Tensor:
        """Each component goes by its rank to a normal value, and is mixed into a drawn one."""
        means = self.class_means[update.labels[0]] if update.labels else self.class_means
        codes = self._codes(update.real_input()) - means
        places = torch.searchsorted(self.quantiles, codes.T.contiguous()).T
        shares = (places.to(drawn) + 0.5) / (self.quantiles.shape[1] + 1)
        normal = 2**0.5 * torch.erfinv(2 * shares - 1)
        kept, count = _CORRELATION**2 * self.strength, codes.shape[1]
        mixed = kept.sqrt() * normal + (1 - kept).sqrt() * drawn[:, :count]
        return torch.cat([mixed, drawn[:, count:]], 1)

    def generator_loss(self, update: Update) -> Tensor:
        missed = self._codes(update.fake_inputs[0]) - self._codes(update.real_input())
        return _WEIGHT * self.strength * missed.square().sum(1).mean()
