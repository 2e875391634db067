"""Studies. One is a row that lists its jobs; all else about it is read from them."""

from collections import Counter
from collections.abc import Iterable, Sequence

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from cdlgan.specs import Problem, SpecError
from cdlgan.specs.study import Cell
from cdlgan_store import datasets
from cdlgan_store.db.tables import Job, Json, Study
from cdlgan_store.errors import Conflict, Invalid, NotFound
from cdlgan_store.jobs import admission, lifecycle
from cdlgan_store.jobs import service as jobs
from cdlgan_store.jobs.labels import StudyRequest
from cdlgan_store.jobs.states import UNFINISHED, Status
from cdlgan_store.keys import Caller
from cdlgan_store.scheduling import accounts, fleet
from cdlgan_store.settings import Settings


def get(session: Session, study_id: str) -> Study:
    if study := session.scalar(select(Study).filter_by(id=study_id)):
        return study
    raise NotFound(f"There is no study {study_id}. GET /v1/studies lists them.")


def jobs_of(session: Session, study: Study, *, lock: bool = False) -> Sequence[Job]:
    query = select(Job).filter_by(study=study.id).order_by(Job.number)
    return session.scalars(query.with_for_update() if lock else query).all()


def tallies(session: Session, studies: Iterable[Study]) -> dict[str, Counter[str]]:
    """For each study, its runs by status. Those whose job is gone count as `deleted`."""
    found = {study.id: Counter(deleted=len(study.cells) * len(study.seeds)) for study in studies}
    groups = select(Job.study, Job.status, func.count()).where(Job.study.in_(found))
    for study_id, status, count in session.execute(groups.group_by(Job.study, Job.status)):
        assert study_id
        found[study_id].update({status: count, "deleted": -count})
    return {study_id: +tally for study_id, tally in found.items()}


def status_of(tally: Counter[str]) -> Status:
    if tally[Status.RUNNING] or 0 < tally[Status.QUEUED] < tally.total():
        return Status.RUNNING
    for status in (Status.QUEUED, Status.PAUSED, Status.CANCELLED, Status.FAILED):
        if tally[status]:
            return status
    return Status.CANCELLED if tally["deleted"] else Status.SUCCEEDED


def submit(
    session: Session,
    spec: StudyRequest,
    cells: Sequence[Cell],
    caller: Caller,
    settings: Settings,
    idempotency_key: str | None = None,
) -> Study:
    """`cells` are the spec's. They take a moment to make, so that is done outside the lock."""
    shared = spec.model_dump(include={"tags", "notes"}, exclude_none=True)
    document = spec.model_dump(mode="json", exclude={"tags", "notes"}) | shared
    if earlier := jobs.sent_before(session, Study, document, caller, idempotency_key):
        return earlier
    seeds = spec.seeds or [cells[0].spec.seed]
    jobs.check_room(session, settings, caller.name, len(cells) * len(seeds))
    study_id = lifecycle.new_job_id().replace("job", "study")
    offers, rows = fleet.offers(session), []
    for cell in cells:
        request = {"kind": "train", **cell.given, **shared}
        with cell.place.blamed():
            try:
                admitted = admission.admit(session, request, settings, offers)
            except Invalid as error:
                raise SpecError(Problem(error.field or "", str(error))) from None
        runs = []
        for seed in seeds:
            seeded = admitted._replace(spec=admitted.spec.model_copy(update={"seed": seed}))
            runs.append(jobs.new({**request, "seed": seed}, seeded, caller, study=study_id))
            datasets.send_for(session, runs[-1])
        accounts.check_caps(session, runs[0])
        rows.append(runs)
    # Seed by seed, so that every cell has a first figure early.
    lifecycle.enqueue(session, *(job for of_seed in zip(*rows, strict=True) for job in of_seed))
    study = Study(
        id=study_id,
        name=spec.name,
        spec=document,
        owner=caller.name,
        idempotency_key=idempotency_key,
        seeds=list(seeds),
        cells=list(map(_stored, cells, rows)),
    )
    session.add(study)
    session.flush()
    return study


def _stored(cell: Cell, runs: Sequence[Job]) -> Json:
    return {
        "name": cell.place.name,
        "variant": cell.place.variant,
        "values": cell.place.values,
        "jobs": [job.id for job in runs],
    }


def cancel(session: Session, study_id: str, caller: Caller) -> Study:
    study = _own(session, study_id, caller)
    status = status_of(tallies(session, [study])[study.id])
    if status in (Status.SUCCEEDED, Status.FAILED):
        raise Conflict(f"Study {study.id} has {status} already.")
    with session.no_autoflush:
        for job in jobs_of(session, study, lock=True):
            if job.status in UNFINISHED:
                lifecycle.finish(session, job, Status.CANCELLED)
    return study


def delete(session: Session, study_id: str, caller: Caller, *, force: bool = False) -> None:
    study = _own(session, study_id, caller)
    runs = jobs_of(session, study, lock=True)
    if any(job.status == Status.RUNNING for job in runs):
        raise Conflict(f"Study {study.id} is running. Cancel it first.")
    jobs.remove(session, runs, caller, force=force)
    session.delete(study)


def _own(session: Session, study_id: str, caller: Caller) -> Study:
    study = get(session, study_id)
    caller.require_owner(study.owner)
    return study
