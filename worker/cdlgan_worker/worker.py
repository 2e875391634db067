"""The worker: it holds leases, claims jobs, and hands them back when told to stop."""

import logging
import math
import os
import secrets
import shutil
import signal
import socket
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from cdlgan.specs import plugins
from cdlgan_store.db.database import DATABASE_AWAY
from cdlgan_store.errors import brief
from cdlgan_store.jobs.outcomes import Outcome
from cdlgan_store.jobs.states import Status
from cdlgan_store.scheduling import fleet
from cdlgan_store.scheduling.placement import Offer
from cdlgan_store.settings import Settings
from cdlgan_store.store import Store
from cdlgan_worker.attempt import Attempt
from cdlgan_worker.clock import awake_seconds
from cdlgan_worker.forkserver import ForkServer
from cdlgan_worker.hardware import Hardware
from cdlgan_worker.health import Health
from cdlgan_worker.launch import rank_environment

# Spot machines get 30 s of notice, and leaving takes a moment more.
HAND_BACK_SECONDS = 21
_LEAVE_SECONDS = 2
# Training on the CPU uses every core, so each look beside it slows it a little.
_BUSY_LOOK_SECONDS = 1.0
# The embedded broker is itself polled, so without a real one it is the look that starts a job.
_IDLE_LOOK_SECONDS, _EMBEDDED_LOOK_SECONDS = 0.5, 0.15

logger = logging.getLogger(__name__)


