"""An attempt's link to the store: it rides out outages, and is cut when the attempt is over."""

import logging
import threading
from collections.abc import Callable

from sqlalchemy.orm import Session

from cdlgan_store.db.database import DATABASE_AWAY
from cdlgan_store.db.tables import Job, Lease
from cdlgan_store.errors import brief
from cdlgan_store.scheduling import fleet
from cdlgan_store.scheduling.fleet import Fenced
from cdlgan_store.storage.objects import StorageAway
from cdlgan_store.store import Store
from cdlgan_worker.clock import awake_seconds

logger = logging.getLogger(__name__)


class Link:
    def __init__(self, store: Store, lease: Lease) -> None:
        self.store, self.lease = store, lease
        self.cut = threading.Event()

    def retry[T](self, call: Callable[[], T]) -> T:
        """Repeats the call through an outage, up to the stall timeout. Raises Fenced once cut."""
        give_up_at, pause = awake_seconds() + self.store.settings.stall_seconds, 0.1
        while not self.cut.is_set():
            try:
                return call()
            except (StorageAway, *DATABASE_AWAY) as error:
                if awake_seconds() > give_up_at:
                    raise
                logger.warning("%s will try again: %s", self.lease.job_id, brief(error))
                self.cut.wait(pause)
                pause = min(2 * pause, 2)
        raise Fenced

    def read[T](self, query: Callable[[Session], T]) -> T:
        def call() -> T:
            with self.store.database.read() as session:
                return query(session)

        return self.retry(call)

    def write[T](self, change: Callable[[Session, Job], T]) -> T:
        """Raises Fenced, having changed nothing, if this attempt is no longer the running one."""

        def call() -> T:
            with self.store.database.write() as session:
                return change(session, fleet.fenced(session, self.lease.job_id, self.lease.attempt))

        return self.retry(call)
