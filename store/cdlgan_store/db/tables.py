"""The tables. Times are seconds since 1970 by the database's clock."""

from itertools import combinations
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    ColumnElement,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Text,
    UniqueConstraint,
    false,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column
from sqlalchemy.sql.functions import FunctionElement

from cdlgan_store.jobs.states import Status

Json = dict[str, Any]
# SQLite numbers rows by itself only in a column declared INTEGER.
Serial = BigInteger().with_variant(Integer, "sqlite")
NEVER_REUSE_IDS = {"sqlite_autoincrement": True}
_BROAD_FILTERS = ("owner", "dataset", "kind", "status")
_BY_SCORE = ("score_kind", "merit", "number")


class _Now(FunctionElement[float]):
    type = Double()
    inherit_cache = True


@compiles(_Now, "sqlite")
def _sqlite_now(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"


@compiles(_Now, "postgresql")
def _postgres_now(*_: Any, **__: Any) -> str:
    return "date_part('epoch', clock_timestamp())"


NOW: ColumnElement[float] = _Now()


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        }
    )
    type_annotation_map = {  # noqa: RUF012
        str: Text,
        float: Double,
        Json: JSON(none_as_null=True),
        list[str]: JSON,
        list[int]: JSON,
        list[Json]: JSON,
    }


def _job_key(*, primary_key: bool = False) -> Mapped[str]:
    return mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=primary_key)


class Job(Base):
    __tablename__ = "jobs"
    __table_args__ = (
        UniqueConstraint("owner", "idempotency_key"),
        *(Index(None, column, "number") for column in (*_BROAD_FILTERS, "parent", "study")),
        # Two filters can each match many jobs, and together match few.
        *(Index(None, *pair, "number") for pair in combinations(_BROAD_FILTERS, 2)),
        Index(
            "ix_jobs_queue",
            *("status", "blocked", "device", "nodes", "processes", "light", "plugins"),
            *("priority", "owner", "number", "kind", "created_at"),
        ),
        *(Index(None, column, "number") for column in ("name", "method", "created_at")),
        Index(None, *_BY_SCORE),
        *(Index(None, column, *_BY_SCORE) for column in ("owner", "dataset", "kind")),
        Index(None, "status", "light", "owner", "priority", "number"),
        Index(None, "owner", "stored_bytes"),
        Index(None, "run_seconds", "number"),
        NEVER_REUSE_IDS,
    )

    number: Mapped[int] = mapped_column(Serial, primary_key=True)
    """The order of arrival."""
    id: Mapped[str] = mapped_column(unique=True)
    kind: Mapped[str]
    request: Mapped[Json] = mapped_column(server_default="{}")
    spec: Mapped[Json]
    provisional: Mapped[bool] = mapped_column(default=False, server_default=false())
    """The spec will be resolved again, for good, when the job is claimed."""
    planned_length: Mapped[Json | None]
    """The `length` that its request gave, once a resume has changed that."""
    owner: Mapped[str]
    idempotency_key: Mapped[str | None]

    name: Mapped[str | None]
    tags: Mapped[list[str]] = mapped_column(default=list, server_default="[]")
    notes: Mapped[str | None]
    method: Mapped[str | None]
    score: Mapped[Json | None]
    """The newest while it runs, and then that of the model which it gives by default."""
    score_kind: Mapped[str] = mapped_column(default="", server_default="")
    """Equal for scores that compare. Empty with no score."""
    merit: Mapped[float] = mapped_column(default=0, server_default="0")
    """The score, signed so that higher is better."""
    stored_bytes: Mapped[int] = mapped_column(BigInteger, default=0, server_default="0")
    picture_step: Mapped[int | None]
    """That of its newest grid."""

    dataset: Mapped[str | None]
    """The stored dataset that the job reads or, for an import, makes."""
    dataset_sha256: Mapped[str | None]
    """What that name held when the job first ran."""
    deleted_dataset: Mapped[Json | None] = mapped_column(deferred=True)
    """Its description, once it is deleted. It still tells the size and classes of the model."""
    reference: Mapped[str | None]
    """The stored dataset that it scores against, or that an import grows."""
    reference_sha256: Mapped[str | None]
    parent: Mapped[str | None]
    """The job whose model it uses, or `model:NAME`."""
    study: Mapped[str | None]

    device: Mapped[str] = mapped_column(default="auto")
    nodes: Mapped[int] = mapped_column(default=1)
    processes: Mapped[int] = mapped_column(default=1)
    light: Mapped[bool] = mapped_column(default=False)
    """On a CPU it runs beside a training job rather than after it."""
    plugins: Mapped[str] = mapped_column(default="", server_default="")
    """Those that its workers must have, a line each, so that SQL can group jobs by them."""
    priority: Mapped[int] = mapped_column(default=0)
    blocked: Mapped[bool] = mapped_column(default=False)
    """One of its datasets is still being imported, or its model checked."""

    status: Mapped[str] = mapped_column(default=Status.QUEUED)
    attempt: Mapped[int] = mapped_column(default=0)
    devices: Mapped[int] = mapped_column(default=0, server_default="0")
    """How many the running attempt holds."""
    running_since: Mapped[float | None]
    run_seconds: Mapped[float] = mapped_column(default=0, server_default="0")
    """Its time on workers in all attempts, up to `clocked_at`."""
    clocked_at: Mapped[float | None]
    failures: Mapped[int] = mapped_column(default=0)
    """Crashes since `furthest_step` last rose."""
    furthest_step: Mapped[int] = mapped_column(default=0)
    """The highest step of any checkpoint so far."""
    pause_requested: Mapped[bool] = mapped_column(default=False)
    rendezvous: Mapped[Json | None]
    """From the first node of this attempt to the others: where to meet and what to resume."""
    peer_outcome: Mapped[Json | None]
    """From another node to the first: why it left."""

    progress: Mapped[Json] = mapped_column(default=dict)
    warnings: Mapped[list[str]] = mapped_column(default=list)
    result: Mapped[Json | None]
    earlier_results: Mapped[list[Json]] = mapped_column(default=list, server_default="[]")
    """Those that it had before it was resumed with more steps."""
    error: Mapped[str | None]
    created_at: Mapped[float] = mapped_column(default=NOW)
    started_at: Mapped[float | None]
    finished_at: Mapped[float | None]

    def update(self, columns: Json) -> None:
        for name, value in columns.items():
            setattr(self, name, value)

    @property
    def length(self) -> Json:
        return {name: self.spec.get(name) for name in ("steps", "max_seconds")}

    @property
    def stages(self) -> list[Json]:
        """The result for each total of steps that a training job has finished, oldest first."""
        if self.kind != "train" or not self.result:
            return self.earlier_results
        # A run that was extended can be ended at its old total again.
        step = self.result.get("step")
        return [*(each for each in self.earlier_results if each.get("step") != step), self.result]


