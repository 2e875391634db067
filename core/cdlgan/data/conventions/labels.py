"""Chooses the column of labels, and gives each picture its own."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache

from cdlgan.data.conventions.file_names import word_set, words_of
from cdlgan.data.conventions.label_tables import LABEL_COLUMNS, LabelTable, column_key
from cdlgan.data.import_context import ImportContext, listed
from cdlgan.errors import DatasetError

_NOT_LABELS = word_set(
    "text caption captions prompt description comment comments notes url link width height size "
    "bytes channels format x y w h xmin xmax ymin ymax bbox date time timestamp license licence "
    "fold split partition status index unnamed"
)
_NO_VALUE = ("", "nan", "NaN", "NA", "N/A", "#N/A", "NULL", "null")
_DECIMAL = re.compile(r"-?[0-9]+[.,][0-9]+(e[+-]?[0-9]{1,2})?", re.IGNORECASE)
_FRACTION = re.compile(r"-?[0-9]*[.,][0-9]+(e[+-]?[0-9]+)?", re.IGNORECASE)
_OR_NONE = "or set classes_from to none."


class UnclearLabels(DatasetError):
    """The user must choose, unless folders name the classes anyway."""


def read_labels(
    tables: Sequence[LabelTable],
    pictures: Collection[str],
    column: str | None,
    insisted: bool,
    has_class_folders: bool,
    context: ImportContext,
) -> dict[str, str]:
    """The label of each of `pictures` that has one, or nothing if the tables give no classes.

    Unless the user `insisted` on them, tables yield to class folders when they are unclear or leave
    pictures out, and are passed over if they leave out most.
    """
    tables = [_without_one_hot(t) for t in tables if any(name in pictures for name in t.pictures)]
    yielding = has_class_folders and not insisted
    names = listed((table.name for table in tables), 3)
    try:
        heading = _choose_column(tables, pictures, column, named_only=yielding)
        labels = _labels(tables, pictures, heading) if heading else {}
    except UnclearLabels as error:
        if not yielding:
            raise
        context.note(f"Took the classes from the folders. {error}")
        return {}
    if not heading or not labels:
        if insisted:
            raise DatasetError(f"No labels were found. {_choices(tables)}")
        if any(table.columns for table in tables):
            context.note(f"Took no labels from {names}. {_choices(tables)}")
        return {}
    used = [table for table in tables if _column(table, heading)]
    names = listed((table.name for table in used), 3)
    lacking = len(pictures) - len(labels)
    counts = (
        f"Rows with no picture: {sum(table.pictures.count(None) for table in used):,}. "
        f"Pictures with no row or no label: {lacking:,}"
    )
    if not insisted and lacking > (0 if yielding else len(labels)):
        context.note(
            f"Took no labels from {names}. {counts}. Set label_column to {listed([heading])} to "
            "take only the pictures that have one."
        )
        return {}
    context.note(
        f"Took labels from the column {listed([heading])} of {names}. {counts}"
        + (". Those are left out; set classes_from to none to keep them." if lacking else ".")
    )
    return labels


def _choose_column(
    tables: Sequence[LabelTable], pictures: Collection[str], wanted: str | None, named_only: bool
) -> str | None:
    headings = {column_key(heading): heading for table in tables for heading in table.columns}
    if wanted:
        if column_key(wanted) not in headings:
            raise DatasetError(
                f"No table of labels has a column {listed([wanted])}. {_choices(tables)}"
            )
        return headings[column_key(wanted)]
    named, possible = [], []
    for key, heading in headings.items():
        cells = [label for _, label in _pairs(tables, pictures, heading)]
        values = set(cells)
        if not values or any(map(_FRACTION.fullmatch, values)):
            continue
        if key in LABEL_COLUMNS:
            named.append(heading)
        elif 1 < len(values) <= 0.75 * len(cells) and _NOT_LABELS.isdisjoint(words_of(heading)):
            possible.append(heading)
    candidates = named or ([] if named_only else possible)
    if len(candidates) > 1:
        raise UnclearLabels(
            f"Several columns of {listed((table.name for table in tables), 3)} could be the label: "
            f"{listed(candidates)}. Set label_column to one of them, {_OR_NONE}"
        )
    return next(iter(candidates), None)


def _labels(
    tables: Sequence[LabelTable], pictures: Collection[str], heading: str
) -> dict[str, str]:
    labels: dict[str, str] = {}
    for picture, label in _pairs(tables, pictures, heading):
        if labels.setdefault(picture, label) != label:
            holding = [table.name for table in tables if picture in table.pictures]
            raise UnclearLabels(
                f"{listed([picture])} has two labels in {listed(holding, 3)}: "
                f"{listed([labels[picture], label])}. Give each picture one, choose with "
                f"label_table and label_column, {_OR_NONE}"
            )
    return labels


def _pairs(
    tables: Sequence[LabelTable], pictures: Collection[str], heading: str
) -> list[tuple[str, str]]:
    label_of = cache(_label)
    pairs = [
        (picture, label_of(cell))
        for table in tables
        for picture, cell in zip(table.pictures, _column(table, heading), strict=False)
        if picture and picture in pictures and cell not in _NO_VALUE
    ]
    # `Dog` is a slip for the more common `dog`, but `A` and `a` are two classes of letters.
    counts, usual = Counter(label for _, label in pairs), dict[str, str]()
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        usual.setdefault(label.casefold(), label)
    return [(name, usual[label.casefold()] if len(label) > 2 else label) for name, label in pairs]


def _label(cell: str) -> str:
    """One spelling for what looks the same, and for a whole number that was saved as a float."""
    label = " ".join(unicodedata.normalize("NFC", cell).split())
    if _DECIMAL.fullmatch(label) and (number := float(label.replace(",", "."))).is_integer():
        return str(int(number))
    return label


def _column(table: LabelTable, heading: str) -> list[str]:
    key = column_key(heading)
    return next((cells for name, cells in table.columns.items() if column_key(name) == key), [])


def _without_one_hot(table: LabelTable) -> LabelTable:
    """A column for each class, with a single 1 in each row, is one column of labels."""
    labels = []
    for row in zip(*table.columns.values(), strict=True):
        ones = [name for name, cell in zip(table.columns, row, strict=True) if cell in ("1", "1.0")]
        if len(row) < 2 or len(ones) != 1 or not set(row) <= {"0", "1", "0.0", "1.0"}:
            return table
        labels += ones
    named = not LABEL_COLUMNS.isdisjoint(map(column_key, table.columns))
    return (
        table if named or not labels else replace(table, columns=table.columns | {"label": labels})
    )


def _choices(tables: Sequence[LabelTable]) -> str:
    if headings := {heading: None for table in tables for heading in table.columns}:
        return f"Set label_column to take one of: {listed(headings)}."
    return "The source has no table with a column of its pictures' names and another beside it."
