"""Puts the conventions together: which files are taken, and what may name each one's class."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache

from cdlgan.data.archives.entries import FileEntry
from cdlgan.data.conventions.folders import ClassPath, FolderLayout, first_difference
from cdlgan.data.conventions.label_tables import LabelTable, find_tables
from cdlgan.data.conventions.labels import read_labels
from cdlgan.data.conventions.masks import find_masks
from cdlgan.data.conventions.splits import choose_splits
from cdlgan.data.import_context import ImportContext, listed
from cdlgan.specs.imports import ImportOptions


class Arrangement:
    """Each step narrows what is taken. They come in the order in which they are written."""

    def __init__(
        self, sizes: Mapping[str, int], options: ImportOptions, context: ImportContext
    ) -> None:
        """`sizes` counts the images of each file. Where names do not matter, `folder/` stands for
        all the files of a folder, so that memory does not grow with their number.
        """
        self._sizes, self._options, self._context = dict(sizes), options, context
        self._masks: set[str] = set()
        self._own_splits: dict[str, str] = {}
        self._tables: list[LabelTable] = []
        self._labels: dict[str, str] = {}
        self._splits: Collection[str | None] = ()
        self.leaves_some = False
        self._lay_out()

    def leave_masks(self, look_like_masks: Callable[[list[str]], bool]) -> None:
        if self._options.keep_masks or not (masks := find_masks(self._sizes, look_like_masks)):
            return
        self._masks, self.leaves_some = masks, True
        self._sizes = {name: size for name, size in self._sizes.items() if name not in masks}
        self._lay_out()
        self._context.note(
            f"Left out {len(masks):,} masks that pair with pictures, such as "
            f"{listed([min(masks)])}. Set keep_masks to take them too."
        )

    def find_labels(self, files: Sequence[FileEntry]) -> None:
        def split_of(folder: str) -> str | None:
            return self._locate(folder)[0]

        wanted = self._options.label_table
        self._tables = list(find_tables(files, list(self._sizes), split_of, wanted, self._context))
        splits = {
            picture: split
            for table in self._tables
            for picture, split in zip(table.pictures, table.splits, strict=True)
            if picture and split and not split_of(_folder(picture))
        }
        # A lone train.csv says nothing of the pictures that it does not name.
        if set(splits.values()) - {"train"}:
            self._own_splits = splits

    def choose(self, own_splits: Mapping[str, str], with_labels: bool) -> None:
        """`own_splits` are those that files' names give, which count before their folders'."""
        options = self._options
        self._own_splits |= own_splits
        sizes: Counter[str | None] = Counter()
        for name, size in self._sizes.items():
            sizes[self._split(name)] += size
        self._splits = choose_splits(sizes, options.split, self._context)
        if all(split in self._splits for split in sizes):
            self._splits = {None, *self._splits}
        else:
            self.leaves_some = True
        taken = {name for name in self._sizes if self._split(name) in self._splits}
        folders = set(map(_folder, taken))
        if options.classes_from != "auto" or not taken:
            return
        shards = self._layout.pass_over_shards(folders)
        self._locate = cache(self._layout.locate)
        if with_labels:
            classes = first_difference({self._locate(folder)[1] for folder in folders}) is not None
            insisted = bool(options.label_table or options.label_column)
            self._labels = read_labels(
                self._tables, taken, options.label_column, insisted, classes, self._context
            )
        if self._labels:
            self.leaves_some = True
        elif shards:
            self._context.note(
                f"Took {listed(shards, 2)} for shards, which name no class. "
                "Set classes_from to folders if they do."
            )

    def place(self, name: str) -> ClassPath | None:
        """None for a file that is left out."""
        split, place = self._locate(name.rpartition("/")[0])
        if not self.leaves_some:
            return place
        if self._labels:
            return (self._labels[name],) if name in self._labels else None
        taken = self._own_splits.get(name, split) in self._splits and name not in self._masks
        return place if taken else None

    def _lay_out(self) -> None:
        self._layout = FolderLayout(set(map(_folder, self._sizes)))
        self._locate = cache(self._layout.locate)

    def _split(self, name: str) -> str | None:
        return self._own_splits.get(name) or self._locate(_folder(name))[0]


def _folder(name: str) -> str:
    return name.rpartition("/")[0]
