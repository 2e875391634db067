"""Datasets by name. A name is held from the moment that its import is queued."""

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from cdlgan.formats.dataset import DatasetInfo
from cdlgan.specs.base import suggestion
from cdlgan.specs.imports import ImportOptions
from cdlgan.specs.names import BUILT_IN_DATASETS
from cdlgan_store.db.tables import Dataset, Job, Json
from cdlgan_store.errors import Conflict, Forbidden, Invalid, NotFound
from cdlgan_store.jobs import dependents, lifecycle
from cdlgan_store.jobs.imports import BUILT_IN, UPLOAD, ImportSpec
from cdlgan_store.jobs.states import Status
from cdlgan_store.keys import FIRST_ADMIN, Caller
from cdlgan_store.scheduling.fairness import TOP_PRIORITY
from cdlgan_store.settings import Settings
from cdlgan_store.storage import garbage

# Ahead of any job that could be waiting for it.
IMPORT_PRIORITY = TOP_PRIORITY + 1


def get(session: Session, name: str) -> Dataset:
    if dataset := session.get(Dataset, name):
        return dataset
    if name in BUILT_IN_DATASETS:
        raise NotFound(
            f"'{name}' is built in, and is stored on first use. "
            f"To store it now, POST /v1/datasets?name={name}&source=built-in."
        )
    imports = select(Job).filter_by(dataset=name, kind="import").order_by(Job.number.desc())
    if (last := session.scalar(imports.limit(1))) and last.error:
        raise NotFound(f"There is no dataset '{name}'. Its import failed: {last.error}")
    known = {*session.scalars(select(Dataset.name).limit(30)), *BUILT_IN_DATASETS}
    raise NotFound(f"There is no dataset '{name}'. {suggestion(name, sorted(known))}")


def describe(session: Session, name: str, field: str) -> DatasetInfo | None:
    """A dataset that a job names, or None while it is imported. A built-in one is always known."""
    if is_unstored_built_in(session, name):
        return BUILT_IN_DATASETS[name]
    try:
        dataset = get(session, name)
    except NotFound as error:
        raise Invalid(str(error), field) from None
    if dataset.info:
        return DatasetInfo.model_validate(dataset.info)
    importing = session.scalar(select(Job.spec).filter_by(id=dataset.job_id)) or {}
    return BUILT_IN_DATASETS[name] if importing.get("source") == BUILT_IN else None


def is_unstored_built_in(session: Session, name: str) -> bool:
    return name in BUILT_IN_DATASETS and not session.get(Dataset, name)


def send_for(session: Session, job: Job) -> None:
    """Queues the import of the job's built-in datasets, and blocks it while any import runs."""
    for name in (job.dataset, job.reference):
        if name and is_unstored_built_in(session, name):
            spec = ImportSpec(name=name, source=BUILT_IN)
            add(session, spec, FIRST_ADMIN, lifecycle.new_job_id())
    job.blocked = lifecycle.awaits_import(session, job)


def check_holds(session: Session, name: str | None, sha256: str | None, job_id: str) -> None:
    """A name can be deleted and added again, with other images. That shows after its import."""
    dataset = session.get(Dataset, name) if sha256 else None
    if dataset and dataset.info and dataset.info["sha256"] != sha256:
        raise Conflict(
            f"'{name}' now holds other images than job {job_id} needs. "
            "Import the original ones under that name, or name a dataset in a new job."
        )


def check_unchanged(session: Session, job: Job) -> None:
    check_holds(session, job.dataset, job.dataset_sha256, job.id)
    check_holds(session, job.reference, job.reference_sha256, job.id)


def info_of(session: Session, name: str) -> DatasetInfo:
    """Of a dataset that is ready."""
    return DatasetInfo.model_validate(session.get_one(Dataset, name).info)