class Tag(Base):
    """An index of `Job.tags`. That of jobs' text is in `jobs/search.py`."""

    __tablename__ = "tags"

    tag: Mapped[str] = mapped_column(primary_key=True)
    number: Mapped[int] = mapped_column(
        Serial, ForeignKey("jobs.number", ondelete="CASCADE"), primary_key=True, index=True
    )


class Account(Base):
    """An owner's use of devices in attempts that have ended, and the caps that an admin set."""

    __tablename__ = "accounts"

    owner: Mapped[str] = mapped_column(primary_key=True)
    device_seconds: Mapped[float]
    recent_seconds: Mapped[float]
    """The same, decayed up to `charged_at`."""
    charged_at: Mapped[float]
    max_priority: Mapped[int | None]
    max_devices: Mapped[int | None]
    max_bytes: Mapped[int | None] = mapped_column(BigInteger)


class Study(Base):
    __tablename__ = "studies"
    __table_args__ = (UniqueConstraint("owner", "idempotency_key"), NEVER_REUSE_IDS)

    number: Mapped[int] = mapped_column(Serial, primary_key=True)
    id: Mapped[str] = mapped_column(unique=True)
    name: Mapped[str | None]
    spec: Mapped[Json]
    owner: Mapped[str]
    idempotency_key: Mapped[str | None]
    device: Mapped[str | None]
    """That of the first run to be claimed. All runs are resolved for it, so that they compare."""
    seeds: Mapped[list[int]]
    cells: Mapped[list[Json]]
    """Each lists a job for every seed, so that one that is deleted is still counted."""
    created_at: Mapped[float] = mapped_column(default=NOW)


class Worker(Base):
    """One run of a worker process. A worker that restarts is a new row, whatever its name."""

    __tablename__ = "workers"

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    cores: Mapped[int]
    gpus: Mapped[list[str]]
    """UUIDs, so that two workers on one machine cannot both hand out a GPU."""
    mps: Mapped[bool]
    plugins: Mapped[Json] = mapped_column(server_default="{}")
    draining: Mapped[bool] = mapped_column(default=False)
    trouble: Mapped[str | None]
    """What is wrong with its machine. It takes no jobs until that is mended."""
    started_at: Mapped[float] = mapped_column(default=NOW)
    expires_at: Mapped[float]
    """The end of all its leases, unless it renews them."""


