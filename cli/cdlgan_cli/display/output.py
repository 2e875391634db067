"""What commands print. Results go to stdout, and all else to stderr.

Names, errors and logs may hold anything, so every string passes through `plain`.
"""

import json
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, redirect_stdout
from datetime import datetime
from typing import Any

from pydantic import BaseModel
from rich.cells import cell_len, set_cell_size

from cdlgan.data.import_context import printable

type Cell[M] = Callable[[M], object]


def plain(value: object) -> str:
    """One line, with control characters spelt out."""
    match value:
        case None:
            return "-"
        case bool():
            return "yes" if value else "no"
        case float():
            return f"{value:.4g}"
        case datetime():
            return f"{value.astimezone():%Y-%m-%d %H:%M:%S}"
        case Mapping():
            return ", ".join(f"{plain(name)} {plain(part)}" for name, part in value.items()) or "-"
        case list():
            return ", ".join(map(plain, value)) or "-"
    return printable(str(value), most=100_000)


def say(message: str) -> None:
    print(plain(message), file=sys.stderr, flush=True)


def as_remarks() -> AbstractContextManager[object]:
    """What is printed inside is no result, and goes to stderr."""
    return redirect_stdout(sys.stderr)


def line(*parts: object) -> None:
    print("  ".join(map(plain, parts)), flush=True)


def json_document(value: Any, indent: int | None = 2) -> None:
    """In ASCII, so that it too is safe on a terminal."""
    text = json.dumps(value, indent=indent, default=lambda view: view.model_dump(mode="json"))
    print(text, flush=True)


def result(text: object, document: Any, as_json: bool) -> None:
    """One line for people, or a document for scripts."""
    return json_document(document) if as_json else line(text)


def fields(values: Mapping[str, object]) -> None:
    _aligned((name, value) for name, value in values.items() if value not in (None, [], {}))


def table[M: BaseModel](items: Iterable[M], columns: Mapping[str, Cell[M]], as_json: bool) -> None:
    if as_json:
        return json_document(list(items))
    rows = [[cell(item) for cell in columns.values()] for item in items]
    return _aligned([[heading.upper() for heading in columns], *rows])


def _aligned(rows: Iterable[Iterable[object]]) -> None:
    """Nothing is cut or wrapped, so an id can always be copied, and a row found by grep."""
    cells = [[plain(value) for value in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(set_cell_size, row, widths)).rstrip())
