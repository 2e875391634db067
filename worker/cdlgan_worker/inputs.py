"""Brings what a job reads to this machine, and checks that it is whole."""

import os
import shutil
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from pathlib import Path, PurePosixPath

from filelock import FileLock
from sqlalchemy.orm import Session

from cdlgan.errors import CheckpointError, DatasetError
from cdlgan.formats.checkpoint import MODEL_FILE
from cdlgan.formats.dataset import DatasetInfo
from cdlgan.formats.events import preferred_note
from cdlgan.formats.files import file_sha256
from cdlgan.specs.names import model_name
from cdlgan_store import datasets, models
from cdlgan_store.db.tables import Artifact, Dataset, Job
from cdlgan_store.jobs import artifacts
from cdlgan_store.jobs import service as jobs
from cdlgan_store.jobs.imports import BUILT_IN, UPLOAD
from cdlgan_store.storage import garbage
from cdlgan_store.storage.objects import BadObject
from cdlgan_worker.link import Link

MAX_BUCKET_OBJECTS = 5_000_000
_CACHE_SECONDS = 7 * 24 * 3600
_PARALLEL_FETCHES = 8


def dataset(link: Link, name: str, cache: Path) -> Path:
    row = link.read(lambda session: datasets.get(session, name))
    assert row.prefix and row.info
    if folder := link.store.objects.in_place(row.prefix):
        if damaged := _first_damaged(link, row, folder):
            raise DatasetError(
                f"{damaged} is missing or damaged in storage. Delete '{name}' and import it again."
            )
        return folder
    # Class names are not part of the hash, but they are part of the description.
    folder = cache / "datasets" / f"{row.info['sha256']}-{row.job_id}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if _first_damaged(link, row, folder):
            shutil.rmtree(folder, ignore_errors=True)
            _evict_unused(folder.parent)
            _download(link, row, folder)
        os.utime(folder)
    return folder


def _first_damaged(link: Link, row: Dataset, folder: Path) -> str | None:
    assert row.files
    for name in DatasetInfo.model_validate(row.info).files:
        if link.retry(partial(_sha256, folder / name)) != row.files[name]["sha256"]:
            return name
    return None


def _sha256(path: Path) -> str | None:
    """A worker reads a file once, and again only if it has been written since."""
    try:
        stat = path.stat()
        return _sha256_as_of(path, (stat.st_ino, stat.st_size, stat.st_ctime_ns))
    except FileNotFoundError:
        return None


@lru_cache(maxsize=2**16)
def _sha256_as_of(path: Path, version: tuple[int, ...]) -> str:
    return file_sha256(path)


def _download(link: Link, row: Dataset, folder: Path) -> None:
    assert row.files
    partial_folder = folder.with_suffix(".partial")
    try:
        for name, file in row.files.items():
            key, path = f"{row.prefix}{name}", partial_folder / name
            link.retry(partial(link.store.objects.fetch, key, path, file["sha256"]))
        partial_folder.rename(folder)
    except BadObject as error:
        raise DatasetError(f"{error} Delete '{row.name}' and import it again.") from None
    finally:
        shutil.rmtree(partial_folder, ignore_errors=True)


def _evict_unused(cached: Path) -> None:
    """A job that has mapped a dataset keeps it, even after its files are removed."""
    for folder in cached.glob("*/"):
        if time.time() - folder.stat().st_mtime > _CACHE_SECONDS:
            shutil.rmtree(folder, ignore_errors=True)


def artifact(link: Link, row: Artifact, folder: Path) -> Path:
    path = folder / row.name
    link.retry(partial(link.store.objects.fetch, row.key, path, row.sha256))
    return path


