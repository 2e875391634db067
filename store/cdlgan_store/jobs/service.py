"""What a client does to jobs. Every change needs an exclusive transaction."""

import math
from collections.abc import Sequence
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from cdlgan.formats.export import Config
from cdlgan.specs import ExportSpec, TrainSpec, plugins, validate
from cdlgan.specs.base import merge
from cdlgan.specs.resolver import resumed
from cdlgan_store import datasets
from cdlgan_store.db.tables import Job, Json, Model, Study
from cdlgan_store.errors import Conflict, Invalid, NotFound, QueueFull
from cdlgan_store.jobs import admission, dependents, labels, lifecycle, parents, search
from cdlgan_store.jobs.imports import ADDING_KINDS, ImportSpec, KeepSpec
from cdlgan_store.jobs.states import UNFINISHED, Status
from cdlgan_store.keys import Caller
from cdlgan_store.scheduling import accounts, fleet
from cdlgan_store.settings import Settings
from cdlgan_store.storage import garbage


def get(session: Session, job_id: str, *, lock: bool = False) -> Job:
    query = select(Job).filter_by(id=job_id)
    if job := session.scalar(query.with_for_update() if lock else query):
        return job
    raise NotFound(f"There is no job {job_id}. GET /v1/jobs lists them.")


def submit(
    session: Session,
    request: Any,
    caller: Caller,
    settings: Settings,
    idempotency_key: str | None = None,
    *,
    dry_run: bool = False,
) -> Job:
    """The new job, or the one that this caller has already sent under the key.

    A dry run stores nothing, so it needs no exclusive transaction.
    """
    if earlier := sent_before(session, Job, request, caller, idempotency_key):
        return earlier
    admitted = admission.admit(session, request, settings, fleet.offers(session))
    if _is_first_export(session, admitted, caller):
        _check_queue(session, settings, 1)
    else:
        check_room(session, settings, caller.name)
    job = new(request, admitted, caller, idempotency_key=idempotency_key)
    accounts.check_caps(session, job)
    if not dry_run:
        datasets.send_for(session, job)
        lifecycle.enqueue(session, job)
    return job


def _is_first_export(session: Session, admitted: admission.Admitted, caller: Caller) -> bool:
    """An owner with no room left may still export each model of their own jobs, once."""
    if not isinstance(spec := admitted.spec, ExportSpec):
        return False
    own = select(Job).filter_by(owner=caller.name)
    exports = own.filter_by(kind="export", parent=spec.job)
    held = session.scalars(exports.where(Job.status != Status.FAILED))
    return bool(session.scalar(own.filter_by(id=spec.job))) and not any(
        (job.spec["format"], job.spec["checkpoint"]) == (spec.format, spec.checkpoint)
        and (job.stored_bytes or job.status != Status.CANCELLED)
        for job in held
    )


def new(request: Json, admitted: admission.Admitted, caller: Caller, **columns: Any) -> Job:
    spec, given = admitted.spec, labels.given_in(request)
    return Job(
        id=lifecycle.new_job_id(),
        kind=spec.kind,
        request=request,
        spec=spec.model_dump(mode="json"),
        provisional=spec.kind == "train",
        owner=caller.name,
        name=given.name,
        tags=given.tags or [],
        notes=given.notes,
        method=spec.method if isinstance(spec, TrainSpec) else None,
        dataset=admitted.dataset,
        reference=admitted.reference,
        reference_sha256=admitted.reference_sha256,
        parent=admitted.parent,
        light=admitted.light,
        plugins="\n".join(sorted(admitted.plugins)),
        priority=spec.priority,
        progress={"total": admitted.total},
        **spec.resources.model_dump(),
        **columns,
    )


def submit_import(
    session: Session, spec: ImportSpec, caller: Caller, job_id: str, idempotency_key: str | None
) -> Job:
    job = datasets.add(session, spec, caller, job_id)
    # A built-in dataset's job is nobody's own, and so cannot be found by its sender's key.
    if job.owner == caller.name:
        job.idempotency_key = idempotency_key
    return job


def submit_keeping(
    session: Session,
    spec: KeepSpec,
    caller: Caller,
    job_id: str,
    idempotency_key: str | None,
    upload: Config | None,
) -> Job:
    """`upload` describes the file, where the spec names no job."""
    model = Model(name=spec.name, owner=caller.name, job_id=job_id)
    if upload:
        trained, model.config = upload.spec, upload.model_dump(mode="json")
    else:
        model.origin, trained, *_ = parents.find(session, str(spec.job), spec.checkpoint)
    job = Job(
        id=job_id,
        kind=spec.kind,
        request=spec.model_dump(mode="json"),
        spec=spec.model_dump(mode="json"),
        owner=caller.name,
        idempotency_key=idempotency_key,
        parent=model.origin,
        plugins="\n".join(sorted(plugins.to_sample(trained))),
        device="cpu",
        light=True,
        priority=datasets.IMPORT_PRIORITY,
    )
    job.blocked = lifecycle.awaits_import(session, job)
    session.add(model)
    lifecycle.enqueue(session, job)
    return job


def sent_before[Sent: (Job, Study)](
    session: Session, table: type[Sent], request: Any, caller: Caller, idempotency_key: str | None
) -> Sent | None:
    if not idempotency_key:
        return None
    query = select(table).filter_by(owner=caller.name, idempotency_key=idempotency_key)
    earlier = session.scalar(query)
    if earlier and not _repeats(request, earlier):
        raise Conflict(
            f"This key was used for {earlier.id}, which has another spec. Use a new key.",
            "Idempotency-Key",
        )
    return earlier


