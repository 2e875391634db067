"""From jobs' rows to their replies."""

from collections.abc import Sequence

from sqlalchemy.orm import Session

from cdlgan_api import schemas
from cdlgan_store.db.tables import Job
from cdlgan_store.jobs import labels
from cdlgan_store.jobs.states import Status
from cdlgan_store.scheduling import accounts, fleet
from cdlgan_store.store import Store


def title_of(job: Job) -> str:
    return job.name or labels.described(job.request, job.spec)


def shown(store: Store, session: Session, rows: Sequence[Job]) -> list[schemas.Job]:
    queued = [row for row in rows if row.status == Status.QUEUED]
    offers = fleet.offers(session) if queued else []
    places, standings = accounts.places(session, queued) if queued else ({}, {})
    views = [schemas.Job.model_validate(row) for row in rows]
    for view, row in zip(views, rows, strict=True):
        view.title = title_of(row)
        if row.picture_step is not None:
            path = f"/v1/jobs/{row.id}/thumbnails/{row.picture_step}.webp"
            view.thumbnail = store.settings.root_path + path
        if row.status == Status.QUEUED:
            view.waiting = fleet.why_waiting(row, offers, standings[row.owner])
            view.place = places.get(row.number)
    return views
