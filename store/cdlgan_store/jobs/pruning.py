"""Removing, on request, the files of finished jobs that nothing needs."""

from collections.abc import Iterator
from typing import NamedTuple

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from cdlgan_store.db.database import Database, now
from cdlgan_store.db.tables import Artifact, Job
from cdlgan_store.jobs import artifacts
from cdlgan_store.jobs.states import UNFINISHED

# Claims wait while a batch holds the lock.
_BATCH = 50


class Pruned(NamedTuple):
    job: Job
    files: list[Artifact]


def prune(database: Database, age: float, owner: str | None, *, dry_run: bool) -> Iterator[Pruned]:
    """Of the jobs that finished over `age` seconds ago; everyone's, if there is no `owner`."""
    has_files = exists().where(
        Artifact.job_id == Job.id, Artifact.role.in_(("checkpoint", "samples"))
    )
    with database.read() as session:
        old = select(Job).filter_by(**({"owner": owner} if owner else {}))
        old = old.where(Job.finished_at <= now(session) - age, has_files).order_by(Job.number)
    after = 0
    while True:
        with database.read() if dry_run else database.deleting() as session:
            batch = session.scalars(old.where(Job.number > after).limit(_BATCH)).all()
            found = [Pruned(job, files) for job in batch if (files := _unneeded(session, job))]
            for job, files in () if dry_run else found:
                artifacts.remove(session, job.id, files)
        if not batch:
            return
        yield from found
        after = batch[-1].number


def _unneeded(session: Session, job: Job) -> list[Artifact]:
    if job.kind != "train":
        return list(session.scalars(artifacts.newest_first(job.id, "samples")))
    # A reader may have chosen any checkpoint, and a retry may choose again.
    if session.scalar(select(exists().where(Job.parent == job.id, Job.status.in_(UNFINISHED)))):
        return []
    held = artifacts.checkpoints(session, job.id)
    best, needed = artifacts.best_of(held), artifacts.needed_steps(session, job)
    return [each for each in held[1:] if each is not best and each.step not in needed]
