"""The specs of jobs that use a trained model."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from cdlgan.specs.base import Integer, Seed, Spec, Spelled, plain_spelling, refuse
from cdlgan.specs.names import DatasetReference
from cdlgan.specs.scoring import Scoring, scoring_defaults
from cdlgan.specs.train import MAX_STEPS, JobId, Priority, Resources

MAX_SAMPLES = 1_000_000
MAX_GRID_SAMPLES = 1024


def _checkpoint_choice(value: Any) -> Any:
    value = plain_spelling(value)
    if value not in ("latest", "best") and not re.fullmatch(r"[0-9]{1,9}", str(value)):
        raise ValueError("Give latest, best, or the step of a checkpoint.")
    return value


CheckpointChoice = Annotated[
    Literal["latest", "best"] | Annotated[int, Field(ge=0, le=MAX_STEPS)],
    BeforeValidator(_checkpoint_choice),
]


class SampleSpec(Spec):
    kind: Annotated[Literal["sample"], Spelled] = "sample"
    job: JobId
    """The training job to sample from."""
    checkpoint: CheckpointChoice = "latest"
    """`latest`, `best`, or a step."""
    count: Integer = Field(default=64, ge=1, le=MAX_SAMPLES)
    """How many samples. A seed's first samples are the same whatever the count."""
    seed: Seed = 0
    """Decides the latents."""
    classes: tuple[str, ...] = Field(default=(), max_length=1000)
    """For a conditional model: class names, taken in turn. By default, as in the data."""
    format: Annotated[Literal["npz", "zip", "grid"], Spelled] = "grid"
    """`npz`: one uint8 array, N × H × W × C. `zip`: a PNG each. `grid`: one PNG of all."""
    resources: Resources = Resources()
    priority: Priority = 0
    """Higher runs first."""

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if self.format == "grid" and self.count > MAX_GRID_SAMPLES:
            refuse("count", f"A grid holds up to {MAX_GRID_SAMPLES}. Set format to npz or zip.")
        if self.resources.ranks > 1:
            refuse("resources", "Sampling runs in one process. Set nodes and processes to 1.")
        return self


class EvaluateSpec(Scoring):
    kind: Annotated[Literal["evaluate"], Spelled] = "evaluate"
    job: JobId | None = None
    """The training job to score."""
    checkpoint: CheckpointChoice = "latest"
    """`latest`, `best`, or a step."""
    dataset: DatasetReference | None = None
    """A dataset to score instead of a job, such as another tool's samples."""
    seed: Seed = 0
    """Decides the latents, or the subset of `dataset`."""
    resources: Resources = Resources()
    priority: Priority = 0
    """Higher runs first."""

    @model_validator(mode="before")
    @classmethod
    def _resolve(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        return {**scoring_defaults(given, given.get("reference"), every_metric=True), **given}

    @model_validator(mode="after")
    def _one_subject(self) -> Self:
        if (self.job is None) == (self.dataset is None):
            refuse("job", "Give either a job or a dataset to score.")
        if self.reference is None and self.dataset is not None:
            refuse("reference", "Name the dataset to compare with.")
        return self
