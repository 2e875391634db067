"""Images and labels in IDX, .npy and .npz files."""

import io
import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from tokenize import TokenError
from typing import Any

import numpy as np

from cdlgan.data import limits
from cdlgan.data.archives.entries import FileEntry
from cdlgan.data.archives.listing import NPY, container_error
from cdlgan.data.batches import ArrayBatch, StoredArray
from cdlgan.data.conventions import file_names
from cdlgan.data.conventions.folders import ClassPath, split_in_name, words_of
from cdlgan.data.images.colours import value_range
from cdlgan.data.import_context import ImportContext, printable
from cdlgan.data.limits import Unreadable
from cdlgan.errors import DatasetError

LABEL_WORDS = {"label", "labels", "y", "target", "targets", "class", "classes", "category"}
_IMAGE_WORDS = {"image", "images", "img", "imgs", "x", "data"}
_NEUTRAL_WORDS = LABEL_WORDS | _IMAGE_WORDS | {"arr", "idx", "ubyte"}
_CHANNELS = (1, 3, 4)
_MIN_SIDE = 5
_SCAN_VALUES = 2**22


def read_header(entry: FileEntry, head: bytes) -> StoredArray:
    try:
        file = io.BytesIO(head)
        if head.startswith(NPY):
            old = np.lib.format.read_magic(file) == (1, 0)
            read = (
                np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
            )
            shape, fortran, dtype = read(file)
        else:
            shape = struct.unpack(f">4x{head[3]}I", file.read(4 + 4 * head[3]))
            fortran, dtype = False, np.dtype(np.uint8)
    except (ValueError, struct.error, IndexError, TokenError):
        raise container_error(entry.name, "damaged: its header is broken") from None
    needed = file.tell() + math.prod(shape) * dtype.itemsize
    if not dtype.hasobject and (needed > entry.size or min(shape, default=0) < 0):
        raise container_error(entry.name, "damaged: it is cut short")
    return StoredArray(entry.name, entry.path, entry.offset + file.tell(), dtype, shape, fortran)


def as_images(array: StoredArray, planes: bool) -> ArrayBatch:
    """With `planes`, 3 × H × W is one colour picture, and not three grey ones."""
    shape, axes = array.shape, (0, 1, 2, 3)
    if array.dtype.hasobject:
        raise Unreadable("pickled objects, which are never loaded; save one array of numbers")
    if len(shape) == 3:
        shape = (1, *shape) if planes or shape[2] in _CHANNELS else (*shape, 1)
    if len(shape) == 4 and shape[3] not in _CHANNELS:
        axes = (0, 2, 3, 1)
    if len(shape) == 4 and array.dtype.kind in "buif":
        count, height, width, channels = (shape[axis] for axis in axes)
        if count and channels in _CHANNELS and min(height, width) >= _MIN_SIDE:
            limits.check_file_count(count)
            limits.check_pixels(width, height)
            # EMNIST stores its letters column by column.
            if _base(array).lower().startswith("emnist-") and "ubyte" in array.name:
                axes = (0, 2, 1, 3)
            return ArrayBatch(array, (shape[0], shape[1], shape[2], shape[3]), axes)
    raise Unreadable(
        f"an array of {array.dtype.name} with shape {array.shape}; images are numbers with shape "
        "N × H × W, N × H × W × C or N × C × H × W"
    )


def _base(array: StoredArray) -> str:
    return array.name.rpartition("/")[2]


def _words(array: StoredArray) -> list[str]:
    base = _base(array)
    return words_of((file_names.table_stem(base) or base).replace("idx3", "").replace("idx1", ""))


def _may_be_labels(array: StoredArray) -> bool:
    """One value a row or one-hot rows, under a name that says so or says nothing."""
    words = _words(array)
    named = bool(LABEL_WORDS & set(words)) or words == ["arr", "1"]
    return (
        named and len(array.shape) in (1, 2) and array.dtype.kind in "buifUS" and all(array.shape)
    )


