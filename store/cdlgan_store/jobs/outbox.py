"""News of finished jobs, kept from the outcome's own transaction until a webhook has taken it."""

import json
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from cdlgan_store.db.database import Database, now
from cdlgan_store.db.tables import NOW, Delivery, Job

PAYLOAD_VERSION = 1
_TOLD = ("id", "kind", "status", "owner", "dataset", "study", "attempt", "error", "result")
_LONGEST_WAIT_SECONDS = 3600
_UNWANTED_SECONDS = 600


def announce(session: Session, job: Job) -> None:
    """Whether or not there is a webhook: only the API knows, and workers end jobs too."""
    assert job.finished_at
    payload = {
        "version": PAYLOAD_VERSION,
        "type": f"job.{job.status}",
        "timestamp": datetime.fromtimestamp(job.finished_at, UTC).isoformat(),
        "data": {name: getattr(job, name) for name in _TOLD},
    }
    id, body = f"msg_{secrets.token_hex(12)}", json.dumps(payload)
    session.add(Delivery(id=id, job_id=job.id, body=body, due_at=job.finished_at))


def take_due(database: Database, count: int, for_seconds: float) -> Sequence[Delivery]:
    """No other API process takes these for that long. After it, they are due again."""
    due = select(Delivery).order_by(Delivery.due_at).limit(count)
    # Most looks find nothing, and need no lock.
    with database.read() as session:
        due = due.where(Delivery.due_at <= now(session))
        if not session.scalar(due):
            return ()
    with database.write() as session:
        taken = session.scalars(due.with_for_update(skip_locked=True)).all()
        for delivery in taken:
            delivery.tries, delivery.due_at = delivery.tries + 1, now(session) + for_seconds
    return taken


def delivered(session: Session, delivery: Delivery) -> None:
    session.execute(delete(Delivery).filter_by(id=delivery.id))


def postpone(session: Session, delivery: Delivery) -> int:
    """Returns the seconds until the next try."""
    wait: int = min(2**delivery.tries, _LONGEST_WAIT_SECONDS)
    session.execute(update(Delivery).filter_by(id=delivery.id).values(due_at=NOW + wait))
    return wait


def drop_unwanted(database: Database) -> None:
    """For an API with no webhook. News that any API has tried to send is kept for that one."""
    with database.write() as session:
        stale = Delivery.due_at < now(session) - _UNWANTED_SECONDS
        session.execute(delete(Delivery).where(stale, Delivery.tries == 0))
