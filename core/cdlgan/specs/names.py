"""How datasets are named."""

import re
from typing import Annotated

from pydantic import AfterValidator

GAUSSIAN = "gaussian-1d"
BUILT_IN_DATASETS = ("digits", GAUSSIAN, "mnist", "fashion-mnist", "cifar10")
STACKED_PREFIX = "stacked:"
# The size of the training set in PacGAN's experiments.
STACKED_IMAGES = 128_000


def _check_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", name):
        raise ValueError(
            "A dataset's name has up to 64 letters, digits, dots, dashes and underscores, "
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


def is_stacked(reference: object) -> bool:
    return isinstance(reference, str) and reference.strip().lower().startswith(STACKED_PREFIX)


DatasetName = Annotated[str, AfterValidator(_check_name)]
DatasetReference = Annotated[str, AfterValidator(_check_reference)]
