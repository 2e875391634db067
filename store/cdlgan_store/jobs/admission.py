"""From a request to a spec that suits what is stored. Nothing here adds to the store."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from cdlgan.formats.dataset import RESOLUTIONS, DatasetInfo
from cdlgan.specs import (
    EvaluateSpec,
    ExportSpec,
    Hardware,
    JobSpec,
    SampleSpec,
    TrainSpec,
    checks,
    plugins,
    resolve,
    validate,
)
from cdlgan.specs.base import plain_spelling
from cdlgan.specs.names import is_stacked, stored_name
from cdlgan.specs.resolver import resolve_evaluation, resolve_training, resumed
from cdlgan_store import datasets
from cdlgan_store.db.tables import Dataset, Job, Json, Study
from cdlgan_store.errors import Invalid
from cdlgan_store.jobs import artifacts, labels
from cdlgan_store.scheduling import placement
from cdlgan_store.scheduling.placement import Demand, Offer
from cdlgan_store.settings import Settings


class Admitted(NamedTuple):
    """The spec to store, and the columns that tell a worker what it needs."""

    spec: JobSpec
    plugins: Iterable[str]
    dataset: str | None = None
    reference: str | None = None
    parent: str | None = None
    light: bool = False
    total: int | None = None
    reference_sha256: str | None = None
    """What the reference must hold when the job starts, if that is known already."""


def admit(session: Session, request: Any, settings: Settings, fleet: Sequence[Offer]) -> Admitted:
    def likely_device(spec: TrainSpec) -> str:
        asked = Demand(**spec.resources.model_dump(), plugins=tuple(plugins.to_train(spec)))
        return (placement.on_best_device(asked, fleet) or asked._replace(device="cpu")).device

    request = labels.removed_from(request)
    if isinstance(request, Mapping) and plain_spelling(request.get("kind")) == "train":
        return training(session, _resolved_training(session, request, likely_device))
    spec = resolve(request)
    if isinstance(spec, EvaluateSpec):
        return _evaluate(session, request, spec)
    assert isinstance(spec, SampleSpec | ExportSpec)
    parent = _trained_job(session, spec.job, spec.checkpoint)
    trained = validate(TrainSpec, parent.spec)
    admitted = Admitted(spec, plugins.to_sample(trained), parent=parent.id, light=True)
    if isinstance(spec, ExportSpec):
        return admitted
    _check_sampling(spec, trained, _trained_on(session, parent), settings)
    return admitted._replace(total=spec.pictures)


def settle(session: Session, job: Job, device: str) -> None:
    """Resolves a provisional spec for good, now that its datasets and its device are known."""
    study = session.scalar(select(Study).filter_by(id=job.study)) if job.study else None
    sized_for = (study and study.device) or device
    spec = _resolved_training(session, labels.removed_from(job.request), lambda _: sized_for)
    if job.planned_length:
        planned, spec = spec.model_dump(include=set(job.length)), resumed(spec, job.length)
        job.planned_length = planned if planned != job.length else None
    training(session, spec)
    job.spec, job.provisional = spec.model_dump(mode="json"), False
    job.method = spec.method
    job.progress = {"total": spec.steps}
    if study:
        study.device = sized_for


def _resolved_training(
    session: Session, request: Mapping[str, Any], device_for: Callable[[TrainSpec], str]
) -> TrainSpec:
    parent, parent_id = None, request.get("fine_tune")
    # The resolver refuses an id of any other form.
    if isinstance(parent_id, str) and re.fullmatch(r"[\w-]{1,64}", parent_id):
        parent = validate(TrainSpec, _trained_job(session, parent_id, "latest", "fine_tune").spec)
    draft = resolve_training(request, parent=parent)
    info = datasets.describe(session, stored_name(draft.dataset), "dataset")
    return resolve_training(request, info, Hardware(device_for(draft)), parent)


def training(session: Session, spec: TrainSpec) -> Admitted:
    dataset, reference = stored_name(spec.dataset), None
    if info := datasets.describe(session, dataset, "dataset"):
        checks.check_training(spec, info)
    if spec.fine_tune:
        parent = _trained_job(session, spec.fine_tune, "latest", "fine_tune")
        artifacts.to_fine_tune(session, parent)
        trained, earlier = validate(TrainSpec, parent.spec), _trained_on(session, parent)
        resolutions = (each.resolution if each else None for each in (info, earlier))
        checks.check_fine_tuning(spec, trained, *resolutions)
        checks.check_weights_fit(spec, info, trained, earlier)
    if spec.evaluation:
        against = spec.evaluation.reference or spec.dataset
        if info := datasets.describe(session, stored_name(against), "evaluation.reference"):
            checks.check_scoring(spec.evaluation, against, info, "evaluation.")
        reference = stored_name(against) if spec.evaluation.reference else None
    needed = plugins.to_train(spec)
    return Admitted(spec, needed, dataset, reference, spec.fine_tune, total=spec.steps)


def _check_sampling(
    spec: SampleSpec, trained: TrainSpec, info: DatasetInfo | None, settings: Settings
) -> None:
    checks.check_sampling(spec, trained.model)
    if not trained.model.conditional:
        checks.labels_of(spec.classes, ())
    elif info:
        checks.labels_of(spec.classes, info.classes)
    channels = info.channels if info and not is_stacked(trained.dataset) else 3
    image_bytes = channels * (info.resolution if info else max(RESOLUTIONS)) ** 2
    if spec.pictures > (most := settings.max_sample_bytes // image_bytes):
        raise Invalid(f"One job makes up to {most:,} of these samples. Ask for fewer.", "count")


def _evaluate(session: Session, request: Json, spec: EvaluateSpec) -> Admitted:
    needed, sha256 = {}, None
    if spec.job:
        parent = _trained_job(session, spec.job, spec.checkpoint)
        if not spec.reference:
            sha256 = parent.dataset_sha256
            datasets.check_holds(session, parent.dataset, sha256, parent.id)
        trained = validate(TrainSpec, parent.spec)
        spec, needed = resolve_evaluation(request, trained), plugins.to_sample(trained)
    assert spec.reference
    if info := _scorable(session, spec.reference, "reference"):
        checks.check_scoring(spec, spec.reference, info)
    if spec.dataset and (info := _scorable(session, spec.dataset, "dataset")):
        checks.check_stacking("dataset", spec.dataset, info)
    dataset, reference = spec.dataset and stored_name(spec.dataset), stored_name(spec.reference)
    needed |= plugins.to_score(spec)
    return Admitted(spec, needed, dataset, reference, spec.job, reference_sha256=sha256)


def _trained_job(session: Session, job_id: str, checkpoint: str | int, field: str = "job") -> Job:
    # The lock keeps its worker from pruning the checkpoint until the new job is there to hold it.
    parent = session.scalar(select(Job).filter_by(id=job_id).with_for_update())
    if not parent or parent.kind != "train":
        raise Invalid(f"There is no training job {job_id}. GET /v1/jobs lists them.", field)
    artifacts.model(session, parent, checkpoint)
    return parent


def _scorable(session: Session, reference: str, field: str) -> DatasetInfo | None:
    info = datasets.describe(session, stored_name(reference), field)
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