class Lease(Base):
    """A worker's hold on its slots for one node of an attempt, kept until its ranks are gone."""

    __tablename__ = "leases"

    job_id: Mapped[str] = _job_key(primary_key=True)
    node_rank: Mapped[int] = mapped_column(primary_key=True)
    attempt: Mapped[int]
    worker_id: Mapped[str] = mapped_column(ForeignKey("workers.id", ondelete="CASCADE"), index=True)
    device: Mapped[str]
    slots: Mapped[list[str]]


class Dataset(Base):
    __tablename__ = "datasets"

    name: Mapped[str] = mapped_column(primary_key=True)
    owner: Mapped[str]
    job_id: Mapped[str]
    """The import job, which may have been deleted since."""
    info: Mapped[Json | None]
    """Null until the import succeeds, as are `prefix` and `files`."""
    prefix: Mapped[str | None]
    files: Mapped[Json | None]
    """The size and SHA-256 of each object under `prefix`."""
    stored_bytes: Mapped[int] = mapped_column(BigInteger, default=0, server_default="0")
    created_at: Mapped[float] = mapped_column(default=NOW)


class Model(Base):
    """A generator that is kept by name, apart from any job."""

    __tablename__ = "models"

    name: Mapped[str] = mapped_column(primary_key=True)
    owner: Mapped[str]
    job_id: Mapped[str]
    """The job that adds it. It may have been deleted since, as may `origin`."""
    origin: Mapped[str | None]
    """What it is a copy of. Null for an upload."""
    config: Mapped[Json | None]
    """An export's `config.json`, with its format version. An upload has it from the start."""
    key: Mapped[str | None]
    """Null until a worker has checked and stored it, as is `sha256`."""
    sha256: Mapped[str | None]
    stored_bytes: Mapped[int] = mapped_column(BigInteger, default=0)
    created_at: Mapped[float] = mapped_column(default=NOW)


class Artifact(Base):
    __tablename__ = "artifacts"
    __table_args__ = (Index(None, "job_id", "role", "step"),)

    job_id: Mapped[str] = _job_key(primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    role: Mapped[str]
    step: Mapped[int]
    best: Mapped[bool]
    """A checkpoint that had the best score when it was taken."""
    key: Mapped[str]
    size: Mapped[int] = mapped_column(BigInteger)
    sha256: Mapped[str]
    created_at: Mapped[float] = mapped_column(default=NOW)


class MetricPoint(Base):
    __tablename__ = "metric_points"
    __table_args__ = (UniqueConstraint("job_id", "series", "ordinal"),)

    job_id: Mapped[str] = _job_key(primary_key=True)
    series: Mapped[str] = mapped_column(primary_key=True)
    step: Mapped[int] = mapped_column(primary_key=True)
    ordinal: Mapped[int]
    """Counts the series from 0 with no gaps, so that every n-th point is found by index."""
    time: Mapped[float] = mapped_column(default=NOW, server_default="0")
    values: Mapped[Json]


class JobEvent(Base):
    __tablename__ = "events"
    __table_args__ = (Index(None, "job_id", "id"), Index(None, "job_id", "type"), NEVER_REUSE_IDS)

    id: Mapped[int] = mapped_column(Serial, primary_key=True)
    job_id: Mapped[str] = _job_key()
    time: Mapped[float] = mapped_column(default=NOW)
    type: Mapped[str]
    data: Mapped[Json]


class LogLine(Base):
    __tablename__ = "log_lines"
    __table_args__ = (Index(None, "job_id", "id"), NEVER_REUSE_IDS)

    id: Mapped[int] = mapped_column(Serial, primary_key=True)
    job_id: Mapped[str] = _job_key()
    time: Mapped[float] = mapped_column(default=NOW)
    attempt: Mapped[int]
    node: Mapped[int]
    message: Mapped[str]


class Key(Base):
    __tablename__ = "keys"

    name: Mapped[str] = mapped_column(primary_key=True)
    role: Mapped[str]
    sha256: Mapped[str] = mapped_column(unique=True)
    created_at: Mapped[float] = mapped_column(default=NOW)


class Garbage(Base):
    """Objects to delete. The row commits with the change that orphans them, so none is missed."""

    __tablename__ = "garbage"

    id: Mapped[int] = mapped_column(Serial, primary_key=True)
    path: Mapped[str] = mapped_column(index=True)
    """One object's key, or a prefix that ends in a slash."""
    due_at: Mapped[float] = mapped_column(index=True)


class Delivery(Base):
    """A message that the webhook has yet to accept. It outlives its job, so it has no key to it."""

    __tablename__ = "deliveries"

    id: Mapped[str] = mapped_column(primary_key=True)
    job_id: Mapped[str]
    body: Mapped[str]
    """JSON, kept as text so that every try sends the same bytes."""
    tries: Mapped[int] = mapped_column(default=0)
    due_at: Mapped[float] = mapped_column(index=True)
