"""All that a rank is told. It names only local files: ranks hold no credentials."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel


class Plan(BaseModel):
    kind: str
    spec: dict[str, Any]
    device: str
    ranks: int
    started: float
    """When the job was claimed, by `time.monotonic`, which all processes of a machine share."""
    folder: Path
    """Scratch space, removed when the attempt ends."""
    cache: Path
    spool_bytes: int
    dataset: Path | None = None
    reference: Path | None = None
    """What a job scores against or looks for copies in, or an import's base."""
    model: Path | None = None
    resume: Path | None = None
    source: Path | None = None
    """What an import reads."""

    @property
    def output(self) -> Path:
        return self.folder / "output"

    @property
    def spool(self) -> Path:
        """Finished files, which the worker removes as it publishes them."""
        return self.folder / "spool"

    @property
    def stop_file(self) -> Path:
        """Once it exists, training takes a checkpoint and stops."""
        return self.folder / "stop"
