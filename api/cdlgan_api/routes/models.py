"""Adding, viewing and deleting models."""

import asyncio
import time
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from sqlalchemy import select

from cdlgan.specs import validate
from cdlgan_api import schemas, transfer
from cdlgan_api.dependencies import (
    Force,
    IdempotencyKey,
    Limit,
    NameCursor,
    StoreDependency,
    Token,
    Writer,
    in_path,
    page_of,
)
from cdlgan_api.openapi import bytes_of, file_body
from cdlgan_api.uploads import ModelUpload
from cdlgan_store import models
from cdlgan_store.db.tables import Model
from cdlgan_store.errors import Invalid
from cdlgan_store.jobs import service as jobs
from cdlgan_store.jobs.imports import KeepSpec
from cdlgan_store.jobs.states import UNFINISHED, Status
from cdlgan_store.scheduling import accounts, fleet, placement
from cdlgan_store.storage import garbage
from cdlgan_store.store import Store

router = APIRouter(prefix="/models", tags=["models"])

# Time for a worker to load torch, and less than a proxy waits for a reply.
_PATIENCE_SECONDS = 25
ModelName = Annotated[str, in_path("The model's name.", "cats")]


def _shown(row: Model) -> schemas.Model:
    return schemas.Model.model_validate(
        {
            **(row.config or {}),
            "name": row.name,
            "status": "ready" if row.key else "adding",
            "owner": row.owner,
            "job": row.job_id,
            "origin": row.origin,
            "sha256": row.sha256,
            "stored_bytes": row.stored_bytes,
            "created_at": row.created_at,
        }
    )


@router.post(
    "",
    status_code=201,
    openapi_extra=file_body("An export's `generator.safetensors`, or a zip or tar that holds it."),
)
async def add_model(
    caller: Writer,
    token: Token,
    store: StoreDependency,
    request: Request,
    response: Response,
    name: Annotated[
        str, Query(description="Letters, digits, dots, dashes and underscores.", examples=["cats"])
    ],
    job: Annotated[
        str | None, Query(description="In place of a body: the training job whose model to keep.")
    ] = None,
    checkpoint: Annotated[
        str, Query(description="Of that job: `auto`, `latest`, `best`, or a step.")
    ] = "auto",
    idempotency_key: IdempotencyKey = None,
) -> schemas.Model:
    """Uploads an exported model, or keeps a copy of a job's. Specs then name it `model:NAME`.

    A worker checks it. The reply waits up to 25 s for that, and says `adding` if it is not done.
    """
    spec = validate(KeepSpec, {"name": name, "job": job, "checkpoint": checkpoint})
    adding = await ModelUpload(store, spec, caller, idempotency_key).take(request, token)
    store.broker.wake()
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while await run_in_threadpool(_is_due, store, adding.id) and time.monotonic() < deadline:
        await asyncio.sleep(0.1)
    response.headers["Location"] = f"{store.settings.root_path}/v1/models/{spec.name}"
    return await run_in_threadpool(get_model, spec.name, store)


def _is_due(store: Store, job_id: str) -> bool:
    """Whether a worker is checking the model, or could. Raises if one has refused it."""
    with store.database.read() as session:
        job = jobs.get(session, job_id)
        if job.status == Status.FAILED:
            raise Invalid(str(job.error), "job" if job.parent else "body")
        able = placement.healthy(fleet.offers(session))
        return job.status in UNFINISHED and bool(
            placement.on_best_device(accounts.demand_of(job), able)
        )


@router.get("")
def list_models(
    store: StoreDependency, cursor: NameCursor = None, limit: Limit = 100
) -> schemas.Page[schemas.Model]:
    """By name."""
    with store.database.read() as session:
        rows, following = page_of(session, select(Model), Model.name, cursor, limit)
    return schemas.Page(items=list(map(_shown, rows)), next=following)


@router.get("/{name}")
def get_model(name: ModelName, store: StoreDependency) -> schemas.Model:
    """If a worker refused it, the name is free again, and the 404 gives the cause."""
    with store.database.read() as session:
        return _shown(models.get(session, name.lower()))


@router.get(
    "/{name}/generator.safetensors",
    response_class=Response,
    responses=bytes_of("application/octet-stream"),
)
def download_model(name: ModelName, store: StoreDependency) -> Response:
    """The `ETag` is the file's SHA-256."""
    with store.database.read() as session:
        row = models.get(session, name.lower())
    if not row.key:
        raise models.not_ready(row)
    file = f"{row.name}.safetensors"
    headers = {"Content-Disposition": f'attachment; filename="{file}"', "ETag": f'"{row.sha256}"'}
    return transfer.send(store.objects.read(row.key), file, row.stored_bytes, headers)


@router.delete("/{name}", status_code=204)
def delete_model(
    name: ModelName, caller: Writer, store: StoreDependency, force: Force = False
) -> None:
    """Refused while a job that is not over needs it, unless it is forced."""
    with store.database.deleting() as session:
        models.delete(session, name.lower(), caller, force=force)
    garbage.sweep_if_possible(store)