def check_addable(session: Session, spec: ImportSpec, caller: Caller, settings: Settings) -> None:
    if spec.source == BUILT_IN:
        if spec.name not in BUILT_IN_DATASETS:
            raise Invalid(f"The built-in datasets are {', '.join(BUILT_IN_DATASETS)}.", "name")
        if spec.options != ImportOptions() or spec.base:
            raise Invalid("A built-in dataset takes no import options, and no base.", "source")
    elif spec.name in BUILT_IN_DATASETS and caller.role != "admin":
        raise Forbidden(
            f"Only an admin may reuse the built-in name '{spec.name}'. Choose another.", "name"
        )
    elif spec.source != UPLOAD:
        _check_allowed(spec.source, settings)
    if session.get(Dataset, spec.name):
        raise Conflict(
            f"A dataset named '{spec.name}' exists. Choose another name, or delete it first.",
            "name",
        )
    if spec.base == spec.name:
        raise Invalid("A dataset cannot be its own base. Choose another name.", "name")
    # A base that is still being imported is compared with the options once it is ready.
    if spec.base and (base := describe(session, spec.base, "base")):
        spec.options.inheriting(base)


def _check_allowed(source: str, settings: Settings) -> None:
    # Some S3 services resolve dots and backslashes in a key as a file system would.
    is_plain = source.isprintable() and "\\" not in source and ".." not in source.split("/")
    if not source.startswith("s3://") or not is_plain or len(source) > 1024:
        raise Invalid("Give upload, built-in, or s3://bucket/prefix.", "source")
    if not f"{source}/".startswith(settings.import_prefixes):
        raise Forbidden(
            "This address is not among CDLGAN_IMPORT_PREFIXES. "
            "Ask the operator to allow it, or upload the pictures.",
            "source",
        )


def add(session: Session, spec: ImportSpec, caller: Caller, job_id: str) -> Job:
    # Everyone trains on a built-in dataset, so it does not belong to whoever asked first.
    owner = FIRST_ADMIN.name if spec.source == BUILT_IN else caller.name
    session.add(Dataset(name=spec.name, owner=owner, job_id=job_id))
    job = Job(
        id=job_id,
        kind=spec.kind,
        request=spec.model_dump(mode="json"),
        spec=spec.model_dump(mode="json"),
        owner=owner,
        dataset=spec.name,
        reference=spec.base,
        device="cpu",
        light=True,
        priority=IMPORT_PRIORITY,
    )
    lifecycle.enqueue(session, job)
    send_for(session, job)
    return job


def register(session: Session, job: Job, info: DatasetInfo, files: Json) -> None:
    """Makes the dataset ready, with the objects that the job's current attempt has stored."""
    dataset = session.get_one(Dataset, job.dataset)
    dataset.info, dataset.files = info.model_dump(mode="json"), files
    dataset.stored_bytes = sum(file["size"] for file in files.values())
    dataset.prefix = garbage.dataset_prefix(job.id, job.attempt)


def discard_unregistered(session: Session, job: Job, attempt: int) -> None:
    """For an attempt that may have gone on storing objects after it was over."""
    dataset, prefix = session.get(Dataset, job.dataset), garbage.dataset_prefix(job.id, attempt)
    if not dataset or dataset.prefix != prefix:
        garbage.discard(session, prefix)


def trained_on(session: Session, name: str) -> int:
    """How many finished training jobs could not be trained further without the dataset."""
    sha256 = (get(session, name).info or {}).get("sha256")
    needs_it = ((Job.dataset == name) & (Job.dataset_sha256 == sha256)) | (
        (Job.reference == name) & (Job.reference_sha256 == sha256)
    )
    resumable = Job.status.in_((Status.SUCCEEDED, Status.FAILED))
    return session.scalar(select(func.count()).where(Job.kind == "train", resumable, needs_it)) or 0


def delete(session: Session, name: str, caller: Caller, *, force: bool = False) -> None:
    dataset = get(session, name)
    caller.require_owner(dataset.owner)
    if dataset.prefix is None:
        raise Conflict(f"'{name}' is being imported. Cancel job {dataset.job_id} instead.")
    readers = lifecycle.readers(session, name)
    dependents.refuse_or_fail(session, readers, f"the dataset '{name}'", caller, force=force)
    info = info_of(session, name)
    session.execute(
        update(Job)
        .filter_by(kind="train", dataset=name, dataset_sha256=info.sha256)
        .where(Job.deleted_dataset.is_(None))
        .values(deleted_dataset=info.model_dump(mode="json", exclude={"skipped", "notes"}))
    )
    garbage.discard(session, dataset.prefix)
    session.delete(dataset)
