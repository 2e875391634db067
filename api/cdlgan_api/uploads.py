"""From a request for a dataset or a model to its job. An upload that fails leaves nothing."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio
from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from sqlalchemy.orm import Session

from cdlgan.formats import untrusted
from cdlgan.formats.checkpoint import MODEL_FILE
from cdlgan.formats.export import Config
from cdlgan.specs import CdlganError
from cdlgan_api import transfer
from cdlgan_api.dependencies import authenticate
from cdlgan_store import datasets, models
from cdlgan_store.db.tables import Job
from cdlgan_store.errors import Invalid, TooLarge, UnsupportedBody
from cdlgan_store.jobs import lifecycle
from cdlgan_store.jobs import service as jobs
from cdlgan_store.jobs.imports import UPLOAD, ImportSpec, KeepSpec
from cdlgan_store.keys import Caller
from cdlgan_store.scheduling import accounts
from cdlgan_store.storage import garbage
from cdlgan_store.storage.objects import Folder
from cdlgan_store.store import Store

# If the API dies under an upload, what it had stored is deleted after this long.
_ABANDONED_SECONDS = 2 * 24 * 3600
# Checking a model takes as much memory as it is long.
_ONE_AT_A_TIME = anyio.CapacityLimiter(1)


@dataclass
class _Upload[S: (ImportSpec, KeepSpec)](ABC):
    store: Store
    spec: S
    caller: Caller
    idempotency_key: str | None
    job_id: str = field(default_factory=lifecycle.new_job_id)

    @property
    @abstractmethod
    def _has_body(self) -> bool: ...

    @abstractmethod
    def _check_addable(self, session: Session) -> None: ...

    @abstractmethod
    async def _receive(self, request: Request, key: str, limit: int) -> None: ...

    @abstractmethod
    def _submit(self, session: Session) -> Job: ...

    async def take(self, request: Request, token: str) -> Job:
        if not self._has_body:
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
            await self._receive(request, garbage.upload_key(self.job_id), limit)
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
        self._check_addable(session)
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
            return self._submit(session)

    def _discard_unless_queued(self) -> None:
        with self.store.database.write() as session:
            garbage.make_due(session, garbage.upload_prefix(self.job_id))


class DatasetUpload(_Upload[ImportSpec]):
    @property
    def _has_body(self) -> bool:
        return self.spec.source == UPLOAD

    def _check_addable(self, session: Session) -> None:
        datasets.check_addable(session, self.spec, self.caller, self.store.settings)

    async def _receive(self, request: Request, key: str, limit: int) -> None:
        await transfer.receive(request, self.store.objects, key, limit)

    def _submit(self, session: Session) -> Job:
        return jobs.submit_import(
            session, self.spec, self.caller, self.job_id, self.idempotency_key
        )


class ModelUpload(_Upload[KeepSpec]):
    _config: Config | None = None

    @property
    def _has_body(self) -> bool:
        return self.spec.job is None

    def _check_addable(self, session: Session) -> None:
        if self._has_body and self.spec.checkpoint != "auto":
            raise Invalid("An upload holds one step. Give a job, or leave this out.", "checkpoint")
        models.check_free(session, self.spec.name)

    async def _receive(self, request: Request, key: str, limit: int) -> None:
        most = untrusted.MAX_MODEL_BYTES
        if int(request.headers.get("content-length", 0)) > most:
            raise TooLarge(f"A model may have {most:,} bytes, and no more.")
        with TemporaryDirectory(prefix="upload-", dir=self.store.settings.home) as folder:
            await transfer.receive(request, Folder(Path(folder)), "upload", min(limit, most))
            check = partial(self._store_checked, Path(folder, "upload"), key, limit)
            await anyio.to_thread.run_sync(check, limiter=_ONE_AT_A_TIME)

    def _store_checked(self, sent: Path, key: str, limit: int) -> None:
        try:
            file = untrusted.unpacked(sent, sent.with_name(MODEL_FILE))
            self._config = Config.of(*untrusted.check_model_file(file))
        except CdlganError as error:
            raise Invalid(str(error), "body") from None
        if file.stat().st_size > limit:
            raise TooLarge(f"Unpacked, it is over the {limit:,} bytes that you may add.")
        self.store.objects.put_file(key, file)

    def _submit(self, session: Session) -> Job:
        return jobs.submit_keeping(
            session, self.spec, self.caller, self.job_id, self.idempotency_key, self._config
        )
