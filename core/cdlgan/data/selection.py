"""Which of a source's files are its images, as batches of work."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from cdlgan.data import limits
from cdlgan.data.archives.entries import THE_FILE, FileEntry, open_reader, unreadable
from cdlgan.data.archives.listing import PARQUET, Listing
from cdlgan.data.batches import BLOCK_BYTES, Batch, FileBatch
from cdlgan.data.conventions.arrangement import Arrangement
from cdlgan.data.conventions.file_names import CAMERA_RAW, DOCUMENTS, PICTURES, suffix_of
from cdlgan.data.conventions.folders import ClassPath
from cdlgan.data.conventions.label_tables import is_named
from cdlgan.data.conventions.splits import split_in_name
from cdlgan.data.images import decoding, tiffs
from cdlgan.data.import_context import ImportContext
from cdlgan.data.limits import Unreadable
from cdlgan.data.tables import arrays, label_files
from cdlgan.data.temporary_files import DiskList
from cdlgan.errors import DatasetError
from cdlgan.formats.dataset import INFO_FILE
from cdlgan.formats.manifest import MANIFEST_FILE, is_manifest, read_head
from cdlgan.specs.imports import ImportOptions

if TYPE_CHECKING:
    from cdlgan.data.tables.parquet import ImageTable

    Table = arrays.ImageArray | ImageTable

# More pictures than this are the set itself, whatever tables lie beside them.
_MOST_ILLUSTRATIONS = 100
_BATCH_ROWS = 512
_MASKS_LOOKED_AT = 5
_MOST_MASK_BYTES = 2**24

Placed = tuple[FileEntry, ClassPath]


class Selection:
    def __init__(self, source: Path, options: ImportOptions, context: ImportContext) -> None:
        self._options, self._context = options, context
        self._listing = Listing(source, context)
        self.arrays: list[arrays.ImageArray] = []
        self._array_places: list[ClassPath] = []
        self._rows: DiskList[Placed] = DiskList(context.new_path())
        """Those of Parquet files, and the pages of stacks."""
        self._file_arrangement: Arrangement | None = None
        self._stacks: set[str] = set()
        self._manifests = self._find_manifests()
        self._sample_classes: dict[str, str] = {}
        pictures, beside = self._listing.named_as_pictures, len(self._listing.packed_tables)
        tables, others = self._tables() if pictures <= _MOST_ILLUSTRATIONS else ([], [])
        # A banner beside Parquet shards is no more a part of the set than features beside photos.
        if any(table.rows > pictures for table in tables):
            self.count = self._take_tables(tables)
            if pictures:
                context.note(f"Took the arrays or tables, and left {pictures:,} picture files.")
            for name, reason in others[:3]:
                context.note(f"Left {name}: {reason}.")
            if len(others) > 3:
                context.note(f"Left {len(others) - 3:,} more arrays or tables that hold no images.")
            return
        self.count = self._take_files()
        if not pictures:
            for name, reason in others:
                context.skip(name, reason)
        elif beside:
            context.note(f"Took the picture files, and left {beside:,} arrays or tables.")

    def batches(self, resolution: int) -> Iterator[Batch]:
        for table, place in zip(self.arrays, self._array_places, strict=True):
            yield from table.batches(place, _most_rows(resolution), BLOCK_BYTES)
        yield from file_batches(self._rows, resolution, all_pictures=True)
        yield from file_batches(self._files(), resolution, all_pictures=False)

    def _tables(self) -> "tuple[list[Table], list[tuple[str, str]]]":
        pictures = self._listing.named_as_pictures
        sidecars = pictures >= max(1, len(self._listing.packed_tables))
        try:
            return _tables(self._listing.tables(), self._options, bool(pictures), self._context)
        except DatasetError as error:
            if not sidecars:
                raise
            self._context.note(str(error))
            return [], []

    def _take_files(self) -> int:
        listing, label_entries = self._listing, self._label_entries()
        if self._options.classes_from != "none" and not label_entries:
            self._sample_classes = self._classes_of_samples()
        if self._sample_classes:
            return sum(1 for _ in self._files())
        sizes = {f"{folder}/": count for folder, count in listing.folders.items()}
        if label_entries or listing.may_hold_masks:
            sizes = {entry.name: 1 for entry in listing.files if self._is_picture(entry)}
        arrangement = self._file_arrangement = Arrangement(sizes, self._options, self._context)
        if listing.may_hold_masks:
            arrangement.leave_masks(self._look_like_masks)
        self._choose(arrangement, label_entries, {}, one_image_each=True)
        self._open_stacks()
        if not arrangement.leaves_some and not self._stacks:
            return len(listing.files)
        return len(self._rows) + sum(1 for _ in self._files())

    def _take_tables(self, tables: "list[Table]") -> int:
        sizes = {table.name: table.rows for table in tables}
        arrangement = Arrangement(sizes, self._options, self._context)
        arrangement.leave_masks(lambda _: False)
        own_splits = {
            table.name: split
            for table in tables
            if not getattr(table, "class_name", None)
            and (split := split_in_name(table.name.rpartition("/")[2]))
        }
        label_entries = self._label_entries()
        stacks = [table for table in tables if isinstance(table, arrays.ImageArray)]
        one_each = len(stacks) == len(tables) and all(t.rows == 1 and not t.labels for t in stacks)
        if not one_each and (self._options.label_table or (self._options.label_column and stacks)):
            raise DatasetError(
                "A table of labels names files of one picture each, and this source has arrays or "
                "Parquet files of many. Remove label_table, and for arrays label_column too."
            )
        self._choose(arrangement, label_entries, own_splits, one_each)
        taken = [(t, place) for t in tables if (place := arrangement.place(t.name)) is not None]
        limits.check_file_count(count := sum(table.rows for table, _ in taken))
        class_names = _stored_class_names(label_entries)
        for table, place in taken:
            if isinstance(table, arrays.ImageArray):
                folder = table.name.rpartition("/")[0]
                table.label_names = class_names.get(folder, table.label_names)
                self.arrays.append(table)
                self._array_places.append(place)
                continue
            if table.columns_taken not in self._context.notes:
                self._context.note(table.columns_taken)
            for row in table.unpack(place, self._context):
                self._rows.append(row)
        return count

    def _choose(
        self,
        arrangement: Arrangement,
        label_entries: list[FileEntry],
        own_splits: dict[str, str],
        one_image_each: bool,
    ) -> None:
        if one_image_each and (label_entries or self._options.label_table):
            arrangement.find_labels(label_entries)
        arrangement.choose(own_splits, with_labels=one_image_each)

    def _label_entries(self) -> list[FileEntry]:
        wanted = self._options.label_table
        if not wanted and self._listing.suffixes.isdisjoint({"cls", *label_files.SUFFIXES}):
            return []
        return [
            entry
            for entry in self._listing.files
            if suffix_of(entry.name) == "cls"
            or (label_files.may_hold_labels(entry.name) and entry.name not in self._manifests)
            or (wanted and is_named(entry.name, wanted))
        ]

    def _find_manifests(self) -> dict[str, FileEntry]:
        """Those of cdlgan's own samples."""
        if "json" not in self._listing.suffixes:
            return {}
        named = (entry for entry in self._listing.files if is_named(entry.name, MANIFEST_FILE))
        with open_reader() as reader, suppress(Unreadable):
            return {entry.name: entry for entry in named if is_manifest(reader.head(entry))}
        return {}

    def _classes_of_samples(self) -> dict[str, str]:
        """Each folder's true class, if manifests know them all. None is then taken for a split."""
        classes = {}
        with open_reader() as reader, suppress(Unreadable):
            for name, entry in self._manifests.items():
                for folder, true_name in read_head(reader.read(entry)).folders.items():
                    classes[name[: -len(MANIFEST_FILE)] + folder] = true_name
        return classes if self._listing.folders.keys() <= classes.keys() else {}

    def _is_picture(self, entry: FileEntry) -> bool:
        """By its name, which is all that labels, masks and stacks can go by."""
        suffix = suffix_of(entry.name)
        if self._listing.named_as_pictures:
            return suffix in PICTURES
        return suffix not in DOCUMENTS and suffix not in CAMERA_RAW

    def _files(self) -> Iterator[Placed]:
        if self._sample_classes:
            for entry in self._listing.files:
                if (name := self._sample_classes.get(entry.name.rpartition("/")[0])) is not None:
                    yield entry, (name,)
        elif arrangement := self._file_arrangement:
            for entry in self._listing.files:
                place = arrangement.place(entry.name)
                if place is not None and entry.name not in self._stacks:
                    yield entry, place

    def _look_like_masks(self, names: list[str]) -> bool:
        wanted = set(sorted(names)[:_MASKS_LOOKED_AT])
        entries = [
            e for e in self._listing.files if e.name in wanted and e.size <= _MOST_MASK_BYTES
        ]
        try:
            with open_reader() as reader:
                return decoding.look_like_masks([reader.read(entry) for entry in entries])
        except Unreadable:
            return False

    def _open_stacks(self) -> None:
        """Puts the pages of a stack in its place."""
        files: Iterable[Placed] = (file for file in self._files() if self._is_picture(file[0]))
        if self._options.pages != "all":
            files = list(islice(files, 2))
            if self._options.pages == "first" or len(files) != 1:
                return
        for entry, place in files:
            self._context.working("finding pages", len(self._rows), len(self._rows))
            if pages := self._pages(entry):
                self._stacks.add(entry.name)
                for page in pages:
                    self._rows.append((page, place))
                limits.check_file_count(len(self._rows))
        if self._stacks and not self._options.pages and len(self._rows) > 1:
            self._context.note(f"Took all {len(self._rows):,} pages of the one stack.")

    def _pages(self, entry: FileEntry) -> list[FileEntry]:
        """Nothing for a file that is one picture."""
        pages: list[FileEntry] = []
        prefix = "" if entry.name == THE_FILE else f"{entry.name}, "
        try:
            with open_reader() as reader:
                if not reader.head(entry).startswith(tiffs.MAGIC):
                    return []
            path = self._listing.in_own_file(entry).path
            with decoding.decoder_settings(), decoding.damage_as_unreadable():
                for number, (page, size) in enumerate(tiffs.pages_of(path), 1):
                    where = (page.offset, page.frame)
                    pages.append(FileEntry(f"{prefix}page {number}", path, 0, size, page=where))
        except Unreadable as error:
            if pages:
                pages.append(unreadable(f"{prefix}page {len(pages) + 1} onwards", str(error)))
        return pages if len(pages) > 1 or entry.size > limits.MAX_PICTURE_BYTES else []


