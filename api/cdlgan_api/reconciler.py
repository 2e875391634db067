"""The API's chores: requeueing the jobs of lost workers, and deleting orphaned objects."""

import logging
import threading
import time
from collections.abc import Callable

from cdlgan_store import fleet, garbage
from cdlgan_store.database import DATABASE_AWAY
from cdlgan_store.objects import StorageError
from cdlgan_store.store import Store

# Every look takes a core from training on the same machine, and holds up all its threads.
_LONGEST_PERIOD_SECONDS = 3

logger = logging.getLogger(__name__)


def start(store: Store) -> None:
    """Safe to run in many API processes at once. Slow storage does not hold up requeueing."""
    threading.Thread(target=store.broker.send_forever, daemon=True).start()
    for chore in (_requeue, garbage.sweep):
        threading.Thread(target=_forever, args=(chore, store), daemon=True).start()


def _requeue(store: Store) -> None:
    for name in fleet.dismiss_lost(store.database, store.settings.max_failures):
        logger.warning("Worker %s stopped answering. Any jobs that it had are requeued.", name)
        store.broker.wake()


def _forever(chore: Callable[[Store], None], store: Store) -> None:
    while True:
        time.sleep(min(store.settings.lease_seconds / 4, _LONGEST_PERIOD_SECONDS))
        try:
            chore(store)
        except (StorageError, *DATABASE_AWAY) as error:
            logger.warning("The reconciler will try again: %s", str(error).partition("\n")[0])
            time.sleep(1)
        except Exception:
            logger.exception("The reconciler failed.")
            time.sleep(10)
