"""From decoded images in any order to a stored dataset in its one order."""

import math
import os
from array import array
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from itertools import count, islice
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from cdlgan.data.batches import BLOCK_BYTES, PILES, Decoded
from cdlgan.data.conventions.folders import ClassPath, name_classes
from cdlgan.data.findings import findings
from cdlgan.data.growing import PIXEL_OPTIONS, merge_classes
from cdlgan.data.import_context import ImportContext
from cdlgan.errors import DatasetError
from cdlgan.formats.dataset import INFO_FILE, LABELS_FILE, DatasetInfo, ValueRange
from cdlgan.formats.digests import shape_hash
from cdlgan.specs.imports import ImportOptions

SHARD_BYTES = 2**28
_HASH_ROWS = 2**14


class Writer:
    """Memory holds only each image's digest, channel count and place.

    Pixels wait on disk, in piles by digest. As the stored order is by digest too, each pile is used
    up and deleted in turn, so the disk holds the pixels once and no read is far from the last.
    """

    def __init__(self, resolution: int, context: ImportContext) -> None:
        self._resolution, self._context = resolution, context
        self._piles = [context.new_path() for _ in range(PILES)]
        self._digests, self._channels, self._blank = bytearray(), bytearray(), bytearray()
        self._place_ids = array("i")
        self._places: dict[ClassPath, int] = {}

    def __len__(self) -> int:
        return len(self._channels)

    def add(self, decoded: Decoded) -> None:
        for pile, pixels in decoded.piles.items():
            with self._piles[pile].open("ab") as file:
                file.write(pixels)
        self._digests += decoded.digests
        self._channels += decoded.channels
        self._blank += decoded.blank
        ids = self._places
        self._place_ids.extend(ids.setdefault(place, len(ids)) for place in decoded.places)

    def finish(
        self,
        destination: Path,
        options: ImportOptions,
        value_ranges: dict[str, ValueRange],
        base: DatasetInfo | None,
    ) -> DatasetInfo:
        subset, seed = options.subset, options.seed
        digests = np.frombuffer(self._digests, "S32")
        places = list(self._places)
        if options.classes_from == "none":
            places = [()] * len(places)
        elif base:
            places = merge_classes(places, base, self._context)
        classes, place_labels = name_classes(places, self._context)
        labels = np.array(place_labels, np.int32)[np.frombuffer(self._place_ids, np.intc)]
        order = np.lexsort((labels, digests))
        if subset and subset < len(order):
            self._context.note(f"Drew {subset:,} of {len(order):,} images, with seed {seed}.")
            # RandomState's stream is frozen, so a later NumPy draws the same subset.
            order = order[np.sort(np.random.RandomState(seed).permutation(len(order))[:subset])]
        elif subset and subset > len(order):
            self._context.note(f"Kept all {len(order):,} images, which is fewer than the subset.")
        labels = labels[order]
        present, counts = np.unique(labels, return_counts=True)
        only_class = classes[present[0]] if classes and len(present) == 1 else None
        classes = [classes[label] for label in present] if len(present) > 1 else []
        labels = np.searchsorted(present, labels).astype("<i8")
        channels = int(np.frombuffer(self._channels, np.uint8)[order].max())
        sha256 = shape_hash(len(order), self._resolution, channels, "uint8")
        repeats = np.empty(len(order) - 1, bool)
        for start in range(0, len(order), _HASH_ROWS):
            sha256.update(digests[order[start : start + _HASH_ROWS]].tobytes())
            neighbours = digests[order[start : start + _HASH_ROWS + 1]]
            repeats[start : start + _HASH_ROWS] = neighbours[1:] == neighbours[:-1]
        sha256.update(labels.data if classes else b"")
        info = DatasetInfo(
            images=len(order),
            resolution=self._resolution,
            channels=channels,
            classes=classes,
            sha256=sha256.hexdigest(),
            shard_images=max(1, SHARD_BYTES // (self._resolution**2 * channels)),
            skipped=sorted(self._context.skipped, key=lambda entry: entry.file),
            skipped_count=self._context.skipped_count,
            class_counts=counts.tolist() if classes else [],
            duplicates=int(repeats.sum()),
            blank=int(np.frombuffer(self._blank, bool)[order].sum()),
            only_class=only_class,
            pixel_options=options.model_dump(include=PIXEL_OPTIONS, exclude_defaults=True),
            value_ranges=value_ranges,
        )
        for finding in findings(info, int((repeats & (labels[1:] != labels[:-1])).sum())):
            self._context.note(finding)
        info.notes = self._context.notes
        with publishing(info, destination, self._context.new_path()) as folder:
            self._write_shards(folder, info, order)
            if classes:
                np.save(folder / LABELS_FILE, labels)
        return info

    def _write_shards(self, folder: Path, info: DatasetInfo, order: NDArray[np.int64]) -> None:
        shape = (info.resolution, info.resolution, info.channels)
        block = max(1, BLOCK_BYTES // math.prod(shape))
        with closing(self._in_order(order, info.channels)) as images:
            for first, name in zip(count(0, info.shard_images), info.shard_files):
                end = min(first + info.shard_images, info.images)
                with (folder / name).open("wb") as shard:
                    _write_header(shard, (end - first, *shape))
                    for start in range(first, end, block):
                        shard.write(b"".join(islice(images, min(block, end - start))))
                        self._context.working("writing", start, info.images)
                    shard.flush()
                    os.fsync(shard.fileno())

    def _in_order(self, order: NDArray[np.int64], channels: int) -> Generator[bytes, None, None]:
        plane = self._resolution**2
        planes = np.frombuffer(self._channels, np.uint8)
        pile_of = np.frombuffer(self._digests, np.uint8)[::32] // (256 // PILES)
        bounds = np.searchsorted(pile_of[order], np.arange(PILES + 1))
        for pile, path in enumerate(self._piles):
            wanted = order[bounds[pile] : bounds[pile + 1]]
            if len(wanted):
                held = np.flatnonzero(pile_of == pile)
                ends = np.cumsum(planes[held], dtype=np.int64)[np.searchsorted(held, wanted)]
                with path.open("rb") as file:
                    for end, own in zip(ends.tolist(), planes[wanted].tolist(), strict=True):
                        data = os.pread(file.fileno(), own * plane, (end - own) * plane)
                        if own < channels:
                            data = np.frombuffer(data, np.uint8).repeat(channels).tobytes()
                        yield data
            path.unlink(missing_ok=True)


def _write_header(file: BinaryIO, shape: tuple[int, ...]) -> None:
    np.lib.format.write_array_header_1_0(
        file, {"descr": "|u1", "fortran_order": False, "shape": shape}
    )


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
