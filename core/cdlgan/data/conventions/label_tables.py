"""Finds the tables that name a source's pictures: their header, and their column of files."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from cdlgan.data.archives.entries import FileEntry, Reader, open_reader
from cdlgan.data.conventions.file_names import PICTURES, stem_of, suffix_of, word_set, words_of
from cdlgan.data.conventions.picture_index import PictureIndex
from cdlgan.data.conventions.splits import split_in_name
from cdlgan.data.import_context import ImportContext, listed
from cdlgan.data.limits import Unreadable
from cdlgan.data.tables.label_files import Cells, may_hold_labels, read_cells
from cdlgan.errors import DatasetError
from cdlgan.specs.imports import SPLIT_WORDS

FILE_WORDS = word_set(
    "file files filename filenames fname filepath filepaths path image images img imageid id name "
    "picture photo key"
)
LABEL_COLUMNS = word_set(
    "label labels class classes category target finelabel labelname labelid classname classid "
    "classlabel categoryname categoryid"
)
_MOST_TITLE_ROWS = 20
_MOST_CLS_BYTES = 1024


@dataclass
class LabelTable:
    name: str
    pictures: list[str | None]
    """The one that each row names, if the source holds it."""
    columns: dict[str, list[str]]
    """The others, by their headings."""
    splits: list[str | None]
    """For each row, by a column or else by the table's own name."""


def column_key(heading: str) -> str:
    return "".join(words_of(heading)) or heading


def find_tables(
    files: Sequence[FileEntry],
    pictures: Sequence[str],
    split_of: Callable[[str], str | None],
    wanted: str | None,
    context: ImportContext,
) -> Iterator[LabelTable]:
    """`files` may hold labels, and `wanted` is the one that the user named."""
    index = PictureIndex(pictures, split_of)
    with open_reader() as reader:
        if not wanted and (table := _from_cls_files(files, pictures, reader)):
            yield table
        # A table with a picture's own name describes that one picture.
        unnamed = (
            e for e in files if may_hold_labels(e.name) and e.name.rpartition(".")[0] not in index
        )
        for entry in sorted(_named(files, wanted) if wanted else unnamed):
            context.working("reading labels", 0, len(pictures))
            folder, _, base = entry.name.rpartition("/")
            split = split_in_name(base) or split_of(folder)
            try:
                cells = read_cells(entry, reader)
            except Unreadable as error:
                message = f"No labels could be read from {listed([entry.name])} ({error})."
                if wanted:
                    raise DatasetError(message) from None
                context.note(message)
                continue
            if table := _matched(entry.name, cells, _finder(index, folder, split), split):
                yield table
            elif wanted:
                raise DatasetError(f"No column of {listed([entry.name])} names the pictures.")
            elif _was_meant_for_pictures(entry.name, cells.rows):
                context.note(f"Left {listed([entry.name])}: no row names one of the pictures.")


def _was_meant_for_pictures(name: str, rows: list[list[str]]) -> bool:
    """It names some, or is empty as a failed export is. StyleGAN's JSON may rightly be empty."""
    is_empty = len(rows) < 2 and suffix_of(name) != "json"
    return is_empty or any(suffix_of(cell) in PICTURES for row in rows[:100] for cell in row)


def is_named(name: str, wanted: str) -> bool:
    """By its path within the source, or the end of that."""
    return f"/{name}".casefold().endswith(
        "/" + wanted.replace("\\", "/").removeprefix("./").casefold()
    )


def _named(files: Sequence[FileEntry], wanted: str) -> list[FileEntry]:
    if named := [entry for entry in files if is_named(entry.name, wanted)]:
        return [entry for entry in named if entry.name == wanted] or named
    tables = sorted(entry.name for entry in files if may_hold_labels(entry.name))
    raise DatasetError(
        f"The source has no file {listed([wanted])}. "
        + (f"Set label_table to one of: {listed(tables)}." if tables else "Put it in the source.")
    )


