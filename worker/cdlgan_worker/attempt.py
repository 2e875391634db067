"""One node's part in one attempt at a job, from its lease to its outcome.

The first node leads: it chooses what to resume, publishes, and ends the attempt. The others follow
what it writes in the job's row, and tell it there if they leave.
"""

import logging
import math
import shutil
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel
from sqlalchemy.orm import Session

from cdlgan.errors import CdlganError
from cdlgan.formats.dataset import INFO_FILE, DatasetInfo
from cdlgan.formats.events import Warned
from cdlgan.formats.export import CONFIG_FILE, Config
from cdlgan_store import datasets, models
from cdlgan_store.db.database import DATABASE_AWAY
from cdlgan_store.db.tables import Artifact, Job, Json, Lease
from cdlgan_store.errors import brief
from cdlgan_store.jobs import lifecycle, reports
from cdlgan_store.jobs.outcomes import Outcome
from cdlgan_store.scheduling import fleet
from cdlgan_store.scheduling.fleet import Fenced
from cdlgan_store.storage import garbage
from cdlgan_store.store import Store
from cdlgan_worker import inputs
from cdlgan_worker.clock import awake_seconds
from cdlgan_worker.forkserver import ForkServer
from cdlgan_worker.hardware import Hardware, free_port, own_address
from cdlgan_worker.health import Health
from cdlgan_worker.launch import Gang, Ranks
from cdlgan_worker.link import Link
from cdlgan_worker.plan import Plan
from cdlgan_worker.publisher import Publisher, upload_folder

_PEER_GRACE_SECONDS = 2

logger = logging.getLogger(__name__)


class Rendezvous(BaseModel):
    address: str
    port: int
    resume: str | None
    model: str | None


