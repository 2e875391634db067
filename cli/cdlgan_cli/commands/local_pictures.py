"""Pictures on this machine, as datasets that last for one command."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from cdlgan.errors import CdlganError
from cdlgan.specs import validate
from cdlgan.specs.imports import ImportOptions
from cdlgan.specs.names import BUILT_IN_DATASETS, stored_name
from cdlgan_api.schemas import Dataset
from cdlgan_cli.client.uploads import Upload
from cdlgan_cli.commands.session import Session
from cdlgan_cli.commands.train_stages import discard, stem_of
from cdlgan_cli.display.summaries import say_import_notes
from cdlgan_cli.errors import Refused

_TO_COME = "yet-to-come"


def is_path(text: str, look_up: Callable[[str], object]) -> bool:
    """What the service knows by this name wins, since `train` names a folder after its job."""
    if not text or not Path(text).exists():
        return text.startswith(("/", "./", "../")) or text.endswith("/")
    if "/" not in text and text.strip("."):
        with suppress(Refused):
            look_up(text)
            return False
    return True


@contextmanager
def imported(session: Session, upload: Upload, resolution: int | None) -> Iterator[Dataset]:
    """On leaving it is deleted, and so a job that still waits for it fails."""
    if resolution == 1:
        raise CdlganError("Numbers cannot be compared with pictures.")
    options = validate(ImportOptions, {"resolution": resolution})
    added = session.send(f"{stem_of(upload.path)}-{secrets.token_hex(4)}", upload, options)
    try:
        session.watch(str(added.job))
        say_import_notes(dataset := session.dataset(added.name))
        yield dataset
    finally:
        discard(session, added, force=True)


@contextmanager
def with_datasets(
    session: Session, request: dict[str, Any], resolution: int | None
) -> Iterator[tuple[dict[str, Any], bool]]:
    """A request to evaluate, with a dataset for each path in it, and whether it had any."""
    request = dict(request)
    if isinstance(job := request.get("job"), str) and is_path(job, session.shape_of):
        if "dataset" in request:
            raise CdlganError("Give either a path or --dataset to score.")
        request["dataset"] = request.pop("job")
    sides = {f: request[f] for f in ("dataset", "reference") if isinstance(request.get(f), str)}
    uploads = {f: Upload(Path(text)) for f, text in sides.items() if is_path(text, session.dataset)}
    if not uploads:
        if resolution:
            raise CdlganError("--resolution is for pictures that are given by a path. Remove it.")
        yield request, False
        return
    if not request.keys() & {"extractor", "metrics"}:
        # People's own pictures have no published FID to compare with.
        request["extractor"] = "dinov2"
    request = session.with_ids(request)
    check_before_upload(session, request, list(uploads))
    # A difference in size would by itself worsen a score, so what is stored decides.
    names = (stored_name(text.lower()) for field, text in sides.items() if field not in uploads)
    stored = [session.dataset(n).resolution or _built_in_resolution(n) for n in names]
    stored += [session.shape(request["job"]).resolution] if "job" in request else []
    if resolution and (other := next((side for side in stored if side != resolution), None)):
        raise CdlganError(f"The other side is {other} px. Leave --resolution out.")
    resolution = resolution or next(iter(stored), None)
    with ExitStack() as stack:
        for field, upload in uploads.items():
            dataset = stack.enter_context(imported(session, upload, resolution))
            request[field], resolution = dataset.name, dataset.resolution
        yield request, True


def _built_in_resolution(name: str) -> int:
    if name not in BUILT_IN_DATASETS:
        raise CdlganError(f"'{name}' is still being imported. Try again once it is ready.")
    return BUILT_IN_DATASETS[name].resolution


def check_before_upload(session: Session, request: dict[str, Any], fields: list[str]) -> None:
    try:
        session.dry_run(request | dict.fromkeys(fields, _TO_COME))
    except Refused as refusal:
        if not refusal.problems or any(_TO_COME not in p.message for p in refusal.problems):
            raise
