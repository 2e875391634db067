"""One update of D or of G, as its loss terms see it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from cdlgan.methods.augment import Augment
from cdlgan.methods.draws import Draws, Fill, normal, uniform
from cdlgan.networks import Noise, Verdict, fill_latents
from cdlgan.ranks import Ranks
from cdlgan.specs.train import TrainSpec

Input = list[Tensor]
"""A batch as D sees it: the augmented images, then their maps in any frozen network."""


class Extra(NamedTuple):
    """More latents for G's one pass. In a pass of their own, BatchNorm would rescale them."""

    latents: Tensor
    judged: bool = False
    """Their fakes are set against the reals too, and join `Update.fake_verdicts`."""
    rows: slice = slice(None)
    """The rows of the batch whose labels and noise they take."""


@dataclass(frozen=True)
class UpdateContext:
    """What stays the same from one update to the next."""

    spec: TrainSpec
    generator: nn.Module
    discriminator: nn.Module
    augment: Augment
    draws: Draws
    ranks: Ranks
    bfloat16: bool
    noise_layers: Sequence[Noise] = ()
    frozen_maps: nn.Module | None = None
    anchored: Callable[["Update", Tensor], Tensor] | None = None
    """Gives the latents to use, from those drawn."""


class Update:
    """Tensors hold this rank's share of the batch, in float32."""

    fake: Tensor
    """G(latents). It carries a gradient only in G's update."""
    extra_fakes: dict[str, Tensor]
    """G of each term's extra latents, by name."""
    fake_verdicts: list[Verdict]
    """D on `fake`, then on each judged extra."""

    def __init__(self, context: UpdateContext, substep: int, real: Tensor, *labels: Tensor) -> None:
        self._context, self._substep = context, substep
        self._real_verdict: Verdict | None = None
        self._real_input: Input | None = None
        self.fake_inputs: list[Input] = []
        self.ranks, self.batch_size = context.ranks, context.spec.batch_size
        self.trains_generator = substep == context.spec.d_steps
        self.real = real
        """In G's update, the reals of D's last one."""
        self.labels = labels
        """In a conditional run, one tensor: the classes of both the reals and the fakes."""
        self._augmentations = 0
        self._latents: Tensor | None = None

    @property
    def latents(self) -> Tensor:
        """Made when first needed, since anchors cost a pass of the reals that may be shared."""
        if self._latents is None:
            drawn, anchored = self.draw_latents("latents"), self._context.anchored
            self._latents = anchored(self, drawn) if anchored else drawn
        return self._latents

    def draw(self, purpose: str, *shape: int, fill: Fill = normal) -> Tensor:
        """Fresh at every update, and the same on every rank. Do not change it in place."""
        return self._context.draws.get(self._substep, purpose, shape, fill)

    def draw_per_sample(self, purpose: str, *shape: int, fill: Fill = normal) -> Tensor:
        """A row of `shape` for each of this rank's samples."""
        whole = self.draw(purpose, self.batch_size, *shape, fill=fill)
        return whole[self.ranks.share(self.batch_size)]

    def draw_latents(self, purpose: str) -> Tensor:
        model = self._context.spec.model
        return self.draw_per_sample(purpose, model.latent, fill=partial(fill_latents, model))

    def batch_mean(self, values: Tensor, *, alike: bool = False) -> Tensor:
        """The mean over the global batch. Use it for a statistic inside anything nonlinear.

        See `Ranks.mean` for `alike`.
        """
        return self.ranks.mean(values.mean(0), alike=alike)

    def run_generator(self, extras: dict[str, Extra]) -> None:
        latents = [self.latents, *(extra.latents for extra in extras.values())]
        rows = [slice(None), *(extra.rows for extra in extras.values())]
        labels = [_joined([classes[part] for part in rows]) for classes in self.labels]
        for index, layer in enumerate(self._context.noise_layers):
            noise = self.draw_per_sample(f"noise {index}", *layer.fixed.shape[1:])
            layer.drawn = torch.cat([noise[part] for part in rows])
        with torch.set_grad_enabled(self.trains_generator), self._autocast():
            images = self._context.generator(_joined(latents), *labels).to(self.real.dtype)
        self.fake, *others = images.split([len(part) for part in latents])
        self.extra_fakes = dict(zip(extras, others, strict=True))
        if not self.trains_generator:
            self.real_input()
        judged = [self.extra_fakes[name] for name in extras if extras[name].judged]
        self.fake_inputs = [self._input(fake) for fake in (self.fake, *judged)]

    def share_fakes(self, of_g: "Update") -> None:
        """D's update takes the fakes of G's, and both take the reals as either has seen them."""
        self._latents, self.fake = of_g.latents, of_g.fake.detach()
        self.extra_fakes = {name: fake.detach() for name, fake in of_g.extra_fakes.items()}
        self.fake_inputs = [[part.detach() for part in seen] for seen in of_g.fake_inputs]
        self._real_input = of_g._real_input = of_g._real_input or self.real_input()

    def run_discriminator(self) -> None:
        if self.trains_generator:
            self.fake_verdicts = self._verdicts(*self.fake_inputs)
        else:
            verdicts = self._verdicts(self.real_input(), *self.fake_inputs)
            self._real_verdict, *self.fake_verdicts = verdicts

    def real_input(self) -> Input:
        if self._real_input is None:
            self._real_input = self._input(self.real)
        return self._real_input

    def real_verdict(self) -> Verdict:
        """D on the reals. In G's update it costs a pass, the first time that a term asks."""
        if self._real_verdict is None:
            [self._real_verdict] = self._verdicts(self.real_input())
        return self._real_verdict

    def judge(self, *batches: Tensor) -> list[Verdict]:
        """D on each batch."""
        return self._verdicts(*map(self._input, batches))

    def _verdicts(self, *inputs: Input) -> list[Verdict]:
        """In one pass, unless BatchNorm would mix the batches."""
        if self._context.spec.model.d_batch_norm and len(inputs) > 1:
            return [verdict for seen in inputs for verdict in self._verdicts(seen)]
        images, *maps = map(_joined, zip(*inputs, strict=True))
        labels = (classes.repeat(len(inputs)) for classes in self.labels)
        with self._autocast():
            verdict = self._context.discriminator(images, *labels, **{"maps": maps} if maps else {})
        return verdict.split([len(seen[0]) for seen in inputs]) if len(inputs) > 1 else [verdict]

    def input_gradient(self, images: Tensor) -> Tensor:
        """∇D at each image, itself differentiable, for a penalty."""
        images = images.detach().requires_grad_()
        [verdict] = self.judge(images)
        return torch.autograd.grad(verdict.logits.sum(), images, create_graph=True)[0]

    def _input(self, images: Tensor) -> Input:
        def draw(purpose: str, *shape: int) -> Tensor:
            return self.draw_per_sample(f"{purpose} {self._augmentations}", *shape, fill=uniform)

        self._augmentations += 1
        images = self._context.augment(images, draw)
        frozen_maps = self._context.frozen_maps
        with self._autocast():
            return [images, *(frozen_maps(images) if frozen_maps else ())]

    def _autocast(self) -> torch.autocast:
        # Its cache of cast weights would go stale inside a CUDA graph.
        return torch.autocast(
            self.real.device.type, torch.bfloat16, self._context.bfloat16, cache_enabled=False
        )


def _joined(parts: Sequence[Tensor]) -> Tensor:
    if len(parts) == 1:
        return parts[0]
    if parts[0].ndim < 4:
        return torch.cat(list(parts))
    # Joined with channels last, since the strides of a grey image do not tell its layout.
    return torch.cat([part.movedim(1, -1) for part in parts]).movedim(-1, 1)