class EndedEarly(Exception):
    """The attempt ends here, before its ranks have said so."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class Attempt(threading.Thread):
    def __init__(
        self,
        store: Store,
        hardware: Hardware,
        health: Health,
        forkserver: ForkServer,
        lease: Lease,
        job: Job,
        scratch: Path,
        on_end: Callable[[], None],
    ) -> None:
        super().__init__(daemon=True)
        self._store, self._hardware, self._on_end = store, hardware, on_end
        self._health, self.lease, self._job = health, lease, job
        self._leads, self._claimed_at = lease.node_rank == 0, time.monotonic()
        self._folder = scratch / f"{job.id}-{lease.attempt}"
        # An import needs no torch, so it does not wait for it.
        self._forkserver = None if job.kind == "import" else forkserver
        self._link = Link(store, lease)
        self._changed = threading.Event()
        self._handing_back = self.is_over = False
        self._publisher = Publisher(
            self._link, job.spec.get("keep_checkpoints", 1), self._changed.set
        )
        self._ranks: Ranks | None = None
        self._imported: tuple[DatasetInfo, Json] | None = None
        self._kept: tuple[Config, Json] | None = None

    def update(self, job: Job) -> None:
        """The job's row as the worker has just read it."""
        self._job = job
        self._changed.set()

    def hand_back(self) -> None:
        self._handing_back = True
        self._changed.set()

    def abandon(self) -> None:
        """Ends the ranks and writes nothing more of theirs."""
        self._link.cut.set()
        self._changed.set()

    def run(self) -> None:
        logger.info("%s: attempt %d starts.", self._job.id, self.lease.attempt)
        outcome = self._attempt()
        if self._link.cut.is_set():
            logger.info(
                "%s: attempt %d is no longer this worker's.", self._job.id, self.lease.attempt
            )
        else:
            logger.info("%s: %s. %s", self._job.id, outcome.kind, outcome.reason or "")
        if outcome.reason:
            self._publisher.log(outcome.reason)
        with suppress(Exception):
            self._publisher.flush()
        went_wrong = outcome.kind in ("failed", "crashed") and not self._link.cut.is_set()
        self._link.cut.set()
        if self._ranks:
            self._ranks.kill()
        disk_was_full = bool(self._health.disk_trouble())
        # First, since a full disk may be the one that the database is on.
        shutil.rmtree(self._folder, ignore_errors=True)
        if went_wrong and (
            trouble := self._health.examine(
                outcome, self.lease.device, self._variables(), disk_was_full=disk_was_full
            )
        ):
            outcome = Outcome(kind="stopped", reason=f"Its worker handed it back. {trouble}")
        while True:
            try:
                self._report(outcome)
                break
            except DATABASE_AWAY:
                time.sleep(0.5)
            except Exception as error:
                logger.exception("%s: its outcome was not recorded.", self._job.id)
                outcome = Outcome(kind="crashed", reason=f"No outcome was recorded: {brief(error)}")
                time.sleep(0.5)
        self.is_over = True
        self._on_end()

    def _attempt(self) -> Outcome:
        try:
            # torch loads while the inputs are fetched.
            loaded = self._forkserver.load() if self._forkserver else None
            plan, gang = self._prepare()
            if loaded:
                self._wait_for_torch(loaded)
            outcome = self._supervise(plan, gang)
            if self._job.kind == "import" and outcome.kind == "succeeded":
                folder = plan.output / "dataset"
                prefix = garbage.dataset_prefix(self._job.id, self.lease.attempt)
                info = DatasetInfo.model_validate_json((folder / INFO_FILE).read_bytes())
                self._imported = info, upload_folder(self._link, folder, prefix)
            elif self._job.kind == "keep" and outcome.kind == "succeeded":
                prefix = garbage.model_prefix(self._job.id, self.lease.attempt)
                config = Config.model_validate_json((plan.output / CONFIG_FILE).read_bytes())
                self._kept = config, upload_folder(self._link, plan.output / "model", prefix)
            return outcome
        except EndedEarly as ended:
            return ended.outcome
        except Fenced:
            self._link.cut.set()
            return Outcome(kind="crashed", reason="The worker lost its lease on the job.")
        except CdlganError as error:
            return Outcome(kind="failed", reason=str(error))
        except Exception as error:
            logger.exception("%s: the worker could not go on.", self._job.id)
            return Outcome(kind="crashed", reason=f"The worker could not go on: {brief(error)}")

    def _prepare(self) -> tuple[Plan, Gang | None]:
        job, link, settings = self._job, self._link, self._store.settings
        plan = Plan(
            kind=job.kind,
            spec=job.spec,
            device=self.lease.device,
            ranks=job.nodes * job.processes,
            started=self._claimed_at,
            folder=self._folder,
            cache=settings.home / "cache",
            spool_bytes=settings.spool_bytes,
        )
        plan.spool.mkdir(parents=True, exist_ok=True)
        plan.output.mkdir(exist_ok=True)
        plan.reference = inputs.dataset(link, job.reference, plan.cache) if job.reference else None
        if job.kind == "import":
            plan.source = inputs.import_source(link, job, plan.folder)
            return plan, None
        if job.kind == "keep" and not job.parent:
            plan.model = inputs.uploaded_model(link, job, plan.folder)
        plan.dataset = inputs.dataset(link, job.dataset, plan.cache) if job.dataset else None
        rendezvous = self._lead(plan) if self._leads else self._follow(plan)
        if not rendezvous:
            return plan, None
        own = own_address(settings)
        return plan, Gang(job.nodes, self.lease.node_rank, own, rendezvous.address, rendezvous.port)

    def _lead(self, plan: Plan) -> Rendezvous | None:
        checkpoint = inputs.newest_whole_checkpoint(self._link, plan.folder, self._warn)
        plan.resume = plan.folder / checkpoint.name if checkpoint else None
        if self._job.parent and not checkpoint:
            plan.model = inputs.model(
                self._link, self._job, None, plan.folder / "parent", self._warn
            )
        rendezvous = None
        if self._job.nodes > 1:
            rendezvous = Rendezvous(
                address=own_address(self._store.settings),
                port=free_port(),
                resume=plan.resume.name if plan.resume else None,
                model=plan.model.name if plan.model else None,
            )

        def begin(session: Session, job: Job) -> None:
            reports.begin(session, job, checkpoint.step if checkpoint else 0)
            job.rendezvous = rendezvous.model_dump() if rendezvous else None

        self._link.write(begin)
        if self._job.device == "auto" and self.lease.device == "cpu" and not self._job.light:
            for problem in self._hardware.problems:
                self._warn(problem)
        return rendezvous

    def _warn(self, message: str) -> None:
        self._publisher.event(Warned(message=message))

    def _follow(self, plan: Plan) -> Rendezvous:
        while not self._job.rendezvous:
            self._check_stop(can_checkpoint=False)
            self._wait()
        rendezvous = Rendezvous.model_validate(self._job.rendezvous)
        if rendezvous.model:
            plan.model = inputs.model(
                self._link, self._job, rendezvous.model, plan.folder / "parent", self._warn
            )
        if rendezvous.resume:
            key = (self._job.id, rendezvous.resume)
            checkpoint = self._link.read(lambda session: session.get_one(Artifact, key))
            plan.resume = inputs.artifact(self._link, checkpoint, plan.folder)
        return rendezvous

    def _variables(self) -> dict[str, str]:
        hardware = self._hardware
        gpus = [hardware.gpus[slot] for slot in self.lease.slots if slot in hardware.gpus]
        return {
            "CUDA_VISIBLE_DEVICES": ",".join(gpus),
            "OMP_NUM_THREADS": str(max(1, hardware.threads // self._job.processes)),
        }

    def _wait_for_torch(self, loaded: threading.Event) -> None:
        assert self._forkserver
        give_up_at = awake_seconds() + self._store.settings.stall_seconds
        while not loaded.wait(0.1) and awake_seconds() < give_up_at:
            self._check_stop(can_checkpoint=False)
            self._wait(0)
        if not loaded.is_set():
            # The ranks then load it themselves, and their log tells what is wrong.
            self._forkserver.kill()

    def _supervise(self, plan: Plan, gang: Gang | None) -> Outcome:
        self._check_stop(can_checkpoint=False)
        ranks = self._ranks = Ranks(
            plan,
            self._job.processes,
            gang,
            self._variables(),
            self._forkserver,
            on_event=self._publisher.event,
            on_log=self._publisher.log,
            on_exit=self._changed.set,
        )
        try:
            outcome = self._watch(ranks, plan)
        except EndedEarly as ended:
            outcome = ended.outcome
        ranks.kill()
        # Whatever the outcome, a checkpoint that was written is worth keeping.
        while self._publisher.has_files:
            self._wait()
        self._publisher.flush()
        if self._publisher.error:
            raise self._publisher.error
        return outcome

    def _watch(self, ranks: Ranks, plan: Plan) -> Outcome:
        stall_seconds, give_up_at = self._store.settings.stall_seconds, math.inf
        while not ranks.are_over():
            # Only the first node hears from the trainer, so the others must assume that it runs.
            is_under_way = self._publisher.has_started or not self._leads
            if self._check_stop(can_checkpoint=self._job.kind == "train" and is_under_way):
                plan.stop_file.touch()
            if self._leads and self._job.peer_outcome:
                # If the ranks stopped together, ours are about to say so.
                give_up_at = min(give_up_at, awake_seconds() + _PEER_GRACE_SECONDS)
                if awake_seconds() >= give_up_at:
                    return Outcome.model_validate(self._job.peer_outcome)
            if self._leads and awake_seconds() - ranks.last_heard > stall_seconds:
                reason = f"The job hung: it made no progress for {stall_seconds:g} s."
                return Outcome(kind="crashed", reason=reason)
            self._wait()
        ranks.kill()
        outcome = ranks.outcome()
        if self._leads and self._job.nodes > 1 and outcome.kind == "crashed":
            # Another node may be about to tell of the cause.
            self._link.cut.wait(_PEER_GRACE_SECONDS / 2)
        return outcome

    def _check_stop(self, *, can_checkpoint: bool) -> bool:
        """Whether the ranks should stop at a checkpoint. With none to take, the attempt is over."""
        wanted = self._handing_back or (self._leads and self._job.pause_requested)
        if wanted and not can_checkpoint:
            raise EndedEarly(Outcome(kind="stopped", reason="Handed back."))
        return wanted

    def _wait(self, seconds: float = 0.5) -> None:
        self._changed.wait(seconds)
        self._changed.clear()
        if self._link.cut.is_set():
            raise Fenced
        if self._publisher.error:
            raise self._publisher.error

    def _report(self, outcome: Outcome) -> None:
        with self._store.database.exclusive() as session:
            fleet.release(session, self.lease)
            if self._leads:
                self._end(session, outcome)
            elif outcome.kind != "succeeded":
                with suppress(Fenced):
                    job = fleet.fenced(session, self.lease.job_id, self.lease.attempt)
                    job.peer_outcome = job.peer_outcome or outcome.model_dump()

    def _end(self, session: Session, outcome: Outcome) -> None:
        try:
            job = fleet.fenced(session, self.lease.job_id, self.lease.attempt)
        except Fenced:
            if self._job.kind == "import":
                datasets.discard_unregistered(session, self._job, self.lease.attempt)
            elif self._job.kind == "keep":
                models.discard_unregistered(session, self._job, self.lease.attempt)
            return
        if self._imported and outcome.kind == "succeeded":
            datasets.register(session, job, *self._imported)
        if self._kept and outcome.kind == "succeeded":
            models.register(session, job, *self._kept)
        lifecycle.end_attempt(session, job, outcome, self._store.settings.max_failures)
