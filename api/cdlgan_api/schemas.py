"""What replies hold."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from cdlgan.formats.dataset import Skipped
from cdlgan_store.jobs.states import Role, Status


class Reply(BaseModel):
    model_config = ConfigDict(
        from_attributes=True,
        use_attribute_docstrings=True,
        json_schema_serialization_defaults_required=True,
    )


class Page[T](Reply):
    """One page of a list."""

    items: list[T]
    """As many as `limit` allows."""
    next: str | None = None
    """Pass it as `cursor` for the next page. Null on the last."""


class Activity(Reply):
    """Work other than steps."""

    activity: str
    """What it is, in a word or two."""
    done: int
    """How much of `total` is done."""
    total: int
    """How much there is to do."""


class Progress(Reply):
    """How far a job has come. Written about once a second."""

    step: int = 0
    """Steps trained, or samples or images done."""
    total: int | None = None
    """The `step` at which it ends, once that is known. Under `max_seconds`, an estimate."""
    images_per_second: float | None = None
    """Its recent speed."""
    eta_seconds: float | None = None
    """The time left at that speed."""
    activity: Activity | None = None
    """Work other than steps that is under way, such as scoring."""


class ScoreBasis(Reply):
    """What scores were taken with. They compare only if all of it but the name is the same."""

    reference: str
    """The name of the dataset that the samples were compared with."""
    reference_sha256: str
    """What that name held."""
    extractor: str
    """The network that gave the features."""
    extractor_sha256: str | None
    """Of its weights, if it has any."""
    samples: int
    """How many samples were scored."""
    reference_samples: int
    """How many real images they were compared with."""


class Score(Reply):
    """A job's first score: the newest while it runs, and then that of its default model."""

    name: str
    """Such as `fid`."""
    value: float
    """The score."""
    step: int | None
    """That of the model which was scored."""
    higher_is_better: bool
    """Which way it ranks."""
    kind: str
    """Two scores compare only if this is the same."""
    scored_with: ScoreBasis
    """What it was taken with."""


class Job(Reply):
    """A piece of work, such as training, sampling or an import."""

    id: str
    """Names it in every route."""
    title: str = ""
    """Its `name` or, with none, what sets it apart."""
    name: str | None = None
    """What its owner calls it."""
    tags: list[str] = []
    """Its owner's."""
    notes: str | None = None
    """Its owner's."""
    score: Score | None = None
    """Null until it has been scored."""
    thumbnail: str | None = None
    """The path of a small picture of its newest samples, which needs a key like any other."""
    stored_bytes: int = 0
    """The size of its files."""
    run_seconds: float = 0
    """Its time on workers, over all attempts."""
    kind: str
    """`train`, `sample`, `evaluate`, `export`, `project`, `import`, or `keep` (adds a model)."""
    status: Status
    """The last three are final, though training can be resumed unless cancelled."""
    request: dict[str, Any]
    """What was sent."""
    spec: dict[str, Any]
    """With every value filled in. Sent as a request, it repeats the job."""
    provisional: bool = False
    """`spec` may yet change: training is sized for the device that first takes it."""
    owner: str
    """The name of the key that sent it."""
    study: str | None = None
    """The study that it is a run of."""
    attempt: int
    """How many times it has been started."""
    progress: Progress
    """How far it has come."""
    waiting: str | None = None
    """Why a queued job is not running."""
    place: int | None = None
    """A queued job's place, from 1, if owners take turns. It can rise as well as fall."""
    pause_requested: bool
    """It is taking its checkpoint, and will then be paused."""
    error: str | None
    """Why it failed."""
    warnings: list[str]
    """What its sender should know, though the job goes on."""
    result: dict[str, Any] | None
    """For training: `scores`, `weights_sha256`, `train_seconds`, `warmup_seconds` and more."""
    stages: list[dict[str, Any]] = []
    """For training: the `result` of each total of steps that it has finished, oldest first."""
    created_at: datetime
    """When it was sent."""
    started_at: datetime | None
    """When a worker first took it."""
    finished_at: datetime | None
    """When it succeeded, failed or was cancelled."""


class DryRun(Reply):
    """What a request would become."""

    spec: dict[str, Any]
    """With every value filled in, for the workers that are live now."""


