"""Unfinished jobs that need a dataset or a model, which its owner may still want to delete."""

from collections.abc import Iterable, Sequence

from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from cdlgan_store.db.tables import Job
from cdlgan_store.errors import Conflict
from cdlgan_store.jobs import lifecycle
from cdlgan_store.jobs.states import UNFINISHED
from cdlgan_store.keys import Caller


def of_models(job_ids: Iterable[str]) -> Select[Job]:
    # A fine-tuning run with a checkpoint has weights of its own.
    waiting = select(Job).where(Job.status.in_(UNFINISHED), Job.furthest_step == 0)
    return waiting.where(Job.parent.in_(job_ids))


def refuse_or_fail(
    session: Session, jobs: Sequence[Job], needed: str, caller: Caller, *, force: bool
) -> None:
    """`jobs` are locked. They fail, and are not cancelled, so that training can be resumed."""
    if jobs and not force:
        raise Conflict(
            f"{len(jobs):,} unfinished job(s) need {needed}, such as {jobs[0].id} of "
            f"'{jobs[0].owner}'. Wait for them, or end them with --force (?force=true)."
        )
    lifecycle.fail(session, jobs, f"It needs {needed}, which '{caller.name}' deleted.")
