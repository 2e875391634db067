"""What a job has said and made."""

from typing import Annotated

from fastapi import APIRouter, Header, Path, Query, Request, Response
from fastapi.responses import StreamingResponse
from sqlalchemy import select

from cdlgan_api import metric_files, schemas, thumbnails, transfer
from cdlgan_api.dependencies import (
    NUMBER_PATTERN,
    JobId,
    Limit,
    NameCursor,
    NumberCursor,
    StoreDependency,
    Token,
    identify,
    in_path,
    only,
    page_of,
)
from cdlgan_api.openapi import bytes_of
from cdlgan_store.db.tables import Artifact, JobEvent, LogLine
from cdlgan_store.errors import Invalid, NotFound
from cdlgan_store.jobs import artifacts, metrics
from cdlgan_store.jobs import service as jobs
from cdlgan_store.store import Store

router = APIRouter(prefix="/jobs/{id}", tags=["job outputs"])

EVENT_STREAM = "text/event-stream"
BYTES = "application/octet-stream"
_LAST_STEP = 2**31 - 1


@router.get(
    "/events",
    response_model=schemas.Page[schemas.Event],
    responses={200: {"content": {EVENT_STREAM: {}}}},
)
def list_events(
    id: JobId,
    store: StoreDependency,
    token: Token,
    request: Request,
    cursor: NumberCursor = None,
    limit: Limit = 100,
    last_event_id: Annotated[
        str | None, Header(pattern=NUMBER_PATTERN, description="A stream goes on after this event.")
    ] = None,
) -> schemas.Page[schemas.Event] | Response:
    """Oldest first. With `Accept: text/event-stream`, a stream that lasts until the job is over."""
    with store.database.read() as session:
        jobs.get(session, id)
        if EVENT_STREAM not in request.headers.get("accept", ""):
            query = select(JobEvent).filter_by(job_id=id)
            rows, following = page_of(session, query, JobEvent.id, cursor, limit)
            return schemas.Page(items=list(map(schemas.Event.model_validate, rows)), next=following)
    after = int(last_event_id or cursor or 0)
    return StreamingResponse(
        request.app.state.streams.stream(id, after, lambda: identify(request, token)),
        media_type=EVENT_STREAM,
        # nginx would otherwise hold events back until its buffer filled.
        headers={"Cache-Control": "no-cache", "X-Accel-Buffering": "no"},
    )


@router.get("/logs")
def list_logs(
    id: JobId, store: StoreDependency, cursor: NumberCursor = None, limit: Limit = 1000
) -> schemas.Page[schemas.LogLine]:
    """Oldest first. Any line's `id` serves as a cursor."""
    with store.database.read() as session:
        jobs.get(session, id)
        query = select(LogLine).filter_by(job_id=id)
        rows, following = page_of(session, query, LogLine.id, cursor, limit)
    return schemas.Page(items=list(map(schemas.LogLine.model_validate, rows)), next=following)


@router.get("/metrics")
def list_metrics(
    id: JobId,
    store: StoreDependency,
    cursor: NumberCursor = None,
    limit: Limit = 1000,
    points: Annotated[
        int | None,
        Query(ge=2, le=5000, description="Thin the whole run to this many losses, and scores."),
    ] = None,
) -> schemas.Page[schemas.MetricPoint]:
    """Losses and scores by step. Any step serves as a cursor."""
    if points and cursor:
        raise Invalid("Thinned metrics come in one page. Give points or cursor.", "points")
    with store.database.read() as session:
        jobs.get(session, id)
        if points:
            thinned = metrics.thinned(session, id, points).items()
            return schemas.Page(items=[schemas.MetricPoint(step=n, values=at) for n, at in thinned])
        found = metrics.page(session, id, min(int(cursor or -1), _LAST_STEP), limit + 1)
    items = list(map(schemas.MetricPoint.model_validate, found[:limit]))
    return schemas.Page(items=items, next=str(items[-1].step) if len(found) > limit else None)


