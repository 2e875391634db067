"""From pictures to a model, for `cdlgan train`. Each stage first looks for its own earlier work."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from cdlgan.errors import CdlganError
from cdlgan.formats.checkpoint import MODEL_FILE
from cdlgan.formats.files import write_whole
from cdlgan.specs.imports import ImportOptions
from cdlgan.specs.names import BUILT_IN_DATASETS, DatasetReference, is_stacked, stored_name
from cdlgan_api.schemas import Dataset, Job
from cdlgan_cli.client.uploads import Upload
from cdlgan_cli.commands.session import Session
from cdlgan_cli.display import output
from cdlgan_cli.display.summaries import say_import_notes, summary_of
from cdlgan_cli.errors import Refused, unless_missing
from cdlgan_store.jobs import labels

Request = Mapping[str, Any]

_GRID_FILE = "samples.png"
# For what follows the run's own time: publishing it, the download, and stopping the servers.
_ENDING_SECONDS = 1.5


def output_parent(source: Path | None, out: Path | None) -> Path:
    """A grid saved among the pictures would be trained on by the next run."""
    parent = out or Path()
    if source and parent.resolve().is_relative_to(source.resolve()):
        if out:
            raise CdlganError(f"--out lies inside {source}. Choose a folder apart from it.")
        parent = source.resolve().parent
    # Told now, and not after hours of training.
    nearest = next(path for path in (parent, *parent.absolute().parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise CdlganError(f"{nearest} is not a folder that can be written. Give --out another.")
    return parent


def dataset_reference(source: str) -> str:
    try:
        return TypeAdapter[str](DatasetReference).validate_python(source)
    except ValidationError:
        raise CdlganError(f"There is no folder, file or dataset named {source}.") from None


def upload_name(path: Path, upload: Upload, options: ImportOptions) -> str:
    """After the path and its files' state, so that those are not sent again unchanged."""
    state = hashlib.sha256(f"{upload.fingerprint()}{options.model_dump_json()}".encode())
    return f"{stem_of(path)}-{state.hexdigest()[:10]}"


def stem_of(path: Path) -> str:
    words = re.findall("[a-z0-9]+", Path(os.path.abspath(path)).stem.lower())  # noqa: PTH100
    return "-".join(words)[:40] or "pictures"


def check_before_import(session: Session, request: Request) -> None:
    """The service is asked, since only it knows its plug-ins. The dataset may be yet to come."""
    try:
        session.dry_run(request)
    except Refused as refusal:
        if {problem.field for problem in refusal.problems} != {"dataset"}:
            raise


@contextmanager
def ready_dataset(
    session: Session, reference: str, upload: Upload | None, options: ImportOptions, *, keep: bool
) -> Iterator[Dataset]:
    """Imports it if need be. An upload is deleted on leaving, unless it is to `keep`."""
    name, added = stored_name(reference), None
    try:
        dataset = session.dataset(name)
    except Refused as refusal:
        if refusal.status != 404:
            raise
        if not upload:
            raise CdlganError(f"There is no folder or file at {reference}. {refusal}") from None
        dataset = added = session.send(name, upload, options)
    if dataset.status == "available" and keep:
        dataset = session.import_dataset(name)
    elif dataset.status == "available":
        outline = BUILT_IN_DATASETS[name].model_dump(include={"images", "resolution"})
        dataset = dataset.model_copy(update=outline)
    try:
        if dataset.status == "importing" and dataset.job:
            (session.follow if keep else session.watch)(dataset.job)
            dataset = session.dataset(name)
            say_import_notes(dataset)
        output.say(f"Dataset {name}: {dataset.images:,} images at {dataset.resolution} px.")
        if upload and (copy := _copy_trained_on(session, dataset)):
            output.say(f"Dataset {copy.name} holds the same pictures, so it is used instead.")
            if keep:
                discard(session, dataset)
            dataset = copy
        yield dataset
    finally:
        if added and not keep:
            discard(session, added)