class Run(Reply):
    """One job of a study."""

    id: str
    """The job's `id`."""
    cell: str
    """The `name` of its row in the table."""
    seed: int
    """Which of the study's seeds it has."""
    status: Status | None
    """Null once the job is deleted."""
    outcome: Literal["succeeded", "failed", "unfinished", "cancelled", "deleted", "extended"]
    """How the table counts it. `extended` got another total before it reached its cell's."""
    step: int = 0
    """Steps trained."""
    steps: int | None = 0
    """Steps to train. Under `max_seconds` it is an estimate, or null, until the run has ended."""
    scores: dict[str, float] = {}
    """Final ones, if the outcome is `succeeded`; likewise `train_seconds`."""
    scored_with: ScoreBasis | None = None
    """What `scores` were taken with."""
    train_seconds: float | None = None
    """Time spent in training steps alone."""
    error: str | None = None
    """Why it failed."""
    warnings: list[str] = []
    """Those of its job."""
    collapsed: bool = False
    """Its final samples are nearly all alike."""


class Spread(Reply):
    """A figure over a cell's runs."""

    mean: float | None
    """Null with no runs."""
    std: float | None
    """The sample standard deviation. Null with fewer than two runs."""
    n: int
    """How many runs it is taken over."""


class Counts(Reply):
    """A cell's runs by outcome. They add up to the number of seeds."""

    succeeded: int = 0
    """Those that the figures are taken over."""
    failed: int = 0
    """Ended by an error."""
    unfinished: int = 0
    """Queued, running or paused."""
    cancelled: int = 0
    """Ended on request."""
    deleted: int = 0
    """Their jobs are gone."""
    extended: int = 0
    """Given another length before they had finished the cell's."""


class Row(Reply):
    """One cell: a variant, with one value of each field that varies."""

    name: str
    """Its variant and values, as text."""
    variant: str | None
    """Null if the study has none."""
    values: dict[str, Any]
    """Of the fields that vary."""
    scores: dict[str, Spread]
    """The final scores, by column."""
    scored_with: list[ScoreBasis] = []
    """What they were taken with. Several mean that the runs' scores do not compare."""
    train_seconds: Spread
    """Time spent in training steps alone."""
    runs: Counts
    """How its runs have fared."""
    collapsed: int = 0
    """How many of those that succeeded have collapsed."""


class Column(Reply):
    """Scores that compare with each other."""

    name: str
    """Its key in a row's `scores`: the score's name, and more if it was taken in several ways."""
    score: str
    """Its key in a run's `scores`."""
    scored_with: ScoreBasis | None
    """What all in it were taken with."""


class Table(Reply):
    """A study's results so far."""

    scores: list[str]
    """The name of each of `columns`."""
    columns: list[Column] = []
    """One for each score that any run has, and each way in which it was taken."""
    rows: list[Row]
    """One for each cell."""


class RunCurve(Reply):
    """One run's scores. If it was trained further, only those up to its cell's length."""

    id: str
    """The job's `id`."""
    seed: int
    """Which of the study's seeds it has."""
    outcome: str
    """As the table counts it."""
    points: list[tuple[float, float]]
    """Each is a step or a time, and the score."""


class CellCurves(Reply):
    """One cell's curves."""

    name: str
    """That of its row in the table."""
    mean: list[tuple[float, float]]
    """Over the runs that the table counts. It ends at the table's figure."""
    runs: list[RunCurve]
    """Those that have been scored."""


class Panel(Reply):
    """Curves that compare with each other."""

    scored_with: ScoreBasis | None
    """What they were taken with."""
    cells: list[CellCurves]
    """Those with a run that was scored in this way."""


class Curves(Reply):
    """What a study's plot shows."""

    score: str
    """The score's name."""
    scores: list[str]
    """All that could be asked for."""
    panels: list[Panel]
    """One for each way in which it was taken."""


class StudySummary(Reply):
    """A matrix of training jobs."""

    id: str
    """Names it in every route."""
    name: str | None
    """The title from its spec."""
    status: Status
    """`running` while any run is. It has `succeeded` only if all have."""
    owner: str
    """The name of the key that sent it."""
    runs: dict[str, int]
    """How many of its jobs have each status, or are `deleted`."""
    created_at: datetime
    """When it was sent."""


