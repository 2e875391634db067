"""Bodies that pass between a client and storage a chunk at a time."""

import asyncio
import io
import itertools
from collections.abc import AsyncIterator, Generator, Mapping
from typing import Any

import anyio
from fastapi import Request
from fastapi.responses import StreamingResponse
from starlette.background import BackgroundTask

from cdlgan_store.errors import Invalid, ServiceError, TooLarge
from cdlgan_store.storage.objects import CHUNK_BYTES, Objects

# An upload holds a thread for as long as it lasts, so uploads have threads of their own.
_UPLOAD_THREADS = anyio.CapacityLimiter(16)
_SILENCE_SECONDS = 120
_PICTURES = ("png", "gif", "webp")


class _RequestBody(io.RawIOBase):
    """The body as a file, for a thread other than the event loop's to read."""

    def __init__(self, chunks: AsyncIterator[bytes], limit: int) -> None:
        self._chunks, self._limit = chunks, limit
        self._held = memoryview(b"")
        self._size = 0
        self._loop = asyncio.get_running_loop()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._held:
            chunk = asyncio.run_coroutine_threadsafe(self._next_chunk(), self._loop)
            self._held = memoryview(chunk.result())
        count = min(len(buffer), len(self._held))
        buffer[:count], self._held = self._held[:count], self._held[count:]
        return count

    async def _next_chunk(self) -> bytes:
        with anyio.move_on_after(_SILENCE_SECONDS) as silence:
            chunk = await anext(self._chunks, b"")
        if silence.cancelled_caught:
            raise ServiceError(f"The upload sent nothing for {_SILENCE_SECONDS} s. Send it again.")
        self._size += len(chunk)
        check_size(self._size, self._limit)
        if not self._size:
            raise Invalid("The body is empty. Send a file, as with `curl -T FILE -X POST`.", "body")
        return chunk


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise TooLarge(f"An upload may be at most {limit:,} bytes. Send fewer or smaller pictures.")


async def receive(request: Request, objects: Objects, key: str, limit: int) -> None:
    body = io.BufferedReader(_RequestBody(request.stream(), limit), CHUNK_BYTES)
    await anyio.to_thread.run_sync(objects.put, key, body, limiter=_UPLOAD_THREADS)


def send(
    chunks: Generator[bytes], name: str, size: int, headers: Mapping[str, str] | None = None
) -> StreamingResponse:
    # The first chunk is read now, while a failure can still be told as a problem document.
    first = next(chunks, b"")
    suffix = name.rpartition(".")[2]
    return StreamingResponse(
        itertools.chain([first], chunks),
        headers={"Content-Length": str(size), **(headers or {})},
        media_type=f"image/{suffix}" if suffix in _PICTURES else "application/octet-stream",
        background=BackgroundTask(chunks.close),
    )
