"""The API's chores: requeueing lost workers' jobs, deleting orphaned objects, and the webhook."""

import logging
import threading
import time
from collections.abc import Callable

from cdlgan_api import webhook
from cdlgan_store.db.database import DATABASE_AWAY, now
from cdlgan_store.errors import brief
from cdlgan_store.jobs import outbox
from cdlgan_store.scheduling import fleet
from cdlgan_store.storage import garbage
from cdlgan_store.storage.objects import StorageError
from cdlgan_store.store import Store

# Every look takes a core from training on the same machine, and holds up all its threads.
_LONGEST_PERIOD_SECONDS = 3

logger = logging.getLogger(__name__)


def start(store: Store) -> None:
    """Safe to run in many API processes at once. No chore that is slow holds up another."""
    threading.Thread(target=store.broker.send_forever, daemon=True).start()
    period = min(store.settings.lease_seconds / 4, _LONGEST_PERIOD_SECONDS)
    news = (webhook.deliver_due, period) if store.settings.webhook_url else (_drop_news, 60)
    for chore, seconds in ((LeaseWatch().requeue, period), (garbage.sweep, period), news):
        threading.Thread(target=_forever, args=(chore, seconds, store), daemon=True).start()


def _drop_news(store: Store) -> None:
    outbox.drop_unwanted(store.database)


class LeaseWatch:
    """A worker is lost only if it was silent while it could have been heard.

    If the database's clock leaps between two looks, then this machine slept or the database was
    away. Workers may have been as helpless, so they get one lease more in which to speak.
    """

    def __init__(self) -> None:
        self._looked_at: float | None = None
        self._grace_until = 0.0

    def requeue(self, store: Store) -> None:
        lease_seconds = store.settings.lease_seconds
        with store.database.read() as session:
            moment = now(session)
        if self._looked_at and moment - self._looked_at > lease_seconds / 2:
            self._grace_until = moment + lease_seconds
        self._looked_at = moment
        if moment < self._grace_until:
            return
        # As of that moment, since a sleep may begin on this very line.
        for name in fleet.dismiss_lost(store.database, store.settings.max_failures, moment):
            logger.warning("Worker %s stopped answering. Any jobs that it had are requeued.", name)
            store.broker.wake()


def _forever(chore: Callable[[Store], None], seconds: float, store: Store) -> None:
    while True:
        time.sleep(seconds)
        try:
            chore(store)
        except (StorageError, *DATABASE_AWAY) as error:
            logger.warning("The reconciler will try again: %s", brief(error))
            time.sleep(1)
        except Exception:
            logger.exception("The reconciler failed.")
            time.sleep(10)