@dataclass
class ImageArray:
    images: ArrayBatch
    labels: StoredArray | None = None
    first_label: int = 0

    @property
    def name(self) -> str:
        return self.images.array.name

    @property
    def rows(self) -> int:
        return self.images.shape[0]

    def batches(self, place: ClassPath, most_rows: int, most_bytes: int) -> Iterator[ArrayBatch]:
        row_bytes = math.prod(self.images.shape[1:]) * self.images.array.dtype.itemsize
        step = max(1, min(most_rows, most_bytes // row_bytes))
        for start in range(0, self.rows, step):
            count = min(step, self.rows - start)
            places = [place] * count
            if self.labels:
                values = self.labels.open()[self.first_label + start :][:count]
                places = [class_path_of_label(_one_label(value)) for value in values.tolist()]
            yield replace(self.images, start=start, places=places)


def _one_label(value: Any) -> Any:
    if not isinstance(value, list):
        return value
    if len(value) == 1:
        return value[0]
    return value.index(1) if value.count(1) == 1 and value.count(0) == len(value) - 1 else None


def class_path_of_label(label: Any) -> ClassPath:
    if isinstance(label, float):
        # Fractions are measurements, not classes.
        label = int(label) if label.is_integer() else None
    if isinstance(label, bytes):
        label = label.decode(errors="replace")
    if label is None or label == "":
        return ()
    return (str(int(label) if isinstance(label, bool) else label),)


def image_arrays(
    arrays: Sequence[StoredArray], context: ImportContext
) -> tuple[list[ImageArray], list[tuple[str, str]]]:
    """Those that hold images, with their labels; and the others, with the reason."""
    found: dict[tuple[str, str | None], list[ImageArray]] = {}
    labels: dict[tuple[str, str | None], list[StoredArray]] = {}
    others = []
    first_sides = [array.shape[0] for array in arrays if len(array.shape) == 3]
    planes = len(first_sides) > 1 and set(first_sides) == {3}
    for array in _without_copies(arrays):
        group = (_folder(array), split_in_name(_base(array)))
        try:
            found.setdefault(group, []).append(ImageArray(as_images(array, planes)))
        except Unreadable as error:
            if _may_be_labels(array):
                labels.setdefault(group, []).append(array)
            else:
                others.append((array.name, str(error)))
    for group, tables in found.items():
        # Beside `images`, an array such as `masks` is not more of them.
        named = [table for table in tables if _IMAGE_WORDS & set(_words(table.images.array))]
        if named and len(named) < len(tables):
            left = [
                table.name for table in tables if not _IMAGE_WORDS & set(_words(table.images.array))
            ]
            context.note(f"Took the arrays that are named as images, and left {', '.join(left)}.")
            tables[:] = named
        if tables and group in labels:
            _pair(tables, labels[group])
    return [table for tables in found.values() for table in tables], others


def _folder(array: StoredArray) -> str:
    """Kaggle puts each IDX file into a folder of the file's own name, which does not count."""
    *folders, base = array.name.split("/")
    return "/".join(folders[:-1] if folders[-1:] == [base] else folders)


def _without_copies(arrays: Sequence[StoredArray]) -> Iterator[StoredArray]:
    """torchvision keeps each IDX file both packed and unpacked."""
    seen = set()
    for array in arrays:
        key = (_folder(array), *_words(array)) if "ubyte" in _base(array) else array.name
        if key not in seen:
            seen.add(key)
            yield array


def _pair(tables: list[ImageArray], labels: list[StoredArray]) -> None:
    def rest_of_name(array: StoredArray) -> tuple[str, ...]:
        return tuple(word for word in _words(array) if word not in _NEUTRAL_WORDS)

    if len(labels) == 1 and labels[0].shape[0] == sum(table.rows for table in tables):
        row = 0
        for table in tables:
            table.labels, table.first_label = labels[0], row
            row += table.rows
        return
    by_name: dict[tuple[str, ...], list[StoredArray]] = {}
    for array in labels:
        by_name.setdefault(rest_of_name(array), []).append(array)
    for table in tables:
        candidates = (
            labels if len(tables) == 1 else by_name.get(rest_of_name(table.images.array), [])
        )
        fitting = [array for array in candidates if array.shape[0] == table.rows]
        if fitting:
            table.labels = min(
                fitting, key=lambda array: (len(_words(array)), "fine" not in array.name)
            )
        # `classes` and `label_names` list each class once.
        elif wrong := [a for a in candidates if not {"classes", "names"} & set(_words(a))]:
            raise DatasetError(
                f"'{printable(table.name)}' holds {table.rows:,} images, but "
                f"'{printable(wrong[0].name)}' holds {wrong[0].shape[0]:,} labels. "
                "Mend or remove the labels."
            )


def set_value_ranges(tables: Sequence[ImageArray], context: ImportContext) -> None:
    """One range for all arrays of a type, so that a dark shard is not read another way."""
    for dtype in {table.images.array.dtype for table in tables} - {np.dtype(np.uint8)}:
        alike = [table for table in tables if table.images.array.dtype == dtype]
        extremes = [pair for table in alike for pair in _extremes(table.images.array, context)]
        low, high = np.min(extremes), np.max(extremes)
        if not (span := value_range(dtype.kind, low, high)):
            raise DatasetError(
                f"The {dtype.name} values in '{printable(alike[0].name)}' run from {low:g} to "
                f"{high:g}, which is no usual range for pixels. Scale them to 0..1 or -1..1, "
                "or save them as uint8."
            )
        context.note(
            f"Read the {dtype.name} values as running from {span[0]} (black) to {span[1]} (white)."
        )
        for table in alike:
            table.images = replace(table.images, span=span)


def _extremes(array: StoredArray, context: ImportContext) -> Iterator[tuple[float, float]]:
    count = math.prod(array.shape)
    flat = replace(array, shape=(count,))
    for start in range(0, count, _SCAN_VALUES):
        values = flat.open()[start : start + _SCAN_VALUES]
        context.working("reading values", start, count)
        yield float(values.min()), float(values.max())