class Study(StudySummary):
    """A matrix of training jobs, with its runs and results."""

    spec: dict[str, Any]
    """The study as it was sent."""
    jobs: list[Run]
    """Every run, cell by cell."""
    table: Table
    """The results so far."""


class Event(Reply):
    """A step in a job's history."""

    id: int
    """Rises with time. It serves as `cursor` and as `Last-Event-ID`."""
    time: datetime
    """When it was recorded."""
    type: str
    """`status`, `started`, `progress`, `warning`, `scored` or `artifact`."""
    data: dict[str, Any]
    """Its details, which depend on `type`."""


class LogLine(Reply):
    """A line that a job's ranks printed."""

    id: int
    """Rises with time. It serves as `cursor`."""
    time: datetime
    """When it was recorded."""
    attempt: int
    """Which start of the job printed it, from 1."""
    node: int
    """Which of its machines printed it, from 0."""
    message: str
    """The text."""


class MetricPoint(Reply):
    """What was measured at one step."""

    step: int
    """Generator updates so far."""
    values: dict[str, float]
    """Losses and scores by name. Beside scores, `train_seconds` is the training time so far."""


class Artifact(Reply):
    """A file that a job has made."""

    name: str
    """Names it under `/artifacts`."""
    role: str
    """`checkpoint`, `grid`, `model`, `samples`, `export`, or `nearest`: likely copies."""
    step: int
    """The training step of the model that it comes from."""
    best: bool
    """The checkpoint with the best score."""
    size: int
    """In bytes."""
    sha256: str
    """Of its content."""
    created_at: datetime
    """When it was stored."""


class Dataset(Reply):
    """Images to train on or score against. It never changes."""

    name: str
    """Names it in specs and routes. Lower case."""
    status: Literal["importing", "ready", "available"]
    """`available` is a built-in dataset that is stored on first use."""
    owner: str | None = None
    """The name of the key that added it."""
    job: str | None = None
    """The import job, which shows progress, and the cause if it fails."""
    images: int | None = None
    """How many it holds. Null until it is ready, as are the next two and `sha256`."""
    resolution: int | None = None
    """The side of each image, in pixels."""
    channels: int | None = None
    """1 for grey, 3 for colour."""
    classes: list[str] = []
    """Class names, in the order of their labels."""
    class_counts: list[int] | None = None
    """Images in each of `classes`. Like the next two, null if its import did not count them."""
    duplicates: int | None = None
    """Images whose pixels repeat those of another."""
    blank: int | None = None
    """Images that are all of one colour."""
    sha256: str | None = None
    """Covers pixels, labels and shape. The same hash gives the same training run."""
    skipped: list[Skipped] = []
    """The first 1,000 files that could not be used."""
    skipped_count: int = 0
    """How many files could not be used in all."""
    notes: list[str] = []
    """Choices that the import made, and what it found."""
    created_at: datetime | None = None
    """When it was added."""
    stored_bytes: int = 0
    """The size of its files."""


class Shape(Reply):
    """What a model makes."""

    resolution: int
    """The side of each sample, in pixels."""
    channels: int
    """1 for grey, 3 for colour."""
    classes: list[str]
    """Empty unless it is conditional."""


class Model(Reply):
    """A generator that is kept by name. What an upload says of itself is its author's word."""

    name: str
    """Lower case. Specs name it `model:NAME`, wherever they name a training job."""
    status: Literal["adding", "ready"]
    """Jobs can be sent for an upload that is `adding`, and wait for it."""
    owner: str
    """The name of the key that added it."""
    job: str
    """The job that checks and stores it."""
    origin: str | None = None
    """The training job, or the model, that it is a copy of. Null for an upload."""
    step: int | None = None
    """Of its training. Like the next five, null in a job's model until that is ready."""
    resolution: int | None = None
    """The side of each sample, in pixels."""
    channels: int | None = None
    """1 for grey, 3 for colour."""
    latent: int | None = None
    """The length of a latent."""
    weights_sha256: str | None = None
    """As in the result of the run that trained it."""
    spec: dict[str, Any] | None = None
    """That of the run."""
    classes: list[str] = []
    """Empty unless it is conditional."""
    score_report: dict[str, Any] | None = None
    """Null unless the run scored these very weights."""
    copies: dict[str, Any] | None = None
    """Null unless the run checked these very weights for copies of its pictures."""
    sha256: str | None = None
    """Of its file, once it is ready."""
    stored_bytes: int = 0
    """The size of its file."""
    created_at: datetime
    """When it was added."""


