"""Submitting, finding and controlling jobs."""

from collections.abc import Sequence
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import JSONResponse
from pydantic import Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from cdlgan.specs import validate
from cdlgan.specs.base import Number, Spec
from cdlgan.specs.resolver import KINDS
from cdlgan.specs.train import MAX_SECONDS, Steps
from cdlgan_api import examples, schemas
from cdlgan_api.dependencies import (
    Document,
    Force,
    IdempotencyKey,
    JobId,
    Limit,
    NumberCursor,
    Owner,
    StoreDependency,
    Writer,
    only,
    page_of,
)
from cdlgan_api.openapi import document_body
from cdlgan_store.db.tables import Job
from cdlgan_store.jobs import service as jobs
from cdlgan_store.jobs.states import Status
from cdlgan_store.scheduling import fleet
from cdlgan_store.storage import garbage

router = APIRouter(prefix="/jobs", tags=["jobs"])


class Resumption(Spec):
    """What changes as a job goes on."""

    steps: Steps | None = None
    """A new total: larger, to train further, or down to the newest checkpoint, to end there."""
    max_seconds: Number | None = Field(None, ge=1, le=MAX_SECONDS)
    """A new total of running time, which counts the time already spent."""


def _shown(session: Session, rows: Sequence[Job]) -> list[schemas.Job]:
    is_any_queued = any(row.status == Status.QUEUED for row in rows)
    offers = fleet.offers(session) if is_any_queued else []
    shown = [schemas.Job.model_validate(row) for row in rows]
    for view, row in zip(shown, rows, strict=True):
        if row.status == Status.QUEUED:
            view.waiting = fleet.why_waiting(row, offers)
    return shown


@router.post(
    "",
    status_code=201,
    response_model=schemas.Job,
    responses={200: {"model": schemas.DryRun, "description": "A dry run."}},
    openapi_extra=document_body(KINDS.values(), examples.JOB_SPECS),
)
def submit_job(
    caller: Writer,
    given: Document,
    store: StoreDependency,
    response: Response,
    idempotency_key: IdempotencyKey = None,
    dry_run: Annotated[bool, Query(description="Only check it, and give its spec.")] = False,
) -> schemas.Job | Response:
    """Queues a job. Sent again with the same `Idempotency-Key`, it returns the same job."""
    if dry_run:
        with store.database.read() as session:
            job = jobs.submit(session, given, caller, store.settings, idempotency_key, dry_run=True)
        return JSONResponse(schemas.DryRun(spec=job.spec).model_dump(mode="json"))
    with store.database.exclusive() as session:
        job = jobs.submit(session, given, caller, store.settings, idempotency_key)
    store.broker.wake()
    response.headers["Location"] = f"{store.settings.root_path}/v1/jobs/{job.id}"
    with store.database.read() as session:
        return _shown(session, [job])[0]


@router.get("")
def list_jobs(
    store: StoreDependency,
    status: Annotated[Status | None, Query(description="Only those with this status.")] = None,
    kind: Annotated[str | None, only("Only those of this kind, which may be `import`.")] = None,
    owner: Owner = None,
    dataset: Annotated[str | None, only("Only those that read or import this dataset.")] = None,
    parent: Annotated[str | None, only("Only those that use this training job's model.")] = None,
    study: Annotated[str | None, only("Only the runs of the study with this `id`.")] = None,
    cursor: NumberCursor = None,
    limit: Limit = 50,
) -> schemas.Page[schemas.Job]:
    """Newest first."""
    filters = {
        "status": status,
        "kind": kind,
        "owner": owner,
        "dataset": dataset and dataset.lower(),
        "parent": parent,
        "study": study,
    }
    query = select(Job).filter_by(**{name: value for name, value in filters.items() if value})
    with store.database.read() as session:
        rows, following = page_of(session, query, Job.number, cursor, limit, descending=True)
        return schemas.Page(items=_shown(session, rows), next=following)


@router.get("/{id}")
def get_job(id: JobId, store: StoreDependency) -> schemas.Job:
    """Its status and progress and, once it has succeeded, its result."""
    with store.database.read() as session:
        return _shown(session, [jobs.get(session, id)])[0]


@router.post("/{id}/cancel")
def cancel_job(id: JobId, caller: Writer, store: StoreDependency) -> schemas.Job:
    """Ends the job at once and for good. What it has published stays."""
    with store.database.exclusive() as session:
        return _shown(session, [jobs.cancel(session, id, caller)])[0]


@router.post("/{id}/pause")
def pause_job(id: JobId, caller: Writer, store: StoreDependency) -> schemas.Job:
    """A running job takes a checkpoint and frees its device, and only then shows as paused."""
    with store.database.exclusive() as session:
        return _shown(session, [jobs.pause(session, id, caller)])[0]


@router.post(
    "/{id}/resume",
    openapi_extra=document_body([Resumption], {"Train further": {"steps": 10_000}}, required=False),
)
def resume_job(id: JobId, caller: Writer, given: Document, store: StoreDependency) -> schemas.Job:
    """Goes on from the newest checkpoint of a paused or failed job, or trains one further."""
    length = validate(Resumption, {} if given is None else given).model_dump(exclude_none=True)
    with store.database.exclusive() as session:
        job = _shown(session, [jobs.resume(session, id, caller, store.settings, length)])[0]
    store.broker.wake()
    return job


@router.delete("/{id}", status_code=204)
def delete_job(id: JobId, caller: Writer, store: StoreDependency, force: Force = False) -> None:
    """Removes a job that is not running, with its metrics, logs and files."""
    with store.database.exclusive() as session:
        jobs.delete(session, id, caller, force=force)
    garbage.sweep_if_possible(store)
