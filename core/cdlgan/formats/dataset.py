"""A stored dataset: `dataset.json`, `labels.npy` if it has classes, and shards of pixels."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from cdlgan.errors import DatasetError
from cdlgan.formats.digests import fewest_channels, shape_hash

FORMAT_VERSION = 1
RESOLUTIONS = (16, 32, 64, 128, 256, 512)
INFO_FILE = "dataset.json"
LABELS_FILE = "labels.npy"


class Skipped(BaseModel, use_attribute_docstrings=True):
    """A file that an import could not use."""

    file: str
    """Its path within the folder or archive."""
    reason: str
    """Why it was left out."""


class ValueRange(BaseModel, use_attribute_docstrings=True):
    """How values that were not 8-bit became levels."""

    low: float
    """The lowest value that the source held."""
    high: float
    """The highest."""
    black: float
    """The value that became 0."""
    white: float
    """The value that became 255."""


class DatasetInfo(BaseModel):
    format_version: int = FORMAT_VERSION
    images: int
    resolution: int
    channels: int
    dtype: Literal["uint8", "float32"] = "uint8"
    """Pictures are uint8. One-dimensional data is float32, with resolution and channels 1."""
    classes: list[str] = []
    sha256: str
    """Covers pixels, labels and shape. Images are stored in an order that depends only on those."""
    shard_images: int
    """Images in every shard but the last."""
    skipped: list[Skipped] = []
    """Files that could not be read: the first 1,000 of `skipped_count`."""
    skipped_count: int = 0
    notes: list[str] = []
    """Choices that the import made, such as the resolution, and what it found."""

    # Datasets that were stored before these were recorded have the defaults.
    class_counts: list[int] | None = None
    """Images in each of `classes`."""
    duplicates: int | None = None
    """Images whose pixels repeat those of another."""
    blank: int | None = None
    """Images that are all of one colour."""
    only_class: str | None = None
    """The label or folder that all images had. It becomes a class if others are added."""
    pixel_options: dict[str, str | int | float] | None = None
    """The import's options that shaped the pixels, where they were not the defaults."""
    value_ranges: dict[str, ValueRange] = {}
    """For each kind of value that was not 8-bit: `16-bit`, `integer` or `float`."""

    @property
    def is_pictures(self) -> bool:
        return self.dtype == "uint8"

    @property
    def shard_files(self) -> list[str]:
        return [f"images-{index:05d}.npy" for index in range(-(-self.images // self.shard_images))]

    @property
    def files(self) -> list[str]:
        return [*self.shard_files, *([LABELS_FILE] if self.classes else []), INFO_FILE]


class Images(Protocol):
    """Anything that can be trained on or scored."""

    @property
    def info(self) -> DatasetInfo: ...

    @property
    def labels(self) -> NDArray[np.int64] | None: ...

    def take(self, indices: NDArray[np.int64]) -> NDArray[Any]:
        """A fresh array, N × H × W × C."""


class Dataset:
    def __init__(
        self, info: DatasetInfo, shards: Sequence[NDArray[Any]], labels: NDArray[np.int64] | None
    ) -> None:
        self.info, self.shards, self.labels = info, shards, labels

    @classmethod
    def open(cls, folder: Path) -> "Dataset":
        """Memory-maps the shards."""
        try:
            info = DatasetInfo.model_validate_json((folder / INFO_FILE).read_bytes())
            if info.format_version > FORMAT_VERSION:
                raise DatasetError(f"{folder} was written by a newer cdlgan. Upgrade to open it.")
            shards = [np.asarray(np.load(folder / name, "r")) for name in info.shard_files]
            labels = np.load(folder / LABELS_FILE) if info.classes else None
        except (OSError, ValueError, EOFError) as error:
            raise DatasetError(f"{folder} is not a whole dataset: {error}") from error
        shape = (info.resolution, info.resolution, info.channels)
        counts = {sum(map(len, shards)), info.images if labels is None else len(labels)}
        if counts != {info.images} or any(shard.shape[1:] != shape for shard in shards):
            raise DatasetError(
                f"{folder} is not a whole dataset: its arrays differ from {INFO_FILE}."
            )
        return cls(info, shards, labels)

    def __len__(self) -> int:
        return self.info.images

    def is_intact(self) -> bool:
        """Whether the pixels and labels still have the hash that they were stored with."""
        info = self.info
        sha256 = shape_hash(info.images, info.resolution, info.channels, info.dtype)
        for shard in self.shards:
            if info.is_pictures:
                for pixels in shard:
                    sha256.update(hashlib.sha256(fewest_channels(pixels)[0]).digest())
            else:
                sha256.update(shard.tobytes())
        sha256.update(b"" if self.labels is None else self.labels.tobytes())
        return bool(sha256.hexdigest() == info.sha256)

    def take(self, indices: NDArray[np.int64]) -> NDArray[Any]:
        if len(self.shards) == 1:
            return np.asarray(self.shards[0].take(indices, axis=0))
        shard_of, row_of = np.divmod(indices, self.info.shard_images)
        taken = np.empty((len(indices), *self.shards[0].shape[1:]), self.info.dtype)
        for shard in np.unique(shard_of).tolist():
            wanted = shard_of == shard
            taken[wanted] = self.shards[shard][row_of[wanted]]
        return taken
