"""One training step. `Gan.state_dict()` is everything that a checkpoint needs."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from cdlgan.errors import CdlganError
from cdlgan.formats.checkpoint import DataShape
from cdlgan.formats.dataset import Images
from cdlgan.methods import Extra, LossTerm, Update, build_terms
from cdlgan.methods.anchors import FITTED_IMAGES, Anchors, summary
from cdlgan.methods.augment import Augment
from cdlgan.methods.draws import Draws
from cdlgan.methods.update import UpdateContext
from cdlgan.networks import Frozen, Noise, build_discriminator, build_generator
from cdlgan.networks.features import FeatureMaps
from cdlgan.networks.verdict import total
from cdlgan.ranks import Ranks
from cdlgan.runtime.seeds import seeded_initialisation
from cdlgan.runtime.tensors import from_pixels
from cdlgan.specs.train import TrainSpec
from cdlgan.training.batches import Batches
from cdlgan.training.ddp import replicated
from cdlgan.training.optimizer import Optimizer
from cdlgan.training.schedule import rate_share
from cdlgan.training.shared_norm import share_batch_norms

Losses = dict[str, Tensor]
_CALIBRATION_BATCH, _STANDARDISED_IMAGES = 32, 128


def extra_latents(terms: Iterable[LossTerm], update: Update) -> dict[str, Extra]:
    return {name: extra for term in terms for name, extra in term.extra_latents(update).items()}


class Objective(nn.Module):
    """One player's whole loss as one forward pass, however many passes its terms make.

    DDP wraps this and not the network, since it allows one forward for each backward.
    """

    def __init__(self, optimizer: Optimizer, terms: Sequence[LossTerm]) -> None:
        super().__init__()
        self.trained = nn.ParameterList(weight for weight, _ in optimizer.trained)
        self.terms = list(terms)

    def forward(self, update: Update) -> Losses:
        if not update.fake_inputs:
            update.run_generator(extra_latents(self.terms, update))
        update.run_discriminator()
        player = "g" if update.trains_generator else "d"
        losses: Losses = {}
        for term in self.terms:
            loss = (
                term.generator_loss(update)
                if update.trains_generator
                else term.discriminator_loss(update)
            )
            if loss is not None:
                name = f"{player}_{term.name}"
                if not isinstance(loss, Tensor) or loss.ndim:
                    raise CdlganError(f"The loss {name} must be a tensor with no axes, or None.")
                losses[name] = losses[name] + loss if name in losses else loss
        losses[f"{player}_loss"] = total(list(losses.values()))
        return losses


def _shape_of(images: Images, conditional: bool) -> DataShape:
    info, labels = images.info, images.labels if conditional else None
    return DataShape(
        resolution=info.resolution,
        channels=info.channels,
        classes=() if labels is None else tuple(info.classes),
        class_sizes=()
        if labels is None
        else tuple(np.bincount(labels, minlength=len(info.classes)).tolist()),
    )


@torch.no_grad()
def _move_towards(average: nn.Module, network: nn.Module, rate: float) -> None:
    """Weights and buffers. One that holds whole numbers is copied."""
    old, new = ([*each.parameters(), *each.buffers()] for each in (average, network))
    for is_float in (True, False):
        chosen = [n for n, tensor in enumerate(old) if tensor.is_floating_point() == is_float]
        pair = [old[n] for n in chosen], [new[n] for n in chosen]
        if chosen:
            torch._foreach_lerp_(*pair, rate) if is_float else torch._foreach_copy_(*pair)


class Gan(nn.Module):
    def __init__(
        self,
        spec: TrainSpec,
        images: Images,
        ranks: Ranks,
        *,
        bfloat16: bool = False,
        extra_terms: Sequence[LossTerm] = (),
    ) -> None:
        super().__init__()
        self.spec, self.ranks = spec, ranks
        self.extra_terms = tuple(f"{type(term).__name__} ({term.name})" for term in extra_terms)
        self.shape = _shape_of(images, spec.model.conditional)
        with seeded_initialisation(spec.seed, "weights"):
            terms = [*build_terms(spec, self.shape), *extra_terms]
            self.generator = build_generator(spec.model, self.shape)
            outputs = max(term.critic_outputs for term in terms)
            self.discriminator = build_discriminator(spec.model, self.shape, outputs)
        self.terms = nn.ModuleList(terms)
        self.anchors = None
        if spec.anchor_steps:
            self.anchors = Anchors(spec.anchor_steps, spec.model.latent, len(self.shape.classes))
            terms.append(self.anchors)
        self._terms = terms
        self.batches = Batches(images, spec, ranks)
        self.augment = Augment(spec, self.batches.total)
        self.average = (
            None if spec.ema is None else copy.deepcopy(self.generator).requires_grad_(False)
        )
        if spec.model.sync_batch_norm and ranks.count > 1:
            share_batch_norms(self.generator, ranks)
            share_batch_norms(self.discriminator, ranks)
        # A model's statistics are estimated afresh for its weights, so ranks keep none.
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d | nn.SyncBatchNorm) and module.training:
                module.track_running_stats = False
        self.to(ranks.device)
        frozen_maps = next((part for part in self.modules() if isinstance(part, FeatureMaps)), None)
        self._calibrate(images, frozen_maps)

        d_parameters = [
            *self.discriminator.named_parameters(),
            *self.terms.named_parameters("terms"),
        ]
        trainable = {name: weight for name, weight in d_parameters if weight.requires_grad}
        self.d_optimizer = Optimizer(trainable, spec.optimizer)
        self.g_optimizer = Optimizer(dict(self.generator.named_parameters()), spec.optimizer)
        # A user's term may sit out some steps, and its weights with it.
        skips = any(True for term in extra_terms for _ in term.parameters())
        self.objectives = {
            "d": replicated(Objective(self.d_optimizer, terms), ranks, may_skip_weights=skips),
            "g": replicated(Objective(self.g_optimizer, terms), ranks),
        }
        self.draws = Draws(spec.seed, ranks.device)
        noise = [layer for layer in self.generator.modules() if isinstance(layer, Noise)]
        networks = self.generator, self.discriminator, self.augment
        anchored = self.anchors.latents if self.anchors else None
        self.context = UpdateContext(
            spec, *networks, self.draws, ranks, bfloat16, noise, frozen_maps, anchored
        )

    @torch.no_grad()
    def _calibrate(self, images: Images, frozen_maps: FeatureMaps | None) -> None:
        """Fits the parts that rest on the reals' statistics."""
        total = images.info.images
        rows = np.random.default_rng(0).choice(total, min(total, FITTED_IMAGES), replace=False)

        def reals(count: int) -> Iterator[Tensor]:
            for start in range(0, min(count, len(rows)), _CALIBRATION_BATCH):
                pixels = torch.from_numpy(images.take(rows[start : start + _CALIBRATION_BATCH]))
                yield from_pixels(pixels.to(self.ranks.device))

        if frozen_maps:
            frozen_maps.calibrate(reals(_STANDARDISED_IMAGES))
        if self.anchors:
            seen = ([x, *(frozen_maps(x) if frozen_maps else ())] for x in reals(FITTED_IMAGES))
            parts = [torch.cat(part).cpu() for part in zip(*map(summary, seen), strict=True)]
            labels = images.labels if self.shape.classes else None
            classes = np.zeros_like(rows) if labels is None else labels[rows]
            self.anchors.fit(parts, torch.from_numpy(classes).long(), self.ranks)

    def step(self, step: int, updates: Callable[[], Losses] | None = None) -> Losses:
        """Takes the step after `step` finished ones. `updates` may replay a capture of them."""
        optimizer, share = self.spec.optimizer, rate_share(self.spec, step)
        self.d_optimizer.learning_rate.fill_(optimizer.d_lr * share)
        self.g_optimizer.learning_rate.fill_(optimizer.g_lr * share)
        for part in (self.augment, self.batches, self.draws, self.anchors):
            if part:
                part.move_to(step)
        losses = (updates or self.updates)()
        if self.average is not None and self.spec.ema is not None:
            # The average starts short, so that it soon forgets the initial weights.
            _move_towards(self.average, self.generator, max(1 - self.spec.ema, 9 / (10 + step)))
        return losses

    def updates(self) -> Losses:
        """D's updates, then G's. They read only fixed buffers, and never wait for the device."""
        *updates, of_g = (self._update(substep) for substep in range(self.spec.d_steps + 1))
        if self.spec.shared_fakes:
            of_g.run_generator(extra_latents(self._terms, of_g))
            # A term that wants other fakes for D than for G gets a pass of its own.
            if extra_latents(self._terms, updates[-1]).keys() <= of_g.extra_fakes.keys():
                updates[-1].share_fakes(of_g)
        while updates:
            update = updates.pop(0)
            d_losses = self._minimise("d", update, self.d_optimizer)
            self.augment.adapt(update.real_verdict(), self.ranks)
        self.d_optimizer.track_gradients(False)
        g_losses = self._minimise("g", of_g, self.g_optimizer)
        self.d_optimizer.track_gradients(True)
        return d_losses | g_losses

    def _update(self, substep: int) -> Update:
        """G's has the reals of D's last."""
        batch = min(substep, self.spec.d_steps - 1)
        labels = [self.batches.labels[batch]] if self.shape.classes else []
        return Update(self.context, substep, from_pixels(self.batches.pixels[batch]), *labels)

    def _minimise(self, player: str, update: Update, optimizer: Optimizer) -> Losses:
        losses: Losses = self.objectives[player](update)
        losses[f"{player}_loss"].backward()
        optimizer.step()
        return {name: loss.detach() for name, loss in losses.items()}

    @property
    def sampled(self) -> nn.Module:
        """The generator whose weights make the samples."""
        return self.generator if self.average is None else self.average

    @property
    def frozen_weights(self) -> dict[str, str]:
        return {part.name: part.sha256 for part in self.modules() if isinstance(part, Frozen)}
