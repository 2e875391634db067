"""How datasets and models are named, and which datasets are built in."""

import re
from typing import Annotated

from pydantic import AfterValidator

from cdlgan.formats.dataset import DatasetInfo


def _outline(images: int, resolution: int, channels: int, classes: int) -> DatasetInfo:
    return DatasetInfo(
        images=images,
        resolution=resolution,
        channels=channels,
        dtype="uint8" if resolution > 1 else "float32",
        classes=list(map(str, range(classes))),
        sha256="",
        shard_images=images,
    )


GAUSSIAN = "gaussian-1d"
# Enough of each to resolve and check a spec before it is fetched.
BUILT_IN_DATASETS = {
    "digits": _outline(1797, 16, 1, 10),
    GAUSSIAN: _outline(100_000, 1, 1, 0),
    "mnist": _outline(60_000, 32, 1, 10),
    "fashion-mnist": _outline(60_000, 32, 1, 10),
    "cifar10": _outline(50_000, 32, 3, 10),
}
MODEL_PREFIX = "model:"
STACKED_PREFIX = "stacked:"
# The size of the training set in PacGAN's experiments.
STACKED_IMAGES = 128_000


def _check_name(name: str, of: str = "dataset") -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", name):
        raise ValueError(
            f"A {of}'s name has up to 64 letters, digits, dots, dashes and underscores, "
            "and starts with a letter or a digit."
        )
    return name.lower()


def _check_reference(reference: str) -> str:
    reference = reference.strip()
    if reference.lower().startswith(STACKED_PREFIX):
        return STACKED_PREFIX + _check_name(reference[len(STACKED_PREFIX) :])
    return _check_name(reference)


def stored_name(reference: str) -> str:
    """The stored dataset that `reference` reads: `mnist` for both `mnist` and `stacked:mnist`."""
    return reference.removeprefix(STACKED_PREFIX)


def model_name(job: str | None) -> str | None:
    """The kept model that a spec names in place of a training job, if it does."""
    return job.removeprefix(MODEL_PREFIX).lower() if job and job.startswith(MODEL_PREFIX) else None


def is_stacked(reference: object) -> bool:
    return isinstance(reference, str) and reference.strip().lower().startswith(STACKED_PREFIX)


ModelName = Annotated[str, AfterValidator(lambda name: _check_name(name, "model"))]
DatasetName = Annotated[str, AfterValidator(_check_name)]
DatasetReference = Annotated[str, AfterValidator(_check_reference)]
