"""From pictures to a model, for `cdlgan train`. Each stage first looks for its own earlier work."""

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cdlgan.errors import CdlganError
from cdlgan.formats.checkpoint import MODEL_FILE
from cdlgan.formats.files import write_whole
from cdlgan.specs import TrainSpec, validate
from cdlgan.specs.base import merge
from cdlgan.specs.imports import ImportOptions
from cdlgan.specs.names import stored_name
from cdlgan_api.views import Dataset, Job
from cdlgan_cli import output
from cdlgan_cli.errors import Refused
from cdlgan_cli.packing import Upload
from cdlgan_cli.session import Session
from cdlgan_cli.showing import say_remarks

GRID_FILE = "samples.png"
AGAIN = "Run the same command again to go on."
# Without a GPU, Inception reads some tens of images a second, and the classifier thousands.
_CPU_INCEPTION = {"samples": 500, "every": None}
_CPU_CLASSIFIER = {"extractor": "classifier", "samples": 2000, "required": False}


def output_parent(source: Path | None, out: Path | None) -> Path:
    """A grid saved among the pictures would be trained on by the next run."""
    folder = (out or Path()).resolve()
    if not source or not folder.is_relative_to(source.resolve()):
        return out or Path()
    if out:
        raise CdlganError(f"--out lies inside {source}. Choose a folder apart from the pictures.")
    return source.resolve().parent


def uploaded(session: Session, path: Path, upload: Upload, options: ImportOptions) -> Dataset:
    """Named after the path and its state, so that changed pictures are a new dataset."""
    state = hashlib.sha256(f"{upload.fingerprint()}{options.model_dump_json()}".encode())
    stem = "-".join(re.findall("[a-z0-9]+", Path(os.path.abspath(path)).stem.lower()))  # noqa: PTH100
    name = f"{stem[:40] or 'pictures'}-{state.hexdigest()[:10]}"
    try:
        dataset = session.dataset(name)
    except Refused as refusal:
        if refusal.status != 404:
            raise
        dataset = session.send(name, upload, options)
    return _ready(session, dataset)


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


def with_cpu_scoring(given: Mapping[str, Any], dataset: Dataset) -> dict[str, Any]:
    """Fills in what the user left open with scoring that a CPU can afford."""
    usual = validate(TrainSpec, given).evaluation
    if usual is None or usual.extractor in ("classifier", "identity"):
        return dict(given)
    is_open = not {"extractor", "metrics", "reference"} & set(given.get("evaluation", ()))
    cheap = _CPU_CLASSIFIER if is_open and len(dataset.classes) > 1 else _CPU_INCEPTION
    return merge({"evaluation": cheap}, given)


def started(session: Session, given: Mapping[str, Any], dataset: Dataset, fresh: bool) -> Job:
    """The job that this command began before, resumed if it had stopped, or else a new one."""
    on_cpu = with_cpu_scoring(given, dataset)
    # The fleet may have gained or lost its GPUs since.
    same = [validate(TrainSpec, spec).model_dump(mode="json") for spec in (given, on_cpu)]
    earlier = session.jobs(kind="train", owner=session.key.name, dataset=dataset.name)
    for job in () if fresh else earlier:
        if dataset.created_at and job.created_at < dataset.created_at:
            # The name held other images then.
            break
        if job.spec in same and job.status != "cancelled":
            if job.status == "succeeded":
                output.say(f"Job {job.id} has done this already. --fresh trains anew.")
                return job
            output.say(f"Going on with job {job.id}.")
            return session.resume(job.id)
    device = same[0]["resources"]["device"]
    has_gpu = device == "cuda" or (device == "auto" and any(w.gpus for w in session.workers()))
    job = session.submit(given if has_gpu else on_cpu)
    output.say(f"Started job {job.id}.")
    return job


def saved(session: Session, job: Job, folder: Path) -> dict[str, str]:
    write_whole(folder / GRID_FILE, session.latest_grid(job.id))
    session.fetch(job.id, MODEL_FILE, folder / MODEL_FILE)
    return {"grid": str(folder / GRID_FILE), "model": str(folder / MODEL_FILE)}