def discard(session: Session, dataset: Dataset, *, force: bool = False) -> None:
    """With its import. It may be someone else's, or a job may have come to need it."""
    with suppress(Refused):
        session.cancel(str(dataset.job))
    with suppress(Refused):
        unless_missing(lambda: session.delete_dataset(dataset.name, force=force))
        session.delete_job(str(dataset.job))


def _copy_trained_on(session: Session, new: Dataset) -> Dataset | None:
    """The dataset with the same pictures that this key last trained on."""
    if any(session.jobs(kind="train", dataset=new.name)):
        return None
    # The hash covers the labels, but not their names.
    copies = (d for d in session.datasets() if (d.sha256, d.classes) == (new.sha256, new.classes))
    uses = [
        (job.created_at, copy)
        for copy in copies
        for job in islice(session.jobs(kind="train", owner=session.key.name, dataset=copy.name), 1)
    ]
    return max(uses, key=lambda use: use[0])[1] if uses else None


def _run_of(request: Request) -> Request:
    return {**labels.removed_from(request), "spent_seconds": 0}


def earlier_job(session: Session, request: Request, dataset: Dataset) -> Job | None:
    for job in session.jobs(kind="train", owner=session.key.name, dataset=dataset.name):
        if dataset.created_at and job.created_at < dataset.created_at:
            # The name held other images then.
            break
        if _run_of(job.request) == _run_of(request) and job.status != "cancelled":
            return job
    return None


def resume(session: Session, job: Job, request: Request) -> Job:
    # Only what the line has changed, so that running it again undoes no later renaming.
    given = labels.given_in(request).model_dump(exclude_unset=True)
    if changed := {key: value for key, value in given.items() if value != job.request.get(key)}:
        job = session.label(job.id, **changed)
    if job.status == "succeeded":
        output.say(f"Job {job.id} has done this already. --fresh trains anew.")
        return job
    output.say(f"Going on with job {job.id}.")
    return session.resume(job.id)


def start(session: Session, request: Request, elapsed: float | None) -> Job:
    """`elapsed` is the command's time so far, if that counts towards `max_seconds`."""
    if elapsed is not None:
        spent = round(elapsed - session.queued_seconds + _ENDING_SECONDS, 1)
        request = {**request, "spent_seconds": spent}
    job = session.submit(request)
    output.say(f"Started job {job.id}: {summary_of(job.spec)}.")
    return job


def say_if_classes_are_unused(job: Job, dataset: Dataset) -> None:
    is_open = "conditional" not in job.request.get("model", {})
    could = len(dataset.classes) > 1 and not is_stacked(job.spec["dataset"])
    if is_open and could and not job.spec["model"]["conditional"]:
        output.say(
            f"note: This run ignores the dataset's {len(dataset.classes):,} classes. To learn "
            "them, add --set model.conditional=true. `cdlgan sample --per-class` then works."
        )


def finish(session: Session, id: str, parent: Path) -> tuple[Job, dict[str, str]]:
    """Waits for the job, and saves its files."""
    with session.handling_interrupt(id, "Run the same command again to go on."):
        job = session.watch(id)
        grid, model = (parent / Path(id).name / name for name in (_GRID_FILE, MODEL_FILE))
        files = {"grid": str(grid), "model": str(model)}
        if better := (job.result or {}).get("preferred"):
            # The job's own grid and model are the last step's.
            _fetch_grid(session, id, better["step"], grid)
            session.fetch_model(id, better["step"], model)
        else:
            write_whole(grid, session.latest_grid(id))
            session.fetch(id, MODEL_FILE, model)
        for file in session.artifacts(id, "nearest"):
            if file.step in (job.progress.step, better and better["step"]):
                path = session.fetch(id, file.name, grid.with_name(Path(file.name).name))
                files[path.stem] = str(path)
    return job, files


def _fetch_grid(session: Session, id: str, step: int, to: Path) -> None:
    try:
        session.fetch(session.run({"kind": "sample", "job": id}).id, _GRID_FILE, to)
    except Refused as refusal:
        if refusal.status != 403:
            raise
        grid = min(session.artifacts(id, "grid"), key=lambda file: abs(file.step - step))
        output.say(f"note: {refusal} So {to.name} is the run's own grid, of step {grid.step:,}.")
        session.fetch(id, grid.name, to)