def _repeats(request: Any, earlier: Job | Study) -> bool:
    if isinstance(earlier, Study):
        return bool(request == earlier.spec)
    # A job from before requests were kept has its spec for one. A retry names only part of that.
    if earlier.request == earlier.spec and isinstance(request, dict):
        request = merge(earlier.request, request)
    return bool(labels.removed_from(request) == labels.removed_from(earlier.request))


def check_room(session: Session, settings: Settings, owner: str, count: int = 1) -> None:
    accounts.check_room(session, owner)
    _check_queue(session, settings, count)


def _check_queue(session: Session, settings: Settings, count: int) -> None:
    queued = session.scalar(select(func.count()).where(Job.status == Status.QUEUED)) or 0
    if queued + count > settings.max_queued_jobs:
        raise QueueFull(
            f"The queue is too full for {count:,} more: it holds {queued:,} of "
            f"{settings.max_queued_jobs:,} jobs. Wait for some to run, or cancel some."
        )


def relabel(session: Session, job_id: str, caller: Caller, given: labels.Labels) -> Job:
    """Changes only the labels that are given."""
    job = _own(session, job_id, caller)
    job.update(given.model_dump(exclude_unset=True))
    job.tags = job.tags or []
    search.remove(session, [job])
    search.add(session, [job])
    return job


def cancel(session: Session, job_id: str, caller: Caller) -> Job:
    """Takes effect at once: the worker's next write is refused, and it ends its ranks."""
    job = _own(session, job_id, caller)
    if job.status in UNFINISHED:
        lifecycle.finish(session, job, Status.CANCELLED)
    elif job.status != Status.CANCELLED:
        raise Conflict(f"Job {job.id} has {job.status} already.")
    return job


def pause(session: Session, job_id: str, caller: Caller) -> Job:
    job = _own(session, job_id, caller)
    if job.kind != "train":
        raise Conflict("Only training can be paused. Cancel this job instead.")
    if job.status == Status.RUNNING:
        job.pause_requested = True
    elif job.status == Status.QUEUED:
        lifecycle.set_status(session, job, Status.PAUSED)
    elif job.status != Status.PAUSED:
        raise Conflict(f"Job {job.id} is over, with the status {job.status}.")
    return job


def resume(
    session: Session, job_id: str, caller: Caller, settings: Settings, length: Json | None = None
) -> Job:
    """Queues a paused or failed job again or, given a greater length, one that has succeeded.

    `length` holds a new total of `steps`, of `max_seconds`, or both.
    """
    job = _own(session, job_id, caller)
    if job.kind != "train":
        raise Conflict("Only training can be resumed. Submit this job again instead.")
    if job.status == Status.CANCELLED:
        raise Conflict(f"Job {job.id} was cancelled, which is final. Submit it again.")
    length = length or {}
    changed = next((name for name in length if length[name] != job.length[name]), None)
    if job.status in (Status.QUEUED, Status.RUNNING):
        if changed:
            raise Conflict(f"Pause the job before changing its {changed}.", changed)
        job.pause_requested = False
        return job
    if job.status == Status.SUCCEEDED and not changed:
        steps = job.spec["steps"]
        raise Conflict(f"The job has run its {steps} steps. Give more to go further.", "steps")
    # A run may end where it has come to. It is then scored, and its model is written.
    if length.get("steps", math.inf) < job.furthest_step:
        raise Invalid(f"steps is the new total, and the job has run {job.furthest_step}.", "steps")
    if length.get("max_seconds", math.inf) <= (used := (job.result or {}).get("train_seconds", 0)):
        message = f"max_seconds is the new total, and the job has trained for {used:.0f} s."
        raise Invalid(message, "max_seconds")
    check_room(session, settings, job.owner)
    datasets.check_unchanged(session, job)
    spec = validate(TrainSpec, job.spec)
    if changed or (length and job.provisional):
        spec, planned = resumed(spec, length), job.planned_length or job.length
        job.spec = spec.model_dump(mode="json")
        job.planned_length = planned if job.provisional or planned != job.length else None
    if job.furthest_step:
        # It has weights of its own now, and the job that it was fine-tuned from may be gone.
        spec = spec.model_copy(update={"fine_tune": None})
    admission.training(session, spec)
    datasets.send_for(session, job)
    job.progress = {**job.progress, "total": spec.steps}
    job.earlier_results = job.stages
    job.result, job.error, job.failures = None, None, 0
    lifecycle.set_status(session, job, Status.QUEUED)
    return job


def delete(session: Session, job_id: str, caller: Caller, *, force: bool = False) -> None:
    job = _own(session, job_id, caller)
    if job.status == Status.RUNNING:
        raise Conflict(f"Job {job.id} is running. Cancel it first.")
    remove(session, [job], caller, force=force)


def remove(session: Session, jobs: Sequence[Job], caller: Caller, *, force: bool) -> None:
    """Deletes jobs that are locked and not running, with their files."""
    children = session.scalars(dependents.of_models(job.id for job in jobs).with_for_update()).all()
    for parent in dict.fromkeys(child.parent for child in children):
        own = [child for child in children if child.parent == parent]
        dependents.refuse_or_fail(session, own, f"the model of {parent}", caller, force=force)
    search.remove(session, jobs)
    for job in jobs:
        if job.kind in ADDING_KINDS and job.status in UNFINISHED:
            # This frees the name that it holds, and fails the jobs that wait for it.
            lifecycle.finish(session, job, Status.CANCELLED)
            session.flush()
        garbage.discard(session, garbage.job_prefix(job.id))
        session.delete(job)


def _own(session: Session, job_id: str, caller: Caller) -> Job:
    job = get(session, job_id, lock=True)
    caller.require_owner(job.owner)
    return job
