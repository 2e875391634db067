"""What replies hold."""

from datetime import datetime
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict

from cdlgan.formats.dataset import Skipped
from cdlgan_store.states import Role, Status

T = TypeVar("T")


class View(BaseModel):
    model_config = ConfigDict(
        from_attributes=True,
        use_attribute_docstrings=True,
        json_schema_serialization_defaults_required=True,
    )


class Page(View, Generic[T]):
    items: list[T]
    next: str | None = None
    """Pass it as `cursor` for the next page. Null on the last."""


class Activity(View):
    activity: str
    done: int
    total: int


class Progress(View):
    step: int = 0
    """Steps trained, or samples or images done."""
    total: int | None = None
    images_per_second: float | None = None
    eta_seconds: float | None = None
    activity: Activity | None = None
    """Work other than steps that is under way, such as scoring."""


class Job(View):
    id: str
    kind: str
    status: Status
    spec: dict[str, Any]
    """With every value filled in."""
    owner: str
    """The name of the key that sent it."""
    study: str | None = None
    attempt: int
    """How many times it has been started."""
    progress: Progress
    waiting: str | None = None
    """Why a queued job is not running."""
    pause_requested: bool
    """It is taking its checkpoint, and will then be paused."""
    error: str | None
    warnings: list[str]
    result: dict[str, Any] | None
    """For training: `scores`, `weights_sha256`, `train_seconds`, `warmup_seconds` and more."""
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


class Run(View):
    """One job of a study."""

    id: str
    cell: str
    seed: int
    status: Status | None
    """Null once the job is deleted."""
    outcome: Literal["succeeded", "failed", "unfinished", "cancelled", "deleted", "extended"]
    """How the table counts it. `extended` was resumed with more steps than its cell has."""
    step: int = 0
    steps: int = 0
    scores: dict[str, float] = {}
    """Final ones, if the outcome is `succeeded`; likewise `train_seconds`."""
    train_seconds: float | None = None
    error: str | None = None


class Spread(View):
    mean: float | None
    std: float | None
    """The sample standard deviation. Null with fewer than two runs."""
    n: int
    """How many runs it is taken over."""


class Counts(View):
    """A cell's runs by outcome. They add up to the number of seeds."""

    succeeded: int = 0
    failed: int = 0
    unfinished: int = 0
    cancelled: int = 0
    deleted: int = 0
    extended: int = 0


class Row(View):
    name: str
    variant: str | None
    values: dict[str, Any]
    """Of the fields that vary."""
    scores: dict[str, Spread]
    train_seconds: Spread
    runs: Counts


class Table(View):
    scores: list[str]
    rows: list[Row]
    """One for each cell."""


class StudySummary(View):
    id: str
    name: str | None
    status: Status
    owner: str
    runs: dict[str, int]
    """How many of its jobs have each status, or are `deleted`."""
    created_at: datetime


class Study(StudySummary):
    spec: dict[str, Any]
    jobs: list[Run]
    table: Table


class Event(View):
    id: int
    time: datetime
    type: str
    """`status`, `started`, `progress`, `warning`, `scored` or `artifact`."""
    data: dict[str, Any]


class LogLine(View):
    id: int
    time: datetime
    attempt: int
    node: int
    message: str


class MetricPoint(View):
    step: int
    values: dict[str, float]


class Artifact(View):
    name: str
    role: str
    """`checkpoint`, `grid`, `model` or `samples`."""
    step: int
    best: bool
    """The checkpoint with the best score."""
    size: int
    sha256: str
    created_at: datetime


class Dataset(View):
    name: str
    status: Literal["importing", "ready", "available"]
    """`available` is a built-in dataset that is stored on first use."""
    owner: str | None = None
    job: str | None = None
    """The import job, which shows progress, and the cause if it fails."""
    images: int | None = None
    resolution: int | None = None
    channels: int | None = None
    classes: list[str] = []
    sha256: str | None = None
    skipped: list[Skipped] = []
    """The first 1,000 files that could not be used."""
    skipped_count: int = 0
    notes: list[str] = []
    """Choices that the import made."""
    created_at: datetime | None = None


class Lease(View):
    job_id: str
    attempt: int
    node_rank: int
    device: str
    slots: list[str]


class Worker(View):
    id: str
    name: str
    cores: int
    gpus: list[str]
    mps: bool
    draining: bool
    """It is handing back its jobs, and takes no more."""
    leases: list[Lease] = []
    started_at: datetime
    expires_at: datetime
    """When it counts as lost, unless it is heard from."""


class Key(View):
    name: str
    role: Role
    created_at: datetime | None = None


class NewKey(Key):
    token: str
    """Shown only this once."""


class Readiness(View):
    status: Literal["ready", "degraded", "unavailable"]
    checks: dict[str, Literal["up", "down"]]
