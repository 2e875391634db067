"""Files of labels, as other tools and spreadsheets write them, read into rows of text."""

import csv
import io
import json
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from cdlgan.data import limits
from cdlgan.data.archives.entries import FileEntry, Reader
from cdlgan.data.conventions.file_names import suffix_of, word_set
from cdlgan.data.conventions.folders import class_path_of_label
from cdlgan.data.limits import Unreadable
from cdlgan.formats.dataset import DatasetInfo

WORKBOOKS = word_set("xlsx xls ods")
SUFFIXES = WORKBOOKS | word_set("csv tsv jsonl ndjson json")
_JSON_NAMES = ("dataset", "metadata", "labels")
_SEPARATORS = "\t;,|"
# Windows-1252 is what a spreadsheet's plain "CSV" is in western Europe and the Americas.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


class Cells(NamedTuple):
    rows: list[list[str]]
    header: list[str] | None = None
    """None if it must be looked for among the rows."""


def may_hold_labels(name: str) -> bool:
    stem, suffix = name.rpartition("/")[2].rpartition(".")[0].lower(), suffix_of(name)
    # Kaggle's sample submission has a made-up label for each test picture.
    return (
        suffix in SUFFIXES
        and "submission" not in stem
        and (suffix != "json" or stem in _JSON_NAMES)
    )


def read_cells(entry: FileEntry, reader: Reader) -> Cells:
    suffix = suffix_of(entry.name)
    if suffix in WORKBOOKS:
        raise Unreadable("a workbook; save it as CSV")
    text = _text(entry, reader)
    try:
        if suffix == "json":
            return _from_json(json.loads(text))
        if suffix in ("jsonl", "ndjson"):
            return _from_json(
                [json.loads(line) for line in re.split("[\r\n]", text) if line.strip()]
            )
        return _from_csv(text)
    except (ValueError, csv.Error, RecursionError) as error:
        raise Unreadable(f"damaged: {error}") from None


def stored_classes(entry: FileEntry, reader: Reader) -> list[str]:
    """The names of the classes, if this is the `dataset.json` of a dataset that we stored."""
    try:
        return DatasetInfo.model_validate_json(_text(entry, reader)).classes
    except (ValueError, Unreadable):
        return []


def _text(entry: FileEntry, reader: Reader) -> str:
    # Slow to load, and most sources have no need of it.
    from charset_normalizer import from_bytes

    if entry.size > limits.MAX_LABEL_TABLE_BYTES:
        raise Unreadable(f"too large: past the limit of {limits.MAX_LABEL_TABLE_BYTES >> 20} MiB")
    best = from_bytes(reader.read(entry), cp_isolation=_ENCODINGS, threshold=1).best()
    if best is None:
        raise Unreadable("not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
    # Exports of fixed width fill their cells with NULs.
    return str(best).lstrip("\ufeff").replace("\0", "")


def _from_csv(text: str) -> Cells:
    lines = text[: 2**16].splitlines()[:100]
    held = {mark: sum(mark in line for line in lines) for mark in _SEPARATORS}
    separator = max(held, key=held.__getitem__) if any(held.values()) else " "
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    stripped = ([cell.strip() for cell in row] for row in rows)
    return Cells([row for row in stripped if any(row)])


def _from_json(value: Any) -> Cells:
    """StyleGAN's `{"labels": [[file, label], …]}`, `{file: label}`, or a list of records."""
    if isinstance(value, dict):
        value = value.get("labels", value)
    items = list(map(list, value.items())) if isinstance(value, dict) else value
    if not isinstance(items, list):
        return Cells([])
    if records := [item for item in items if isinstance(item, dict)]:
        header = list({key: None for record in records for key in record})
        return Cells([_cells(map(record.get, header)) for record in records], header)
    pairs = (item for item in items if isinstance(item, list) and len(item) == 2)
    return Cells([_cells(pair) for pair in pairs], ["file", "label"])


def _cells(values: Iterable[Any]) -> list[str]:
    return [
        str(value) if isinstance(value, float) else "".join(class_path_of_label(value)).strip()
        for value in values
    ]
