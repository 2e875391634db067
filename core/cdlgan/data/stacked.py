"""Stacked MNIST: three random digits are an image's three channels."""

import hashlib

import numpy as np
from numpy.typing import NDArray

from cdlgan.formats.dataset import Dataset, Images
from cdlgan.specs.checks import check_stacking
from cdlgan.specs.names import STACKED_IMAGES, is_stacked


class Stacked:
    labels = None

    def __init__(self, digits: Dataset) -> None:
        self.digits = digits
        # RandomState's stream is frozen, so the same digits always stack the same way.
        self._triples = np.random.RandomState(0).randint(len(digits), size=(STACKED_IMAGES, 3))
        sha256 = hashlib.sha256(f"stacked {STACKED_IMAGES} {digits.info.sha256}".encode())
        self.info = digits.info.model_copy(
            update={
                "images": STACKED_IMAGES,
                "channels": 3,
                "classes": [],
                **dict.fromkeys(["class_counts", "duplicates", "blank", "only_class"]),
                "sha256": sha256.hexdigest(),
            }
        )

    def take(self, indices: NDArray[np.int64]) -> NDArray[np.uint8]:
        channels = [self.digits.take(rows) for rows in self._triples[indices].T]
        return np.concatenate(channels, axis=-1)


def as_named(reference: str, stored: Dataset) -> Images:
    """The images that `reference` names, given the stored dataset behind it."""
    check_stacking("dataset", reference, stored.info)
    return Stacked(stored) if is_stacked(reference) else stored


def stored_behind(images: Images) -> Images:
    return images.digits if isinstance(images, Stacked) else images
