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

# The kinds of job that add a named thing, and where an attempt puts it.
_WRITTEN_UNDER = {"import": garbage.dataset_prefix, "keep": garbage.model_prefix}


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
    if job.kind in _WRITTEN_UNDER:
        _settle(session, job)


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
    if job.kind in _WRITTEN_UNDER:
        _discard_written(session, job)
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


def _settle(session: Session, job: Job) -> None:
    """Frees the name if an import or a keep came to nothing, and tells the jobs that waited."""
    added: Dataset | Model
    if job.kind == "import":
        added = session.get_one(Dataset, job.dataset)
        waiting = readers(session, added.name)
        reason = f"'{added.name}' was not imported. {job.error or 'Its import was cancelled.'}"
    else:
        added = session.get_one(Model, job.spec["name"])
        uses_it = Job.status.in_(UNFINISHED), Job.parent == MODEL_PREFIX + added.name
        waiting = list(session.scalars(select(Job).where(*uses_it).with_for_update()))
        reason = f"The model '{added.name}' was not added. {job.error or 'That was cancelled.'}"
    garbage.discard(session, garbage.upload_prefix(job.id))
    if job.status == Status.SUCCEEDED:
        for waiter in waiting:
            waiter.blocked = awaits_import(session, waiter)
    else:
        fail(session, waiting, reason)
        _discard_written(session, job)
        session.delete(added)


def _discard_written(session: Session, job: Job) -> None:
    garbage.discard(session, _WRITTEN_UNDER[job.kind](job.id, job.attempt))
