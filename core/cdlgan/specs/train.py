"""The spec of a training run, with every value filled in. `resolve` makes one from a request.

Stored specs are read with these same models. So a new field's own default must be what happened
before there was such a field, and what a request gets instead belongs to `resolve`.
"""

import re
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    SerializeAsAny,
    ValidationInfo,
    field_validator,
    model_validator,
)

from cdlgan.specs.backbones import BACKBONES
from cdlgan.specs.base import Integer, Number, Seed, Spec, Spelled, Weight, plain_spelling, refuse
from cdlgan.specs.methods import METHODS
from cdlgan.specs.names import DatasetReference
from cdlgan.specs.recipes import RECIPES
from cdlgan.specs.registry import Options
from cdlgan.specs.scoring import Evaluation

MAX_STEPS = 100_000_000
MAX_DECAY_PLAN = 200
MAX_SECONDS = 365 * 86_400

# A training job's id, or the name of a kept model.
JobId = Annotated[
    str, Field(pattern=r"^([A-Za-z0-9_-]{1,64}|model:[A-Za-z0-9][A-Za-z0-9._-]{0,63})$")
]
Priority = Annotated[Integer, Field(ge=-100, le=100)]
Beta = Annotated[Number, Field(ge=0, lt=1)]
Interval = Annotated[Integer, Field(ge=1, le=10**9)]
Loss = Annotated[
    Literal["hinge", "non-saturating", "minimax", "wasserstein", "relativistic"], Spelled
]
Augmentation = Annotated[
    Literal["colour", "translation", "cutout"],
    BeforeValidator(lambda name: "colour" if name == "color" else name),
    Spelled,
]
Steps = Annotated[Integer, Field(ge=1, le=MAX_STEPS)]


def _checkpoint_choice(value: Any) -> Any:
    value = plain_spelling(value)
    if value not in ("auto", "latest", "best") and not re.fullmatch(r"[0-9]{1,9}", str(value)):
        raise ValueError("Give auto, latest, best, or the step of a checkpoint.")
    return value


CheckpointChoice = Annotated[
    Literal["auto", "latest", "best"] | Annotated[int, Field(ge=0, le=MAX_STEPS)],
    BeforeValidator(_checkpoint_choice),
]


class Resources(Spec):
    nodes: Integer = Field(default=1, ge=1, le=64)
    """How many workers train together."""
    processes: Integer = Field(default=1, ge=1, le=64)
    """Ranks on each node. On CUDA, each takes one GPU."""
    device: Annotated[Literal["auto", "cpu", "cuda", "mps"], Spelled] = "auto"
    """`auto` takes CUDA, then Apple's MPS, then the CPU."""

    @property
    def ranks(self) -> int:
        return self.nodes * self.processes

    @model_validator(mode="after")
    def _one_rank_on_mps(self) -> Self:
        if self.device == "mps" and self.ranks > 1:
            refuse("device", "MPS runs one rank. Set nodes and processes to 1, or use cpu.")
        return self


class ModelSpec(Spec):
    backbone: str = Field(json_schema_extra=BACKBONES.describe)
    """The pair of networks."""
    discriminator: str | None = None
    """Another backbone, whose D takes the place of this one's."""
    options: SerializeAsAny[Options] = Field(default_factory=dict, validate_default=True)
    """G's own fields, which depend on its backbone."""
    d_options: SerializeAsAny[Options] = Field(default_factory=dict, validate_default=True)
    """D's own fields."""
    width: Integer | None = Field(default=64, ge=1, le=512)
    """Channels of the layers nearest the image. For `sngan`, null gives the standard sizes."""
    latent: Integer = Field(default=128, ge=1, le=1024)
    """The length of z."""
    spectral_norm: bool = True
    """Spectral normalisation throughout D."""
    d_batch_norm: bool = False
    """BatchNorm in D. Only `unrolled` has it."""
    d_scale: Number = Field(default=1, gt=0, le=4)
    """Multiplies D's channel counts: K in the Stacked MNIST experiments."""
    d_leak: Number = Field(default=0.2, ge=0, lt=1)
    """The slope of D's ReLUs below zero."""
    d_gain: Number = Field(default=1, gt=0, le=1000)
    """Multiplies D's verdict under spectral norm, which otherwise caps its slope at about 1."""
    overshoot: Number = Field(default=0, ge=0, le=1)
    """G ends in (1 + overshoot)·tanh, clipped, so that it can reach pure black and white."""
    conditional: bool = False
    """Learn each of the dataset's classes, so that they can be sampled by name."""
    sync_batch_norm: bool = False
    """Take BatchNorm statistics over all ranks."""

    @property
    def d_backbone(self) -> str:
        return self.discriminator or self.backbone

    @property
    def makes_numbers(self) -> bool:
        return self.backbone in BACKBONES and BACKBONES[self.backbone].makes_numbers

    @field_validator("options", "d_options", mode="before")
    @classmethod
    def _options_of_backbone(cls, given: Any, info: ValidationInfo) -> Options:
        other = info.data.get("discriminator") if info.field_name == "d_options" else None
        return BACKBONES.options(other or info.data.get("backbone"), given, str(info.field_name))

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if of_d := BACKBONES.get(self.d_backbone):
            if self.d_batch_norm and not of_d.defaults.get("d_batch_norm"):
                refuse(
                    "d_batch_norm", f"The D of {self.d_backbone} has no BatchNorm. Use unrolled."
                )
            if of_d.makes_numbers != self.makes_numbers:
                refuse("discriminator", "One network is for numbers, and the other for pictures.")
        if self.makes_numbers and self.latent != 1:
            refuse("latent", f"{self.backbone} turns one number into another. Set it to 1.")
        return self


