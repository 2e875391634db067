"""Adding, viewing and deleting datasets."""

from typing import Annotated

import numpy as np
from fastapi import APIRouter, Path, Query, Request, Response
from sqlalchemy import func, select

from cdlgan.formats.dataset import DatasetInfo
from cdlgan.formats.pictures import png
from cdlgan.specs import validate
from cdlgan.specs.imports import ImportOptions
from cdlgan.specs.names import BUILT_IN_DATASETS
from cdlgan_api import job_views, schemas, transfer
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
from cdlgan_api.openapi import bytes_of, upload_body
from cdlgan_api.uploads import DatasetUpload
from cdlgan_store import datasets
from cdlgan_store.db.tables import Dataset, Job, Json
from cdlgan_store.errors import Conflict, NotFound
from cdlgan_store.jobs import lifecycle
from cdlgan_store.jobs.imports import PREVIEW_FILE, UPLOAD, ImportSpec
from cdlgan_store.storage import garbage
from cdlgan_store.store import Store

router = APIRouter(prefix="/datasets", tags=["datasets"])

_DEPENDENTS_SHOWN = 20
DatasetName = Annotated[str, in_path("The dataset's name.", "digits")]
Index = Annotated[int, Path(ge=0, description="The image's place, from 0.", examples=[0])]


def _shown(row: Dataset) -> schemas.Dataset:
    return schemas.Dataset.model_validate(
        {
            **(row.info or {}),
            "name": row.name,
            "status": "ready" if row.info else "importing",
            "owner": row.owner,
            "job": row.job_id,
            "created_at": row.created_at,
            "stored_bytes": row.stored_bytes or 0,
        }
    )


@router.post("", status_code=201, openapi_extra=upload_body(ImportOptions))
async def add_dataset(
    caller: Writer,
    token: Token,
    store: StoreDependency,
    request: Request,
    response: Response,
    name: Annotated[
        str, Query(description="Letters, digits, dots, dashes and underscores.", examples=["cats"])
    ],
    source: Annotated[
        str, Query(description=ImportSpec.model_fields["source"].description)
    ] = UPLOAD,
    base: Annotated[
        str | None, Query(description=ImportSpec.model_fields["base"].description)
    ] = None,
    idempotency_key: IdempotencyKey = None,
) -> schemas.Dataset:
    """Queues an import. The body is one file as it is, such as a zip, a tar or an array."""
    named = {"name": name, "source": source, "base": base}
    options = {k: v for k, v in request.query_params.items() if k not in named}
    spec = validate(ImportSpec, {**named, "options": validate(ImportOptions, options)})
    job = await DatasetUpload(store, spec, caller, idempotency_key).take(request, token)
    store.broker.wake()
    response.headers["Location"] = f"{store.settings.root_path}/v1/datasets/{spec.name}"
    return _shown(
        Dataset(name=spec.name, owner=job.owner, job_id=job.id, created_at=job.created_at)
    )


@router.get("")
def list_datasets(
    store: StoreDependency, cursor: NameCursor = None, limit: Limit = 100
) -> schemas.Page[schemas.Dataset]:
    """By name. The last page ends with the built-in datasets that are not stored yet."""
    with store.database.read() as session:
        rows, following = page_of(session, select(Dataset), Dataset.name, cursor, limit)
        unstored = (
            []
            if following
            else [n for n in BUILT_IN_DATASETS if datasets.is_unstored_built_in(session, n)]
        )
    available = [schemas.Dataset(name=name, status="available") for name in unstored]
    return schemas.Page(items=[*map(_shown, rows), *available], next=following)


@router.get("/{name}")
def get_dataset(name: DatasetName, store: StoreDependency) -> schemas.Dataset:
    """If its import failed, the name is free again, and the 404 gives the cause."""
    name = name.lower()
    with store.database.read() as session:
        if datasets.is_unstored_built_in(session, name):
            return schemas.Dataset(name=name, status="available")
        return _shown(datasets.get(session, name))


@router.get("/{name}/dependents")
def list_dependents(name: DatasetName, store: StoreDependency) -> schemas.Dependents:
    """What deleting it would touch."""
    needing = lifecycle.needing(name.lower())
    with store.database.read() as session:
        first = session.scalars(needing.order_by(Job.number).limit(_DEPENDENTS_SHOWN)).all()
        return schemas.Dependents(
            trained=datasets.trained_on(session, name.lower()),
            unfinished=session.scalar(needing.with_only_columns(func.count(Job.number))) or 0,
            jobs=job_views.shown(store, session, first),
        )


@router.delete("/{name}", status_code=204)
def delete_dataset(
    name: DatasetName, caller: Writer, store: StoreDependency, force: Force = False
) -> None:
    """Refused while a job that is not over needs it, unless it is forced."""
    with store.database.deleting() as session:
        datasets.delete(session, name.lower(), caller, force=force)
    garbage.sweep_if_possible(store)


@router.get("/{name}/preview.png", response_class=Response, responses=bytes_of("image/png"))
def preview_dataset(name: DatasetName, store: StoreDependency) -> Response:
    """A grid of the images as the model will see them."""
    _, prefix, files = _stored(store, name)
    chunks = store.objects.read(prefix + PREVIEW_FILE)
    return transfer.send(chunks, PREVIEW_FILE, files[PREVIEW_FILE]["size"])


@router.get("/{name}/images/{index}.png", response_class=Response, responses=bytes_of("image/png"))
def get_image(name: DatasetName, index: Index, store: StoreDependency) -> Response:
    """One image, exactly as stored."""
    info, prefix, files = _stored(store, name)
    if not info.is_pictures:
        raise NotFound(f"'{name}' holds numbers, not pictures. See its preview.png.")
    if index >= info.images:
        raise NotFound(f"The images of '{name}' are numbered from 0 to {info.images - 1}.")
    shard = index // info.shard_images
    file, size = info.shard_files[shard], info.resolution**2 * info.channels
    # Counting back from the end of the shard needs no knowledge of its header.
    from_end = min((shard + 1) * info.shard_images, info.images) - index
    raw = b"".join(store.objects.read(prefix + file, files[file]["size"] - from_end * size, size))
    pixels = np.frombuffer(raw, np.uint8).reshape(info.resolution, info.resolution, info.channels)
    return Response(png(pixels), media_type="image/png")


def _stored(store: Store, name: str) -> tuple[DatasetInfo, str, Json]:
    with store.database.read() as session:
        row = datasets.get(session, name.lower())
    if not (row.info and row.prefix and row.files):
        raise Conflict(f"'{name}' is still being imported, by job {row.job_id}.")
    return DatasetInfo.model_validate(row.info), row.prefix, row.files
