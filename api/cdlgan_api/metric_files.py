"""A run's metrics as files for other tools, written a page at a time."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence

from cdlgan.formats import tfevents
from cdlgan_api.study_results import inert
from cdlgan_store.jobs.metrics import Recorded


def as_csv(names: Sequence[str], pages: Iterable[list[Recorded]]) -> Iterator[bytes]:
    """A row for each step, with empty cells for what was not measured at it."""

    def lines(rows: Iterable[Iterable[object]]) -> bytes:
        text = io.StringIO()
        csv.writer(text).writerows(rows)
        return text.getvalue().encode()

    yield lines([["step", *map(inert, names)]])
    for page in pages:
        yield lines([step, *map(values.get, names)] for step, _, values in page)


def as_tfevents(began: float, pages: Iterable[list[Recorded]]) -> Iterator[bytes]:
    yield tfevents.first_record(began)
    for page in pages:
        yield b"".join(tfevents.scalars_record(time, step, values) for step, time, values in page)