class Dependents(Reply):
    """What deleting a dataset would touch. Models, samples and exports do not need it."""

    unfinished: int
    """Jobs that need it, and would fail. Deleting is refused for them, unless it is forced."""
    jobs: list[Job]
    """The oldest 20 of those."""
    trained: int
    """Finished training jobs that could not be trained further without it."""


class Lease(Reply):
    """A worker's part in a running job."""

    job_id: str
    """The job's `id`."""
    attempt: int
    """Which start of the job it is for."""
    node_rank: int
    """This worker's place among the job's machines, from 0."""
    device: str
    """`cpu`, `cuda` or `mps`."""
    slots: list[str]
    """What it holds of the worker, such as the UUIDs of GPUs."""


class Worker(Reply):
    """A live process that runs jobs."""

    id: str
    """New at each start."""
    name: str
    """`CDLGAN_WORKER_NAME`, or its host and process."""
    cores: int
    """How many CPU cores it may use."""
    gpus: list[str]
    """The UUID of each CUDA GPU."""
    mps: bool
    """Whether it has Apple's GPU."""
    plugins: dict[str, str] = {}
    """Each plug-in that it has, as `kind/name`, with its package and version."""
    draining: bool
    """It is handing back its jobs, and takes no more."""
    trouble: str | None = None
    """What is wrong with its machine, such as a full disk. It takes no jobs until that passes."""
    leases: list[Lease] = []
    """What it is running."""
    started_at: datetime
    """When it started."""
    expires_at: datetime
    """When it counts as lost, unless it is heard from."""


class Key(Reply):
    """Who calls, and what they may do."""

    name: str
    """Recorded as the owner of all that the key sends."""
    role: Role
    """`read` sees everything. `write` also adds, and changes its own. `admin` changes anything."""
    created_at: datetime | None = None
    """When it was made. Given only when keys are made or listed."""


class NewKey(Key):
    """A key, with its secret."""

    token: str
    """Shown only this once."""


class Usage(Reply):
    """What an owner has used, and may use."""

    owner: str
    """The name of a key, which may have been revoked."""
    device_hours: float
    """In all, with running jobs and deleted ones. A GPU is a device, as are a worker's cores."""
    recent_device_hours: float
    """The same, halved each day. At equal priority, the owner with the least goes next."""
    devices: int
    """In use now."""
    job_bytes: int
    """The size of its jobs' files."""
    dataset_bytes: int
    """The size of its datasets."""
    model_bytes: int = 0
    """The size of its kept models."""
    stored_bytes: int
    """The sum of those three."""
    max_priority: int | None
    """Null if there is no cap, as with the next two."""
    max_devices: int | None
    """The most that it may use at once."""
    max_bytes: int | None
    """At this size its new jobs and uploads are refused, and its queued jobs wait."""


class PrunedJob(Reply):
    """A job that loses files."""

    id: str
    """The job's `id`."""
    title: str
    """The job's `title`."""
    owner: str
    """The name of the key that sent it."""
    files: list[str]
    """Their names."""
    freed_bytes: int
    """Their size."""


class Pruning(Reply):
    """What was removed or, in a dry run, would be."""

    dry_run: bool
    """Whether all is still there."""
    files: int
    """How many."""
    freed_bytes: int
    """Their size."""
    jobs: list[PrunedJob]
    """Oldest first."""


class Readiness(Reply):
    """Whether this API process can serve."""

    status: Literal["ready", "degraded", "unavailable"]
    """`degraded` has no broker, so jobs start a little later."""
    checks: dict[str, Literal["up", "down"]]
    """For `database`, `storage` and `broker`."""


class Liveness(Reply):
    """The process answers."""

    status: Literal["alive"] = "alive"
    """Always `alive`."""
