"""Server-sent events. An open stream holds no thread and no database connection."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress

import anyio
from sqlalchemy import func, select

from cdlgan_api import schemas
from cdlgan_store.db.database import DATABASE_AWAY, Database
from cdlgan_store.db.tables import Job, JobEvent
from cdlgan_store.jobs.states import UNFINISHED

KEEP_ALIVE_SECONDS = 10
# Looks come fast after a stream opens, and then slow down, so a short job's end is told at once.
_LEAST_POLL_SECONDS, _MOST_POLL_SECONDS = 0.03, 0.5
_BATCH = 500


class EventStreams:
    """One query finds which watched jobs have news, however many streams are open."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._watchers: dict[str, set[asyncio.Event]] = defaultdict(set)
        # However many streams have news, other calls still get their turn.
        self._threads = anyio.CapacityLimiter(1)
        self._is_closing = False
        self._opened = asyncio.Event()

    async def poll_forever(self) -> None:
        seen: dict[str, int] = {}
        pause = _MOST_POLL_SECONDS
        while True:
            await asyncio.sleep(_LEAST_POLL_SECONDS)
            with anyio.move_on_after(pause - _LEAST_POLL_SECONDS):
                await self._opened.wait()
            pause = _LEAST_POLL_SECONDS if self._opened.is_set() else 1.1 * pause
            pause = min(pause, _MOST_POLL_SECONDS)
            self._opened.clear()
            if not (job_ids := list(self._watchers)):
                continue
            with suppress(*DATABASE_AWAY):
                newest = await anyio.to_thread.run_sync(self._newest, job_ids)
                for job_id in job_ids:
                    if job_id not in newest or newest[job_id] != seen.get(job_id):
                        for news in self._watchers.get(job_id, ()):
                            news.set()
                seen = newest

    def close(self) -> None:
        """Streams end, and their clients reconnect to whichever server comes next."""
        self._is_closing = True
        for watchers in self._watchers.values():
            for news in watchers:
                news.set()

    async def stream(
        self, job_id: str, after: int, is_allowed: Callable[[], Awaitable[object]]
    ) -> AsyncIterator[str]:
        """Ends once the job is over and all its events are sent, or its key is revoked."""
        news, clock = asyncio.Event(), asyncio.get_running_loop().time
        self._watchers[job_id].add(news)
        self._opened.set()
        try:
            yield "retry: 1000\n\n"
            check_at, is_over = clock() + KEEP_ALIVE_SECONDS, False
            news.set()
            while not is_over and not self._is_closing:
                with anyio.move_on_after(check_at - clock()):
                    await news.wait()
                news.clear()
                if clock() >= check_at:
                    check_at = clock() + KEEP_ALIVE_SECONDS
                    yield ": keep-alive\n\n"
                    with suppress(*DATABASE_AWAY):
                        if not await is_allowed():
                            return
                with suppress(*DATABASE_AWAY):
                    events, is_over = await anyio.to_thread.run_sync(
                        self._read, job_id, after, limiter=self._threads
                    )
                    if events:
                        after = events[-1].id
                        yield "".join(map(_message, events))
                    if len(events) == _BATCH:
                        is_over = False
                        news.set()
        finally:
            self._watchers[job_id].discard(news)
            if not self._watchers[job_id]:
                del self._watchers[job_id]

    def _newest(self, job_ids: list[str]) -> dict[str, int]:
        newest = select(func.max(JobEvent.id)).where(JobEvent.job_id == Job.id).scalar_subquery()
        with self._database.read() as session:
            return dict(session.execute(select(Job.id, newest).where(Job.id.in_(job_ids))).all())

    def _read(self, job_id: str, after: int) -> tuple[list[schemas.Event], bool]:
        with self._database.read() as session:
            # The status is read first, so that a job that is over has all its events stored.
            is_over = session.scalar(select(Job.status).filter_by(id=job_id)) not in UNFINISHED
            later = select(JobEvent).where(JobEvent.job_id == job_id, JobEvent.id > after)
            rows = session.scalars(later.order_by(JobEvent.id).limit(_BATCH))
            return [schemas.Event.model_validate(row) for row in rows], is_over


def _message(event: schemas.Event) -> str:
    return f"id: {event.id}\nevent: {event.type}\ndata: {event.model_dump_json()}\n\n"
