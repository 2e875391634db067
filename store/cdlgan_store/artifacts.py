"""The files that jobs make."""

from collections.abc import Iterable, Sequence

from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from cdlgan.formats.checkpoint import checkpoints_to_drop
from cdlgan_store import garbage
from cdlgan_store.errors import Conflict, Invalid
from cdlgan_store.tables import Artifact, Job


def newest_first(job_id: str, role: str) -> Select[Artifact]:
    return select(Artifact).filter_by(job_id=job_id, role=role).order_by(Artifact.step.desc())


def checkpoints(session: Session, job_id: str) -> Sequence[Artifact]:
    return session.scalars(newest_first(job_id, "checkpoint")).all()


def best_of(newest_checkpoints: Iterable[Artifact]) -> Artifact | None:
    return next((checkpoint for checkpoint in newest_checkpoints if checkpoint.best), None)


def register(session: Session, job: Job, artifact: Artifact) -> None:
    if earlier := session.get(Artifact, (job.id, artifact.name)):
        if earlier.key != artifact.key:
            garbage.discard(session, earlier.key)
        artifact.best |= earlier.best
    session.merge(artifact)
    if artifact.role != "checkpoint":
        return
    if artifact.step > job.furthest_step:
        job.furthest_step, job.failures = artifact.step, 0
    held = checkpoints(session, job.id)
    best = best_of(held)
    steps = (checkpoint.step for checkpoint in held)
    dropped = checkpoints_to_drop(steps, job.spec["keep_checkpoints"], best.step if best else None)
    remove(session, (checkpoint for checkpoint in held if checkpoint.step in dropped))


def remove(session: Session, artifacts: Iterable[Artifact]) -> None:
    for artifact in artifacts:
        garbage.discard(session, artifact.key)
        session.delete(artifact)


def drop_after(session: Session, job_id: str, step: int) -> None:
    """Removes what a run that resumes from `step` will make again."""
    later = (Artifact.step > step) | (Artifact.role == "model")
    remove(session, session.scalars(select(Artifact).filter_by(job_id=job_id).where(later)).all())


def newest_checkpoint(session: Session, job_id: str) -> Artifact:
    if newest := session.scalar(newest_first(job_id, "checkpoint").limit(1)):
        return newest
    raise Conflict(f"Job {job_id} has no checkpoint yet. Try again once it has one.", "job")


def model(session: Session, job_id: str, choice: str | int) -> Artifact:
    """The file that holds a training job's generator: `latest`, `best`, or at a step."""
    if choice == "latest" and (final := session.scalar(newest_first(job_id, "model"))):
        return final
    newest = newest_checkpoint(session, job_id)
    if choice == "latest":
        return newest
    held = checkpoints(session, job_id)
    if choice == "best":
        if best := best_of(held):
            return best
        raise Invalid(f"Job {job_id} has no scored checkpoint. Use latest.", "checkpoint")
    for checkpoint in held:
        if checkpoint.step == choice:
            return checkpoint
    steps = ", ".join(str(checkpoint.step) for checkpoint in held[:20])
    raise Invalid(f"Job {job_id} keeps checkpoints only at steps {steps}.", "checkpoint")
