"""Refusals by the service. Each carries the HTTP status that reports it."""

from cdlgan.specs import CdlganError


class SetupError(CdlganError):
    """A server cannot start as it is configured."""


class ServiceError(CdlganError):
    status = 400

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class Unauthorized(ServiceError):
    status = 401


class Forbidden(ServiceError):
    status = 403


class NotFound(ServiceError):
    status = 404


class Conflict(ServiceError):
    status = 409


class TooLarge(ServiceError):
    status = 413


class UnsupportedBody(ServiceError):
    status = 415


class Invalid(ServiceError):
    status = 422


class QueueFull(ServiceError):
    status = 429


def brief(error: BaseException) -> str:
    """One line, with none of the statement that SQLAlchemy appends."""
    return str(error).partition("\n")[0] or type(error).__name__
