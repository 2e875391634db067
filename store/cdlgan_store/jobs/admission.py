"""From a request to a spec that suits what is stored. Nothing here adds to the store."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from cdlgan.formats.dataset import RESOLUTIONS
from cdlgan.specs import (
    EvaluateSpec,
    ExportSpec,
    Hardware,
    JobSpec,
    Problem,
    SampleSpec,
    SpecError,
    TrainSpec,
    checks,
    plugins,
    resolve,
)
from cdlgan.specs.base import plain_spelling
from cdlgan.specs.jobs import ProjectSpec
from cdlgan.specs.names import is_stacked, stored_name
from cdlgan.specs.resolver import resolve_evaluation, resolve_training, resumed
from cdlgan_store import datasets
from cdlgan_store.db.tables import Job, Json, Study
from cdlgan_store.errors import Invalid
from cdlgan_store.jobs import artifacts, labels, parents
from cdlgan_store.jobs.parents import Parent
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
    assert isinstance(spec, SampleSpec | ExportSpec | ProjectSpec)
    parent = parents.find(session, spec.job, spec.checkpoint)
    admitted = Admitted(spec, plugins.to_sample(parent.spec), parent=parent.id, light=True)
    if isinstance(spec, ExportSpec):
        return admitted
    if isinstance(spec, ProjectSpec):
        _check_classes([] if spec.class_name is None else [spec.class_name], parent, "class_name")
        checks.check_projection(
            parent.spec.model, datasets.describe(session, spec.dataset, "dataset")
        )
        return admitted._replace(dataset=spec.dataset)
    spec = _checked_sampling(spec, parent, settings)
    if spec.drop_copies:
        name, sha256 = (
            (spec.reference, None) if spec.reference else parents.training_pictures(session, parent)
        )
        if info := datasets.describe(session, stored_name(name), "reference"):
            checks.check_stacking("reference", name, info)
            if not info.is_pictures:
                raise Invalid(f"'{name}' holds numbers. Name a dataset of pictures.", "reference")
        spec = spec.model_copy(update={"reference": name})
        admitted = admitted._replace(reference=stored_name(name), reference_sha256=sha256)
    return admitted._replace(spec=spec, total=spec.pictures)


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
    parent = _to_fine_tune(session, request)
    trained, earlier = (parent.spec, parent.trained_on) if parent else (None, None)
    draft = resolve_training(request, parent=trained)
    info = datasets.describe(session, stored_name(draft.dataset), "dataset")
    resolution = earlier.resolution if earlier else None
    return resolve_training(request, info, Hardware(device_for(draft)), trained, resolution)


def drafted(session: Session, request: Mapping[str, Any]) -> TrainSpec:
    """What a study's cell resolves to, before its dataset is looked at."""
    try:
        parent = _to_fine_tune(session, request)
    except Invalid as error:
        raise SpecError(Problem(error.field or "", str(error))) from None
    return resolve_training(request, parent=parent.spec if parent else None)


def _to_fine_tune(session: Session, request: Mapping[str, Any]) -> Parent | None:
    id = request.get("fine_tune")
    # The resolver refuses an id of any other form.
    if isinstance(id, str) and re.fullmatch(r"(model:)?[\w.-]{1,64}", id):
        return parents.find(session, id, "latest", "fine_tune")
    return None


def training(session: Session, spec: TrainSpec) -> Admitted:
    dataset, reference = stored_name(spec.dataset), None
    if info := datasets.describe(session, dataset, "dataset"):
        checks.check_training(spec, info)
    parent = None
    if spec.fine_tune:
        try:
            parent = parents.find(session, spec.fine_tune, spec.fine_tune_checkpoint, "fine_tune")
        except Invalid as error:
            error.field = "fine_tune_checkpoint" if error.field == "checkpoint" else error.field
            raise
        if parent.job:
            artifacts.to_fine_tune(session, parent.job, spec.fine_tune_checkpoint)
        trained, earlier = parent.spec, parent.trained_on
        resolutions = (each.resolution if each else None for each in (info, earlier))
        checks.check_fine_tuning(spec, trained, *resolutions)
        checks.check_weights_fit(spec, info, trained, earlier)
    if spec.evaluation:
        against = spec.evaluation.reference or spec.dataset
        if info := datasets.describe(session, stored_name(against), "evaluation.reference"):
            checks.check_scoring(spec.evaluation, against, info, "evaluation.")
        reference = stored_name(against) if spec.evaluation.reference else None
    needed = plugins.to_train(spec)
    return Admitted(
        spec, needed, dataset, reference, parent.id if parent else None, total=spec.steps
    )


def _check_classes(wanted: Sequence[str], parent: Parent, field: str) -> None:
    try:
        if not parent.spec.model.conditional:
            checks.labels_of(wanted, ())
        elif parent.trained_on:
            checks.labels_of(wanted, parent.trained_on.classes)
    except SpecError as error:
        raise SpecError(*(Problem(field, each.message) for each in error.problems)) from None


def _checked_sampling(spec: SampleSpec, parent: Parent, settings: Settings) -> SampleSpec:
    info = parent.trained_on
    checks.check_sampling(spec, parent.spec.model)
    _check_classes(spec.classes, parent, "classes")
    spec = checks.counted(spec, info.classes if info else ())
    channels = info.channels if info and not is_stacked(parent.spec.dataset) else 3
    image_bytes = channels * (info.resolution if info else max(RESOLUTIONS)) ** 2
    if spec.pictures > (most := settings.max_sample_bytes // image_bytes):
        message = f"One job makes up to {most:,} of these samples. Ask for fewer."
        raise Invalid(message, "per_class" if spec.per_class else "count")
    return spec


def _evaluate(session: Session, request: Json, spec: EvaluateSpec) -> Admitted:
    needed, sha256, parent_id = {}, None, None
    if spec.job:
        parent = parents.find(session, spec.job, spec.checkpoint)
        if not spec.reference:
            name, sha256 = parents.training_pictures(session, parent)
            request = {**request, "reference": name}
        spec, needed = resolve_evaluation(request), plugins.to_sample(parent.spec)
        parent_id = parent.id
    assert spec.reference
    for field, named in (("reference", spec.reference), ("dataset", spec.dataset)):
        if named and (info := datasets.describe(session, stored_name(named), field)):
            if spec.feature_metrics and (reason := checks.too_few_to_score(named, info)):
                raise Invalid(reason, field)
            checks.check_stacking(field, named, info)
            if field == "reference":
                checks.check_scoring(spec, named, info)
    dataset, reference = spec.dataset and stored_name(spec.dataset), stored_name(spec.reference)
    if spec.feature_metrics:
        needed |= plugins.to_score(spec)
    return Admitted(spec, needed, dataset, reference, parent_id, reference_sha256=sha256)
