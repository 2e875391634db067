"""The Python client: a typed method for each route.

Every call waits out a restart of the service, and none is done twice.
"""

import json
import os
import re
import time
import uuid
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from datetime import datetime
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import quote

from cdlgan.errors import CdlganError
from cdlgan.formats.checkpoint import MODEL_FILE
from cdlgan.specs.base import Spec
from cdlgan.specs.imports import ImportOptions
from cdlgan.specs.names import model_name
from cdlgan_api import schemas
from cdlgan_api.schemas import Dataset, Job, Model, Reply, Study
from cdlgan_cli.client import downloads, events
from cdlgan_cli.client.connection import Connection, parsed
from cdlgan_cli.client.uploads import Upload
from cdlgan_cli.errors import JobStopped, Refused
from cdlgan_cli.local.discovery import locate
from cdlgan_store.jobs.states import UNFINISHED

StrPath = str | os.PathLike[str]
OnBytes = Callable[[int, int], None]
"""Told the bytes done so far, and their total."""

UNDER_WAY = ("queued", "running")
_CANDIDATES_SHOWN = 10
_NO_OPTIONS = ImportOptions()


def ignore(*_: object) -> None:
    """The callback of a caller who wants no news."""


def _path(*parts: str | int) -> str:
    if any(part in ("", ".", "..") for part in parts):
        raise CdlganError("A name or an id is needed here.")
    return "/v1/" + "/".join(quote(str(part), safe="", errors="replace") for part in parts)


