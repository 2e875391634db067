"""One update of D or of G, as its loss terms see it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from cdlgan.methods.augment import augmented
from cdlgan.methods.draws import Draws, Fill, normal, uniform
from cdlgan.networks import Discriminator, Verdict, fill_latents
from cdlgan.ranks import Ranks
from cdlgan.specs.train import TrainSpec


class Extra(NamedTuple):
    """More latents for G's one pass. In a pass of their own, BatchNorm would rescale them."""

    latents: Tensor
    judged: bool = False
    """Their fakes are set against the reals too, and join `Update.fake_verdicts`."""
    rows: slice = slice(None)
    """The rows of the batch whose labels they take."""


@dataclass(frozen=True)
class Arena:
    """What stays the same from one update to the next."""

    spec: TrainSpec
    generator: nn.Module
    discriminator: Discriminator
    draws: Draws
    ranks: Ranks
    bfloat16: bool
    augmented_share: Tensor | None = None
    """The chance that an image is augmented, if not certain. A tensor, for a replayed graph."""


class Update:
    """Tensors hold this rank's share of the batch, in float32."""

    fake: Tensor
    """G(latents). It carries a gradient only in G's update."""
    extra_fakes: dict[str, Tensor]
    """G of each term's extra latents, by name."""
    fake_verdicts: list[Verdict]
    """D on `fake`, then on each judged extra."""

    def __init__(self, arena: Arena, substep: int, real: Tensor, *labels: Tensor) -> None:
        self._arena, self._substep = arena, substep
        self._real_verdict: Verdict | None = None
        self.ranks, self.batch_size = arena.ranks, arena.spec.batch_size
        self.trains_generator = substep == arena.spec.d_steps
        self.real = real
        """In G's update, the reals of D's last one."""
        self.labels = labels
        """In a conditional run, one tensor: the classes of both the reals and the fakes."""
        self._augmentations = 0
        self.latents = self.draw_latents("latents")

    def draw(self, purpose: str, *shape: int, fill: Fill = normal) -> Tensor:
        """Fresh at every update, and the same on every rank. Do not change it in place."""
        return self._arena.draws.get(self._substep, purpose, shape, fill)

    def draw_per_sample(self, purpose: str, *shape: int, fill: Fill = normal) -> Tensor:
        """A row of `shape` for each of this rank's samples."""
        whole = self.draw(purpose, self.batch_size, *shape, fill=fill)
        return whole[self.ranks.share(self.batch_size)]

    def draw_latents(self, purpose: str) -> Tensor:
        model = self._arena.spec.model
        return self.draw_per_sample(purpose, model.latent, fill=partial(fill_latents, model))

    def batch_mean(self, values: Tensor, *, alike: bool = False) -> Tensor:
        """The mean over the global batch. Use it for a statistic inside anything nonlinear.

        See `Ranks.mean` for `alike`.
        """
        return self.ranks.mean(values.mean(0), alike=alike)

    def run_networks(self, extras: dict[str, Extra]) -> None:
        latents = [self.latents, *(extra.latents for extra in extras.values())]
        rows = [slice(None), *(extra.rows for extra in extras.values())]
        labels = [_joined([classes[part] for part in rows]) for classes in self.labels]
        with torch.set_grad_enabled(self.trains_generator), self._autocast():
            images = self._arena.generator(_joined(latents), *labels).to(self.real.dtype)
        self.fake, *others = images.split([len(part) for part in latents])
        self.extra_fakes = dict(zip(extras, others, strict=True))
        fakes = [self.fake, *(self.extra_fakes[name] for name in extras if extras[name].judged)]
        if self.trains_generator:
            self.fake_verdicts = self.judge(*fakes)
        else:
            self._real_verdict, *self.fake_verdicts = self.judge(self.real, *fakes)

    def real_verdict(self) -> Verdict:
        """D on the reals. In G's update it costs a pass, the first time that a term asks."""
        if self._real_verdict is None:
            [self._real_verdict] = self.judge(self.real)
        return self._real_verdict

    def judge(self, *batches: Tensor) -> list[Verdict]:
        """D on each batch: in one pass, unless BatchNorm would mix them."""
        discriminator = self._arena.discriminator
        batches = tuple(map(self._augmented, batches))
        with self._autocast():
            if discriminator.mixes_samples or len(batches) == 1:
                return [discriminator(batch, *self.labels) for batch in batches]
            labels = (classes.repeat(len(batches)) for classes in self.labels)
            logits, features = discriminator(_joined(batches), *labels)
        sizes = [len(batch) for batch in batches]
        return [
            Verdict(*pair) for pair in zip(logits.split(sizes), features.split(sizes), strict=True)
        ]

    def slope(self, images: Tensor) -> Tensor:
        """∇D at each image, itself differentiable, for a penalty."""
        images = images.detach().requires_grad_()
        [verdict] = self.judge(images)
        return torch.autograd.grad(verdict.logits.sum(), images, create_graph=True)[0]

    def _augmented(self, images: Tensor) -> Tensor:
        if not (names := self._arena.spec.augment):
            return images
        self._augmentations += 1
        chances = self.draw_per_sample(
            f"augment {self._augmentations}", len(names), 3, fill=uniform
        )
        changed = augmented(images, names, chances)
        if (share := self._arena.augmented_share) is None:
            return changed
        lots = self.draw_per_sample(f"augmented {self._augmentations}", 1, 1, 1, fill=uniform)
        return changed.movedim(1, -1).where(lots < share, images.movedim(1, -1)).movedim(-1, 1)

    def _autocast(self) -> torch.autocast:
        # Its cache of cast weights would go stale inside a CUDA graph.
        return torch.autocast(
            self.real.device.type, torch.bfloat16, self._arena.bfloat16, cache_enabled=False
        )


def _joined(parts: Sequence[Tensor]) -> Tensor:
    if len(parts) == 1:
        return parts[0]
    if parts[0].ndim < 4:
        return torch.cat(list(parts))
    # Joined with channels last, since the strides of a grey image do not tell its layout.
    return torch.cat([part.movedim(1, -1) for part in parts]).movedim(-1, 1)
