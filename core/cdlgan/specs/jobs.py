"""The specs of jobs that use a trained model."""

from collections.abc import Mapping, Sized
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from cdlgan.specs.base import Integer, Number, Seed, Spec, Spelled, plain_spelling, refuse
from cdlgan.specs.names import DatasetName, DatasetReference
from cdlgan.specs.scoring import Scoring
from cdlgan.specs.train import CheckpointChoice, JobId, Priority, Resources

MAX_SAMPLES = 1_000_000
MAX_GRID_SAMPLES = 1024
MAX_FRAMES = 2000
ANIMATIONS = ("gif", "webp")

Latent = Annotated[
    tuple[Annotated[Number, Field(ge=-1000, le=1000)], ...], Field(min_length=1, max_length=1024)
]


class Sampling(Spec):
    """Which samples to draw from a model."""

    count: Integer = Field(default=64, ge=1, le=MAX_SAMPLES)
    """How many samples, or 8 for an animation. A seed's first are the same whatever the count."""
    seed: Seed = 0
    """Decides the latents."""
    seeds: tuple[Seed, ...] = Field(default=(), max_length=MAX_GRID_SAMPLES)
    """In place of `seed` and `count`: one sample for each, which is that seed's first."""
    latents: tuple[Latent, ...] = Field(default=(), max_length=MAX_GRID_SAMPLES)
    """In place of `seeds` and `count`: one sample for each, such as a projection found."""
    per_class: Integer | None = Field(default=None, ge=1, le=MAX_SAMPLES)
    """In place of `count`: so many of each class, or of each of `classes`, with their labels."""
    drop_copies: bool = False
    """Replace each sample that repeats a training picture by that of a further seed."""
    classes: tuple[str, ...] = Field(default=(), max_length=1000)
    """For a conditional model: class names, taken in turn. By default, as in the data."""
    truncation: Number = Field(default=1, ge=0, le=2)
    """Scales the latents. Below 1, samples are more typical and less varied."""
    format: Annotated[Literal["npz", "zip", "grid", "gif", "webp"], Spelled] = "grid"
    """`npz`: one uint8 array. `zip`: a PNG each. `grid`: one PNG. `gif`, `webp`: an animation."""
    frames: Integer = Field(default=25, ge=1, le=MAX_FRAMES // 2)
    """For `gif` and `webp`: frames from one sample to the next, at 25 a second."""

    @property
    def is_animation(self) -> bool:
        return self.format in ANIMATIONS

    @property
    def seeds_each(self) -> bool:
        """Whether each sample gets a seed of its own, which a manifest records."""
        return bool(self.per_class or self.drop_copies)

    @property
    def pictures(self) -> int:
        """How many the generator has to make."""
        return self.count * self.frames if self.is_animation else self.count

    @model_validator(mode="before")
    @classmethod
    def _usual_count(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        for listed in map(given.get, ("seeds", "latents")):
            if isinstance(listed, Sized) and len(listed):
                return {"count": len(listed), **given}
        if given.get("per_class") is not None:
            # It stands for the count until `counted` is told the model's classes.
            return {"count": given["per_class"], **given}
        return {"count": 8, **given} if plain_spelling(given.get("format")) in ANIMATIONS else given

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        if self.seeds and self.seed:
            refuse("seed", "Give seed or seeds, not both.")
        if self.seeds and self.count != len(self.seeds):
            refuse("count", "Each of seeds gives one sample. Leave count out.")
        if self.latents and (self.seeds or self.count != len(self.latents)):
            refuse("latents", "Each gives one sample. Leave seeds and count out.")
        if self.seeds_each and (self.seeds or self.latents or self.is_animation):
            refuse(
                "per_class" if self.per_class else "drop_copies",
                "It chooses its own seeds, so it goes with no seeds, latents or animation.",
            )
        if self.format == "grid" and self.count > MAX_GRID_SAMPLES:
            refuse("count", f"A grid holds up to {MAX_GRID_SAMPLES}. Set format to npz or zip.")
        if self.is_animation and self.count < 2:
            refuse("seeds" if self.seeds else "count", "An animation needs at least 2 samples.")
        if self.is_animation and self.pictures > MAX_FRAMES:
            refuse(
                "frames",
                f"An animation holds up to {MAX_FRAMES:,} frames, and this has {self.pictures:,}. "
                "Lower frames, or ask for fewer samples.",
            )
        return self


class _UsesModel(Spec):
    job: JobId
    """The training job whose generator to use, or `model:NAME`."""
    checkpoint: CheckpointChoice = "auto"
    """`latest`, `best`, or a step. `auto` is the latest, unless one scored clearly better."""
    resources: Resources = Resources()
    """Where it runs."""
    priority: Priority = 0
    """Higher runs first."""

    @model_validator(mode="after")
    def _one_rank(self) -> Self:
        if self.resources.ranks > 1:
            refuse("resources", "This job runs in one process. Set nodes and processes to 1.")
        return self


class SampleSpec(Sampling, _UsesModel):
    """Pictures, or an animation, from a trained generator."""

    kind: Annotated[Literal["sample"], Spelled] = "sample"
    """Always `sample`."""
    reference: DatasetReference | None = None
    """For `drop_copies`: the dataset to compare with. By default, the one trained on."""

    @model_validator(mode="after")
    def _reference_is_used(self) -> Self:
        if self.reference and not self.drop_copies:
            refuse("reference", "It serves only to find copies. Set drop_copies, or leave it out.")
        return self


class ProjectSpec(_UsesModel):
    """The latent whose sample lies nearest to a picture."""

    kind: Annotated[Literal["project"], Spelled] = "project"
    """Always `project`."""
    dataset: DatasetName
    """A dataset of that one picture."""
    class_name: str | None = Field(default=None, max_length=2000)
    """For a conditional model. By default, the class is found too."""
    seed: Seed = 0
    """Decides where the search starts."""


class Exporting(Spec):
    """How a model is written for use elsewhere."""

    format: Annotated[Literal["safetensors", "onnx"], Spelled] = "safetensors"
    """Gives `generator.safetensors` or `generator.onnx`, with `config.json` and a model card."""


class ExportSpec(Exporting, _UsesModel):
    """A trained generator as files that work without the service."""

    kind: Annotated[Literal["export"], Spelled] = "export"
    """Always `export`."""
    resources: Resources = Resources(device="cpu")
    """Where it runs. It computes next to nothing, so by default it waits for no GPU."""


class EvaluateSpec(Scoring):
    kind: Annotated[Literal["evaluate"], Spelled] = "evaluate"
    """Always `evaluate`."""
    job: JobId | None = None
    """The training job to score, or `model:NAME`."""
    checkpoint: CheckpointChoice = "auto"
    """`latest`, `best`, or a step. `auto` is the latest, unless one scored clearly better."""
    dataset: DatasetReference | None = None
    """A dataset to score instead of a job, such as another tool's samples."""
    seed: Seed = 0
    """Decides the latents, or the subset of `dataset`."""
    resources: Resources = Resources()
    """Where it runs."""
    priority: Priority = 0
    """Higher runs first."""

    @model_validator(mode="after")
    def _one_subject(self) -> Self:
        if (self.job is None) == (self.dataset is None):
            refuse("job", "Give either a job or a dataset to score.")
        if self.reference is None and self.dataset is not None:
            refuse("reference", "Name the dataset to compare with.")
        return self
