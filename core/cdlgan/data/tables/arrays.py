"""Images and labels in IDX, .npy and .npz files."""

import io
import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from tokenize import TokenError

import numpy as np

from cdlgan.data.archives.entries import THE_FILE, FileEntry
from cdlgan.data.archives.listing import NPY, container_error
from cdlgan.data.batches import ArrayBatch, StoredArray
from cdlgan.data.conventions import file_names
from cdlgan.data.conventions.file_names import words_of
from cdlgan.data.conventions.folders import ClassPath, class_path_of_label
from cdlgan.data.conventions.splits import split_in_name
from cdlgan.data.images.levels import Observations, kind_of
from cdlgan.data.import_context import ImportContext, listed, printable
from cdlgan.data.limits import MAX_CLASSES, Unreadable
from cdlgan.data.tables.axes import MIN_SIDE, AxesGuesser, as_images, not_images
from cdlgan.errors import DatasetError

LABEL_WORDS = {"label", "labels", "y", "target", "targets", "class", "classes", "category"}
_IMAGE_WORDS = {"image", "images", "img", "imgs", "x", "data"}
_NEUTRAL_WORDS = LABEL_WORDS | _IMAGE_WORDS | {"arr", "idx", "ubyte"}
_QUICK_DRAW_PREFIX = "full_numpy_bitmap_"
_SCAN_VALUES = 2**22

