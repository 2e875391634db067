"""What may and may not hold a job up, on both databases."""

import time
from types import SimpleNamespace

import pytest
from sqlalchemy import update

from cdlgan_api import reconciler
from cdlgan_store.db.tables import Worker
from cdlgan_store.jobs import lifecycle
from cdlgan_store.jobs.outcomes import Outcome
from cdlgan_store.scheduling import fleet
from tests.service.harness import Service
from tests.store.queue import Queue


@pytest.fixture
def queue(backend, tmp_path):
    with Service(tmp_path, backend, lease_seconds=1) as service:
        queue = Queue(service)
        yield queue
        queue.database.engine.dispose()


def test_a_retried_job_keeps_its_place(queue):
    first = queue.submit(resources={"nodes": 2})
    queue.submit()
    for name in "ab":
        queue.join(name)
    for _ in range(3):
        assert queue.claim("a") == first
        with queue.database.exclusive() as session:
            [(lease, job)] = fleet.held_by(session, "a")
            fleet.release(session, lease)
            lifecycle.end_attempt(session, job, Outcome(kind="crashed", reason="why"), 9)
        # The other node's ranks are not gone yet.
        assert queue.claim("a") is None
        with queue.database.exclusive() as session:
            fleet.release(session, fleet.held_by(session, "b")[0][0])


def test_a_sample_job_holds_up_only_other_sample_jobs(queue):
    id = queue.submit()
    queue.checkpoint(id, 5)
    kinds = ("sample", "sample", "export")
    sample, _, export = (queue.submit({"kind": kind, "job": id}) for kind in kinds)
    queue.join("a")
    assert [queue.claim("a") for _ in range(4)] == [id, sample, export, None]


def test_after_a_sleep_a_worker_has_one_lease_in_which_to_speak(queue):
    broker = SimpleNamespace(wake=lambda: None)
    store = SimpleNamespace(settings=queue.settings, database=queue.database, broker=broker)

    def remains():
        watch.requeue(store)
        with queue.database.read() as session:
            return bool(session.get(Worker, "a"))

    watch = reconciler.LeaseWatch()
    queue.join("a")
    assert remains()
    time.sleep(0.6)
    with queue.database.write() as session:
        session.execute(update(Worker).values(expires_at=0))
    woke_at = time.monotonic()
    while remains():
        assert time.monotonic() < woke_at + 60
        time.sleep(0.05)
    assert time.monotonic() - woke_at > 0.9
