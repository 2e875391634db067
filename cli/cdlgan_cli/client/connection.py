"""Calls to the service, repeated while it is away."""

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from typing import Any, cast

import httpx

from cdlgan.errors import CdlganError, Problem
from cdlgan_api.schemas import Page, Reply
from cdlgan_cli.errors import Refused, Unreachable
from cdlgan_cli.local.discovery import Address

# From the service when its database or storage is away, or from a proxy when the service is.
_TRANSIENT = (502, 503, 504)
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout)
_TIMEOUT = httpx.Timeout(120, connect=5)
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


class Backoff:
    """Paces the tries through one outage."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._deadline, self._pause = seconds, 0.0, 0.05

    def wait_or_raise(self, error: CdlganError) -> None:
        """Returns when it is time to try again, or raises the error."""
        self._deadline = self._deadline or time.monotonic() + self._seconds
        is_transient = isinstance(error, Unreachable) or (
            isinstance(error, Refused) and error.status in _TRANSIENT
        )
        if not is_transient or time.monotonic() >= self._deadline:
            raise error
        time.sleep(self._pause)
        self._pause = min(2 * self._pause, 1)


class Connection:
    def __init__(self, locate: Callable[[], Address], retry_seconds: float) -> None:
        self.locate, self.retry_seconds = locate, retry_seconds
        self._pools: dict[str, httpx.Client] = {}

    def close(self) -> None:
        for pool in self._pools.values():
            pool.close()

    @contextmanager
    def chunks(self, path: str, **request: Any) -> Iterator[Iterator[bytes]]:
        """One try at a reply that is read as it comes, through a pool of its own.

        A generator that is dropped in here is closed by the garbage collector, at any moment, and
        that takes the pool's lock. With a shared pool, the interrupted call could be holding it.
        """
        url, token = self.locate()
        with (
            _pool(url) as pool,
            _reply(pool, token, "GET", path, **request) as reply,
            closing(cast(Generator[bytes, None, None], reply.iter_bytes())) as chunks,
        ):
            yield chunks

    def retry[T](self, attempt: Callable[[], T], *, repeatable: bool = True) -> T:
        """A call that is not `repeatable` is tried again only if it cannot have arrived."""
        backoff = Backoff(self.retry_seconds)
        while True:
            try:
                return attempt()
            except CdlganError as error:
                if not repeatable and not isinstance(error.__cause__, _NEVER_SENT):
                    raise
                backoff.wait_or_raise(error)

    def once(self, method: str, path: str, **request: Any) -> bytes:
        """One try. The service is located anew, since it may have moved."""
        url, token = self.locate()
        pool = self._pools.get(url) or self._pools.setdefault(url, _pool(url))
        with _reply(pool, token, method, path, **request) as reply:
            return reply.read()

    def call(self, method: str, path: str, *, repeatable: bool = True, **request: Any) -> bytes:
        return self.retry(lambda: self.once(method, path, **request), repeatable=repeatable)

    def call_for[V: Reply](self, schema: type[V], method: str, path: str, **request: Any) -> V:
        return parsed(schema, self.call(method, path, **request))

    def paged[V: Reply](
        self, schema: type[V], path: str, **params: str | int | None
    ) -> Iterator[V]:
        while True:
            page = self.call_for(Page[schema], "GET", path, params=params)  # type: ignore[valid-type]
            yield from page.items
            if not page.next:
                return
            params["cursor"] = page.next

    def delete(self, path: str) -> None:
        tolerate = None

        def attempt() -> None:
            nonlocal tolerate
            try:
                self.once("DELETE", path, tolerate=tolerate)
            except Unreachable as error:
                # Only the reply may have been lost, and then the next try finds nothing.
                tolerate = tolerate if isinstance(error.__cause__, _NEVER_SENT) else 404
                raise

        self.retry(attempt)


def parsed[V: Reply](schema: type[V], reply: bytes) -> V:
    try:
        return schema.model_validate_json(reply)
    except ValueError:
        raise CdlganError(
            "The reply is not one that this version of cdlgan knows. Check CDLGAN_URL."
        ) from None


def _pool(address: str) -> httpx.Client:
    try:
        url = httpx.URL(address)
    except httpx.InvalidURL as error:
        raise CdlganError(f"CDLGAN_URL cannot be read: {error}.") from None
    # A proxy cannot reach this machine's loopback, and must not see its key.
    is_local = url.host in _LOOPBACK and url.scheme == "http"
    # Plain HTTP has no use for certificates, and loading them takes longer than most calls.
    return httpx.Client(
        base_url=url, timeout=_TIMEOUT, trust_env=not is_local, verify=url.scheme != "http"
    )


@contextmanager
def _reply(
    pool: httpx.Client,
    token: str,
    method: str,
    path: str,
    *,
    tolerate: int | None = None,
    **request: Any,
) -> Iterator[httpx.Response]:
    """With the body unread."""
    request["headers"] = {**request.get("headers", {}), "Authorization": f"Bearer {token}"}
    if params := request.get("params"):
        request["params"] = {name: v for name, v in params.items() if v is not None}
    try:
        built = pool.build_request(method, path, **request)
    except ValueError as error:
        raise CdlganError(f"A value that was given cannot be sent: {error}.") from None
    try:
        with closing(pool.send(built, stream=True)) as reply:
            if not reply.is_success and reply.status_code != tolerate:
                raise _refusal(reply)
            yield reply
    except httpx.TransportError as error:
        raise Unreachable(
            f"No answer from {pool.base_url.netloc.decode()} "
            f"({str(error) or type(error).__name__}). "
            "Check that the service is running, and CDLGAN_URL."
        ) from error


def _refusal(reply: httpx.Response) -> Refused:
    if not reply.headers.get("content-type", "").startswith("application/problem+json"):
        return Refused(
            f"{reply.url.netloc.decode()} answered {reply.status_code} {reply.reason_phrase}, "
            "and not as cdlgan does. Check that the service is running, and CDLGAN_URL.",
            reply.status_code,
        )
    reply.read()
    document = reply.json()
    problems = tuple(Problem(entry["field"], entry["message"]) for entry in document["errors"])
    return Refused(document["detail"], reply.status_code, problems)
