"""What routes ask for: the store, the caller, a document in the body, a page."""

import hmac
from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from fastapi import Depends, Header, Path, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from sqlalchemy import Select
from sqlalchemy.orm import InstrumentedAttribute, Session

from cdlgan.specs import Problem, SpecError
from cdlgan.specs.base import suggestion
from cdlgan.specs.text import MAX_SPEC_BYTES, load_document
from cdlgan_store import keys
from cdlgan_store.errors import TooLarge, Unauthorized
from cdlgan_store.jobs.states import Role
from cdlgan_store.keys import Caller
from cdlgan_store.store import Store

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._@-]{0,127}$"
NUMBER_PATTERN = r"^[0-9]{1,18}$"


def in_path(description: str, example: str) -> Any:
    return Path(pattern=NAME_PATTERN, description=description, examples=[example])


def only(description: str) -> Any:
    """A list's filter by a name."""
    return Query(pattern=NAME_PATTERN, description=description)


JobId = Annotated[str, in_path("The job's `id`.", "job-0123456789ab")]
Owner = Annotated[str | None, only("Only those that the key of this name sent.")]
Limit = Annotated[int, Query(ge=1, le=1000, description="The most items in a page.")]
Force = Annotated[
    bool, Query(description="Fail the unfinished jobs that need it, whoever sent them.")
]
_CURSOR = "The `next` of the page before."
NumberCursor = Annotated[str | None, Query(pattern=NUMBER_PATTERN, description=_CURSOR)]
NameCursor = Annotated[str | None, Query(pattern=NAME_PATTERN, description=_CURSOR)]
IdempotencyKey = Annotated[
    str | None,
    Header(
        pattern=r"^[ -~]{1,255}$",
        description="Any text of your own. A retry with the same text makes nothing new.",
    ),
]


async def check_query(request: Request) -> None:
    """FastAPI passes over a name that it does not know, and all values of a name but the last."""
    route = request.scope["route"]
    known = [parameter.alias for parameter in route.dependant.query_params]
    known += [parameter["name"] for parameter in (route.openapi_extra or {}).get("parameters", ())]
    for name in request.query_params:
        if name not in known:
            raise SpecError(Problem(name[:60], f"Unknown parameter. {suggestion(name, known)}"))
        if len(request.query_params.getlist(name)) > 1:
            raise SpecError(Problem(name, "It takes one value. Give it once."))


async def _store(request: Request) -> Store:
    store: Store = request.app.state.store
    return store


StoreDependency = Annotated[Store, Depends(_store)]
_SCHEME = HTTPBearer(auto_error=False, description="A key. `cdlgan token` prints the first one.")
_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(_SCHEME)]


async def identify(request: Request, token: str) -> Caller | None:
    if hmac.compare_digest(keys.digest(token), request.app.state.first_admin_sha256):
        return keys.FIRST_ADMIN

    def look_up() -> Caller | None:
        with request.app.state.store.database.read() as session:
            return keys.holder(session, token)

    return await run_in_threadpool(look_up)


async def _token(bearer: _Bearer) -> str:
    if not bearer:
        raise Unauthorized("Send a key in the header `Authorization: Bearer KEY`.")
    return bearer.credentials


Token = Annotated[str, Depends(_token)]


async def authenticate(request: Request, token: Token) -> Caller:
    if caller := await identify(request, token):
        return caller
    raise Unauthorized("This key is not known, or was revoked. Ask an admin for one.")


Reader = Annotated[Caller, Depends(authenticate)]


def _holding(role: Role) -> Callable[[Caller], Awaitable[Caller]]:
    async def check(caller: Reader) -> Caller:
        caller.require(role)
        return caller

    return check


Writer = Annotated[Caller, Depends(_holding("write"))]
Admin = Annotated[Caller, Depends(_holding("admin"))]


async def _document(request: Request, token: Token) -> object:
    """JSON or YAML, whatever the Content-Type says, since curl's default names neither."""
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_SPEC_BYTES:
            raise TooLarge(f"A spec may be at most {MAX_SPEC_BYTES // 1024} KiB long.")
    # A body can take any time to arrive, and its key may have been revoked meanwhile.
    await authenticate(request, token)
    return await run_in_threadpool(load_document, body)


Document = Annotated[object, Depends(_document)]


def page_of[T](
    session: Session,
    query: Select[T],
    key: InstrumentedAttribute[Any],
    cursor: str | None,
    limit: int,
    *,
    descending: bool = False,
) -> tuple[list[T], str | None]:
    """Rows past the cursor in the order of `key`, and the next cursor if there are more."""
    if cursor is not None:
        last_seen = key.type.python_type(cursor)
        query = query.where(key < last_seen if descending else key > last_seen)
    rows = list(session.scalars(query.order_by(key.desc() if descending else key).limit(limit + 1)))
    return rows[:limit], str(getattr(rows[limit - 1], key.key)) if len(rows) > limit else None
