"""The files that jobs make."""

from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from sqlalchemy import Select, func, select, update
from sqlalchemy.orm import Session

from cdlgan.formats.checkpoint import checkpoints_to_drop
from cdlgan_store.db.tables import Artifact, Job
from cdlgan_store.errors import Conflict, Invalid
from cdlgan_store.jobs import dependents
from cdlgan_store.jobs.states import UNFINISHED
from cdlgan_store.storage import garbage

IS_PICTURE = (Artifact.role == "grid") | (Artifact.name == "samples.png")


def newest_first(job_id: str, role: str) -> Select[Artifact]:
    return select(Artifact).filter_by(job_id=job_id, role=role).order_by(Artifact.step.desc())


def checkpoints(session: Session, job_id: str) -> Sequence[Artifact]:
    return session.scalars(newest_first(job_id, "checkpoint")).all()


def best_of(newest_checkpoints: Iterable[Artifact]) -> Artifact | None:
    return next((checkpoint for checkpoint in newest_checkpoints if checkpoint.best), None)


def register(session: Session, job: Job, artifact: Artifact) -> None:
    earlier = session.get(Artifact, (job.id, artifact.name))
    if earlier and earlier.role == "model" and earlier.step != artifact.step:
        # The plain name goes to the newest model. An earlier stage's is named by its step.
        name = PurePosixPath(earlier.name)
        earlier.name = name.with_stem(f"{name.stem}-{earlier.step:08d}").name
        session.flush()
    elif earlier:
        if earlier.key != artifact.key:
            garbage.discard(session, earlier.key)
        artifact.best |= earlier.best
    session.merge(artifact)
    if artifact.role != "checkpoint":
        _recount(session, job.id)
        return
    if artifact.step > job.furthest_step:
        job.furthest_step, job.failures = artifact.step, 0
    held = checkpoints(session, job.id)
    best = best_of(held)
    steps = (checkpoint.step for checkpoint in held)
    dropped = checkpoints_to_drop(steps, job.spec["keep_checkpoints"], best.step if best else None)
    unneeded = set(dropped) - needed_steps(session, job)
    remove(session, job.id, (checkpoint for checkpoint in held if checkpoint.step in unneeded))


def choice_of(job: Job) -> str | int:
    """Which of its parent's weights a job asks for."""
    field = "fine_tune_checkpoint" if job.kind == "train" else "checkpoint"
    choice: str | int = job.spec.get(field, "latest")
    return choice


def needed_steps(session: Session, job: Job) -> set[int | str | None]:
    """The last and the best of each finished stage, and those that unfinished jobs name."""
    return {
        *(model.step for model in session.scalars(newest_first(job.id, "model"))),
        *(stage.get("best_step") for stage in job.stages),
        *((stage.get("preferred") or {}).get("step") for stage in job.stages),
        *map(choice_of, session.scalars(dependents.of_models([job.id]))),
    }


def remove(session: Session, job_id: str, artifacts: Iterable[Artifact]) -> None:
    for artifact in artifacts:
        garbage.discard(session, artifact.key)
        session.delete(artifact)
    _recount(session, job_id)


def _recount(session: Session, job_id: str) -> None:
    """Keeps what lists tell of a job's files in its own row."""
    session.flush()
    own = Artifact.job_id == job_id
    size = select(func.coalesce(func.sum(Artifact.size), 0)).where(own).scalar_subquery()
    step = select(func.max(Artifact.step)).where(own, IS_PICTURE).scalar_subquery()
    session.execute(update(Job).filter_by(id=job_id).values(stored_bytes=size, picture_step=step))


def drop_after(session: Session, job_id: str, step: int) -> None:
    """Removes what a run that resumes from `step` will make again. It may never reach a model."""
    later = (Artifact.step > step) & (Artifact.role != "model")
    found = session.scalars(select(Artifact).filter_by(job_id=job_id).where(later)).all()
    remove(session, job_id, found)


def model(session: Session, job: Job, choice: str | int) -> Artifact:
    """The file that holds a training job's generator: `auto`, `latest`, `best` or a step."""
    held, finished = (
        checkpoints(session, job.id),
        session.scalars(newest_first(job.id, "model")).all(),
    )
    by_step = {artifact.step: artifact for artifact in (*held, *finished)}
    if not by_step:
        raise Conflict(f"Job {job.id} has no checkpoint yet. Try again once it has one.", "job")
    if choice in ("auto", "latest"):
        # An extension that failed or was cancelled does not take the place of a finished model.
        last = finished[0] if finished and job.status not in UNFINISHED else by_step[max(by_step)]
        ended = (
            stage for stage in (*job.stages, job.result or {}) if stage.get("step") == last.step
        )
        better = next(ended, {}).get("preferred") if choice == "auto" else None
        return by_step.get(better["step"], last) if better else last
    if choice == "best":
        if best := best_of(held):
            return best
        raise Invalid(f"Job {job.id} has no scored checkpoint. Use latest.", "checkpoint")
    if found := by_step.get(int(choice)):
        return found
    steps = ", ".join(map(str, sorted(by_step, reverse=True)[:20]))
    raise Invalid(f"Job {job.id} keeps checkpoints only at steps {steps}.", "checkpoint")


def to_fine_tune(session: Session, job: Job, choice: str | int = "latest") -> Artifact:
    """The checkpoint behind the model, since that holds no discriminator."""
    step = model(session, job, choice).step
    if found := session.scalar(newest_first(job.id, "checkpoint").filter_by(step=step)):
        return found
    raise Conflict(f"Job {job.id} has lost its checkpoint at step {step}.", "fine_tune")