def _finder(index: PictureIndex, folder: str, split: str | None) -> Callable[[str], str | None]:
    return cache(lambda cell: index.find(cell, folder, split) if cell else None)


def _from_cls_files(
    files: Sequence[FileEntry], pictures: Sequence[str], reader: Reader
) -> LabelTable | None:
    """In webdataset, a sample's files share their path up to the first dot of their names."""

    def sample(name: str) -> str:
        folder, _, base = name.rpartition("/")
        return f"{folder}/{base.partition('.')[0]}"

    labels = [e for e in files if suffix_of(e.name) == "cls" and e.size <= _MOST_CLS_BYTES]
    by_name = {
        key: name
        for key_of in (sample, stem_of)
        for name in pictures
        if labels and (key := key_of(name))
    }
    named = [by_name.get(e.name[:-4]) or by_name.get(sample(e.name)) for e in labels]
    if not any(named):
        return None

    def text(entry: FileEntry) -> str:
        try:
            return reader.read(entry).decode("utf-8-sig").strip()
        except (Unreadable, UnicodeDecodeError):
            return ""

    return LabelTable("*.cls", named, {"label": list(map(text, labels))}, [None] * len(labels))


def _matched(
    name: str, cells: Cells, find: Callable[[str], str | None], split: str | None
) -> LabelTable | None:
    header, rows = (cells.header, cells.rows) if cells.header else _with_header(cells.rows, find)
    width = min(max(map(len, rows), default=0), len(header) or len(rows and rows[0]))
    values = [[row[at] if at < len(row) else "" for row in rows] for at in range(width)]
    headings = [(header[at] if header else "") or str(at + 1) for at in range(width)]
    matches = [len({find(cell) for cell in column} - {None}) for column in values]
    has_labels = not LABEL_COLUMNS.isdisjoint(map(column_key, headings))

    def rank(at: int) -> tuple[bool, bool, int]:
        """A row's number, or its label, matches a picture that is named by a number."""
        spelled_out = any(find(cell) and not cell.isdigit() for cell in values[at])
        is_label = column_key(headings[at]) in LABEL_COLUMNS
        return (
            spelled_out,
            not is_label and not FILE_WORDS.isdisjoint(words_of(headings[at])),
            matches[at],
        )

    at = max((at for at in range(width) if 2 * matches[at] > max(matches)), key=rank, default=None)
    if at is None or not (any(rank(at)[:2]) or has_labels or (not header and width == 2)):
        return None
    columns, splits = {}, [split] * len(rows)
    for heading, column in zip(headings, values, strict=True):
        words = {cell.lower() for cell in column} - {""}
        if words and words <= SPLIT_WORDS.keys() and column_key(heading) not in LABEL_COLUMNS:
            splits = [SPLIT_WORDS.get(cell.lower()) for cell in column]
        elif column is not values[at] and (words or heading in header):
            columns[heading if heading not in columns else f"{heading} (2)"] = column
    return LabelTable(name, list(map(find, values[at])), columns, splits)


def _with_header(
    rows: list[list[str]], find: Callable[[str], str | None]
) -> tuple[list[str], list[list[str]]]:
    """The header is the fullest row above the pictures' rows, which passes over titles."""
    above = []
    for row in rows[:_MOST_TITLE_ROWS]:
        if any(suffix_of(cell) in PICTURES or find(cell) for cell in row):
            break
        above.append(row)

    def rank(at: int) -> tuple[bool, int]:
        filled = list(filter(None, above[at]))
        usual = any(column_key(cell) in FILE_WORDS | LABEL_COLUMNS for cell in filled)
        return usual and len(above[at]) > 1, len(filled)

    at = max(range(len(above)), key=rank, default=None)
    if at is None or len(above[at]) < 2:
        return [], rows[len(above) :]
    # Tables that were pasted together repeat their header.
    return rows[at], [row for row in rows[at + 1 :] if row != rows[at]]
