"""What the client raises."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from cdlgan.errors import CdlganError, Problem

if TYPE_CHECKING:
    from cdlgan_api.schemas import Job


class Refused(CdlganError):
    """The service answered with an error."""

    def __init__(self, detail: str, status: int, problems: tuple[Problem, ...] = ()) -> None:
        super().__init__(detail)
        self.status, self.problems = status, problems


class Unreachable(CdlganError):
    """The service gave no answer, for as long as the client would wait."""


class DamagedDownload(CdlganError):
    """A file's SHA-256 is not the one that the service recorded."""


class JobStopped(CdlganError):
    """A job that was waited for failed, or was cancelled or paused."""

    def __init__(self, job: "Job") -> None:
        outcomes = {
            "failed": f"failed: {job.error}",
            "paused": f"is paused. Go on with `cdlgan jobs resume {job.id}`.",
        }
        super().__init__(f"Job {job.id} {outcomes.get(job.status, f'was {job.status}.')}")
        self.job = job


def unless_missing[T](call: Callable[[], T]) -> T | None:
    """None where the service has no such thing."""
    try:
        return call()
    except Refused as refusal:
        if refusal.status != 404:
            raise
        return None