class OptimizerSpec(Spec):
    name: Annotated[Literal["muon", "adam", "rmsprop"], Spelled] = "adam"
    """The optimiser of both networks. `muon` leaves biases and gains to Adam."""
    g_lr: Number = Field(gt=0, le=1e38)
    """G's learning rate."""
    d_lr: Number = Field(gt=0, le=1e38)
    """D's learning rate."""
    betas: tuple[Beta, Beta]
    """Adam's betas."""
    momentum: Beta = 0.5
    """Muon's momentum."""
    weight_decay: Number = Field(default=0, ge=0, le=10)
    """Before each of Muon's steps, a matrix loses this times the rate, as a share of itself."""
    smoothing: Number = Field(default=0, ge=0, le=0.25)
    """The share of Muon's step that each tap of an inner convolution passes to each neighbour."""
    decay: Annotated[Literal["none", "linear"], Spelled] = "none"
    """`linear` takes both learning rates to zero over the run."""
    decay_plan: tuple[tuple[Steps, Steps], ...] = Field(default=(), max_length=MAX_DECAY_PLAN)
    """Written by a run with `max_seconds`: at each step listed, the last step it then expected."""


class TrainSpec(Spec):
    """A field in the request wins, then the method's default, the backbone's, and the recipe's."""

    kind: Annotated[Literal["train"], Spelled] = "train"
    """Trains a GAN."""
    dataset: DatasetReference
    """A dataset's name, or `stacked:<name>` for three of its digits as an image's channels."""
    recipe: str = Field(json_schema_extra={"enum": list(RECIPES)})
    """Supplies every value that the spec leaves out."""
    method: str = Field(json_schema_extra=METHODS.describe)
    """Which loss terms train the networks."""
    options: SerializeAsAny[Options]
    """The method's weights and scales."""
    loss: Loss | None
    """The base adversarial loss. Null for a method that brings its own."""
    r1: Weight = 0
    """γ of the R1 penalty, on D's slope at the reals."""
    r2: Weight = 0
    """γ of the R2 penalty, on D's slope at the fakes."""
    augment: tuple[Augmentation, ...] = Field(default=(), max_length=3)
    """Differentiable changes to all that D sees. A request may say `auto`, to go by the data."""
    augment_ramp: Number = Field(default=0, ge=0, le=10**6)
    """The share of images changed rises from none to all over so many passes through the data."""
    augment_target: Number | None = Field(default=None, gt=0, lt=1)
    """Within the ramp, that share adapts so as to hold the mean sign of D on the reals at this."""
    anchor_steps: Integer = Field(default=0, ge=0, le=10**9)
    """For so many first steps, and fading over half of them, each fake has a real to aim at."""
    mirror: bool = False
    """Train on each picture's mirror image too. Samples then show text backwards."""
    fine_tune: JobId | None = None
    """A job whose layers give the first weights, where they fit."""
    fine_tune_checkpoint: CheckpointChoice = "latest"
    """Which of that job's weights: `latest`, `best`, `auto`, or a step."""
    model: ModelSpec
    """The two networks."""
    optimizer: OptimizerSpec
    """How their weights move."""
    steps: Steps | None
    """Generator updates. With `max_seconds` alone it is null, until the run has ended."""
    max_seconds: Number | None = Field(default=None, ge=1, le=MAX_SECONDS)
    """End, scored and saved, within this much running time. Null again once `steps` is known."""
    spent_seconds: Number = Field(default=0, ge=0, le=MAX_SECONDS)
    """How much of `max_seconds` went by before the job was sent, as on an upload."""
    batch_size: Integer = Field(ge=2, le=4096)
    """Images in a batch, over all ranks."""
    d_steps: Integer = Field(ge=1, le=100)
    """Discriminator updates for each generator update."""
    shared_fakes: bool = False
    """D's last update and G's use one batch of fakes, which saves a pass through G."""
    ema: Beta | None
    """Samples come from an average of G with this decay. Null samples from G itself."""
    seed: Seed = 0
    """Decides the initial weights and every random draw."""
    precision: Annotated[Literal["auto", "float32", "bfloat16"], Spelled] = "auto"
    """`auto` is bfloat16 on GPUs that have it and, in the default recipe, on x86 CPUs that do."""
    checkpoint_every: Interval = 1000
    """Steps between checkpoints."""
    checkpoint_seconds: Number = Field(default=300, gt=0, le=10**7)
    """A checkpoint is also taken when the last is this old."""
    keep_checkpoints: Integer = Field(default=3, ge=2, le=1000)
    """How many of the newest checkpoints are kept, beside the best."""
    grid_every: Interval = 250
    """Steps between sample grids."""
    metrics_every: Interval = 10
    """Steps between records of the losses."""
    evaluation: Evaluation | None
    """Null turns scoring off."""
    resources: Resources = Resources()
    """Where it runs."""
    priority: Priority = 0
    """Higher runs first."""

    @field_validator("options", mode="before")
    @classmethod
    def _options_of_method(cls, given: Any, info: ValidationInfo) -> Options:
        return METHODS.options(info.data.get("method"), given)

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        model, ranks = self.model, self.resources.ranks
        if self.steps is None and self.max_seconds is None:
            refuse("steps", "Give steps, or max_seconds, or leave both out.")
        if plan := self.optimizer.decay_plan:
            # While time is running, `steps` is only the most that the run may take.
            last = plan[-1][1] if self.max_seconds or not self.steps else self.steps
            starts = [*(start for start, _ in plan), last]
            if not all(a < b <= end for (a, end), b in zip(plan, starts[1:], strict=True)) or any(
                start == end for (_, end), (start, _) in pairwise(plan)
            ):
                refuse("optimizer.decay_plan", "It is the plan of a run of other steps. Remove it.")
        if self.batch_size % ranks or self.batch_size < 2 * ranks:
            nearest = max(2, round(self.batch_size / ranks)) * ranks
            refuse(
                "batch_size",
                f"Each of {ranks} ranks needs an equal share of at least 2. Try {nearest}.",
            )
        if not (method := METHODS.get(self.method)):
            return self
        own_loss = method.defaults.get("loss", "") is None
        if own_loss and self.loss is not None:
            refuse("loss", f"{self.method} brings its own loss. Leave this field out.")
        if not own_loss and self.loss is None:
            refuse("loss", "Choose hinge, non-saturating, minimax, wasserstein or relativistic.")
        penalised = method.penalises_gradients or self.r1 or self.r2
        if self.loss == "wasserstein" and not (model.spectral_norm or penalised):
            refuse(
                "loss",
                "The Wasserstein loss is unbounded unless D is constrained. "
                "Turn on model.spectral_norm, or use wgan-gp.",
            )
        if penalised and model.d_batch_norm:
            refuse(
                "model.d_batch_norm",
                "A gradient penalty is for each sample, and BatchNorm mixes samples. Turn it off.",
            )
        if method.needs_images and model.makes_numbers:
            refuse(
                "method",
                f"{self.method} transforms pictures, and mlp makes numbers. Choose another method.",
            )
        if self.augment and model.makes_numbers:
            refuse("augment", "It changes pictures, and mlp makes numbers. Leave it out.")
        if self.anchor_steps and model.makes_numbers:
            refuse("anchor_steps", "It compares pictures, and mlp makes numbers. Leave it out.")
        return self
