"""What owners use, their caps, and making room."""

from collections.abc import Sequence
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field
from sqlalchemy import select, union
from sqlalchemy.orm import Session

from cdlgan.specs import validate
from cdlgan.specs.base import Integer, Spec
from cdlgan_api import schemas
from cdlgan_api.dependencies import (
    Admin,
    Document,
    Limit,
    NameCursor,
    StoreDependency,
    Writer,
    in_path,
    only,
)
from cdlgan_api.job_views import title_of
from cdlgan_api.openapi import document_body
from cdlgan_store.db.tables import Account, Key
from cdlgan_store.errors import NotFound
from cdlgan_store.jobs import pruning
from cdlgan_store.keys import FIRST_ADMIN
from cdlgan_store.scheduling import accounts
from cdlgan_store.scheduling.fairness import TOP_PRIORITY
from cdlgan_store.storage import garbage

router = APIRouter(tags=["usage"])

_HOUR = 3600


class Caps(Spec):
    """Those that are given change, and null lifts one. None of them stops a running job."""

    max_priority: Integer | None = Field(None, ge=-TOP_PRIORITY, le=TOP_PRIORITY)
    """A request for more is refused, and queued jobs count as having no more."""
    max_devices: Integer | None = Field(None, ge=0, le=10**6)
    """The most devices that its jobs use at once. The others wait."""
    max_bytes: Integer | None = Field(None, ge=0, le=2**60)
    """At this size its new jobs and uploads are refused, and its queued jobs wait."""


def _shown(session: Session, owners: Sequence[str]) -> list[schemas.Usage]:
    jobs, datasets, models = (
        accounts.stored_bytes(session, table, owners) for table in accounts.STORING
    )
    return [
        schemas.Usage(
            owner=owner,
            device_hours=use.device_seconds / _HOUR,
            recent_device_hours=use.recent_seconds / _HOUR,
            devices=use.devices,
            job_bytes=jobs[owner],
            dataset_bytes=datasets[owner],
            model_bytes=models[owner],
            stored_bytes=jobs[owner] + datasets[owner] + models[owner],
            **{name: getattr(use.account, name) for name in Caps.model_fields},
        )
        for owner, use in accounts.uses(session, owners).items()
    ]


@router.get("/usage")
def list_usage(
    store: StoreDependency, cursor: NameCursor = None, limit: Limit = 100
) -> schemas.Page[schemas.Usage]:
    """For each owner that has a job, a dataset, a model, a cap or past use, by name."""
    owners = union(*(select(table.owner) for table in (Account, *accounts.STORING))).subquery()
    query = select(owners.c.owner).where(owners.c.owner > (cursor or "")).order_by(owners.c.owner)
    with store.database.read() as session:
        names = session.scalars(query.limit(limit + 1)).all()
        following = names[limit - 1] if len(names) > limit else None
        return schemas.Page(items=_shown(session, names[:limit]), next=following)


@router.patch("/keys/{name}", openapi_extra=document_body([Caps], {"Cap": {"max_devices": 8}}))
def cap_key(
    name: Annotated[str, in_path("The key's name.", "dashboard")],
    _: Admin,
    given: Document,
    store: StoreDependency,
) -> schemas.Usage:
    """For admins. Caps go by name, so a new key of the same name has them too."""
    caps = validate(Caps, given).model_dump(exclude_unset=True)
    with store.database.exclusive() as session:
        if name != FIRST_ADMIN.name and not (session.get(Key, name) or session.get(Account, name)):
            raise NotFound(f"There is no key named '{name}'.")
        account = accounts.opened(session, name)
        for cap, value in caps.items():
            setattr(account, cap, value)
        usage = _shown(session, [name])[0]
    store.broker.wake()
    return usage


@router.post("/prune")
def prune(
    caller: Writer,
    store: StoreDependency,
    older_than: Annotated[
        int, Query(ge=0, le=10**10, description="Seconds since a job ended.", examples=[2_592_000])
    ],
    owner: Annotated[
        str | None, only("Only this key's jobs. By default yours or, for an admin, all.")
    ] = None,
    dry_run: Annotated[bool, Query(description="Only tell what would go.")] = False,
) -> schemas.Pruning:
    """Removes finished jobs' intermediate checkpoints, and the files of sample jobs.

    Models stay, as do the newest and best checkpoints, and all that an unfinished job may read.
    """
    if caller.role != "admin":
        caller.require_owner(owner := owner or caller.name)
    jobs = [
        schemas.PrunedJob(
            id=job.id,
            title=title_of(job),
            owner=job.owner,
            files=[file.name for file in files],
            freed_bytes=sum(file.size for file in files),
        )
        for job, files in pruning.prune(store.database, older_than, owner, dry_run=dry_run)
    ]
    garbage.sweep_if_possible(store)
    files, size = sum(len(job.files) for job in jobs), sum(job.freed_bytes for job in jobs)
    return schemas.Pruning(dry_run=dry_run, files=files, freed_bytes=size, jobs=jobs)
