"""From decoded images in any order to a stored dataset in its one order."""

import hashlib
import json
import os
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from cdlgan.data.batches import Decoded
from cdlgan.data.layout import Place, name_classes
from cdlgan.data.workspace import Workspace
from cdlgan.errors import DatasetError
from cdlgan.formats.dataset import INFO_FILE, LABELS_FILE, DatasetInfo

SHARD_BYTES = 2**28
_BLOCK_BYTES = 2**22
_HASH_ROWS = 2**14


class Writer:
    """Pixels wait on disk. Memory holds only each image's digest, channel count and place."""

    def __init__(self, resolution: int, workspace: Workspace) -> None:
        self._resolution, self._workspace = resolution, workspace
        self._pixels = workspace.new_path()
        self._digests, self._channels = bytearray(), bytearray()
        self._place_ids = array("i")
        self._places: dict[Place, int] = {}

    def __len__(self) -> int:
        return len(self._channels)

    def add(self, decoded: Decoded) -> None:
        with self._pixels.open("ab") as file:
            file.write(decoded.pixels)
        self._digests += decoded.digests
        self._channels += decoded.channels
        ids = self._places
        self._place_ids.extend(ids.setdefault(place, len(ids)) for place in decoded.places)

    def finish(self, destination: Path, subset: int | None, seed: int) -> DatasetInfo:
        digests = np.frombuffer(self._digests, "S32")
        classes, labels = self._labels()
        order = np.lexsort((labels, digests))
        if subset and subset < len(order):
            self._workspace.note(f"Drew {subset:,} of {len(order):,} images, with seed {seed}.")
            # RandomState's stream is frozen, so a later NumPy draws the same subset.
            order = order[np.sort(np.random.RandomState(seed).permutation(len(order))[:subset])]
        elif subset and subset > len(order):
            self._workspace.note(f"Kept all {len(order):,} images, which is fewer than the subset.")
        labels = labels[order]
        present = np.unique(labels)
        classes = [classes[label] for label in present] if len(present) > 1 else []
        labels = np.searchsorted(present, labels).astype("<i8")
        channels = int(np.frombuffer(self._channels, np.uint8)[order].max())
        sha256 = shape_hash(len(order), self._resolution, channels, "uint8")
        for start in range(0, len(order), _HASH_ROWS):
            sha256.update(digests[order[start : start + _HASH_ROWS]].tobytes())
        sha256.update(labels.data if classes else b"")
        info = DatasetInfo(
            images=len(order),
            resolution=self._resolution,
            channels=channels,
            classes=classes,
            sha256=sha256.hexdigest(),
            shard_images=max(1, SHARD_BYTES // (self._resolution**2 * channels)),
            skipped=sorted(self._workspace.skipped, key=lambda entry: entry.file),
            skipped_count=self._workspace.skipped_count,
            notes=self._workspace.notes,
        )
        with publishing(info, destination, self._workspace.new_path()) as folder:
            self._write_shards(folder, info, order)
            if classes:
                np.save(folder / LABELS_FILE, labels)
        return info

    def _labels(self) -> tuple[list[str], NDArray[np.int32]]:
        places = dict(enumerate(self._places))
        classes, label_of = name_classes(places, self._workspace)
        table = np.array([label_of.get(key, 0) for key in places], np.int32)
        return classes, table[np.frombuffer(self._place_ids, np.intc)]

    def _write_shards(self, folder: Path, info: DatasetInfo, order: NDArray[np.int64]) -> None:
        plane = self._resolution**2
        channels = np.frombuffer(self._channels, np.uint8)
        ends = np.cumsum(channels, dtype=np.int64)
        block = max(1, _BLOCK_BYTES // (plane * info.channels))
        done = 0
        with self._pixels.open("rb") as waiting:

            def image(end: int, count: int) -> bytes:
                data = os.pread(waiting.fileno(), count * plane, (end - count) * plane)
                if count == info.channels:
                    return data
                return np.frombuffer(data, np.uint8).repeat(info.channels).tobytes()

            for name in info.shard_files:
                rows = order[done : done + info.shard_images]
                with (folder / name).open("wb") as shard:
                    _write_header(
                        shard, (len(rows), info.resolution, info.resolution, info.channels)
                    )
                    for start in range(0, len(rows), block):
                        part = rows[start : start + block]
                        shard.write(
                            b"".join(map(image, ends[part].tolist(), channels[part].tolist()))
                        )
                        done += len(part)
                        self._workspace.working("writing", done, len(order))
                    shard.flush()
                    os.fsync(shard.fileno())


def _write_header(file: BinaryIO, shape: tuple[int, ...]) -> None:
    np.lib.format.write_array_header_1_0(
        file, {"descr": "|u1", "fortran_order": False, "shape": shape}
    )


def shape_hash(images: int, resolution: int, channels: int, dtype: str) -> Any:
    return hashlib.sha256(json.dumps([images, resolution, channels, dtype]).encode())


def refuse_to_overwrite(destination: Path) -> None:
    if destination.exists() or destination.is_symlink():
        raise DatasetError(
            f"'{destination.name}' exists already, and is never overwritten. Choose another name."
        )


@contextmanager
def publishing(info: DatasetInfo, destination: Path, folder: Path) -> Iterator[Path]:
    """Yields `folder` to write arrays in, and renames it to `destination` once it is whole."""
    folder.mkdir()
    yield folder
    (folder / INFO_FILE).write_text(info.model_dump_json(indent=1), encoding="utf-8")
    for name in info.files:
        with (folder / name).open("rb") as file:
            os.fsync(file.fileno())
    try:
        # This fails if another import got there first.
        folder.rename(destination)
    except OSError:
        refuse_to_overwrite(destination)
        raise