@router.get("/metrics.csv", response_class=Response, responses=bytes_of("text/csv"))
def download_metrics_csv(id: JobId, store: StoreDependency) -> Response:
    """All losses and scores so far, with a row for each step."""
    with store.database.read() as session:
        jobs.get(session, id)
        until = metrics.last_step(session, id)
        names = metrics.names(session, id)
    content = metric_files.as_csv(names, metrics.pages(store.database, id, until))
    return StreamingResponse(content, headers=_saved_as(f"{id}-metrics.csv"), media_type="text/csv")


@router.get("/metrics.tfevents", response_class=Response, responses=bytes_of(BYTES))
def download_metrics_tfevents(id: JobId, store: StoreDependency) -> Response:
    """The same as TensorBoard events. Save it under a name with `tfevents` in it."""
    with store.database.read() as session:
        created = jobs.get(session, id).created_at
        until = metrics.last_step(session, id)
    content = metric_files.as_tfevents(created, metrics.pages(store.database, id, until))
    name = f"events.out.tfevents.{created:.0f}.{id}"
    return StreamingResponse(content, headers=_saved_as(name), media_type=BYTES)


@router.get("/artifacts")
def list_artifacts(
    id: JobId,
    store: StoreDependency,
    role: Annotated[str | None, only("Only files of this role, such as `checkpoint`.")] = None,
    cursor: NameCursor = None,
    limit: Limit = 1000,
) -> schemas.Page[schemas.Artifact]:
    """By name, which within a role is by step."""
    query = select(Artifact).filter_by(job_id=id, **({"role": role} if role else {}))
    with store.database.read() as session:
        jobs.get(session, id)
        rows, following = page_of(session, query, Artifact.name, cursor, limit)
        best = artifacts.best_of(artifacts.checkpoints(session, id))
    items = [schemas.Artifact.model_validate(row) for row in rows]
    for item in items:
        item.best = best is not None and item.name == best.name
    return schemas.Page(items=items, next=following)


@router.get(
    "/artifacts/{name}",
    response_class=Response,
    responses=bytes_of(BYTES, "image/png", "image/gif", "image/webp"),
)
def download_artifact(
    id: JobId,
    name: Annotated[str, in_path("The file's `name` in the list of artifacts.", "samples.png")],
    store: StoreDependency,
) -> Response:
    """The `ETag` is the file's SHA-256."""
    with store.database.read() as session:
        jobs.get(session, id)
        artifact = session.get(Artifact, (id, name))
    if not artifact:
        raise NotFound(f"Job {id} has no file {name}. GET /v1/jobs/{id}/artifacts lists them.")
    return _sent(store, artifact, _saved_as(name))


@router.get("/samples/latest.png", response_class=Response, responses=bytes_of("image/png"))
def latest_grid(id: JobId, store: StoreDependency) -> Response:
    """The newest grid of samples, while the job runs too."""
    with store.database.read() as session:
        jobs.get(session, id)
        grid = session.scalar(artifacts.newest_first(id, "grid").limit(1))
        grid = grid or session.get(Artifact, (id, "samples.png"))
    if not grid:
        raise NotFound(f"Job {id} has made no grid yet.")
    return _sent(store, grid, {"Cache-Control": "no-cache"})


@router.get("/thumbnails/{step}.webp", response_class=Response, responses=bytes_of("image/webp"))
def get_thumbnail(
    id: JobId,
    step: Annotated[int, Path(ge=0, le=_LAST_STEP, description="The grid's.", examples=[500])],
    store: StoreDependency,
) -> Response:
    """A few samples, at 96 px. A job's `thumbnail` is the path of its newest."""
    with store.database.read() as session:
        grids = select(Artifact.key).filter_by(job_id=id, step=step).where(artifacts.IS_PICTURE)
        key = session.scalar(grids.limit(1))
    if not key:
        raise NotFound(f"Job {id} has no grid of step {step}.")
    headers = {"Cache-Control": "private, max-age=86400"}
    return Response(thumbnails.of(store.objects, key), headers=headers, media_type="image/webp")


def _saved_as(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"'}


def _sent(store: Store, artifact: Artifact, headers: dict[str, str]) -> Response:
    headers = {**headers, "ETag": f'"{artifact.sha256}"'}
    return transfer.send(store.objects.read(artifact.key), artifact.name, artifact.size, headers)
