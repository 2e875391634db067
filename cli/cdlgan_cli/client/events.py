"""A job's event stream, picked up again wherever it breaks."""

import time
from collections.abc import Callable, Generator, Iterator

from cdlgan.errors import CdlganError
from cdlgan_api.schemas import Event
from cdlgan_cli.client.connection import Backoff, Connection


def stream(
    connection: Connection, path: str, after: int, is_over: Callable[[], bool]
) -> Generator[Event]:
    backoff, was_over = Backoff(connection.retry_seconds), False
    while True:
        headers = {"Accept": "text/event-stream", "Last-Event-ID": str(after)}
        try:
            with connection.chunks(path, headers=headers) as chunks:
                backoff = Backoff(connection.retry_seconds)
                for data in _data_lines(chunks):
                    event = Event.model_validate_json(data)
                    after = event.id
                    yield event
        except CdlganError as error:
            backoff.wait_or_raise(error)
            continue
        # A server that shuts down also ends its streams, perhaps just before the last events.
        ended = is_over()
        if ended and was_over:
            return
        was_over = ended
        time.sleep(0 if ended else 0.1)


def _data_lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """httpx's own lines also end at characters such as U+2028, which JSON may hold as they are."""
    held = b""
    for chunk in chunks:
        *lines, held = (held + chunk).split(b"\n")
        yield from (line.removeprefix(b"data:") for line in lines if line.startswith(b"data:"))
