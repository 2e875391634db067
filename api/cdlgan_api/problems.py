"""Every error leaves as an RFC 9457 problem document."""

import errno
import logging
from collections.abc import Iterable, Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from cdlgan.specs import CdlganError, SpecError
from cdlgan_api.schemas import Reply
from cdlgan_store.db.database import DATABASE_AWAY, is_full
from cdlgan_store.errors import ServiceError, brief
from cdlgan_store.jobs.outcomes import storable
from cdlgan_store.storage.objects import BadObject, StorageError

MEDIA_TYPE = "application/problem+json"
_MAKE_ROOM = "Make room on it, or delete jobs or datasets."
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "30"},
    503: {"Retry-After": "2"},
}

logger = logging.getLogger(__name__)


class FieldError(Reply):
    """What is wrong with one field."""

    field: str
    """Its dotted path. Empty if the fault is in the whole."""
    message: str
    """The cause and the mend."""


class Problem(Reply):
    """An RFC 9457 problem document."""

    type: str = "about:blank"
    """Always `about:blank`: the status tells the kind."""
    title: str
    """The name of the status."""
    status: int
    """The HTTP status."""
    detail: str
    """The cause and the mend, for people."""
    errors: list[FieldError]
    """The fields at fault, if any."""


def problem(
    status: int,
    detail: str,
    errors: Iterable[tuple[str, str]] = (),
    headers: Mapping[str, str] | None = None,
) -> Response:
    document = Problem(
        title=HTTPStatus(status).phrase,
        status=status,
        detail=storable(detail),
        errors=[FieldError(field=storable(name), message=storable(text)) for name, text in errors],
    )
    headers = {**_HEADERS.get(status, {}), **(headers or {})}
    return Response(document.model_dump_json(), status, headers, MEDIA_TYPE)


def _invalid(errors: list[tuple[str, str]]) -> Response:
    return problem(
        422, "; ".join(f"{name}: {text}" if name else text for name, text in errors), errors
    )


async def _answer(request: Request, error: Exception) -> Response:
    match error:
        case ServiceError(field=None):
            return problem(error.status, str(error))
        case ServiceError():
            return problem(
                error.status, f"{error.field}: {error}", [(str(error.field), str(error))]
            )
        case SpecError():
            return _invalid(list(error.problems))
        case CdlganError():  # Such as a stored job's plug-in, which has been removed since.
            return problem(409, str(error))
        case RequestValidationError():
            return _invalid([(".".join(map(str, e["loc"][1:])), e["msg"]) for e in error.errors()])
        case HTTPException():
            return problem(error.status_code, error.detail, headers=error.headers)
        case ClientDisconnect():
            return problem(400, "The request ended before its body did.")
        case BadObject():
            return problem(410, str(error))
        case StorageError():
            return problem(503, f"Storage cannot be used. {error}")
        case OSError(errno=errno.ENOSPC | errno.EDQUOT):
            return problem(507, f"The service's disk is full. {_MAKE_ROOM}")
        case OSError():
            logger.warning("Storage failed: %s", error)
            return problem(503, f"Storage cannot be used. {error.strerror}.")
    if is_full(error):
        return problem(507, f"The database's disk is full. {_MAKE_ROOM}")
    if isinstance(error, DATABASE_AWAY):
        logger.warning("The database failed: %s", brief(error))
        return problem(503, "The database cannot be reached. Try again shortly.")
    return problem(500, "The service failed. Its log has the cause.")


def answer_errors(app: FastAPI) -> None:
    expected = (CdlganError, RequestValidationError, HTTPException, ClientDisconnect)
    for kind in (*expected, StorageError, OSError, *DATABASE_AWAY, Exception):
        app.add_exception_handler(kind, _answer)
