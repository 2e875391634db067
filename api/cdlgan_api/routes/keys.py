"""Making and revoking keys."""

from typing import Annotated

from fastapi import APIRouter
from pydantic import Field
from sqlalchemy import select

from cdlgan.specs import validate
from cdlgan.specs.base import Spec, Spelled
from cdlgan_api import schemas
from cdlgan_api.dependencies import (
    NAME_PATTERN,
    Admin,
    Document,
    Limit,
    NameCursor,
    Reader,
    StoreDependency,
    in_path,
    page_of,
)
from cdlgan_api.openapi import document_body
from cdlgan_store import keys
from cdlgan_store.db.tables import Key
from cdlgan_store.jobs.states import Role

router = APIRouter(tags=["keys"])


class KeyRequest(Spec):
    """The key to make."""

    name: str = Field(pattern=NAME_PATTERN, examples=["dashboard"])
    """Recorded as the owner of all that the key sends."""
    role: Annotated[Role, Spelled] = "write"
    """`read` sees everything. `write` also adds, and changes its own. `admin` changes anything."""


@router.post(
    "/keys",
    status_code=201,
    openapi_extra=document_body([KeyRequest], {"To read": {"name": "dashboard", "role": "read"}}),
)
def create_key(_: Admin, given: Document, store: StoreDependency) -> schemas.NewKey:
    """For admins. The reply is the only place that shows the token."""
    asked = validate(KeyRequest, given)
    with store.database.exclusive() as session:
        key, token = keys.create(session, asked.name, asked.role)
    return schemas.NewKey(**dict(schemas.Key.model_validate(key)), token=token)


@router.get("/keys")
def list_keys(
    _: Admin, store: StoreDependency, cursor: NameCursor = None, limit: Limit = 100
) -> schemas.Page[schemas.Key]:
    """For admins. By name, and without the first admin key, which is a setting."""
    with store.database.read() as session:
        rows, following = page_of(session, select(Key), Key.name, cursor, limit)
    return schemas.Page(items=list(map(schemas.Key.model_validate, rows)), next=following)


@router.delete("/keys/{name}", status_code=204)
def revoke_key(
    name: Annotated[str, in_path("The key's name.", "dashboard")], _: Admin, store: StoreDependency
) -> None:
    """A new key of the same name takes over what this one owned."""
    with store.database.exclusive() as session:
        keys.revoke(session, name)


@router.get("/me")
async def own_key(caller: Reader) -> schemas.Key:
    """The name and role of the key that made this call."""
    return schemas.Key.model_validate(caller)
