"""From pictures to a model, for `cdlgan train`. Each stage first looks for its own earlier work."""

import hashlib
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from cdlgan.errors import CdlganError, SpecError
from cdlgan.formats.checkpoint import MODEL_FILE
from cdlgan.formats.files import write_whole
from cdlgan.specs import TrainSpec, stored_training, validate
from cdlgan.specs.base import merge
from cdlgan.specs.checks import settled
from cdlgan.specs.imports import ImportOptions
from cdlgan.specs.names import stored_name
from cdlgan_api.defaults import fitted
from cdlgan_api.schemas import Dataset, Job
from cdlgan_cli.client.uploads import Upload
from cdlgan_cli.display import output
from cdlgan_cli.display.summaries import say_remarks
from cdlgan_cli.errors import Refused, unless_missing
from cdlgan_cli.session import Session
from cdlgan_cli.timing import TimedRun

_GRID_FILE = "samples.png"
_AGAIN = "Run the same command again to go on."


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


def checked(given: Mapping[str, Any], dataset: str) -> TrainSpec:
    if "dataset" in given:
        raise CdlganError("--set dataset: The first argument names the dataset. Remove this.")
    try:
        return validate(TrainSpec, {**given, "dataset": dataset})
    except SpecError as error:
        if error.problems[0].field != "dataset":
            raise
        raise CdlganError(f"There is no folder, file or dataset named {dataset}.") from None


def uploaded(session: Session, path: Path, upload: Upload, options: ImportOptions) -> Dataset:
    """Named after the path and its files' state, so that those are not sent again unchanged."""
    state = hashlib.sha256(f"{upload.fingerprint()}{options.model_dump_json()}".encode())
    stem = "-".join(re.findall("[a-z0-9]+", Path(os.path.abspath(path)).stem.lower()))  # noqa: PTH100
    name = f"{stem[:40] or 'pictures'}-{state.hexdigest()[:10]}"
    dataset = unless_missing(lambda: session.dataset(name)) or session.send(name, upload, options)
    dataset = _ready(session, dataset)
    return _in_place_of(session, dataset) or dataset


def _in_place_of(session: Session, new: Dataset) -> Dataset | None:
    """The dataset with the same pictures that this key last trained on. `new` is then deleted."""
    if any(session.jobs(kind="train", dataset=new.name)):
        return None
    # The hash covers the labels, but not their names.
    copies = (d for d in session.datasets() if (d.sha256, d.classes) == (new.sha256, new.classes))
    uses = [
        (job.created_at, copy)
        for copy in copies
        for job in islice(session.jobs(kind="train", owner=session.key.name, dataset=copy.name), 1)
    ]
    if not uses:
        return None
    _, earlier = max(uses, key=lambda use: use[0])
    # It may be someone else's, or a job's reference.
    with suppress(Refused):
        session.delete_dataset(new.name)
        session.delete_job(str(new.job))
    output.say(f"Dataset {earlier.name} holds the same pictures, so it is used instead.")
    return earlier


def named(session: Session, reference: str) -> Dataset:
    try:
        dataset = session.dataset(stored_name(reference))
    except Refused as refusal:
        if refusal.status != 404:
            raise
        raise CdlganError(f"There is no folder or file at {reference}. {refusal}") from None
    if dataset.status == "available":
        dataset = session.import_dataset(dataset.name)
    return _ready(session, dataset)


def _ready(session: Session, dataset: Dataset) -> Dataset:
    if dataset.status == "importing" and dataset.job:
        session.follow(dataset.job)
        dataset = session.dataset(dataset.name)
        say_remarks(dataset)
    output.say(f"Dataset {dataset.name}: {dataset.images:,} images at {dataset.resolution} px.")
    return dataset


def trained(
    session: Session,
    given: Mapping[str, Any],
    dataset: Dataset,
    parent: Path,
    *,
    fresh: bool,
    seconds: float | None,
    began: float,
) -> tuple[Job, dict[str, str]]:
    """Goes on with the job that this command began before, or else starts one. Saves its files."""
    usual = validate(TrainSpec, given)
    source = unless_missing(lambda: session.job(str(usual.fine_tune))) if usual.fine_tune else None
    if source and source.kind == "train":
        # Its networks are the only ones that fit its weights, whatever the recipe has become.
        networks = stored_training(source.spec).model.model_dump(exclude={"sync_batch_norm"})
        given = merge({"model": networks}, given)
    timed = TimedRun(session, [given, dataset.sha256], seconds, began) if seconds else None
    job = None
    if not fresh:
        job = timed.earlier() if timed else _earlier(session, given, dataset)
    if job and job.status == "succeeded":
        output.say(f"Job {job.id} has done this already. --fresh trains anew.")
    elif job:
        output.say(f"Going on with job {job.id}.")
        session.resume(job.id)
    else:
        device = usual.resources.device
        has_gpu = device == "cuda" or (device == "auto" and any(w.gpus for w in session.workers()))
        spec = fitted(given, dataset, has_gpu=has_gpu, seconds=seconds)
        job = timed.start(given, spec) if timed else session.submit(spec)
        output.say(f"Started job {job.id}: {_summary(job)}.")
    with session.handling_interrupt(job.id, _AGAIN):
        job = timed.follow(job) if timed else session.watch(job.id)
        grid, model = (parent / Path(job.id).name / name for name in (_GRID_FILE, MODEL_FILE))
        write_whole(grid, session.latest_grid(job.id))
        session.fetch(job.id, MODEL_FILE, model)
    return job, {"grid": str(grid), "model": str(model)}


def _earlier(session: Session, given: Mapping[str, Any], dataset: Dataset) -> Job | None:
    # The fleet may have gained or lost its GPUs since.
    specs = (validate(TrainSpec, fitted(given, dataset, has_gpu=gpu)) for gpu in (False, True))
    assert dataset.images and dataset.channels
    same = [settled(spec, dataset.images, dataset.channels) for spec in specs]
    for job in session.jobs(kind="train", owner=session.key.name, dataset=dataset.name):
        if dataset.created_at and job.created_at < dataset.created_at:
            # The name held other images then.
            break
        if job.status != "cancelled" and stored_training(job.spec) in same:
            return job
    return None


def _summary(job: Job) -> str:
    model, evaluation = job.spec["model"], job.spec["evaluation"]
    width = f" of width {model['width']}" if model["width"] else ""
    scoring = f"scored by {evaluation['extractor']}" if evaluation else "not scored"
    return (
        f"{job.spec['method']}, {model['backbone']}{width}, {job.spec['steps']:,} steps, {scoring}"
    )
