"""What to score, with which network, on how many samples."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from cdlgan.specs.base import Integer, Spec, plain_spelling, refuse
from cdlgan.specs.names import GAUSSIAN, DatasetReference, is_stacked

MIN_SCORE_SAMPLES = 32
MAX_SCORE_SAMPLES = 200_000
STACKED_SAMPLES = 25_600


def _metric_spelling(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    name = plain_spelling(value).replace("-", "_")
    both = "precision_recall"
    return {"fd": "fid", "is": "inception_score", "precision": both, "recall": both}.get(name, name)


Metric = Annotated[
    Literal["fid", "kid", "inception_score", "precision_recall", "modes", "wasserstein_1"],
    BeforeValidator(_metric_spelling),
]
SampleCount = Annotated[Integer, Field(ge=MIN_SCORE_SAMPLES, le=MAX_SCORE_SAMPLES)]


class Scoring(Spec):
    extractor: str = "inception"
    """`inception`, `classifier`, `timm:<model>`, or `identity` for one-dimensional data."""
    metrics: tuple[Metric, ...] = Field(default=("fid",), min_length=1, max_length=10)
    """The first one picks the best checkpoint. `fid` is `fd_<extractor>` off Inception."""
    samples: SampleCount = 10_000
    """How many samples are scored."""
    reference: DatasetReference | None = None
    """The dataset to compare with. By default, the one trained on."""
    reference_samples: SampleCount | None = None
    """At most this many reference images, as a seeded subset. By default, `samples`."""

    @field_validator("extractor")
    @classmethod
    def _known_extractor(cls, name: str) -> str:
        name = name.strip().lower()
        # No slash or second colon: timm would read those as a path or a hub address.
        if not re.fullmatch(r"inception|classifier|identity|timm:[a-z0-9_][a-z0-9_.]{0,99}", name):
            raise ValueError(
                "Choose inception, classifier, identity, or timm:<model> with a name from "
                "timm's own list, such as timm:resnet18.a1_in1k."
            )
        return name

    @model_validator(mode="after")
    def _metrics_fit_extractor(self) -> Self:
        if "inception_score" in self.metrics and self.extractor != "inception":
            refuse("metrics", "inception_score is defined only for the inception extractor.")
        if "modes" in self.metrics and self.extractor != "classifier":
            refuse("metrics", "modes are counted by a classifier. Set extractor to classifier.")
        if any(
            (name == "wasserstein_1") != (self.extractor == "identity") for name in self.metrics
        ):
            refuse("metrics", "wasserstein_1 and the identity extractor go only with each other.")
        return self


def scoring_defaults(
    given: Mapping[str, Any], dataset: object, *, every_metric: bool
) -> dict[str, Any]:
    """The extractor and metrics that suit `dataset`, given what the user chose."""
    extractor = plain_spelling(given.get("extractor"))
    if extractor == "identity" or (extractor is None and plain_spelling(dataset) == GAUSSIAN):
        return {"extractor": "identity", "metrics": ["wasserstein_1"]}
    if is_stacked(dataset) and extractor in (None, "classifier"):
        return {"extractor": "classifier", "metrics": ["modes"], "samples": STACKED_SAMPLES}
    if not every_metric:
        return {}
    only_inception = ["inception_score"] if extractor in (None, "inception") else []
    return {"metrics": ["fid", "kid", *only_inception, "precision_recall"]}


class Evaluation(Scoring):
    every: Integer | None = Field(default=2500, ge=1, le=10**9)
    """Score every this many steps, and always at the end."""
    required: bool = False
    """Fail if the extractor cannot load. True by default when the spec names an extractor."""
