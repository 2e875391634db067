"""What a running attempt writes about itself, to a job that `fleet.fenced` has locked."""

from collections.abc import Sequence

from sqlalchemy import delete, insert
from sqlalchemy.orm import Session

from cdlgan.formats.events import (
    Event,
    FileWritten,
    Metrics,
    Progress,
    Scored,
    Settled,
    Started,
    Warned,
    Working,
)
from cdlgan_store import datasets
from cdlgan_store.db.database import now
from cdlgan_store.db.tables import Artifact, Job, JobEvent, Lease, LogLine
from cdlgan_store.jobs import artifacts, metrics
from cdlgan_store.jobs.lifecycle import add_event
from cdlgan_store.jobs.outcomes import storable
from cdlgan_store.jobs.scores import of_result
from cdlgan_store.scheduling import accounts

_MAX_WARNINGS = 100


def begin(session: Session, job: Job, step: int) -> None:
    """Forgets what earlier attempts did after `step`, since this one will do it again."""
    datasets.check_unchanged(session, job)
    metrics.drop_after(session, job.id, step)
    artifacts.drop_after(session, job.id, step)
    if job.reference:
        job.reference_sha256 = datasets.info_of(session, job.reference).sha256
    if job.dataset and not job.dataset_sha256:
        job.dataset_sha256 = datasets.info_of(session, job.dataset).sha256


def record(
    session: Session, job: Job, lease: Lease, events: Sequence[Event], lines: Sequence[str]
) -> None:
    if lines:
        source = {"job_id": job.id, "attempt": lease.attempt, "node": lease.node_rank}
        session.execute(insert(LogLine), [{**source, "message": storable(line)} for line in lines])
    losses: metrics.Points = {}
    scores: metrics.Points = {}
    progress = dict(job.progress)
    for event in events:
        data = event.model_dump(mode="json", exclude={"type"})
        match event:
            case Progress():
                progress = data
            case Working():
                progress["activity"] = data
            case Metrics():
                losses.setdefault(event.step, {}).update(event.values)
            case Scored():
                point = scores.setdefault(event.step, {})
                point.update(event.report.scores, train_seconds=event.train_seconds)
                scored = {"step": event.step, "score_report": data["report"]}
                job.update(of_result(scored, job.spec))
                add_event(session, job, event.type, data)
            case Started():
                progress["step"] = event.step
                add_event(session, job, event.type, data)
            case Settled():
                job.spec = event.spec
            case FileWritten(role="checkpoint"):
                # A run that is stopped has gone a little past its last report.
                progress["step"] = max(event.step, progress.get("step", 0))
            case Warned():
                message = storable(event.message)
                if message not in job.warnings and len(job.warnings) < _MAX_WARNINGS:
                    job.warnings = [*job.warnings, message]
                    add_event(session, job, event.type, {"message": message})
    metrics.append(session, job.id, "losses", losses)
    metrics.append(session, job.id, "scores", scores)
    if progress != job.progress:
        job.progress = progress
        accounts.clock(job, now(session))
        # One a second would swamp the history, and only the newest means anything.
        session.execute(delete(JobEvent).filter_by(job_id=job.id, type="progress"))
        add_event(session, job, "progress", progress)


def add_artifact(session: Session, job: Job, artifact: Artifact) -> None:
    artifacts.register(session, job, artifact)
    data = {"name": artifact.name, "role": artifact.role, "step": artifact.step}
    add_event(session, job, "artifact", data)
