"""Models by name. A name is held from the moment that its job of the kind `keep` is queued."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from cdlgan.formats.checkpoint import MODEL_FILE
from cdlgan.formats.export import Config
from cdlgan.specs.base import suggestion
from cdlgan.specs.names import MODEL_PREFIX
from cdlgan_store.db.tables import Job, Json, Model
from cdlgan_store.errors import Conflict, NotFound
from cdlgan_store.jobs import dependents
from cdlgan_store.keys import Caller
from cdlgan_store.storage import garbage


def get(session: Session, name: str) -> Model:
    if model := session.get(Model, name):
        return model
    lately = session.scalars(
        select(Job).filter_by(kind="keep").order_by(Job.number.desc()).limit(50)
    )
    if (
        last := next((job for job in lately.all() if job.spec["name"] == name), None)
    ) and last.error:
        raise NotFound(f"There is no model '{name}'. It was refused: {last.error}")
    known = session.scalars(select(Model.name).order_by(Model.name).limit(30)).all()
    mend = suggestion(name, known) if known else "GET /v1/models lists them."
    raise NotFound(f"There is no model '{name}'. {mend}")


def not_ready(model: Model, field: str | None = None) -> Conflict:
    message = f"The model '{model.name}' is still being added, by job {model.job_id}."
    return Conflict(f"{message} Wait for that job, or cancel it.", field)


def check_free(session: Session, name: str) -> None:
    if session.get(Model, name):
        raise Conflict(
            f"A model named '{name}' exists. Choose another name, or delete it first.", "name"
        )


def register(session: Session, job: Job, config: Config, files: Json) -> None:
    """Makes the model ready, with the object that the job's current attempt has stored."""
    model, file = session.get_one(Model, job.spec["name"]), files[MODEL_FILE]
    model.config = config.model_dump(mode="json")
    model.key = garbage.model_prefix(job.id, job.attempt) + MODEL_FILE
    model.stored_bytes, model.sha256 = file["size"], file["sha256"]


def discard_unregistered(session: Session, job: Job, attempt: int) -> None:
    """For an attempt that may have gone on storing its object after it was over."""
    model, prefix = session.get(Model, job.spec["name"]), garbage.model_prefix(job.id, attempt)
    if not model or model.key != prefix + MODEL_FILE:
        garbage.discard(session, prefix)


def delete(session: Session, name: str, caller: Caller, *, force: bool = False) -> None:
    model = get(session, name)
    caller.require_owner(model.owner)
    if model.key is None:
        raise not_ready(model)
    users = session.scalars(dependents.of_models([MODEL_PREFIX + name]).with_for_update()).all()
    dependents.refuse_or_fail(session, users, f"the model '{name}'", caller, force=force)
    garbage.discard(session, model.key.removesuffix(MODEL_FILE))
    session.delete(model)
