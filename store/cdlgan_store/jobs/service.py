"""What a client does to jobs. Every change needs an exclusive transaction."""

import hashlib
from collections.abc import Sequence
from typing import Any, TypeVar

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from cdlgan.specs import parse_spec, stored_training
from cdlgan.specs.base import Spec
from cdlgan_store import datasets
from cdlgan_store.db.tables import Job, Study
from cdlgan_store.errors import Conflict, Invalid, NotFound, QueueFull
from cdlgan_store.jobs import admission, dependents, lifecycle
from cdlgan_store.jobs.imports import ImportSpec
from cdlgan_store.jobs.states import UNFINISHED, Status
from cdlgan_store.keys import Caller
from cdlgan_store.settings import Settings
from cdlgan_store.storage import garbage

Sent = TypeVar("Sent", Job, Study)


def get(session: Session, job_id: str, *, lock: bool = False) -> Job:
    query = select(Job).filter_by(id=job_id)
    if job := session.scalar(query.with_for_update() if lock else query):
        return job
    raise NotFound(f"There is no job {job_id}. GET /v1/jobs lists them.")


def submit(
    session: Session,
    given: Any,
    caller: Caller,
    settings: Settings,
    idempotency_key: str | None = None,
) -> Job:
    """The new job, or the one that this caller has already sent under the key."""
    spec = parse_spec(given)
    if earlier := sent_before(session, Job, spec, caller, idempotency_key):
        return earlier
    check_room(session, settings)
    admitted = admission.admit(session, given, spec, settings)
    job = new(
        session, admitted, caller, idempotency_key=idempotency_key, request_sha256=sha256(spec)
    )
    lifecycle.enqueue(session, job)
    return job


def new(session: Session, admitted: admission.Admitted, caller: Caller, **columns: Any) -> Job:
    """A row that is ready to be queued."""
    spec = admitted.spec
    job = Job(
        id=lifecycle.new_job_id(),
        kind=spec.kind,
        spec=spec.model_dump(mode="json"),
        owner=caller.name,
        dataset=admitted.dataset,
        reference=admitted.reference,
        reference_sha256=admitted.reference_sha256,
        parent=admitted.parent,
        light=admitted.light,
        priority=spec.priority,
        progress={"total": admitted.total},
        **spec.resources.model_dump(),
        **columns,
    )
    job.blocked = lifecycle.awaits_import(session, job)
    return job


def submit_import(
    session: Session, spec: ImportSpec, caller: Caller, job_id: str, idempotency_key: str | None
) -> Job:
    job = datasets.add(session, spec, caller, job_id)
    # A built-in dataset's job is nobody's own, and so cannot be found by its sender's key.
    if job.owner == caller.name:
        job.idempotency_key, job.request_sha256 = idempotency_key, sha256(spec)
    return job


def sent_before(
    session: Session, table: type[Sent], spec: Spec, caller: Caller, idempotency_key: str | None
) -> Sent | None:
    if not idempotency_key:
        return None
    query = select(table).filter_by(owner=caller.name, idempotency_key=idempotency_key)
    earlier = session.scalar(query)
    if earlier and earlier.request_sha256 != sha256(spec):
        raise Conflict(
            f"This key was used for {earlier.id}, which has another spec. Use a new key.",
            "Idempotency-Key",
        )
    return earlier


def check_room(session: Session, settings: Settings, count: int = 1) -> None:
    queued = session.scalar(select(func.count()).where(Job.status == Status.QUEUED)) or 0
    if queued + count > settings.max_queued_jobs:
        raise QueueFull(
            f"The queue is too full for {count:,} more: it holds {queued:,} of "
            f"{settings.max_queued_jobs:,} jobs. Wait for some to run, or cancel some."
        )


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
    session: Session, job_id: str, caller: Caller, settings: Settings, steps: int | None = None
) -> Job:
    """Queues a paused or failed job again or, given more `steps`, one that has succeeded."""
    job = _own(session, job_id, caller)
    if job.kind != "train":
        raise Conflict("Only training can be resumed. Submit this job again instead.")
    if job.status == Status.CANCELLED:
        raise Conflict(f"Job {job.id} was cancelled, which is final. Submit it again.")
    planned = job.spec["steps"]
    steps = steps or planned
    if job.status in (Status.QUEUED, Status.RUNNING):
        if steps != planned:
            raise Conflict("Pause the job before changing its steps.", "steps")
        job.pause_requested = False
        return job
    if job.status == Status.SUCCEEDED and steps == planned:
        raise Conflict(f"The job has run its {planned} steps. Give more to go further.", "steps")
    # A run may end where it has come to. It is then scored, and its model is written.
    if steps < job.furthest_step:
        raise Invalid(f"steps is the new total, and the job has run {job.furthest_step}.", "steps")
    check_room(session, settings)
    datasets.check_unchanged(session, job)
    given = {**job.spec, "steps": steps}
    job.spec = stored_training(given).model_dump(mode="json")
    if job.furthest_step:
        # It has weights of its own now, and the job that it was fine-tuned from may be gone.
        given["fine_tune"] = None
    admission.admit(session, given, stored_training(given), settings)
    job.progress = {**job.progress, "total": steps}
    job.blocked = lifecycle.awaits_import(session, job)
    job.earlier_results = job.stages
    job.result, job.error, job.failures, job.not_before = None, None, 0, 0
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
    for job in jobs:
        if job.kind == "import" and job.status in UNFINISHED:
            # This frees its dataset's name, and fails the jobs that wait for it.
            lifecycle.finish(session, job, Status.CANCELLED)
            session.flush()
        garbage.discard(session, garbage.job_prefix(job.id))
        session.delete(job)


def _own(session: Session, job_id: str, caller: Caller) -> Job:
    job = get(session, job_id, lock=True)
    caller.require_owner(job.owner)
    return job


def sha256(spec: Spec) -> str:
    return hashlib.sha256(spec.model_dump_json().encode()).hexdigest()
