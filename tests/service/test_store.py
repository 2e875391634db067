"""The store's own promises, on both databases."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sqlalchemy import select, text

from cdlgan.formats.dataset import DatasetInfo
from cdlgan.specs import SpecError
from cdlgan_store import artifacts, datasets, fleet, jobs, lifecycle, metrics
from cdlgan_store.endings import Ending
from cdlgan_store.errors import Conflict, Forbidden, Invalid, SetupError
from cdlgan_store.keys import FIRST_ADMIN, Caller
from cdlgan_store.migrate import migrate
from cdlgan_store.placement import Offer
from cdlgan_store.tables import Artifact, Base, Dataset, Job
from tests.service.harness import TINY, Service

INFO = DatasetInfo(images=10, resolution=64, channels=3, sha256="0", shard_images=10)


class Queue:
    def __init__(self, service):
        self.settings, self.database = service.settings(), service.database()
        self.add_dataset("digits")

    def add_dataset(self, name, owner="admin", **changes):
        info = {**INFO.model_dump(), **changes}
        with self.database.write() as session:
            session.add(Dataset(name=name, owner=owner, job_id="", info=info, prefix=f"{name}/"))

    def submit(self, spec=TINY, **changes):
        with self.database.exclusive() as session:
            return jobs.submit(session, {**spec, **changes}, FIRST_ADMIN, self.settings).id

    def job(self, id):
        with self.database.read() as session:
            return jobs.get(session, id)

    def join(self, name, gpus=(), lease_seconds=600):
        with self.database.write() as session:
            fleet.renew(session, Offer(name, 2, gpus), name, lease_seconds)

    def claim(self, worker):
        job = fleet.claim(self.database, worker)
        return job and job.id

    def end(self, worker, kind="succeeded"):
        with self.database.exclusive() as session:
            for lease, job in fleet.held_by(session, worker):
                fleet.release(session, lease)
                lifecycle.end_attempt(session, job, Ending(kind=kind, reason="why"), 2)
                job.not_before = 0
            return job.status

    def checkpoint(self, id, step):
        name = f"checkpoint-{step}"
        columns = {"role": "checkpoint", "step": step, "best": False, "size": 1, "sha256": ""}
        with self.database.write() as session:
            artifact = Artifact(job_id=id, name=name, key=name, **columns)
            artifacts.register(session, jobs.get(session, id), artifact)


@pytest.fixture
def service(backend, tmp_path):
    with Service(tmp_path, backend, max_sample_bytes=100 * 64 * 64 * 3) as service:
        yield service


@pytest.fixture
def queue(service):
    queue = Queue(service)
    yield queue
    queue.database.engine.dispose()


def test_servers_that_start_together_migrate_to_the_models(service):
    # On Postgres they are as if on different machines, with no folder in common.
    homes = [service.folder / str(n) if service.servers else service.home for n in range(3)]
    processes = [service.spawn("migrate", CDLGAN_HOME=str(home)) for home in homes]
    assert [process.wait() for process in processes] == [0, 0, 0], service.logs()
    with service.database().engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_a_database_from_a_newer_version_is_refused(queue):
    with queue.database.write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(SetupError, match="newer"):
        migrate(queue.database)


def test_racing_workers_claim_each_job_once(queue, service):
    submitted = [queue.submit() for _ in range(40)]

    def work(name):
        database, claimed = service.database(), []
        queue.join(name)
        while job := fleet.claim(database, name):
            claimed.append(job.id)
            queue.end(name)
        database.engine.dispose()
        return claimed

    with ThreadPoolExecutor(4) as pool:
        claimed = [id for ids in pool.map(work, "abcd") for id in ids]
    assert sorted(claimed) == sorted(submitted)


def test_priority_then_arrival_decide_the_order(queue):
    ids = [queue.submit(priority=priority) for priority in (0, 5, -1, 5, 0)]
    queue.submit(priority=9, resources={"device": "cuda"})
    queue.join("a")
    for index in (1, 3, 0, 4, 2):
        assert queue.claim("a") == ids[index]
        assert queue.claim("a") is None
        queue.end("a")


def test_gpus_are_slots(queue):
    queue.join("a", gpus=["0", "1", "2"])
    ids = [queue.submit(resources={"processes": processes}) for processes in (2, 1, 1)]
    assert [queue.claim("a") for _ in ids] == [*ids[:2], None]
    with queue.database.read() as session:
        slots = {job.id: lease.slots for lease, job in fleet.held_by(session, "a")}
    assert slots == {ids[0]: ["0", "1"], ids[1]: ["2"]}


def test_jobs_over_two_nodes_get_both_or_neither(queue):
    ids = [queue.submit(resources={"nodes": 2}) for _ in range(2)]
    for name in "abc":
        queue.join(name)
    with ThreadPoolExecutor(3) as pool:
        assert [id for id in pool.map(queue.claim, "abc") if id] == ids[:1]
    with queue.database.read() as session:
        held = [job.id for name in "abc" for _, job in fleet.held_by(session, name)]
    assert held == [ids[0], ids[0]]


def test_a_lost_workers_attempt_is_fenced_off(queue):
    id = queue.submit()
    queue.join("a")
    queue.claim("a")
    assert fleet.dismiss_lost(queue.database, 3) == []
    queue.join("a", lease_seconds=-1)
    assert fleet.dismiss_lost(queue.database, 3) == ["a"]
    queue.join("b")
    assert queue.claim("b") == id
    with queue.database.write() as session:
        assert fleet.fenced(session, id, 2).id == id
        with pytest.raises(fleet.Fenced):
            fleet.fenced(session, id, 1)


def test_crashes_count_only_while_a_job_does_not_advance(queue):
    id = queue.submit()
    queue.join("a")
    for step, expected in ((1, "queued"), (2, "queued"), (3, "queued"), (3, "failed")):
        queue.claim("a")
        queue.checkpoint(id, step)
        assert queue.end("a", "crashed") == expected


def test_a_spec_is_checked_against_what_is_stored(queue):
    with pytest.raises(SpecError, match="mlp makes numbers"):
        queue.submit(model={"backbone": "mlp"})
    id = queue.submit()
    queue.checkpoint(id, 5)
    sample = {"kind": "sample", "job": id, "format": "npz"}
    queue.submit(sample, count=100, checkpoint=5)
    for change, cause in (
        ({"count": 101}, "up to 100"),
        ({"checkpoint": 6}, "only at steps 5"),
        ({"checkpoint": "best"}, "no scored checkpoint"),
    ):
        with pytest.raises(Invalid, match=cause):
            queue.submit(sample, **change)
    with pytest.raises(Invalid, match="too few"):
        queue.submit({"kind": "evaluate", "job": id})
    with queue.database.write() as session:
        session.scalars(select(Job).filter_by(id=id)).one().dataset_sha256 = "other"
    with pytest.raises(Conflict, match="other images"):
        queue.submit({"kind": "evaluate", "job": id})


def test_an_owner_can_delete_what_the_jobs_of_others_need(queue):
    ann, bob = Caller("ann", "write"), Caller("bob", "write")
    queue.add_dataset("hers", owner="ann")
    with queue.database.exclusive() as session:
        model = jobs.submit(session, TINY, ann, queue.settings).id
        reader = jobs.submit(session, {**TINY, "dataset": "hers"}, bob, queue.settings).id
    queue.checkpoint(model, 5)
    sample, tuned = queue.submit({"kind": "sample", "job": model}), queue.submit(fine_tune=model)
    queue.checkpoint(tuned, 1)
    for delete, name, id in ((datasets.delete, "hers", reader), (jobs.delete, model, sample)):
        with queue.database.exclusive() as session:
            with pytest.raises(Conflict, match=f"{id}.*force"):
                delete(session, name, ann)
            with pytest.raises(Forbidden):
                delete(session, name, bob, force=True)
            delete(session, name, ann, force=True)
        job = queue.job(id)
        assert job.status == "failed" and name in job.error and "'ann' deleted" in job.error
    assert queue.job(tuned).status == "queued"


@settings(
    derandomize=True,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.differing_executors],
)
@given(
    steps=st.sets(st.integers(1, 200), min_size=1),
    back=st.integers(0, 200),
    count=st.integers(2, 30),
)
def test_metrics_survive_a_resume_and_thin_evenly(queue, steps, back, count):
    id, points = queue.submit(), {step: {"loss": step / 7} for step in sorted(steps)}
    with queue.database.write() as session:
        metrics.append(session, id, "losses", points)
        metrics.drop_after(session, id, back)
        for _ in range(2):
            metrics.append(session, id, "losses", points)
        assert {step: at for step, _, at in metrics.page(session, id, -1, 1000)} == points
        places = [list(points).index(step) for step in metrics.thinned(session, id, count)]
    assert (len(places), places[0], places[-1]) == (min(count, len(steps)), 0, len(steps) - 1)
    gaps = {after - before for before, after in pairwise(places)} or {0}
    assert max(gaps) - min(gaps) <= 1
