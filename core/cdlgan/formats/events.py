"""What a running job tells whoever started it. Each event is one line of JSON."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, FiniteFloat

from cdlgan.formats.inherited import Inherited

# A share of copies that real pictures stay under, against others of their own set.
TOLERATED_COPIES = 0.01


class Started(BaseModel):
    type: Literal["started"] = "started"
    step: int
    device: str
    precision: str
    ranks: int


class Settled(BaseModel):
    """The trainer has decided a part of its spec, such as the steps that `max_seconds` allowed."""

    type: Literal["settled"] = "settled"
    spec: dict[str, Any]


class Warned(BaseModel):
    type: Literal["warning"] = "warning"
    message: str


class Progress(BaseModel):
    """About once a second. `step` counts samples or images in jobs that do not train.

    Under `max_seconds`, `total` is an estimate.
    """

    type: Literal["progress"] = "progress"
    step: int
    total: int
    images_per_second: FiniteFloat | None = None
    eta_seconds: FiniteFloat | None = None


class Working(BaseModel):
    """Work other than steps is advancing, such as scoring. It is no stall."""

    type: Literal["working"] = "working"
    activity: str
    done: int
    total: int


class Metrics(BaseModel):
    type: Literal["metrics"] = "metrics"
    step: int
    values: dict[str, FiniteFloat]


class ClassScore(BaseModel):
    """One class's samples against its pictures. Both scores are null if either are too few."""

    name: str
    samples: int
    reference_samples: int
    distance: FiniteFloat | None = None
    """The kernel distance which, unlike Fréchet's, does not grow as a class gets smaller."""
    coverage: FiniteFloat | None = None


class CopyReport(BaseModel):
    """How many samples repeat one of the `pictures`."""

    step: int
    share: FiniteFloat
    samples: int
    pictures: int

    @property
    def warning(self) -> str | None:
        if self.share <= TOLERATED_COPIES:
            return None
        return (
            f"{self.share:.1%} of {self.samples:,} samples at step {self.step:,} are copies of "
            "training pictures. Sharing this model or its samples shares those pictures."
        )


class ScoreReport(BaseModel):
    """Scores, with all that is needed to tell whether two may be compared."""

    scores: dict[str, FiniteFloat]
    extractor: str
    extractor_sha256: str | None
    reference: str | None = None
    """The name that the reference had when it was scored against, if it is known."""
    reference_sha256: str
    samples: int
    reference_samples: int
    classes: list[ClassScore] = []
    """Worst first, where the samples and the reference both have classes."""

    def compares_with(self, other: "ScoreReport") -> bool:
        ignored = {"scores", "reference", "classes"}
        same_basis = self.model_dump(exclude=ignored) == other.model_dump(exclude=ignored)
        return same_basis and list(self.scores)[:1] == list(other.scores)[:1]


class Scored(BaseModel):
    type: Literal["scored"] = "scored"
    step: int
    report: ScoreReport
    train_seconds: float


class FileWritten(BaseModel):
    """The file is whole, and the job will not read it again."""

    type: Literal["file"] = "file"
    role: Literal["grid", "checkpoint", "model", "samples", "export", "nearest"]
    step: int
    path: Path
    best: bool = False
    """A checkpoint with the best score so far."""


class Preferred(BaseModel):
    """An earlier step that scored clearly better than the last. Its checkpoint is kept."""

    step: int
    score_report: ScoreReport
    copies: CopyReport | None = None


def preferred_note(step: int) -> str:
    return (
        f"Step {step} scored clearly better than the last, so its model is the one given by "
        "default. Ask for the checkpoint `latest` to get the last."
    )


class TrainResult(BaseModel):
    step: int
    finished: bool
    """False if the run was asked to stop, and left a checkpoint at `step`."""
    device: str
    scores: dict[str, FiniteFloat] = {}
    score_report: ScoreReport | None = None
    best_step: int | None = None
    preferred: Preferred | None = None
    """The model that is given by default, where that is not the last."""
    copies: CopyReport | None = None
    """The last model's check, whose share is also among `scores`."""
    inherited: Inherited | None = None
    """What a fine-tuned run kept of its parent."""
    collapsed: bool = False
    """The last model's samples are nearly all alike."""
    weights_sha256: str | None = None
    train_seconds: FiniteFloat
    warmup_seconds: FiniteFloat


Event = Started | Settled | Warned | Progress | Working | Metrics | Scored | FileWritten
EventSink = Callable[[Event], None]


def ignore(event: Event) -> None:
    """The sink of a caller who wants no events."""
