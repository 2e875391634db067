"""Words that the tables and the API's replies share. Clients import them, so no SQL loads here."""

from enum import StrEnum
from typing import Literal

Role = Literal["read", "write", "admin"]
Sort = Literal["newest", "oldest", "score", "longest"]


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    PAUSED = "paused"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


UNFINISHED = (Status.QUEUED, Status.RUNNING, Status.PAUSED)
