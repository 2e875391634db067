"""A run's metrics as files for other tools, written a page at a time."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence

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
    # Few servers are ever asked for this, so it is not imported at their start.
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    def records(events: Iterable[dict[str, object]]) -> bytes:
        writer = RecordWriter(buffer := io.BytesIO())
        for fields in events:
            writer.write(Event(**fields).SerializeToString())
        return buffer.getvalue()

    def summary(values: dict[str, float]) -> dict[str, object]:
        return {"value": [{"tag": name, "simple_value": value} for name, value in values.items()]}

    yield records([{"wall_time": began, "file_version": "brain.Event:2"}])
    for page in pages:
        yield records(
            {"wall_time": time, "step": step, "summary": summary(values)}
            for step, time, values in page
        )
