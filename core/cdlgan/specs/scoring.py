"""What to score, with which network, on how many samples."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    SerializeAsAny,
    ValidationInfo,
    field_validator,
    model_validator,
)

from cdlgan.specs.base import Integer, Number, Spec, plain_spelling, refuse
from cdlgan.specs.extractors import EXTRACTORS
from cdlgan.specs.names import DatasetReference
from cdlgan.specs.registry import Options

MIN_SCORE_SAMPLES = 32
MAX_SCORE_SAMPLES = 200_000


def _metric_spelling(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    name = plain_spelling(value).replace("-", "_")
    both = "precision_recall"
    return {"fd": "fid", "is": "inception_score", "precision": both, "recall": both}.get(name, name)


Metric = Annotated[
    Literal[
        "fid",
        "kid",
        "inception_score",
        "precision_recall",
        "coverage",
        "modes",
        "wasserstein_1",
        "copies",
    ],
    BeforeValidator(_metric_spelling),
]
SampleCount = Annotated[Integer, Field(ge=MIN_SCORE_SAMPLES, le=MAX_SCORE_SAMPLES)]


def _describe_extractors(schema: dict[str, Any]) -> None:
    EXTRACTORS.describe(schema)
    schema["examples"] = [name for name in schema.pop("enum") if not EXTRACTORS[name].argument]


class Scoring(Spec):
    extractor: str = Field(default="inception", json_schema_extra=_describe_extractors)
    """`dinov2`, `inception`, `classifier`, `timm:<model>`, `identity` (numbers) or a plug-in."""
    options: SerializeAsAny[Options] = Field(default_factory=dict, validate_default=True)
    """The extractor's own fields."""
    metrics: tuple[Metric, ...] = Field(default=("fid",), min_length=1, max_length=10)
    """The first one picks the best checkpoint. `fid` is `fd_<extractor>` off Inception."""
    samples: SampleCount = 10_000
    """How many samples are scored."""
    reference: DatasetReference | None = None
    """The dataset to compare with. By default, the one trained on."""
    reference_samples: SampleCount | None = None
    """At most this many reference images, as a seeded subset. By default, `samples`."""

    @property
    def extractor_kind(self) -> str:
        """Its name in the registry."""
        return self.extractor.partition(":")[0]

    @property
    def feature_metrics(self) -> tuple[str, ...]:
        """Those that need the extractor."""
        return tuple(name for name in dict.fromkeys(self.metrics) if name != "copies")

    @field_validator("options", mode="before")
    @classmethod
    def _options_of_extractor(cls, given: Any, info: ValidationInfo) -> Options:
        return EXTRACTORS.options(info.data.get("extractor", "").partition(":")[0], given)

    @model_validator(mode="after")
    def _metrics_fit_extractor(self) -> Self:
        entry = EXTRACTORS.get(self.extractor_kind)
        if entry and entry.takes_numbers and "copies" in self.metrics:
            refuse("metrics", "Only pictures are checked for copies. Leave that metric out.")
        for metric in self.feature_metrics:
            if entry and metric not in entry.metrics:
                able = " or ".join(
                    name for name in EXTRACTORS if metric in EXTRACTORS[name].metrics
                )
                refuse("metrics", f"{self.extractor} gives no {metric}. Set extractor to {able}.")
        return self


class Evaluation(Scoring):
    every: Integer | None = Field(default=None, ge=1, le=10**9)
    """Score every this many steps. A run is always scored at its end."""
    time_share: Number = Field(default=0, ge=0, le=0.5)
    """Without `every`: score as often as fits in this share of the run's time, up to 20 times."""
    required: bool = False
    """Fail if the extractor cannot load. True by default when the spec names an extractor."""