class Client:
    """With no arguments: `CDLGAN_URL` and `CDLGAN_TOKEN`, or else this machine's `cdlgan up`."""

    def __init__(
        self, url: str | None = None, token: str | None = None, *, retry_seconds: float = 60
    ) -> None:
        self.connection = Connection(partial(locate, url, token), retry_seconds)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()

    # Jobs

    def submit(self, spec: Mapping[str, Any] | Spec, idempotency_key: str | None = None) -> Job:
        """Give a key of your own to get the same job from a later call or process too."""
        return self._submit(Job, _path("jobs"), spec, idempotency_key)

    def dry_run(self, spec: Mapping[str, Any] | Spec) -> schemas.DryRun:
        """Its `spec` is what `submit` would run, with every value filled in. Nothing is queued."""
        return self._submit(schemas.DryRun, f"{_path('jobs')}?dry_run=true", spec, None)

    def job(self, id: str) -> Job:
        return self.connection.call_for(Job, "GET", _path("jobs", id))

    def jobs(
        self,
        *,
        status: str | None = None,
        kind: str | None = None,
        owner: str | None = None,
        dataset: str | None = None,
        parent: str | None = None,
        study: str | None = None,
        method: str | None = None,
        tag: str | None = None,
        search: str | None = None,
        called: str | None = None,
        score_kind: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        sort: str | None = None,
    ) -> Iterator[Job]:
        """A page at a time. `sort` is `newest`, the default, `oldest`, `score` or `longest`."""
        return self.connection.paged(
            Job,
            _path("jobs"),
            status=status,
            kind=kind,
            owner=owner,
            dataset=dataset,
            parent=parent,
            study=study,
            method=method,
            tag=tag,
            search=search,
            called=called,
            score_kind=score_kind,
            since=since.astimezone().isoformat() if since else None,
            until=until.astimezone().isoformat() if until else None,
            sort=sort,
        )

    def job_id(self, text: str) -> str:
        """The id of the one job with this name, or whose id starts so."""
        if not text or model_name(text) or re.fullmatch("job-[0-9a-f]{12}", text):
            return text
        found = list(islice(self.jobs(called=text), _CANDIDATES_SHOWN + 1))
        if len(found) > 1:
            each = (f"{job.id} ({job.owner}'s {job.title}, {job.status})" for job in found)
            more = "; and more" if len(found) > _CANDIDATES_SHOWN else ""
            listed = "; ".join(islice(each, _CANDIDATES_SHOWN))
            raise CdlganError(f"'{text}' could be {listed}{more}. Give one's id.")
        if not found and not re.fullmatch(r"[A-Za-z0-9._-]+", text):
            raise Refused(f"There is no job named '{text}'. `cdlgan jobs list` lists them.", 404)
        # What looks like an id is left for the call that uses it to refuse.
        return found[0].id if found else text

    def label(self, id: str, **labels: str | list[str] | None) -> Job:
        """Changes those of `name`, `tags` and `notes` that are given. None clears one."""
        return self.connection.call_for(Job, "PATCH", _path("jobs", id), json=labels)

    def wait(self, id: str, on_change: Callable[[Job], None] = ignore) -> Job:
        """The job once it has succeeded. Raises `JobStopped` if it fails, or someone stops it."""
        on_change(job := self.job(id))
        with closing(self.stream_events(id)) as stream:
            while job.status in UNDER_WAY:
                event = next(stream, None)
                if event and event.type == "progress":
                    job = job.model_copy(update={"progress": schemas.Progress(**event.data)})
                elif not event or event.type in ("status", "warning"):
                    # The stream starts with history, so only the job says how it is now.
                    job = self.job(id)
                on_change(job)
        if job.status != "succeeded":
            raise JobStopped(job)
        return job

    def cancel(self, id: str) -> Job:
        return self.connection.call_for(Job, "POST", _path("jobs", id, "cancel"))

    def pause(self, id: str) -> Job:
        return self.connection.call_for(Job, "POST", _path("jobs", id, "pause"))

    def resume(self, id: str, steps: int | None = None, max_seconds: float | None = None) -> Job:
        """`steps` and `max_seconds` are new totals."""
        totals = {"steps": steps, "max_seconds": max_seconds}
        return self.connection.call_for(Job, "POST", _path("jobs", id, "resume"), json=totals)

    def delete_job(self, id: str, *, force: bool = False) -> None:
        """`force` fails the unfinished jobs that need its model."""
        self._delete(_path("jobs", id), force)

    # What jobs say and make

    def events(self, id: str) -> Iterator[schemas.Event]:
        """Those so far."""
        return self.connection.paged(schemas.Event, _path("jobs", id, "events"))

    def stream_events(self, id: str, after: int = 0) -> Generator[schemas.Event]:
        """Each event once and in order, from the first or past `after`, until the job is over."""
        path = _path("jobs", id, "events")
        return events.stream(
            self.connection, path, after, lambda: self.job(id).status not in UNFINISHED
        )

    def logs(self, id: str, after: int | None = None) -> Iterator[schemas.LogLine]:
        return self.connection.paged(schemas.LogLine, _path("jobs", id, "logs"), cursor=after)

    def metrics(self, id: str, points: int | None = None) -> Iterator[schemas.MetricPoint]:
        """`points` thins the whole run to that many."""
        return self.connection.paged(
            schemas.MetricPoint, _path("jobs", id, "metrics"), points=points
        )

    def artifacts(self, id: str, role: str | None = None) -> Iterator[schemas.Artifact]:
        return self.connection.paged(schemas.Artifact, _path("jobs", id, "artifacts"), role=role)

    def latest_grid(self, id: str) -> bytes:
        """A PNG."""
        return self.connection.call("GET", _path("jobs", id, "samples", "latest.png"))

    def thumbnail(self, id: str) -> bytes:
        """A small WebP."""
        if not (address := self.job(id).thumbnail):
            raise Refused(f"Job {id} has made no grid yet.", 404)
        return self.connection.call("GET", _path("jobs", id, *address.split("/")[-2:]))

    def download(self, id: str, name: str, to: StrPath, on_bytes: OnBytes = ignore) -> Path:
        """Writes the file `to`, which appears only once it is whole and its SHA-256 is right."""
        listed = {artifact.name: artifact for artifact in self.artifacts(id)}
        if name not in listed:
            raise Refused(f"Job {id} has no file {name}. See `cdlgan jobs artifacts {id}`.", 404)
        path, file = _path("jobs", id, "artifacts", name), listed[name]
        return downloads.save(
            self.connection, path, Path(to), file.sha256, lambda done: on_bytes(done, file.size)
        )

    def download_metrics(
        self, id: str, to: StrPath, format: Literal["csv", "tfevents"] = "csv"
    ) -> Path:
        """TensorBoard reads only files with `tfevents` in their names."""
        return downloads.save(self.connection, _path("jobs", id, f"metrics.{format}"), Path(to))

    # Studies

    def submit_study(
        self, spec: Mapping[str, Any] | Spec, idempotency_key: str | None = None
    ) -> Study:
        return self._submit(Study, _path("studies"), spec, idempotency_key)

    def study(self, id: str) -> Study:
        return self.connection.call_for(Study, "GET", _path("studies", id))

    def studies(self, *, owner: str | None = None) -> Iterator[schemas.StudySummary]:
        return self.connection.paged(schemas.StudySummary, _path("studies"), owner=owner)

    def wait_for_study(self, id: str, on_change: Callable[[Study], None] = ignore) -> Study:
        """The study once no run is queued or running. Failed runs are results, not errors."""
        while True:
            on_change(study := self.study(id))
            if study.status not in UNDER_WAY:
                return study
            # The reply grows with the study.
            time.sleep(1 + len(study.jobs) / 100)

    def study_table(self, id: str, format: str = "md") -> str:
        """As `md`, `csv` or `json`."""
        return self.connection.call("GET", _path("studies", id, f"table.{format}")).decode()

    def study_plot(
        self, id: str, against: str = "steps", score: str | None = None, cells: str | None = None
    ) -> bytes:
        """A PNG, against `steps` or `time`, of the cells with `cells` in their names."""
        params = {"against": against, "score": score, "cells": cells}
        return self.connection.call("GET", _path("studies", id, "plot.png"), params=params)

    def study_curves(
        self, id: str, against: str = "steps", score: str | None = None, cells: str | None = None
    ) -> schemas.Curves:
        """What `study_plot` draws."""
        params = {"against": against, "score": score, "cells": cells}
        path = _path("studies", id, "curves")
        return self.connection.call_for(schemas.Curves, "GET", path, params=params)

    def cancel_study(self, id: str) -> Study:
        return self.connection.call_for(Study, "POST", _path("studies", id, "cancel"))

    def delete_study(self, id: str, *, force: bool = False) -> None:
        """`force` fails the unfinished jobs that need the model of one of its runs."""
        self._delete(_path("studies", id), force)

    # Datasets

    def upload(
        self,
        name: str,
        source: StrPath | Upload,
        options: ImportOptions = _NO_OPTIONS,
        on_bytes: OnBytes = ignore,
        *,
        base: str | None = None,
    ) -> Dataset:
        """Sends a folder, archive or file. The dataset is ready once its `job` has succeeded.

        With `base`, it also holds the images of that dataset, which are not sent again.
        """
        upload = source if isinstance(source, Upload) else Upload(Path(source))
        params = {"name": name, "base": base, **options.model_dump(exclude_defaults=True)}
        return self._upload(Dataset, "datasets", params, upload, on_bytes)

    def import_dataset(
        self,
        name: str,
        source: str = "built-in",
        options: ImportOptions = _NO_OPTIONS,
        *,
        base: str | None = None,
    ) -> Dataset:
        """From what the service can reach itself: `built-in`, or `s3://bucket/prefix`."""
        params = {"name": name, "source": source, "base": base}
        return self._add(
            Dataset, "datasets", params | options.model_dump(exclude_defaults=True), lambda: None
        )

    def dataset(self, name: str) -> Dataset:
        return self.connection.call_for(Dataset, "GET", _path("datasets", name))

    def datasets(self) -> Iterator[Dataset]:
        return self.connection.paged(Dataset, _path("datasets"))

    def preview(self, name: str) -> bytes:
        """A PNG grid of the images as the model will see them."""
        return self.connection.call("GET", _path("datasets", name, "preview.png"))

    def image(self, name: str, index: int) -> bytes:
        return self.connection.call("GET", _path("datasets", name, "images", f"{index}.png"))

    def dependents(self, name: str) -> schemas.Dependents:
        """What deleting the dataset would touch."""
        path = _path("datasets", name, "dependents")
        return self.connection.call_for(schemas.Dependents, "GET", path)

    def delete_dataset(self, name: str, *, force: bool = False) -> None:
        """`force` fails the unfinished jobs that need it."""
        self._delete(_path("datasets", name), force)

    # Models

    def add_model(self, name: str, source: StrPath, on_bytes: OnBytes = ignore) -> Model:
        """Sends an export: its folder, a zip or tar of that, or its safetensors file.

        Specs then name it `model:NAME`. If it is not `ready` yet, it is once its `job` succeeds.
        """
        path = Path(source)
        if path.is_dir() and not (path := path / MODEL_FILE).exists():
            raise CdlganError(f"{source} holds no {MODEL_FILE}. Give an export in safetensors.")
        return self._upload(Model, "models", {"name": name}, Upload(path), on_bytes)

    def keep_model(self, name: str, job: str, checkpoint: str | int | None = None) -> Model:
        """A copy of a training job's model, which outlives the job."""
        params = {"name": name, "job": job, "checkpoint": checkpoint}
        return self._add(Model, "models", params, lambda: None)

    def model(self, name: str) -> Model:
        return self.connection.call_for(Model, "GET", _path("models", name))

    def models(self) -> Iterator[Model]:
        return self.connection.paged(Model, _path("models"))

    def shape(self, job: str) -> schemas.Shape:
        """What the model of a training job, or `model:NAME`, makes."""
        if not (name := model_name(job)):
            return self.connection.call_for(schemas.Shape, "GET", _path("jobs", job, "shape"))
        if not (model := self.model(name)).resolution:
            raise Refused(f"The model '{name}' is still being added, by job {model.job}.", 409)
        return schemas.Shape.model_validate(model)

    def download_model(self, name: str, to: StrPath) -> Path:
        path = _path("models", name, MODEL_FILE)
        return downloads.save(self.connection, path, Path(to), self.model(name).sha256)

    def delete_model(self, name: str, *, force: bool = False) -> None:
        """`force` fails the unfinished jobs that need it."""
        self._delete(_path("models", name), force)

    # Keys and the fleet

    def me(self) -> schemas.Key:
        return self.connection.call_for(schemas.Key, "GET", _path("me"))

    def create_key(self, name: str, role: str = "write") -> schemas.NewKey:
        """Not repeated once it may have arrived, since the token is shown only once."""
        body = {"name": name, "role": role}
        return self.connection.call_for(
            schemas.NewKey, "POST", _path("keys"), json=body, repeatable=False
        )

    def keys(self) -> Iterator[schemas.Key]:
        return self.connection.paged(schemas.Key, _path("keys"))

    def revoke_key(self, name: str) -> None:
        self.connection.delete(_path("keys", name))

    def cap(self, name: str, **caps: int | None) -> schemas.Usage:
        """Changes those given of `max_priority`, `max_devices` and `max_bytes`. None lifts one."""
        return self.connection.call_for(schemas.Usage, "PATCH", _path("keys", name), json=caps)

    def usage(self) -> Iterator[schemas.Usage]:
        return self.connection.paged(schemas.Usage, _path("usage"))

    def prune(
        self, older_than: float, *, owner: str | None = None, dry_run: bool = False
    ) -> schemas.Pruning:
        """`older_than` is in seconds since a job ended."""
        params = {"older_than": round(older_than), "owner": owner, "dry_run": dry_run}
        return self.connection.call_for(schemas.Pruning, "POST", _path("prune"), params=params)

    def workers(self) -> Iterator[schemas.Worker]:
        return self.connection.paged(schemas.Worker, _path("workers"))

    def readiness(self) -> schemas.Readiness:
        return self.connection.call_for(schemas.Readiness, "GET", "/readyz", tolerate=503)

    def prometheus(self) -> str:
        return self.connection.call("GET", _path("metrics")).decode()

    def _submit[V: Reply](
        self,
        schema: type[V],
        path: str,
        spec: Mapping[str, Any] | Spec,
        idempotency_key: str | None,
    ) -> V:
        body = spec.model_dump(mode="json") if isinstance(spec, Spec) else dict(spec)
        key = idempotency_key or uuid.uuid4().hex
        headers = {"Idempotency-Key": key, "Content-Type": "application/json"}
        # Unlike httpx, `dumps` lets NaN through, so that the refusal names its field.
        return self.connection.call_for(
            schema, "POST", path, content=json.dumps(body), headers=headers
        )

    def _delete(self, path: str, force: bool) -> None:
        self.connection.delete(f"{path}?force=true" if force else path)

    def _upload[V: Reply](
        self, schema: type[V], group: str, params: dict[str, Any], upload: Upload, on_bytes: OnBytes
    ) -> V:
        try:
            # The reply to a large body is read only after all of it was sent. With none, the
            # service checks the key, the name and the options, and then misses the body.
            self.connection.call("POST", _path(group), params=params)
        except Refused as refusal:
            if [problem.field for problem in refusal.problems] != ["body"]:
                raise

        def body() -> Iterator[bytes]:
            done, total = 0, upload.size
            for chunk in upload.chunks():
                yield chunk
                done += len(chunk)
                on_bytes(min(done, total), total)

        return self._add(schema, group, params, body)

    def _add[V: Reply](
        self,
        schema: type[V],
        group: str,
        params: dict[str, Any],
        body: Callable[[], Iterator[bytes] | None],
    ) -> V:
        request = {"params": params, "headers": {"Idempotency-Key": uuid.uuid4().hex}}
        reply = self.connection.retry(
            lambda: self.connection.once("POST", _path(group), content=body(), **request)
        )
        return parsed(schema, reply)
