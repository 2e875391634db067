"""What each kind of job needs, checked before it is queued."""

from collections.abc import Callable
from typing import Any, NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from cdlgan.formats.dataset import RESOLUTIONS, DatasetInfo
from cdlgan.specs import (
    EvaluateSpec,
    ExportSpec,
    JobSpec,
    SampleSpec,
    TrainSpec,
    checks,
    parse_spec,
    stored_training,
)
from cdlgan.specs.names import is_stacked, stored_name
from cdlgan_store import datasets
from cdlgan_store.db.tables import Dataset, Job
from cdlgan_store.errors import Invalid
from cdlgan_store.jobs import artifacts
from cdlgan_store.settings import Settings


class Admitted(NamedTuple):
    """The spec to store, and the columns that tell a worker what to fetch for it."""

    spec: JobSpec
    dataset: str | None = None
    reference: str | None = None
    parent: str | None = None
    light: bool = False
    total: int | None = None
    reference_sha256: str | None = None
    """What the reference must hold when the job starts, if that is known already."""


def _train(session: Session, spec: TrainSpec, settings: Settings) -> Admitted:
    dataset = stored_name(spec.dataset)
    if info := datasets.require(session, dataset, "dataset"):
        checks.check_training(spec, info)
        spec = checks.settled(spec, info.images, info.channels)
    if spec.fine_tune:
        parent = _trained_job(session, spec.fine_tune, "latest", "fine_tune")
        artifacts.to_fine_tune(session, parent)
        trained, earlier = stored_training(parent.spec), _trained_on(session, parent)
        resolutions = (each.resolution if each else None for each in (info, earlier))
        checks.check_fine_tuning(spec, trained, *resolutions)
        checks.check_weights_fit(spec, info, trained, earlier)
    if not spec.evaluation:
        return Admitted(spec, dataset, parent=spec.fine_tune, total=spec.steps)
    against = spec.evaluation.reference or spec.dataset
    if info := datasets.require(session, stored_name(against), "evaluation.reference"):
        checks.check_scoring(spec.evaluation, against, info, "evaluation.")
    reference = stored_name(against) if spec.evaluation.reference else None
    return Admitted(spec, dataset, reference, spec.fine_tune, total=spec.steps)


def _sample(session: Session, spec: SampleSpec, settings: Settings) -> Admitted:
    parent = _trained_job(session, spec.job, spec.checkpoint)
    info = _trained_on(session, parent)
    model = stored_training(parent.spec).model
    checks.check_sampling(spec, model)
    if not model.conditional:
        checks.labels_of(spec.classes, ())
    elif info:
        checks.labels_of(spec.classes, info.classes)
    image_bytes = _image_bytes(parent, info)
    if spec.pictures * image_bytes > settings.max_sample_bytes:
        most = settings.max_sample_bytes // image_bytes
        raise Invalid(f"One job makes up to {most:,} of these samples. Ask for fewer.", "count")
    return Admitted(spec, parent=parent.id, light=True, total=spec.pictures)


def _evaluate(session: Session, spec: EvaluateSpec, settings: Settings) -> Admitted:
    if spec.job:
        _trained_job(session, spec.job, spec.checkpoint)
    assert spec.reference
    if info := _scorable(session, spec.reference, "reference"):
        checks.check_scoring(spec, spec.reference, info)
    if spec.dataset and (info := _scorable(session, spec.dataset, "dataset")):
        checks.check_stacking("dataset", spec.dataset, info)
    dataset = spec.dataset and stored_name(spec.dataset)
    return Admitted(spec, dataset, stored_name(spec.reference), spec.job)


def _export(session: Session, spec: ExportSpec, settings: Settings) -> Admitted:
    return Admitted(spec, parent=_trained_job(session, spec.job, spec.checkpoint).id, light=True)


KINDS: dict[str, Callable[[Session, Any, Settings], Admitted]] = {
    "train": _train,
    "sample": _sample,
    "evaluate": _evaluate,
    "export": _export,
}


def admit(session: Session, given: Any, spec: JobSpec, settings: Settings) -> Admitted:
    """`spec` is what `given` parses to."""
    if isinstance(spec, EvaluateSpec) and spec.job and not spec.reference:
        parent = _trained_job(session, spec.job, spec.checkpoint)
        datasets.check_holds(session, parent.dataset, parent.dataset_sha256, parent.id)
        # The default extractor and metrics depend on the reference.
        spec = parse_spec({**given, "reference": parent.spec["dataset"]})
        admitted = KINDS[spec.kind](session, spec, settings)
        return admitted._replace(reference_sha256=parent.dataset_sha256)
    return KINDS[spec.kind](session, spec, settings)


def _trained_job(session: Session, job_id: str, checkpoint: str | int, field: str = "job") -> Job:
    # The lock keeps its worker from pruning the checkpoint until the new job is there to hold it.
    parent = session.scalar(select(Job).filter_by(id=job_id).with_for_update())
    if not parent or parent.kind != "train":
        raise Invalid(f"There is no training job {job_id}. GET /v1/jobs lists them.", field)
    artifacts.model(session, parent, checkpoint)
    return parent


def _scorable(session: Session, reference: str, field: str) -> DatasetInfo | None:
    info = datasets.require(session, stored_name(reference), field)
    if info and (reason := checks.too_few_to_score(reference, info)):
        raise Invalid(reason, field)
    return info


def _trained_on(session: Session, job: Job) -> DatasetInfo | None:
    """None if that is not known. The job's own checks then stand alone."""
    if job.deleted_dataset:
        return DatasetInfo.model_validate(job.deleted_dataset)
    dataset = session.get(Dataset, job.dataset)
    if dataset and dataset.info and job.dataset_sha256 in (None, dataset.info["sha256"]):
        return DatasetInfo.model_validate(dataset.info)
    return None


def _image_bytes(trained: Job, info: DatasetInfo | None) -> int:
    if not info:
        return 3 * max(RESOLUTIONS) ** 2
    return info.resolution**2 * (3 if is_stacked(trained.spec["dataset"]) else info.channels)
