"""A command's hold on the service: the one that is running, or else one of its own."""

import re
import shlex
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn

import typer

from cdlgan.errors import CdlganError
from cdlgan.formats.checkpoint import MODEL_FILE
from cdlgan.specs.imports import ImportOptions
from cdlgan_api.schemas import Dataset, Job, Shape, Study
from cdlgan_cli.client import UNDER_WAY, Client
from cdlgan_cli.client.uploads import Upload
from cdlgan_cli.display import output
from cdlgan_cli.display.progress import ProgressBar
from cdlgan_cli.display.summaries import subject_of
from cdlgan_cli.errors import JobStopped, Refused
from cdlgan_cli.local.discovery import Address, NoneRunning, locate
from cdlgan_cli.local.servers import LocalService, interrupt_on_signals
from cdlgan_store.settings import Settings

INTERRUPTED = 128 + signal.SIGINT
# A wrong address is told at once. A service that has answered is waited for through an upgrade.
_FIRST_ANSWER_SECONDS = 1
_RESTART_SECONDS = 300
# A free worker takes a job well within this.
_CLAIM_SECONDS = 3
_AHEAD_SHOWN = 3


class Session(Client):
    """With `needs_worker`, a service that the command starts for itself gets a worker."""

    def __init__(self, *, needs_worker: bool = False) -> None:
        super().__init__(retry_seconds=_FIRST_ANSWER_SECONDS)
        self.connection.locate = self._locate
        self._needs_worker, self._stack = needs_worker, ExitStack()
        self._own: LocalService | None = None
        self._warnings: set[str] = set()
        self._import_commands: dict[str | None, str] = {}
        """For the job of each upload, the command that would send it again."""
        self.queued_seconds = 0.0
        interrupt_on_signals()

    def __enter__(self) -> "Session":
        try:
            self.key = self.me()
        except BaseException:
            self.__exit__()
            raise
        self.connection.retry_seconds = _RESTART_SECONDS
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()
        self._stack.close()

    def _locate(self) -> Address:
        if not self._own:
            try:
                return locate()
            except NoneRunning:
                settings = Settings.load()
                if settings.database_url:
                    # That database has a service of its own, and its workers are not ours to add.
                    raise
            log = settings.home / "service.log"
            # Another command that waited on a service with no worker would wait for ever.
            service = LocalService(0, int(self._needs_worker), log, shared=self._needs_worker)
            self._own = self._stack.enter_context(service)
        self._own.check()
        return Address(self._own.url, self._own.token)

    def with_ids(self, request: dict[str, Any]) -> dict[str, Any]:
        """The request, with the id of each job that it names."""
        named = (field for field in ("job", "fine_tune") if isinstance(request.get(field), str))
        return request | {field: self.job_id(request[field]) for field in named}

    def shape_of(self, job: str) -> Shape:
        return self.shape(self.job_id(job))

    def run(self, request: dict[str, Any], *, leave_running: bool = True) -> Job:
        """Submits and waits. Ctrl-C cancels a job that it is not to `leave_running`."""
        id = self.submit(self.with_ids(request)).id
        with self.handling_interrupt(id):
            try:
                return self.watch(id)
            except KeyboardInterrupt:
                if not leave_running:
                    with suppress(Refused):
                        self.cancel(id)
                raise

    def fetch_model(self, id: str, step: int, to: Path) -> Path:
        """Through an export, an earlier one if it can, since a full account is allowed only one."""
        wanted = {"kind": "export", "job": id, "checkpoint": step, "format": "safetensors"}
        exports = self.jobs(kind="export", parent=id, status="succeeded")
        export = next((job for job in exports if wanted.items() <= job.spec.items()), None)
        return self.fetch((export or self.run(wanted)).id, MODEL_FILE, to)

    def watch(self, id: str) -> Job:
        """Waits with a progress bar."""
        since = time.monotonic()
        self._say_what_is_ahead(id)
        try:
            with ProgressBar(self._warnings) as bar:
                job = self.wait(id, bar.follow)
        except JobStopped as stop:
            if id in self._import_commands:
                stop.args = (f"{stop}{_how_to_answer(stop.job, self._import_commands[id])}",)
            raise
        queued = ((job.started_at or job.created_at) - job.created_at).total_seconds()
        self.queued_seconds += min(queued, time.monotonic() - since)
        return job

    def _say_what_is_ahead(self, id: str) -> None:
        """It may be a job that nobody expects, left by a command that was killed."""
        deadline = time.monotonic() + _CLAIM_SECONDS
        while (job := self.job(id)).status == "queued" and time.monotonic() < deadline:
            time.sleep(0.1)
        if not (job.waiting or "").startswith("Waiting for its turn"):
            return
        others = (
            j
            for j in self.jobs(status="running")
            if j.id != id and (not j.study or j.study != job.study)
        )
        for other in islice(others, _AHEAD_SHOWN):
            mend = f" {_how_to_stop(other)} makes way." if other.owner == self.key.name else ""
            output.say(
                f"A worker is busy with {other.owner}'s job {other.id} "
                f"({other.kind}, on {subject_of(other)}).{mend}"
            )

    def follow(self, id: str) -> Job:
        with self.handling_interrupt(id):
            return self.watch(id)

    @contextmanager
    def handling_interrupt(self, id: str, again: str | None = None) -> Iterator[None]:
        """Ctrl-C says what became of the job. `again` is how to go on, if not the usual way."""
        try:
            yield
        except KeyboardInterrupt:
            self._leave(id, again)

    def follow_study(self, id: str) -> Study:
        try:
            runs = self.study(id).jobs
            if queued := [run for run in runs if run.status == "queued"]:
                if not self._own:
                    output.say(self.job(queued[0].id).waiting or "Started.")
                self._say_what_is_ahead(queued[0].id)
            with ProgressBar() as bar:
                return self.wait_for_study(id, bar.follow_study)
        except KeyboardInterrupt:
            self._leave_study(id)

    def _leave_study(self, id: str) -> NoReturn:
        self.connection.retry_seconds = _FIRST_ANSWER_SECONDS
        fate = f"Study {id} was left as it was. Follow it with `cdlgan study wait {id}`."
        with suppress(CdlganError, KeyboardInterrupt):
            if self._own:
                # Queued runs first, or the worker would go on to them.
                for status in UNDER_WAY:
                    for job in list(self.jobs(study=id, status=status)):
                        with suppress(Refused):
                            self._pause_or_cancel(job) if status == "running" else self.pause(
                                job.id
                            )
                fate = f"Study {id} is paused. Go on with `cdlgan study resume {id} --wait`."
        output.say(fate)
        raise typer.Exit(INTERRUPTED)

    def send(
        self, name: str, upload: Upload, options: ImportOptions, base: str | None = None
    ) -> Dataset:
        try:
            with ProgressBar() as bar:
                dataset = self.upload(name, upload, options, bar.transfer, base=base)
        except KeyboardInterrupt:
            output.say("The upload was stopped. The service keeps no part of an unfinished one.")
            raise
        given = options.model_dump(exclude_defaults=True) | ({"base": base} if base else {})
        flags = (_flag(n) if value is True else f"{_flag(n)}={value}" for n, value in given.items())
        command = ["cdlgan", "datasets", "add", name, str(upload.path), *flags]
        self._import_commands[dataset.job] = shlex.join(command)
        return dataset

    def fetch(self, id: str, name: str, to: Path) -> Path:
        with ProgressBar() as bar:
            return self.download(id, name, to, bar.transfer)

    def _leave(self, id: str, again: str | None) -> NoReturn:
        self.connection.retry_seconds = _FIRST_ANSWER_SECONDS
        fate = f"Job {id} was left as it was. See `cdlgan jobs show {id}`."
        with suppress(CdlganError, KeyboardInterrupt):
            job = self.job(id)
            if self._own and job.status in UNDER_WAY:
                job = self._pause_or_cancel(job)
            if job.status in UNDER_WAY:
                fate = (
                    f"Job {id} is still {job.status}. Follow it with `cdlgan jobs wait {id}`, "
                    f"or stop it with {_how_to_stop(job)}."
                )
            elif job.status == "paused":
                mend = again or f"Go on with `cdlgan jobs resume {id} --wait`."
                fate = f"Job {id} is paused at step {job.progress.step:,}. {mend}"
            else:
                fate = f"Job {id} is over: {job.status}."
        output.say(fate)
        raise typer.Exit(INTERRUPTED)

    def _pause_or_cancel(self, job: Job) -> Job:
        """The worker ends with this command. Left queued, the job would hold up the next one."""
        if job.kind != "train":
            return self.cancel(job.id)
        output.say("Saving a checkpoint. Ctrl-C again leaves without it.")
        self.pause(job.id)
        try:
            return self.wait(job.id)
        except JobStopped as stop:
            return stop.job


def _flag(option: str) -> str:
    return f"--{option.replace('_', '-')}"


def _how_to_answer(job: Job, command: str) -> str:
    """An import asks for an option by its name in a spec, and `cdlgan train` has no flag for it."""
    option = "|".join(ImportOptions.model_fields)
    asked = re.search(
        rf"\b(?:[Ss]et|choose with) ({option})\b(?:[^,]*? and ({option})\b)?", job.error or ""
    )
    if not asked:
        return ""
    flags = " ".join(f"{_flag(name)} VALUE" for name in asked.groups() if name)
    return f" Run `{command} {flags}`, and then `cdlgan train {job.spec['name']}`."


def _how_to_stop(job: Job) -> str:
    return f"`cdlgan jobs {'pause' if job.kind == 'train' else 'cancel'} {job.id}`"


@contextmanager
def printed_if_stopped(as_json: bool) -> Iterator[None]:
    """A script that asked for JSON gets the job even when it did not succeed."""
    try:
        yield
    except JobStopped as stop:
        if as_json:
            output.json_document(stop.job)
        raise