def _stored_class_names(entries: list[FileEntry]) -> dict[str, list[str]]:
    """For each folder that is a stored dataset."""
    with open_reader() as reader:
        return {
            entry.name.rpartition("/")[0]: label_files.stored_classes(entry, reader)
            for entry in entries
            if is_named(entry.name, INFO_FILE)
        }


def _tables(
    entries: list[FileEntry], options: ImportOptions, beside_pictures: bool, context: ImportContext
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
                tables.append(ImageTable(entry, options.label_column))
            except Unreadable as error:
                others.append((entry.name, str(error)))
    found, not_images = arrays.image_arrays(stored, options.axes, beside_pictures, context)
    return [*tables, *found], others + not_images


def _most_rows(resolution: int) -> int:
    return min(_BATCH_ROWS, BLOCK_BYTES // (3 * resolution**2))


def file_batches(
    files: Iterable[Placed], resolution: int, all_pictures: bool
) -> Iterator[FileBatch]:
    most_rows = _most_rows(resolution)
    batch, size = FileBatch([], [], all_pictures), 0
    for entry, place in files:
        batch.entries.append(entry)
        batch.places.append(place)
        size += entry.size
        if size >= BLOCK_BYTES or len(batch.entries) >= most_rows:
            yield batch
            batch, size = FileBatch([], [], all_pictures), 0
    if batch.entries:
        yield batch
