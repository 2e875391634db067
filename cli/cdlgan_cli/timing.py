"""`cdlgan train --time`.

A short trial job measures the device, and the run's steps follow from it. Speed drifts, so while
the command follows the run it also ends a late one on time, and gives an early one more steps.
"""

import hashlib
import json
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import timedelta
from itertools import pairwise
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from cdlgan.errors import CdlganError
from cdlgan.formats.files import write_whole
from cdlgan.specs.base import merge
from cdlgan.specs.train import MAX_STEPS
from cdlgan_api.schemas import Event, Job
from cdlgan_cli.display import output
from cdlgan_cli.errors import JobStopped, unless_missing
from cdlgan_cli.session import Session
from cdlgan_store.settings import Settings

_TRIAL_STEPS = (20, 2000)
_TRIAL_SHARE, _TRIAL_SECONDS = 0.05, 20
_SCORING_SHARE, _MOST_SCORES = 0.03, 10
_MOST_GRIDS = 200
# Outcome a run early takes a restart, which is no gain if it would be over as soon by itself.
_RESTART_SECONDS = 4
_TOLERANCE = 0.02
_DOWNLOAD_SECONDS = 1


class Plan(BaseModel):
    """Kept in the home folder, so that the same line finds its job, and its time."""

    format_version: Literal[1] = 1
    job: str
    seconds: float
    """How long the job may run, over all its attempts."""
    overhead_seconds: float
    """What an attempt takes beside its steps: starting, scoring and saving."""
    is_done: bool = False


def attempt_seconds(events: Iterable[Event]) -> list[float]:
    """How long each attempt has run, by the service's clock."""
    attempts: list[float] = []
    is_running = False
    for before, event in pairwise(events):
        status = event.data["status"] if event.type == "status" else None
        # A lost worker may be noticed days later, and has done nothing since its last event.
        if is_running and status not in ("queued", "failed"):
            attempts[-1] += (event.time - before.time).total_seconds()
        if status:
            is_running = status == "running"
            attempts += [0.0] * is_running
    return attempts


