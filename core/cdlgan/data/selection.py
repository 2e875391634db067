"""Which of a source's files are its images, as batches of work."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from cdlgan.data import limits
from cdlgan.data.archives.entries import FileEntry, open_reader
from cdlgan.data.archives.listing import PARQUET, Listing
from cdlgan.data.batches import Batch, FileBatch
from cdlgan.data.conventions.folders import ClassPath, FolderLayout, choose_splits, split_in_name
from cdlgan.data.import_context import ImportContext
from cdlgan.data.limits import Unreadable
from cdlgan.data.tables import arrays
from cdlgan.data.temporary_files import DiskList
from cdlgan.errors import DatasetError

if TYPE_CHECKING:
    from cdlgan.data.tables.parquet import ImageTable

    Table = arrays.ImageArray | ImageTable

# More pictures than this are the set itself, whatever tables lie beside them.
_MOST_ILLUSTRATIONS = 100
_BATCH_ROWS = 512
_BATCH_BYTES = 2**22


class Selection:
    def __init__(self, source: Path, split: str | None, context: ImportContext) -> None:
        self._context = context
        self._listing = Listing(source, context)
        self._arrays: list[tuple[arrays.ImageArray, ClassPath]] = []
        self._rows: DiskList[tuple[FileEntry, ClassPath]] = DiskList(context.new_path())
        self._layout = FolderLayout(self._listing.folders)
        self._splits: Collection[str | None] = ()
        pictures, beside = self._listing.named_as_pictures, len(self._listing.packed_tables)
        tables, others = self._tables() if pictures <= _MOST_ILLUSTRATIONS else ([], [])
        # A banner beside Parquet shards is no more a part of the set than features beside photos.
        if any(table.rows > pictures for table in tables):
            self.count = self._take_tables(tables, split)
            if pictures:
                context.note(f"Took the arrays or tables, and left {pictures:,} picture files.")
            for name, reason in others[:3]:
                context.note(f"Left {name}: {reason}.")
            return
        self.count = self._take_files(split)
        if not pictures:
            for name, reason in others:
                context.skip(name, reason)
        elif beside:
            context.note(f"Took the picture files, and left {beside:,} arrays or tables.")

    def batches(self, resolution: int) -> Iterator[Batch]:
        most_rows = min(_BATCH_ROWS, _BATCH_BYTES // (3 * resolution**2))
        for table, place in self._arrays:
            yield from table.batches(place, most_rows, _BATCH_BYTES)
        yield from _batched(self._rows, most_rows, all_pictures=True)
        if self._splits:
            yield from _batched(self._files(), most_rows, all_pictures=False)

    def _tables(self) -> "tuple[list[Table], list[tuple[str, str]]]":
        sidecars = self._listing.named_as_pictures >= max(1, len(self._listing.packed_tables))
        try:
            return _tables(self._listing.tables(), self._context)
        except DatasetError as error:
            if not sidecars:
                raise
            self._context.note(str(error))
            return [], []

    def _take_files(self, wanted: str | None) -> int:
        sizes: Counter[str | None] = Counter()
        for folder, count in self._listing.folders.items():
            sizes[self._layout.locate(folder)[0]] += count
        self._splits = choose_splits(sizes, wanted, self._context)
        if all(split in self._splits for split in sizes):
            self._splits = {None, *self._splits}
        left = sum(count for split, count in sizes.items() if split not in self._splits)
        return sum(1 for _ in self._files()) if left else len(self._listing.files)

    def _files(self) -> Iterator[tuple[FileEntry, ClassPath]]:
        locate = lru_cache(maxsize=256)(self._layout.locate)
        for entry in self._listing.files:
            split, place = locate(entry.name.rpartition("/")[0])
            if split in self._splits:
                yield entry, place

    def _take_tables(self, tables: "list[Table]", wanted: str | None) -> int:
        layout = FolderLayout(table.name.rpartition("/")[0] for table in tables)
        located = []
        sizes: Counter[str | None] = Counter()
        for table in tables:
            folder, _, base = table.name.rpartition("/")
            split, place = layout.locate(folder)
            split = split_in_name(base) or split
            located.append((table, split, place))
            sizes[split] += table.rows
        splits = choose_splits(sizes, wanted, self._context)
        limits.check_file_count(sum(sizes[split] for split in splits))
        for table, split, place in located:
            if split not in splits:
                continue
            if isinstance(table, arrays.ImageArray):
                self._arrays.append((table, place))
                continue
            if table.columns_taken not in self._context.notes:
                self._context.note(table.columns_taken)
            for row in table.unpack(place, self._context):
                self._rows.append(row)
        arrays.set_value_ranges([table for table, _ in self._arrays], self._context)
        return sum(sizes[split] for split in splits)


def _tables(
    entries: list[FileEntry], context: ImportContext
) -> "tuple[list[Table], list[tuple[str, str]]]":
    """Those that hold images; and the others, with the reason."""
    tables: list[Table] = []
    stored, others = [], []
    with open_reader() as reader:
        for index, entry in enumerate(entries):
            context.working("reading headers", index, len(entries))
            head = reader.head(entry)
            if not head.startswith(PARQUET):
                stored.append(arrays.read_header(entry, head))
                continue
            # pyarrow is slow to load, and most sources have no need of it.
            from cdlgan.data.tables.parquet import ImageTable

            try:
                tables.append(ImageTable(entry))
            except Unreadable as error:
                others.append((entry.name, str(error)))
    found, not_images = arrays.image_arrays(stored, context)
    return [*tables, *found], others + not_images


def _batched(
    files: Iterable[tuple[FileEntry, ClassPath]], most_rows: int, all_pictures: bool
) -> Iterator[FileBatch]:
    batch, size = FileBatch([], [], all_pictures), 0
    for entry, place in files:
        batch.entries.append(entry)
        batch.places.append(place)
        size += entry.size
        if size >= _BATCH_BYTES or len(batch.entries) >= most_rows:
            yield batch
            batch, size = FileBatch([], [], all_pictures), 0
    if batch.entries:
        yield batch
