"""How an attempt ended. Ranks write these too, so this module loads no database code."""

from typing import Any, Literal

from pydantic import BaseModel, field_validator

MAX_MESSAGE_LENGTH = 4000
OUT_OF_MEMORY = "Out of memory."


def storable(message: str) -> str:
    """Text from a process that we do not trust to be brief, or free of NUL, as Postgres needs."""
    return message[:MAX_MESSAGE_LENGTH].replace("\0", "").encode(errors="replace").decode()


class Outcome(BaseModel):
    type: Literal["outcome"] = "outcome"
    kind: Literal["succeeded", "stopped", "failed", "crashed"]
    """`stopped` goes on later at no cost, `crashed` is retried a few times, `failed` is final."""
    reason: str | None = None
    result: dict[str, Any] | None = None

    @field_validator("reason")
    @classmethod
    def _storable(cls, reason: str | None) -> str | None:
        return reason and storable(reason)
