"""Submitting, finding and controlling jobs."""

from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from fastapi.responses import JSONResponse
from pydantic import Field

from cdlgan.specs import validate
from cdlgan.specs.base import Number, Spec, plain_spelling
from cdlgan.specs.names import is_stacked
from cdlgan.specs.resolver import KINDS
from cdlgan.specs.train import MAX_SECONDS, Steps
from cdlgan_api import examples, schemas
from cdlgan_api.dependencies import (
    Document,
    Force,
    IdempotencyKey,
    JobId,
    Limit,
    Owner,
    StoreDependency,
    Writer,
    only,
)
from cdlgan_api.job_views import shown
from cdlgan_api.openapi import document_body
from cdlgan_store.errors import NotFound
from cdlgan_store.jobs import listing, parents
from cdlgan_store.jobs import service as jobs
from cdlgan_store.jobs.labels import Labels
from cdlgan_store.jobs.states import Sort, Status
from cdlgan_store.storage import garbage

router = APIRouter(prefix="/jobs", tags=["jobs"])


class Resumption(Spec):
    """What changes as a job goes on."""

    steps: Steps | None = None
    """A new total: larger, to train further, or down to the newest checkpoint, to end there."""
    max_seconds: Number | None = Field(None, ge=1, le=MAX_SECONDS)
    """A new total of running time, which counts the time already spent."""


def _text(description: str) -> Any:
    return Query(max_length=200, description=description)


def _seconds(time: datetime | None) -> float | None:
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp() if time else None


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
        return shown(store, session, [job])[0]


@router.get("")
def list_jobs(
    store: StoreDependency,
    status: Annotated[Status | None, Query(description="Only those with this status.")] = None,
    kind: Annotated[str | None, only("Only those of this kind, which may be `import`.")] = None,
    owner: Owner = None,
    dataset: Annotated[str | None, only("Only those that read or import this dataset.")] = None,
    parent: Annotated[
        str | None, _text("Only those that use this training job's model, or `model:NAME`.")
    ] = None,
    study: Annotated[str | None, only("Only the runs of the study with this `id`.")] = None,
    method: Annotated[str | None, only("Only training by this method.")] = None,
    score_kind: Annotated[str | None, _text("Only those with this `score.kind`.")] = None,
    tag: Annotated[str | None, _text("Only those with this tag.")] = None,
    search: Annotated[
        str | None, _text("Words, each in the name, notes, tags or dataset, or starting the id.")
    ] = None,
    called: Annotated[
        str | None, _text("Only those with this name, or whose id starts with these 4+ digits.")
    ] = None,
    since: Annotated[datetime | None, Query(description="Sent since. UTC by default.")] = None,
    until: Annotated[datetime | None, Query(description="Sent before then.")] = None,
    sort: Annotated[
        Sort,
        Query(
            description="`score` ranks each `score.kind` on its own. `longest`: by `run_seconds`."
        ),
    ] = "newest",
    cursor: Annotated[str | None, _text("The `next` of the page before.")] = None,
    limit: Limit = 50,
) -> schemas.Page[schemas.Job]:
    """Those that pass every filter."""
    columns = {
        "status": status,
        "kind": kind,
        "owner": owner,
        "dataset": dataset and dataset.lower(),
        "parent": parent,
        "study": study,
        "method": plain_spelling(method),
        "score_kind": score_kind,
    }
    filters = listing.Filters(columns, search, tag, called, _seconds(since), _seconds(until))
    with store.database.read() as session:
        rows, following = listing.page(session, filters, sort, cursor, limit)
        return schemas.Page(items=shown(store, session, rows), next=following)


@router.get("/{id}")
def get_job(id: JobId, store: StoreDependency) -> schemas.Job:
    """Its status and progress and, once it has succeeded, its result."""
    with store.database.read() as session:
        return shown(store, session, [jobs.get(session, id)])[0]


@router.get("/{id}/shape")
def get_shape(id: JobId, store: StoreDependency) -> schemas.Shape:
    """What a training job's model makes, even once its dataset is deleted."""
    with store.database.read() as session:
        job = jobs.get(session, id)
        if job.kind != "train" or not (info := parents.trained_on(session, job)):
            raise NotFound(f"Job {id} has no model. Give a training job that has started.")
    return schemas.Shape(
        resolution=info.resolution,
        channels=3 if is_stacked(job.spec["dataset"]) else info.channels,
        classes=info.classes if job.spec["model"]["conditional"] else [],
    )


@router.patch("/{id}", openapi_extra=document_body([Labels], {"Name it": examples.LABELS}))
def label_job(id: JobId, caller: Writer, given: Document, store: StoreDependency) -> schemas.Job:
    """Changes those of its name, tags and notes that are given."""
    labels = validate(Labels, given)
    with store.database.write() as session:
        return shown(store, session, [jobs.relabel(session, id, caller, labels)])[0]


@router.post("/{id}/cancel")
def cancel_job(id: JobId, caller: Writer, store: StoreDependency) -> schemas.Job:
    """Ends the job at once and for good. What it has published stays."""
    with store.database.exclusive() as session:
        return shown(store, session, [jobs.cancel(session, id, caller)])[0]


@router.post("/{id}/pause")
def pause_job(id: JobId, caller: Writer, store: StoreDependency) -> schemas.Job:
    """A running job takes a checkpoint and frees its device, and only then shows as paused."""
    with store.database.exclusive() as session:
        return shown(store, session, [jobs.pause(session, id, caller)])[0]


@router.post(
    "/{id}/resume",
    openapi_extra=document_body([Resumption], {"Train further": {"steps": 10_000}}, required=False),
)
def resume_job(id: JobId, caller: Writer, given: Document, store: StoreDependency) -> schemas.Job:
    """Goes on from the newest checkpoint of a paused or failed job, or trains one further."""
    length = validate(Resumption, {} if given is None else given).model_dump(exclude_none=True)
    with store.database.exclusive() as session:
        job = shown(store, session, [jobs.resume(session, id, caller, store.settings, length)])[0]
    store.broker.wake()
    return job


@router.delete("/{id}", status_code=204)
def delete_job(id: JobId, caller: Writer, store: StoreDependency, force: Force = False) -> None:
    """Removes a job that is not running, with its metrics, logs and files."""
    with store.database.deleting() as session:
        jobs.delete(session, id, caller, force=force)
    garbage.sweep_if_possible(store)
