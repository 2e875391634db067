"""Where objects are kept, and how they are deleted once no row names them."""

import logging
from contextlib import suppress

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from cdlgan_store.db.database import DATABASE_AWAY, now
from cdlgan_store.db.tables import NOW, Artifact, Garbage
from cdlgan_store.storage.objects import StorageAway, StorageError
from cdlgan_store.store import Store

_RETRY_SECONDS = 30

logger = logging.getLogger(__name__)


def job_prefix(job_id: str) -> str:
    return f"jobs/{job_id}/"


def dataset_prefix(job_id: str, attempt: int) -> str:
    return f"datasets/{job_id}/{attempt}/"


def model_prefix(job_id: str, attempt: int) -> str:
    return f"models/{job_id}/{attempt}/"


def upload_prefix(job_id: str) -> str:
    return f"uploads/{job_id}/"


def upload_key(job_id: str) -> str:
    return upload_prefix(job_id) + "upload"


def discard(session: Session, path: str, after_seconds: float = 0) -> None:
    session.add(Garbage(path=path, due_at=NOW + after_seconds))


def discard_unregistered(store: Store, key: str) -> None:
    """For an upload whose attempt ended under it. A commit may have landed unacknowledged."""
    with store.database.write() as session:
        of_job = Artifact.job_id == key.split("/")[1]
        if not session.scalar(select(Artifact.name).where(of_job, Artifact.key == key)):
            discard(session, key)


def make_due(session: Session, path: str) -> None:
    session.execute(update(Garbage).where(Garbage.path == path).values(due_at=NOW))


def keep(session: Session, path: str) -> None:
    session.execute(delete(Garbage).where(Garbage.path == path))


def sweep(store: Store) -> None:
    with store.database.read() as session:
        is_due = Garbage.due_at <= now(session)
        due = session.scalars(
            select(Garbage).where(is_due).order_by(Garbage.due_at).limit(100)
        ).all()
    for row in due:
        try:
            store.objects.delete(row.path)
        except (StorageError, OSError) as error:
            # It goes to the back, so that it holds up no other.
            with store.database.write() as session:
                later = update(Garbage).values(due_at=NOW + _RETRY_SECONDS)
                session.execute(later.where(Garbage.id == row.id))
            if isinstance(error, StorageAway):
                raise
            logger.warning("%s is not deleted yet: %s", row.path, error)
        else:
            with store.database.write() as session:
                session.execute(delete(Garbage).where(Garbage.id == row.id))


def sweep_if_possible(store: Store) -> None:
    """What is left waits for the reconciler."""
    with suppress(StorageError, OSError, *DATABASE_AWAY):
        sweep(store)
