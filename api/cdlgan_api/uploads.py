"""From a request for a dataset to its queued import. An upload that fails leaves nothing."""

from dataclasses import dataclass, field

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from sqlalchemy.orm import Session

from cdlgan_api import transfer
from cdlgan_api.dependencies import authenticate
from cdlgan_store import datasets
from cdlgan_store.db.tables import Job
from cdlgan_store.errors import TooLarge, UnsupportedBody
from cdlgan_store.jobs import lifecycle
from cdlgan_store.jobs import service as jobs
from cdlgan_store.jobs.imports import UPLOAD, ImportSpec
from cdlgan_store.keys import Caller
from cdlgan_store.scheduling import accounts
from cdlgan_store.storage import garbage
from cdlgan_store.store import Store

# If the API dies under an upload, what it had stored is deleted after this long.
_ABANDONED_SECONDS = 2 * 24 * 3600


@dataclass(frozen=True)
class DatasetUpload:
    store: Store
    spec: ImportSpec
    caller: Caller
    idempotency_key: str | None
    job_id: str = field(default_factory=lifecycle.new_job_id)

    async def take(self, request: Request, token: str) -> Job:
        if self.spec.source != UPLOAD:
            return await run_in_threadpool(self._queue)
        if request.headers.get("content-type", "").startswith("multipart/"):
            raise UnsupportedBody("Send the file itself, not a form: `curl -T FILE -X POST URL`.")
        limit = self.store.settings.max_upload_bytes
        transfer.check_size(int(request.headers.get("content-length", 0)), limit)
        if earlier := await run_in_threadpool(self._prepare):
            return earlier
        try:
            if (room := await run_in_threadpool(self._room)) is not None:
                if int(request.headers.get("content-length", 0)) > room:
                    raise TooLarge(f"You may store {room:,} more bytes. {accounts.FULL}")
                limit = min(limit, room)
            key = garbage.upload_key(self.job_id)
            await transfer.receive(request, self.store.objects, key, limit)
            # The key may have been revoked while the body arrived.
            await authenticate(request, token)
            return await run_in_threadpool(self._queue)
        finally:
            await run_in_threadpool(self._discard_unless_queued)

    def _check(self, session: Session) -> Job | None:
        """Refuses the request, or finds the job that it has made already."""
        request = self.spec.model_dump(mode="json")
        if earlier := jobs.sent_before(session, Job, request, self.caller, self.idempotency_key):
            return earlier
        datasets.check_addable(session, self.spec, self.caller, self.store.settings)
        jobs.check_room(session, self.store.settings, self.caller.name)
        return None

    def _room(self) -> int | None:
        with self.store.database.read() as session:
            return accounts.check_room(session, self.caller.name)

    def _prepare(self) -> Job | None:
        with self.store.database.write() as session:
            garbage.discard(session, garbage.upload_prefix(self.job_id), _ABANDONED_SECONDS)
            return self._check(session)

    def _queue(self) -> Job:
        with self.store.database.exclusive() as session:
            if earlier := self._check(session):
                return earlier
            garbage.keep(session, garbage.upload_prefix(self.job_id))
            return jobs.submit_import(
                session, self.spec, self.caller, self.job_id, self.idempotency_key
            )

    def _discard_unless_queued(self) -> None:
        with self.store.database.write() as session:
            garbage.make_due(session, garbage.upload_prefix(self.job_id))
