"""What a spec's `job` or `fine_tune` names: a training job, or a kept model."""

from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from cdlgan.formats.dataset import DatasetInfo
from cdlgan.formats.export import Config
from cdlgan.specs import TrainSpec, validate
from cdlgan.specs.names import (
    BUILT_IN_DATASETS,
    MODEL_PREFIX,
    STACKED_PREFIX,
    is_stacked,
    model_name,
)
from cdlgan_store import datasets, models
from cdlgan_store.db.tables import Dataset, Job
from cdlgan_store.errors import Invalid, NotFound
from cdlgan_store.jobs import artifacts


class Parent(NamedTuple):
    id: str
    spec: TrainSpec
    trained_on: DatasetInfo | None
    """None if that is not known. A kept model knows only the size, channels and classes."""
    dataset_sha256: str | None
    job: Job | None


def find(session: Session, id: str, checkpoint: str | int, field: str = "job") -> Parent:
    if name := model_name(id):
        return _kept(session, name, checkpoint, field)
    # The lock keeps its worker from pruning the checkpoint until the new job is there to hold it.
    job = session.scalar(select(Job).filter_by(id=id).with_for_update())
    if not job or job.kind != "train":
        raise Invalid(f"There is no training job {id}. GET /v1/jobs lists them.", field)
    artifacts.model(session, job, checkpoint)
    spec = validate(TrainSpec, job.spec)
    return Parent(job.id, spec, trained_on(session, job), job.dataset_sha256, job)


def _kept(session: Session, name: str, checkpoint: str | int, field: str) -> Parent:
    try:
        model = models.get(session, name)
    except NotFound as error:
        raise Invalid(str(error), field) from None
    if not model.config:
        raise models.not_ready(model, field)
    config = Config.model_validate(model.config)
    if checkpoint not in ("auto", "latest", config.step):
        message = f"The model '{name}' holds only step {config.step}. Leave this out."
        raise Invalid(message, "checkpoint")
    shape = config.model_dump(include={"resolution", "channels", "classes"})
    outline = DatasetInfo(**shape, images=1, shard_images=1, sha256=config.dataset_sha256)
    return Parent(MODEL_PREFIX + name, config.spec, outline, config.dataset_sha256, None)


def trained_on(session: Session, job: Job) -> DatasetInfo | None:
    """None if that is not known. The job's own checks then stand alone."""
    if job.deleted_dataset:
        return DatasetInfo.model_validate(job.deleted_dataset)
    dataset = session.get(Dataset, job.dataset)
    if dataset and dataset.info and job.dataset_sha256 in (None, dataset.info["sha256"]):
        return DatasetInfo.model_validate(dataset.info)
    return None


def training_pictures(session: Session, parent: Parent) -> tuple[str, str | None]:
    """The reference of a job that names none, and the hash that it must have when that starts."""
    if job := parent.job:
        datasets.check_holds(session, job.dataset, job.dataset_sha256, job.id)
        stored = session.get(Dataset, job.dataset)
        if stored or job.dataset in BUILT_IN_DATASETS:
            return parent.spec.dataset, job.dataset_sha256
    # On another service, the name of a model's dataset may be that of other pictures.
    same = select(Dataset.name).where(Dataset.info["sha256"].as_string() == parent.dataset_sha256)
    if name := session.scalar(same.order_by(Dataset.name != parent.spec.dataset).limit(1)):
        return STACKED_PREFIX * is_stacked(parent.spec.dataset) + name, parent.dataset_sha256
    raise Invalid(
        f"There is no dataset '{parent.spec.dataset}' with the pictures that {parent.id} was "
        "trained on. Add them again, or name a dataset to compare with.",
        "reference",
    )