class Worker:
    def __init__(self, store: Store, hardware: Hardware, idle_seconds: float = math.inf) -> None:
        """It leaves once it has had no job for `idle_seconds`."""
        self._idle_seconds, self._busy_at = idle_seconds, awake_seconds()
        self._store, self._hardware = store, hardware
        self._offer = Offer(
            secrets.token_hex(8),
            hardware.cores,
            list(hardware.gpus),
            hardware.mps,
            plugins=plugins.installed(),
        )
        self._name = store.settings.worker_name or f"{socket.gethostname()}-{os.getpid()}"
        self._scratch = store.settings.home / "scratch" / self._offer.worker_id
        self._health = Health(store, self._scratch.parent)
        self._forkserver = ForkServer(
            {**rank_environment(None), "OMP_NUM_THREADS": str(hardware.threads)},
            ahead_of_time=store.settings.worker_preload,
        )
        self._trouble: str | None = None
        self._attempts: dict[tuple[str, int], Attempt] = {}
        self._wanted = threading.Event()
        self._drained = threading.Event()
        self._draining = False
        self._renewed_at = float("-inf")

    def run(self) -> None:
        """Until SIGTERM or Ctrl-C. This thread never waits on the store, so it can always act."""
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._on_signal)
        self._scratch.parent.mkdir(exist_ok=True)
        with FileLock(self._scratch.with_suffix(".lock")):
            _remove_scratch_of_dead_workers(self._scratch.parent)
            if self._store.settings.worker_preload:
                self._forkserver.load()
            for loop in (self._serve, self._listen, self._health.recheck_forever):
                threading.Thread(target=loop, daemon=True).start()
            logger.info(
                "Worker %s offers %d cores and %d GPUs.",
                *(self._name, self._offer.cores, len(self._offer.gpus)),
            )
            for problem in self._hardware.problems:
                logger.warning("%s", problem)
            while not self._draining:
                time.sleep(0.2)
                self._stop_ranks_if_cut_off()
            self._drain()
            self._forkserver.close()
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _on_signal(self, *_: object) -> None:
        self._draining = True

    def _listen(self) -> None:
        while True:
            try:
                self._store.broker.listen_forever(self._name, self._wanted.set)
            except Exception as error:
                logger.warning("The broker cannot be used (%s).", type(error).__name__)
            time.sleep(5)

    def _stop_ranks_if_cut_off(self) -> None:
        """Past the lease, another worker may have the job and a claim on its devices."""
        if awake_seconds() - self._renewed_at > self._store.settings.lease_seconds:
            for attempt in list(self._attempts.values()):
                attempt.abandon()

    def _drain(self) -> None:
        logger.info("Worker %s is handing back its jobs.", self._name)
        for attempt in list(self._attempts.values()):
            attempt.hand_back()
        self._wanted.set()
        self._drained.wait(HAND_BACK_SECONDS if self._attempts else _LEAVE_SECONDS)
        self._drained.set()
        leaving = threading.Thread(target=self._leave, daemon=True)
        leaving.start()
        leaving.join(_LEAVE_SECONDS)

    def _leave(self) -> None:
        """Ranks that are still running end with this process, as its pipes close."""
        outcome = Outcome(kind="stopped", reason=f"Worker {self._name} was stopped.")
        with suppress(*DATABASE_AWAY), self._store.database.exclusive() as session:
            fleet.dismiss(
                session, self._offer.worker_id, outcome, self._store.settings.max_failures
            )
        for attempt in list(self._attempts.values()):
            attempt.abandon()

    def _serve(self) -> None:
        idle = _IDLE_LOOK_SECONDS if self._store.settings.broker_url else _EMBEDDED_LOOK_SECONDS
        while not self._drained.is_set():
            self._wanted.clear()
            had_jobs = bool(self._attempts)
            try:
                self._look()
            except DATABASE_AWAY as error:
                logger.warning("The database cannot be used: %s", brief(error))
            except Exception:
                logger.exception("Looking for work failed.")
            if had_jobs or self._attempts:
                self._busy_at = awake_seconds()
            elif not self._wanted.is_set():
                self._leave_if_idle()
            pause = _BUSY_LOOK_SECONDS if self._attempts else idle
            self._wanted.wait(min(pause, self._store.settings.lease_seconds / 5))

    def _leave_if_idle(self) -> None:
        if not self._draining and awake_seconds() - self._busy_at >= self._idle_seconds:
            logger.info("Worker %s has had no job for %g s.", self._name, self._idle_seconds)
            self._draining = True

    def _look(self) -> None:
        store, worker_id, draining = self._store, self._offer.worker_id, self._draining
        lease_seconds, asked_at = store.settings.lease_seconds, awake_seconds()
        trouble = self._health.trouble()
        has_news = draining or trouble != self._trouble
        if has_news or asked_at - self._renewed_at > lease_seconds / 10:
            with store.database.write() as session:
                fleet.renew(
                    session,
                    self._offer,
                    self._name,
                    lease_seconds,
                    draining=draining,
                    trouble=trouble,
                )
            if trouble != self._trouble:
                state = f"takes no jobs. {trouble}" if trouble else "takes jobs again."
                logger.warning("Worker %s %s", self._name, state)
            self._renewed_at, self._trouble = asked_at, trouble
        if not draining and fleet.claim(store.database, worker_id):
            self._wanted.set()
        self._follow_leases()
        if draining and not self._attempts:
            self._drained.set()

    def _follow_leases(self) -> None:
        """The leases are the truth: another worker's claim may add one, a cancel end one."""
        self._attempts = {key: run for key, run in self._attempts.items() if not run.is_over}
        with self._store.database.read() as session:
            held = fleet.held_by(session, self._offer.worker_id)
        current = set()
        for lease, job in held:
            key = (lease.job_id, lease.attempt)
            if key not in self._attempts:
                # Threads beyond the cores would spin, and slow the other job several times over.
                is_beside = job.light and self._attempts
                hardware = replace(self._hardware, threads=1) if is_beside else self._hardware
                self._attempts[key] = Attempt(
                    self._store,
                    hardware,
                    self._health,
                    self._forkserver,
                    lease,
                    job,
                    self._scratch,
                    self._wanted.set,
                )
                self._attempts[key].start()
            if job.status == Status.RUNNING and job.attempt == lease.attempt:
                current.add(key)
                self._attempts[key].update(job)
                # Training would use up what room is left. Now its checkpoint may still fit.
                if self._trouble and job.kind == "train" and self._health.disk_trouble():
                    self._attempts[key].hand_back()
        for key, attempt in self._attempts.items():
            if key not in current:
                attempt.abandon()
            elif self._draining:
                attempt.hand_back()


def _remove_scratch_of_dead_workers(parent: Path) -> None:
    for lock in parent.glob("*.lock"):
        with suppress(Timeout), FileLock(lock, timeout=0):
            shutil.rmtree(lock.with_suffix(""), ignore_errors=True)
            lock.unlink(missing_ok=True)


def serve(settings: Settings, idle_seconds: float = math.inf) -> None:
    Worker(Store.open(settings), Hardware.detect(), idle_seconds).run()