_Group = tuple[str, str | None]
"""A folder and a split."""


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
    label_names: Sequence[str] = ()
    """What the numbers in `labels` stand for, if that is known."""
    class_name: str | None = None
    """Of all its images, if the file's name gives it."""

    @property
    def name(self) -> str:
        return self.images.array.name

    @property
    def rows(self) -> int:
        return self.images.rows

    def batches(self, place: ClassPath, most_rows: int, most_bytes: int) -> Iterator[ArrayBatch]:
        step = max(1, min(most_rows, most_bytes // self.images.image_bytes))
        names = dict(enumerate(self.label_names))
        for start in range(0, self.rows, step):
            count = min(step, self.rows - start)
            places = [(*place, self.class_name) if self.class_name else place] * count
            if self.labels:
                values = self.labels.open()[self.first_label + start :][:count]
                labels = values.tolist()
                if names and values.ndim == 1:
                    labels = [names.get(label, label) for label in labels]
                places = list(map(class_path_of_label, labels))
            yield replace(self.images, start=start, places=places)


def image_arrays(
    arrays: Sequence[StoredArray], axes: str | None, beside_pictures: bool, context: ImportContext
) -> tuple[list[ImageArray], list[tuple[str, str]]]:
    """Those that hold images, with their labels; and the others, with the reason."""
    labels: dict[_Group, list[StoredArray]] = {}
    by_rank: dict[int, list[StoredArray]] = {}
    others = []
    # `0_label.npy` with the shape of `0.npy` is its mask.
    shapes = {
        array.shape for array in arrays if len(array.shape) == 2 and not _may_be_labels(array)
    }
    for array in _without_copies(arrays):
        if _may_be_labels(array) and not (array.shape in shapes and min(array.shape) >= MIN_SIDE):
            labels.setdefault(_group(array), []).append(array)
        elif array.dtype.kind in "buif" and 2 <= len(array.shape) <= 4 and all(array.shape):
            by_rank.setdefault(len(array.shape), []).append(array)
        else:
            others.append((array.name, not_images(array)))
    label_counts = {array.shape[0] for group in labels.values() for array in group}
    found: list[ImageArray] = []
    for ranks in (3, 4), (2,):
        candidates = [array for rank in ranks for array in by_rank.get(rank, [])]
        # Beside pictures or stacks of them, a plain table is their features.
        if ranks == (2,) and not axes and (beside_pictures or any(t.rows > 1 for t in found)):
            others += [(array.name, "a table of numbers beside images") for array in candidates]
            break
        candidates = _named_as_images(candidates, context)
        for rank in ranks:
            if alike := [array for array in candidates if len(array.shape) == rank]:
                found += _read(alike, axes, label_counts, others, context)
    groups: dict[_Group, list[ImageArray]] = {}
    for table in sorted(found, key=lambda table: table.name):
        groups.setdefault(_group(table.images.array), []).append(table)
    for group, tables in groups.items():
        if group in labels:
            _pair(tables, labels[group])
    _name_classes_by_file(found)
    return found, others


def _group(array: StoredArray) -> _Group:
    return _folder(array), split_in_name(_base(array))


def _named_as_images(arrays: list[StoredArray], context: ImportContext) -> list[StoredArray]:
    """Beside `images`, an array such as `masks` is not more of them."""
    named = {array.name for array in arrays if _IMAGE_WORDS & set(_words(array))}
    large = (array for array in arrays if sorted(array.shape)[-2] >= MIN_SIDE)
    groups = {_group(array) for array in large if array.name in named}
    left = {a.name for a in arrays if a.name not in named and _group(a) in groups}
    if left:
        context.note(f"Took the arrays that are named as images, and left {listed(sorted(left))}.")
    return [array for array in arrays if array.name not in left]


def _read(
    arrays: list[StoredArray],
    given: str | None,
    label_counts: set[int],
    others: list[tuple[str, str]],
    context: ImportContext,
) -> Iterator[ImageArray]:
    """For arrays of one rank. Adds to `others` those that hold no images."""
    guesser, noted = AxesGuesser(arrays, label_counts), {"NHW", "NHWC", "NCHW", "HW", "HWC", "CHW"}
    for array in arrays:
        try:
            axes = given or guesser.axes(array)
            images = as_images(array, axes)
        except Unreadable as error:
            others.append((array.name, str(error)))
            continue
        reading = axes if len(axes) == len(array.shape) else f"{axes}, unrolled"
        if reading not in noted and not given:
            noted.add(reading)
            width, height = images.width_and_height
            context.note(
                f"Read the shape {array.shape} as {reading}: {images.rows:,} images of "
                f"{width} × {height}. Set axes for another reading."
            )
        yield ImageArray(images)


def _name_classes_by_file(tables: list[ImageArray]) -> None:
    """Quick, Draw! has a file of flat rows for each class, one of which is `train`."""
    folders: dict[str, list[ImageArray]] = {}
    for table in tables:
        folders.setdefault(_folder(table.images.array), []).append(table)
    for group in folders.values():
        arrays = [table.images.array for table in group]
        flat = all(len(t.images.array.shape) == 2 and t.rows > 1 and not t.labels for t in group)
        names = {
            tuple(word for word in _words(a) if word not in _NEUTRAL_WORDS and not word.isdigit())
            for a in arrays
        }
        splits = [split for array in arrays if (split := split_in_name(_base(array)))]
        distinct = (
            len(names) == len(group) and all(names) and not {"part", "shard"} & set(min(names))
        )
        if flat and distinct and len(splits) < min(2, len(group)) and group[0].name != THE_FILE:
            for table in group:
                stem = file_names.stem_of(_base(table.images.array))
                table.class_name = stem.removeprefix(_QUICK_DRAW_PREFIX)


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


def _names_of(numbers: StoredArray, names: StoredArray) -> bool:
    """Whether `numbers` are places in a list of `names`, as in cdlgan's own samples."""
    is_list = names.dtype.kind == "U" and len(names.shape) == 1 and names.shape[0] <= MAX_CLASSES
    if not is_list or numbers.dtype.kind not in "ui" or len(numbers.shape) > 1:
        return False
    places, known = numbers.open(), names.open()
    return len(np.unique(known)) == len(known) and 0 <= places.min() <= places.max() < len(known)


def _pair(tables: list[ImageArray], labels: list[StoredArray]) -> None:
    def rest_of_name(array: StoredArray) -> tuple[str, ...]:
        return tuple(word for word in _words(array) if word not in _NEUTRAL_WORDS)

    by_words = {tuple(_words(array)): array for array in labels}
    numbers, names = by_words.get(("labels",)), by_words.get(("classes",))
    if numbers and names and len(labels) == 2 and _names_of(numbers, names):
        labels, known = [numbers], names.open().tolist()
        for table in tables:
            table.label_names = known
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


def measure_values(
    tables: Sequence[ImageArray], seen: Observations, context: ImportContext
) -> None:
    for array in (table.images.array for table in tables):
        count = 0 if array.dtype in (np.uint8, np.bool) else math.prod(array.shape)
        flat = replace(array, shape=(count,))
        for start in range(0, count, _SCAN_VALUES):
            values = flat.open()[start : start + _SCAN_VALUES]
            context.working("reading values", start, count)
            seen.widen(kind_of(array.dtype), float(values.min()), float(values.max()))
