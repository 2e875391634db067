"""Parquet as Hugging Face stores images: a column of encoded files, and one of labels."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from cdlgan.data import limits
from cdlgan.data.archives.entries import CHUNK_BYTES, FileEntry, row_name, unreadable
from cdlgan.data.archives.listing import container_error
from cdlgan.data.conventions.file_names import words_of
from cdlgan.data.conventions.folders import ClassPath, class_path_of_label
from cdlgan.data.conventions.masks import IMAGE_WORDS, names_a_mask
from cdlgan.data.import_context import ImportContext, listed
from cdlgan.data.limits import Unreadable
from cdlgan.errors import DatasetError

_IMAGE_COLUMNS = ("image", "img")
_LABEL_COLUMNS = ("label", "labels", "fine_label", "class", "target", "category")
_READ_BYTES = 2**23


class ImageTable:
    def __init__(self, entry: FileEntry, label_column: str | None) -> None:
        self.name, self._entry = entry.name, entry
        with self._opened() as file:
            schema, metadata = file.schema_arrow, file.metadata
            groups = map(metadata.row_group, range(metadata.num_row_groups))
            self._bytes = sum(group.total_byte_size for group in groups)
            self.rows: int = metadata.num_rows
            features = _features(schema)
        limits.check_file_count(self.rows)
        pictures = [column.name for column in schema if _holds_files(column.type)]
        if not pictures or not self.rows:
            raise Unreadable("a Parquet file with no column of image bytes")
        self._image = _first_of(_IMAGE_COLUMNS, pictures) or min(pictures, key=_least_like_pictures)
        scalars = [
            column.name
            for column in schema
            if not pa.types.is_nested(column.type) and column.name not in pictures
        ]
        named = [name for name in scalars if name in features]
        self._label = _first_of(_LABEL_COLUMNS, scalars) or next(iter(named), None)
        if label_column:
            self._label = _first_of((label_column.lower(),), scalars)
            if not self._label:
                raise DatasetError(
                    f"{listed([self.name])} has no column {listed([label_column])} of labels. "
                    f"It has {listed(scalars) or 'only pictures'}."
                )
        self._names = features.get(self._label or "")
        self.columns_taken = f"Took images from the column '{self._image}'" + (
            f" and labels from '{self._label}'." if self._label else "."
        )

    def unpack(
        self, place: ClassPath, context: ImportContext
    ) -> Iterator[tuple[FileEntry, ClassPath]]:
        """Copies the files out, one after another, to where decoder processes can read them."""
        path = context.new_path()
        context.budget.spend(self._bytes)
        start, offset = self._bytes, 0
        with path.open("wb") as file:
            for row, (data, label) in enumerate(self._rows()):
                name = row_name(self.name, row)
                where = self._place(label) if self._label else place
                if data is None:
                    yield unreadable(name, "the row has no image bytes"), where
                    continue
                # A dictionary can repeat one value far beyond the size that the file declares.
                context.budget.spend(max(0, offset + len(data) - max(start, offset)))
                file.write(data)
                yield FileEntry(name, str(path), offset, len(data)), where
                offset += len(data)
                context.working("unpacking", row, self.rows)

    def _place(self, label: Any) -> ClassPath:
        if self._names and isinstance(label, int):
            # Hugging Face marks a row with no label as -1.
            label = self._names[label] if 0 <= label < len(self._names) else None
        return class_path_of_label(label)

    def _rows(self) -> Iterator[tuple[bytes | None, Any]]:
        at_once = max(1, min(256, _READ_BYTES * self.rows // max(1, self._bytes)))
        columns = [self._image, *([self._label] if self._label else [])]
        with self._opened() as file:
            for batch in file.iter_batches(at_once, columns=columns, use_threads=False):
                for row in batch.to_pylist():
                    cell = row[self._image]
                    yield cell["bytes"] if isinstance(cell, dict) else cell, row.get(self._label)

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        try:
            with pa.OSFile(self._entry.path) as file:
                yield pq.ParquetFile(
                    file, buffer_size=CHUNK_BYTES, pre_buffer=False, page_checksum_verification=True
                )
        except (pa.ArrowException, OSError, ValueError):
            raise container_error(self.name, "damaged: it is not a whole Parquet file") from None


def _holds_files(kind: Any) -> bool:
    if pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
        kind = kind.field("bytes").type
    return bool(
        pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind)
    )


def _least_like_pictures(column: str) -> tuple[bool, bool]:
    words = words_of(column)
    return names_a_mask(column), IMAGE_WORDS.isdisjoint(words) and "pixel" not in words


def _first_of(usual: tuple[str, ...], columns: list[str]) -> str | None:
    return next((column for name in usual for column in columns if column.lower() == name), None)


def _features(schema: Any) -> dict[str, list[Any]]:
    """The class names of each column that has them."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: list(kind["names"]) for name, kind in features.items() if "names" in kind}
    except (TypeError, KeyError, ValueError, AttributeError):
        return {}
