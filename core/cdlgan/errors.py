"""Failures that a user can mend. Running the same job again would fail the same way."""

from typing import NamedTuple


class CdlganError(Exception):
    """The message names the cause and the mend, and is fit to show to a user."""


class Problem(NamedTuple):
    field: str
    message: str


class SpecError(CdlganError):
    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "; ".join(f"{field}: {text}" if field else text for field, text in self.problems)


class DatasetError(CdlganError):
    """Pictures cannot be imported, or a stored dataset cannot be opened."""


class CheckpointError(CdlganError):
    """A checkpoint is damaged, too new, or from another run."""


class DeviceError(CdlganError):
    """The device that the spec names is not on this machine."""


class OutOfMemoryError(CdlganError, MemoryError):
    """Training needs more memory than its device has."""

    def __init__(self, advice: str) -> None:
        super().__init__(advice)
        self.advice = advice

    def __str__(self) -> str:
        return f"Out of memory. {self.advice}"


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA's allocator has a class of error for it."""
    words = ("out of memory", "allocate memory", "bad_alloc")
    return isinstance(error, MemoryError) or any(map(str(error).lower().__contains__, words))


class PluginError(CdlganError):
    """A spec names a part that no package installed here gives."""


class WeightsError(CdlganError):
    """Pretrained weights cannot be had."""


class ScoreError(CdlganError):
    """A score cannot be computed truthfully."""


class DivergedError(CdlganError):
    """A loss or a weight stopped being finite."""

    def __init__(self, step: int, cause: str) -> None:
        super().__init__(step, cause)
        self.step, self.cause = step, cause

    def __str__(self) -> str:
        return (
            f"Training diverged at step {self.step}: {self.cause}. "
            "Lower the learning rates or the method's weights."
        )
