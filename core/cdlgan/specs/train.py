"""The spec of a training run."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    SerializeAsAny,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)

from cdlgan.specs.base import (
    Integer,
    Number,
    Seed,
    Spec,
    Spelled,
    choose,
    merge,
    plain_spelling,
    refuse,
)
from cdlgan.specs.methods import METHODS, MethodOptions, Weight
from cdlgan.specs.names import GAUSSIAN, DatasetReference
from cdlgan.specs.recipes import BACKBONES, RECIPES, recipe_for
from cdlgan.specs.scoring import Evaluation, scoring_defaults

MAX_STEPS = 100_000_000
# The validation context of a spec that was resolved earlier. Recipes change between releases, so a
# field that it lacks takes the field's own default, which must be what happened before that field.
STORED = {"stored": True}

JobId = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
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
Augmentations = Annotated[tuple[Augmentation, ...], Field(max_length=3)]
_AUGMENTATIONS: TypeAdapter[Augmentations] = TypeAdapter(Augmentations)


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
    backbone: str = Field(json_schema_extra={"enum": list(BACKBONES)})
    """The pair of networks."""
    width: Integer | None = Field(ge=1, le=512)
    """Channels of the layers nearest the image. For `sngan`, null gives the standard sizes."""
    latent: Integer = Field(ge=1, le=1024)
    """The length of z."""
    spectral_norm: bool
    """Spectral normalisation throughout D."""
    d_batch_norm: bool = False
    """BatchNorm in D. Only `unrolled` has it."""
    d_scale: Number = Field(default=1, gt=0, le=4)
    """Multiplies D's channel counts: K in the Stacked MNIST experiments."""
    d_leak: Number = Field(ge=0, lt=1)
    """The slope of D's ReLUs below zero."""
    d_gain: Number = Field(default=1, gt=0, le=1000)
    """Multiplies D's verdict under spectral norm, which otherwise caps its slope at about 1."""
    overshoot: Number = Field(default=0, ge=0, le=1)
    """G ends in (1 + overshoot)·tanh, clipped, so that it can reach pure black and white."""
    conditional: bool = False
    """Learn each of the dataset's classes, so that they can be sampled by name."""
    sync_batch_norm: bool = False
    """Take BatchNorm statistics over all ranks. CUDA only."""

    @model_validator(mode="before")
    @classmethod
    def _backbone_defaults(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        backbone = choose("backbone", given.get("backbone"), BACKBONES)
        stated = {key: value for key, value in given.items() if (key, value) != ("width", None)}
        return {**BACKBONES[backbone], **stated, "backbone": backbone}

    @model_validator(mode="after")
    def _batch_norm_exists(self) -> Self:
        if self.d_batch_norm and not BACKBONES[self.backbone].get("d_batch_norm"):
            refuse("d_batch_norm", f"The D of {self.backbone} has no BatchNorm. Use unrolled.")
        if self.backbone == "mlp" and self.latent != 1:
            refuse("latent", "mlp turns one number into another. Set it to 1.")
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
    smoothing: Number = Field(default=0, ge=0, le=0.25)
    """The share of Muon's step that each tap of an inner convolution passes to each neighbour."""
    decay: Annotated[Literal["none", "linear"], Spelled] = "none"
    """`linear` takes both learning rates to zero over the run."""


class TrainSpec(Spec):
    """An explicit field wins, then what the method needs, then the recipe."""

    kind: Annotated[Literal["train"], Spelled] = "train"
    """Trains a GAN."""
    dataset: DatasetReference
    """A dataset's name, or `stacked:<name>` for three of its digits as an image's channels."""
    recipe: str = Field(json_schema_extra={"enum": list(RECIPES)})
    """Supplies every value that the spec leaves out."""
    method: str = Field(json_schema_extra={"enum": list(METHODS)})
    """Which loss terms train the networks."""
    options: SerializeAsAny[MethodOptions]
    """The method's weights and scales."""
    loss: Loss | None
    """The base adversarial loss. Null for a method that brings its own."""
    r1: Weight = 0
    """γ of the R1 penalty, on D's slope at the reals."""
    r2: Weight = 0
    """γ of the R2 penalty, on D's slope at the fakes."""
    augment: Augmentations | Literal["auto"] = ()
    """Differentiable changes to all that D sees. `auto` chooses by the number of images."""
    augment_ramp: Number = Field(default=0, ge=0, le=10**6)
    """The share of images changed rises from none to all over so many passes through the data."""
    fine_tune: JobId | None = None
    """A job with the same `model`, whose newest checkpoint gives the first weights."""
    model: ModelSpec
    """The two networks."""
    optimizer: OptimizerSpec
    """How their weights move."""
    steps: Integer = Field(ge=1, le=MAX_STEPS)
    """Generator updates."""
    batch_size: Integer = Field(ge=2, le=4096)
    """Images in a batch, over all ranks."""
    d_steps: Integer = Field(ge=1, le=100)
    """Discriminator updates for each generator update."""
    ema: Beta | None
    """Samples come from an average of G with this decay. Null samples from G itself."""
    seed: Seed = 0
    """Decides the initial weights and every random draw."""
    precision: Annotated[Literal["auto", "float32", "bfloat16"], Spelled] = "auto"
    """`auto` is bfloat16 on CUDA cards that have it, otherwise float32."""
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

    @model_validator(mode="before")
    @classmethod
    def _resolve(cls, given: Any, info: ValidationInfo) -> Any:
        if info.context == STORED or not isinstance(given, Mapping):
            return given
        usual = "toy" if plain_spelling(given.get("dataset")) == GAUSSIAN else "default"
        recipe_name = choose("recipe", given.get("recipe", usual), RECIPES)
        method_name = choose("method", given.get("method", RECIPES[recipe_name]["method"]), METHODS)
        method = METHODS[method_name]
        recipe = recipe_for(recipe_name, merge(method.needs, given))
        options = {
            name: value
            for name, value in recipe.get("options", {}).items()
            if name in method.options.model_fields
        }
        evaluation = given.get("evaluation", {})
        if isinstance(evaluation, Mapping):
            reference = evaluation.get("reference") or given.get("dataset")
            defaults = scoring_defaults(evaluation, reference, every_metric=False)
            evaluation = {**defaults, "required": "extractor" in evaluation, **evaluation}
        return merge(
            {**recipe, "options": options},
            method.needs,
            given,
            {"recipe": recipe_name, "method": method_name, "evaluation": evaluation},
        )

    @field_validator("augment", mode="before")
    @classmethod
    def _auto_or_list(cls, given: Any) -> Any:
        """One clear error, where a union would give one for each of its members."""
        if plain_spelling(given) == "auto":
            return "auto"
        if not isinstance(given, list | tuple):
            raise ValueError("Give auto, or a list such as [colour, translation]. [] is none.")
        return _AUGMENTATIONS.validate_python(given)

    @field_validator("options", mode="before")
    @classmethod
    def _options_of_method(cls, given: Any, info: ValidationInfo) -> MethodOptions:
        return METHODS[info.data["method"]].options.model_validate(given)

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        method, model, ranks = METHODS[self.method], self.model, self.resources.ranks
        if self.batch_size % ranks or self.batch_size < 2 * ranks:
            nearest = max(2, round(self.batch_size / ranks)) * ranks
            refuse(
                "batch_size",
                f"Each of {ranks} ranks needs an equal share of at least 2. Try {nearest}.",
            )
        own_loss = method.needs.get("loss", "") is None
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
        if method.needs_images and model.backbone == "mlp":
            refuse(
                "method",
                f"{self.method} transforms pictures, and mlp makes numbers. Choose another method.",
            )
        if self.augment not in ((), "auto") and model.backbone == "mlp":
            refuse("augment", "It changes pictures, and mlp makes numbers. Leave it out.")
        if model.sync_batch_norm and self.resources.device != "cuda":
            refuse("model.sync_batch_norm", "It runs only on CUDA. Set resources.device to cuda.")
        return self