def schedule(
    trial: Job, overhead: float, seconds: float, spec: Mapping[str, Any]
) -> dict[str, Any]:
    """The steps, scores and grids that fill `seconds` at the trial's pace."""
    assert trial.result
    step_seconds = trial.result["train_seconds"] / trial.result["step"]
    scoring = overhead if trial.result["scores"] else 0
    evaluation, seconds = spec.get("evaluation") or {}, seconds - overhead
    scores = 0
    if every := evaluation.get("every"):
        step_seconds += scoring / every
    elif scoring and "every" not in evaluation:
        scores = max(0, min(int(_SCORING_SHARE * seconds / scoring), _MOST_SCORES - 1))
    steps = max(1, min(int((seconds - scores * scoring) / step_seconds), MAX_STEPS))
    chosen: dict[str, Any] = {
        "steps": steps,
        "grid_every": max(trial.spec["grid_every"], steps // _MOST_GRIDS),
    }
    if trial.spec["evaluation"]:
        chosen["evaluation"] = {"every": -(-steps // (scores + 1)) if scores else None}
    return merge(chosen, spec)


class TimedRun:
    """`line` holds all that makes two command lines the same. `began` is on the monotonic clock."""

    def __init__(self, session: Session, line: object, seconds: float, began: float) -> None:
        self._session, self._seconds, self._began = session, seconds, began
        key = json.dumps([line, seconds, session.key.name], sort_keys=True).encode()
        self._path = Settings.load().home / "timed" / f"{hashlib.sha256(key).hexdigest()}.json"

    def earlier(self) -> Job | None:
        try:
            self._plan = Plan.model_validate_json(self._path.read_bytes())
        except FileNotFoundError:
            return None
        except ValidationError:
            raise CdlganError(f"{self._path} cannot be read. --fresh starts anew.") from None
        job = unless_missing(lambda: self._session.job(self._plan.job))
        return job if job and job.status != "cancelled" else None

    def start(self, given: Mapping[str, Any], defaults: Mapping[str, Any]) -> Job:
        """What is measured wins over the `defaults`, and what was `given` over both."""
        # Before anything is submitted, so that a home that cannot be written leaves no job behind.
        self._path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        job = trial = self._trial(defaults)
        assert trial.result and trial.started_at
        overhead = sum(self._attempts(trial.id)) - trial.result["train_seconds"]
        queued = (trial.started_at - trial.created_at).total_seconds()
        left = self._seconds - (time.monotonic() - self._began - queued) - _DOWNLOAD_SECONDS
        spec = merge(defaults, schedule(trial, overhead, left, given))
        if is_too_short := spec["steps"] <= trial.result["step"]:
            output.say(
                f"warning: The time is used up, so the trial's {trial.result['step']:,} steps are "
                f"the run. Starting and scoring alone take {overhead:.0f} s. Give a longer --time."
            )
        else:
            self._session.delete_job(trial.id)
            job = self._session.submit(spec)
            output.say(f"{spec['steps']:,} steps fit the {timedelta(seconds=round(left))} left.")
        self._keep(Plan(job=job.id, seconds=left, overhead_seconds=overhead, is_done=is_too_short))
        return job

    def follow(self, job: Job) -> Job:
        # A decaying learning rate is a schedule over the total, which must then stay as it is.
        if self._plan.is_done or job.spec["optimizer"]["decay"] != "none":
            return self._session.watch(job.id)
        while True:
            job = self._ended_when(job.id, self._lateness())
            if (steps := self._further_steps(job)) is None:
                self._keep(self._plan.model_copy(update={"is_done": True}))
                return job
            output.say(f"There is time left, so it goes on to step {steps:,}.")
            self._session.resume(job.id, steps)

    def _trial(self, spec: Mapping[str, Any]) -> Job:
        fewest, most = _TRIAL_STEPS
        changes: dict[str, Any] = {"steps": max(fewest, min(int(self._seconds), most))}
        if spec.get("evaluation", {}) is not None:
            changes["evaluation"] = {"every": None}
        enough = min(_TRIAL_SHARE * self._seconds, _TRIAL_SECONDS)

        def has_run_enough(job: Job) -> bool:
            step, eta = job.progress.step, job.progress.eta_seconds or 0
            return eta > _RESTART_SECONDS and eta * step / (changes["steps"] - step) > enough

        output.say("Measuring the device with a short trial.")
        id = self._session.submit(merge(spec, changes)).id
        with self._session.discarded_if_interrupted(id):
            return self._ended_when(id, has_run_enough)

    def _lateness(self) -> Callable[[Job], bool]:
        """Tells when a run must stop training, to be scored and saved by the end of its time."""
        plan, deadlines = self._plan, {}

        def is_late(job: Job) -> bool:
            if job.attempt not in deadlines:
                left = plan.seconds - sum(self._attempts(job.id))
                deadlines[job.attempt] = time.monotonic() + left - plan.overhead_seconds
            is_far = (job.progress.eta_seconds or 0) > _RESTART_SECONDS
            return is_far and time.monotonic() >= deadlines[job.attempt]

        return is_late

    def _ended_when(self, id: str, must_end: Callable[[Job], bool]) -> Job:
        """Follows a job. Once it `must_end`, the step that it has reached becomes its total."""
        was_ended = False

        def check(job: Job) -> None:
            nonlocal was_ended
            if not was_ended and job.status == "running" and must_end(job):
                was_ended = True
                # It may have just finished.
                with suppress(CdlganError):
                    self._session.pause(id)

        try:
            return self._session.watch(id, check)
        except JobStopped as stop:
            if not was_ended or stop.job.status != "paused":
                raise
            output.say(f"Its time is up, so it ends at step {stop.job.progress.step:,}.")
            self._session.resume(id, stop.job.progress.step)
        return self._session.watch(id)

    def _further_steps(self, job: Job) -> int | None:
        """A larger total, if enough time is left to be worth another start and score."""
        assert job.result
        attempts, steps = self._attempts(job.id), job.result["step"]
        # The trial also paid for what is now cached, such as the reference's features.
        beside_steps = sum(attempts) - job.result["train_seconds"]
        overhead = min(self._plan.overhead_seconds, beside_steps / len(attempts))
        self._plan.overhead_seconds = overhead
        spare = self._plan.seconds - sum(attempts) - overhead
        more = int(spare * steps / (sum(attempts) - len(attempts) * overhead))
        is_worth_it = spare > max(overhead / 2, _TOLERANCE * self._seconds)
        return steps + more if is_worth_it and 0 < more <= MAX_STEPS - steps else None

    def _attempts(self, id: str) -> list[float]:
        return attempt_seconds(self._session.events(id))

    def _keep(self, plan: Plan) -> None:
        self._plan = plan
        write_whole(self._path, plan.model_dump_json().encode())