def model(
    link: Link, job: Job, name: str | None, folder: Path, warn: Callable[[str], None]
) -> Path:
    """The parent's model, by its name if the first node has chosen one."""
    parent, tried = str(job.parent), None
    if kept := model_name(parent):
        return _kept_model(link, kept, folder / MODEL_FILE)

    def choose(session: Session) -> Artifact:
        if name:
            return session.get_one(Artifact, (parent, name))
        trained, choice = jobs.get(session, parent), artifacts.choice_of(job)
        if job.kind == "train":
            return artifacts.to_fine_tune(session, trained, choice)
        chosen = artifacts.model(session, trained, choice)
        if choice == "auto" and chosen != artifacts.model(session, trained, "latest"):
            warn(preferred_note(chosen.step))
        return chosen

    while True:
        row = link.read(choose)
        try:
            return artifact(link, row, folder)
        except BadObject as error:
            # A parent that is still running may just have pruned it.
            if row.key == tried:
                raise CheckpointError(f"{error} Choose another checkpoint.") from None
            tried = row.key


def _kept_model(link: Link, name: str, path: Path) -> Path:
    row = link.read(lambda session: models.get(session, name))
    assert row.key
    try:
        link.retry(partial(link.store.objects.fetch, row.key, path, row.sha256))
    except BadObject as error:
        raise CheckpointError(f"{error} Delete the model '{name}' and add it again.") from None
    return path


def uploaded_model(link: Link, job: Job, folder: Path) -> Path:
    link.retry(partial(link.store.objects.fetch, garbage.upload_key(job.id), folder / MODEL_FILE))
    return folder / MODEL_FILE


def newest_whole_checkpoint(
    link: Link, folder: Path, warn: Callable[[str], None]
) -> Artifact | None:
    """Fetches it into `folder`."""
    held = link.read(lambda session: artifacts.checkpoints(session, link.lease.job_id))
    for checkpoint in held:
        try:
            artifact(link, checkpoint, folder)
        except BadObject as error:
            warn(f"{error} Going back to before it.")
        else:
            return checkpoint
    if len(held) > 1:
        # So many at once means trouble with storage, and starting over would delete them.
        raise CheckpointError(
            "Every checkpoint is missing or damaged. Restore the storage, then resume the job."
        )
    return None


def import_source(link: Link, job: Job, folder: Path) -> Path | None:
    source, objects = job.spec["source"], link.store.objects
    if source == BUILT_IN:
        return None
    if source != UPLOAD:
        return _from_bucket(link, source, folder / "source")
    key = garbage.upload_key(job.id)
    if path := objects.in_place(key):
        return path
    link.retry(partial(objects.fetch, key, folder / "upload"))
    return folder / "upload"


def _from_bucket(link: Link, source: str, folder: Path) -> Path:
    """`source` names one object, or a folder of them."""
    from cdlgan_store.storage.s3 import Bucket

    limit = link.store.settings.max_upload_bytes
    name, _, wanted = source.removeprefix("s3://").rstrip("/").partition("/")
    bucket, prefix = Bucket(f"s3://{name}"), f"{wanted}/".lstrip("/")

    def listing() -> dict[str, Path]:
        paths, total = {}, 0
        # The one object of that very name is listed first, if there is one.
        first = next(bucket.sizes(wanted), None)
        is_one_object = first is not None and first[0] == wanted
        for key, size in [first] if first and is_one_object else bucket.sizes(prefix):
            relative = PurePosixPath(
                key.rpartition("/")[2] if is_one_object else key[len(prefix) :]
            )
            if key.endswith("/") or relative.is_absolute() or ".." in relative.parts:
                continue
            paths[key], total = folder / relative, total + size
            if total > limit or len(paths) > MAX_BUCKET_OBJECTS:
                raise DatasetError(
                    f"{source} holds more than {limit:,} bytes or {MAX_BUCKET_OBJECTS:,} objects. "
                    "Import a part of it."
                )
        return paths

    if not (paths := link.retry(listing)):
        raise DatasetError(f"There is nothing under {source}. Check the bucket and the prefix.")
    with ThreadPoolExecutor(_PARALLEL_FETCHES) as pool:
        keys = list(paths)

        def fetch_share(start: int) -> None:
            for key in keys[start::_PARALLEL_FETCHES]:
                link.retry(partial(bucket.fetch, key, paths[key]))

        list(pool.map(fetch_share, range(_PARALLEL_FETCHES)))
    return paths.get(wanted, folder)
