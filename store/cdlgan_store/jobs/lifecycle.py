"""The job state machine. Each function needs an exclusive transaction and the job's row locked."""

import secrets
from collections.abc import Sequence

from sqlalchemy import Select, and_, or_, select
from sqlalchemy.orm import Session

from cdlgan.specs.names import MODEL_PREFIX, model_name
from cdlgan_store.db.database import now
from cdlgan_store.db.tables import Dataset, Job, JobEvent, Json, Model
from cdlgan_store.jobs import outbox, scores, search
from cdlgan_store.jobs.outcomes import Outcome
from cdlgan_store.jobs.states import UNFINISHED, Status
from cdlgan_store.scheduling import accounts
from cdlgan_store.storage import garbage


def new_job_id() -> str:
    # The letters keep YAML from reading an id as a number.
    return f"job-{secrets.token_hex(6)}"


def add_event(session: Session, job: Job, type: str, data: Json) -> None:
    """With the job's row locked, ids rise in the order of commit, and a reader misses none."""
    session.add(JobEvent(job_id=job.id, type=type, data=data))


def set_status(session: Session, job: Job, status: Status, reason: str | None = None) -> None:
    if job.status == Status.RUNNING:
        accounts.charge(session, job)
    job.status = status
    job.pause_requested = False
    job.finished_at = None if status in UNFINISHED else now(session)
    if status != Status.RUNNING:
        job.progress = {**job.progress, "eta_seconds": None, "activity": None}
    add_event(session, job, "status", {"status": status, "attempt": job.attempt, "reason": reason})


def enqueue(session: Session, *jobs: Job) -> None:
    session.add_all(jobs)
    session.flush()
    search.add(session, jobs)
    for job in jobs:
        set_status(session, job, Status.QUEUED)


def finish(session: Session, job: Job, status: Status, error: str | None = None) -> None:
    job.error = error
    set_status(session, job, status, error)
    outbox.announce(session, job)
    if job.kind == "import":
        _settle_import(session, job)
    elif job.kind == "keep":
        _settle_model(session, job)


def fail(session: Session, jobs: Sequence[Job], reason: str) -> None:
    for job in jobs:
        # An import among them takes along the jobs that wait for it.
        if job.status in UNFINISHED:
            finish(session, job, Status.FAILED, reason)


def end_attempt(session: Session, job: Job, outcome: Outcome, max_failures: int) -> None:
    if outcome.kind == "crashed" and job.peer_outcome:
        # When one node leaves, the ranks of the others crash. The cause lies with the first.
        outcome = Outcome.model_validate(job.peer_outcome)
    if outcome.kind == "succeeded":
        job.result = outcome.result
        job.update(scores.of_result(job.result, job.spec))
        finish(session, job, Status.SUCCEEDED)
        return
    if job.kind == "import":
        garbage.discard(session, garbage.dataset_prefix(job.id, job.attempt))
    elif job.kind == "keep":
        garbage.discard(session, garbage.model_prefix(job.id, job.attempt))
    if outcome.kind == "crashed":
        job.failures += 1
    if outcome.kind == "failed":
        finish(session, job, Status.FAILED, outcome.reason)
    elif job.failures >= max_failures:
        finish(
            session, job, Status.FAILED, f"{outcome.reason} (Gave up after {job.failures} tries.)"
        )
    elif job.pause_requested:
        set_status(session, job, Status.PAUSED)
    else:
        set_status(session, job, Status.QUEUED, outcome.reason)


def needing(dataset: str) -> Select[Job]:
    """The unfinished jobs that need a dataset. An import's reference is its base."""
    needs_it = or_(and_(Job.dataset == dataset, Job.kind != "import"), Job.reference == dataset)
    return select(Job).where(Job.status.in_(UNFINISHED), needs_it)


def readers(session: Session, dataset: str) -> list[Job]:
    return list(session.scalars(needing(dataset).with_for_update()))


def awaits_import(session: Session, job: Job) -> bool:
    if (name := model_name(job.parent)) and (model := session.get(Model, name)) and not model.key:
        return True
    needed = (job.reference,) if job.kind == "import" else (job.dataset, job.reference)
    datasets = (session.get(Dataset, name) for name in needed if name)
    return any(dataset and dataset.info is None for dataset in datasets)


def _settle_import(session: Session, job: Job) -> None:
    """Frees the name if the import came to nothing, and tells the jobs that waited for it."""
    dataset = session.get_one(Dataset, job.dataset)
    garbage.discard(session, garbage.upload_prefix(job.id))
    waiting = readers(session, dataset.name)
    if job.status == Status.SUCCEEDED:
        for reader in waiting:
            reader.blocked = awaits_import(session, reader)
    else:
        cause = job.error or "Its import was cancelled."
        fail(session, waiting, f"'{dataset.name}' was not imported. {cause}")
        garbage.discard(session, garbage.dataset_prefix(job.id, job.attempt))
        session.delete(dataset)


def _settle_model(session: Session, job: Job) -> None:
    """The same for a model."""
    model = session.get_one(Model, job.spec["name"])
    garbage.discard(session, garbage.upload_prefix(job.id))
    users = select(Job).where(Job.status.in_(UNFINISHED), Job.parent == MODEL_PREFIX + model.name)
    waiting = session.scalars(users.with_for_update()).all()
    if job.status == Status.SUCCEEDED:
        for user in waiting:
            user.blocked = awaits_import(session, user)
    else:
        cause = job.error or "That was cancelled."
        fail(session, waiting, f"The model '{model.name}' was not added. {cause}")
        garbage.discard(session, garbage.model_prefix(job.id, job.attempt))
        session.delete(model)
