"""The store's own promises, on both databases."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sqlalchemy import select

from cdlgan.formats.checkpoint import MODEL_FILE
from cdlgan.specs import SpecError
from cdlgan_store import datasets
from cdlgan_store.db.tables import Artifact, Dataset, Garbage, Job
from cdlgan_store.errors import Conflict, Forbidden, Invalid
from cdlgan_store.jobs import artifacts, metrics
from cdlgan_store.jobs import service as jobs
from cdlgan_store.keys import Caller
from cdlgan_store.scheduling import fleet
from tests.service.harness import TINY
from tests.store.queue import INFO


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


def test_every_finished_stage_keeps_its_model_checkpoint_and_scores(queue):
    def chosen():
        with queue.database.read() as session:
            job = jobs.get(session, id)
            return artifacts.model(session, job, "latest"), artifacts.to_fine_tune(session, job)

    id = queue.submit(keep_checkpoints=2)
    queue.finish(id, 20)
    # To more steps, back to as many as it has run, and on again.
    for steps in (40, 20, 40):
        queue.change(jobs.resume, id, queue.settings, {"steps": steps})
        queue.begin(id, 20)
        assert MODEL_FILE in queue.steps(id, "model")
        if steps == 20:
            queue.finish(id, 20)
        else:
            queue.change(jobs.pause, id)
    queue.finish(id, 40)
    queue.change(jobs.resume, id, queue.settings, {"steps": 100})
    for step in (50, 60, 70):
        queue.checkpoint(id, step)
    assert [artifact.step for artifact in chosen()] == [70, 70]

    queue.change(jobs.cancel, id)
    assert [artifact.name for artifact in chosen()] == [MODEL_FILE, "checkpoint-40"]
    assert [stage["scores"] for stage in queue.job(id).stages] == [{"fd": 20}, {"fd": 40}]
    assert list(queue.steps(id).values()) == [70, 60, 40, 20]
    # Not even a run that must start over takes a model away.
    queue.begin(id, 0)
    assert queue.steps(id, "model") == {MODEL_FILE: 40, "generator-00000020.safetensors": 20}
    with queue.database.read() as session:
        assert not session.scalar(select(Garbage).where(Garbage.path.in_(select(Artifact.key))))


def test_the_best_checkpoint_of_a_stage_outlives_a_better_one(queue):
    id = queue.submit(keep_checkpoints=2)
    queue.checkpoint(id, 5, best=True)
    queue.finish(id, 20, best_step=5)
    queue.change(jobs.resume, id, queue.settings, {"steps": 100})
    for step in (30, 40, 50, 60):
        queue.checkpoint(id, step, best=step <= 40)
    assert list(queue.steps(id).values()) == [60, 50, 40, 20, 5]


def test_a_checkpoint_is_kept_while_a_job_names_it(queue):
    id = queue.submit(keep_checkpoints=2)
    queue.add_dataset("many", images=1000)
    waiting = []
    for step, fields in enumerate(
        ({"kind": "sample"}, {"kind": "export"}, {"kind": "evaluate", "reference": "many"}), 1
    ):
        queue.checkpoint(id, step)
        waiting.append(queue.submit(fields, job=id, checkpoint=str(step)))
    for step in (4, 5, 6):
        queue.checkpoint(id, step)
    assert list(queue.steps(id).values()) == [6, 5, 3, 2, 1]
    queue.change(jobs.cancel, waiting[1])
    queue.checkpoint(id, 7)
    assert list(queue.steps(id).values()) == [7, 6, 3, 1]


@pytest.mark.parametrize("name", ["photos", "real"])
def test_a_run_goes_on_only_with_the_pictures_that_it_began_with(queue, name):
    def resume():
        queue.change(jobs.resume, id, queue.settings, {"steps": 40})

    def holds(info):
        with queue.database.write() as session:
            session.merge(Dataset(name=name, owner="admin", job_id="", info=info))

    for each in ("photos", "real"):
        queue.add_dataset(each, images=1000)
    id = queue.submit(dataset="photos", evaluation={"reference": "real"})
    queue.begin(id)
    queue.finish(id, 20)
    queue.change(datasets.delete, name)
    same = {**INFO.model_dump(), "images": 1000}
    holds({**same, "sha256": "other"})
    with pytest.raises(Conflict, match=f"'{name}' now holds other images"):
        resume()

    # During the import nothing is known yet, so the check comes when the job starts.
    holds(None)
    resume()
    waiting = [id, queue.submit({"kind": "evaluate", "job": id})] if name == "photos" else [id]
    for each in waiting:
        holds({**same, "sha256": "other"})
        with pytest.raises(Conflict, match=f"'{name}' now holds other images"):
            queue.begin(each, 20)
        holds(same)
        queue.begin(each, 20)


def test_fine_tuning_that_cannot_work_is_refused_though_the_parents_dataset_is_gone(queue):
    model = {
        "backbone": "dcgan",
        "width": 4,
        "conditional": True,
        "spectral_norm": False,
        "d_gain": 1,
    }
    pets = {"classes": ["cat", "dog"]}
    queue.add_dataset("pets", **pets)
    id = queue.submit(dataset="pets", model=model)
    queue.begin(id)
    queue.finish(id, 20)
    queue.change(datasets.delete, "pets")
    queue.add_dataset("grey", **pets, channels=1)
    with pytest.raises(SpecError, match="3 channel"):
        queue.submit(dataset="grey", model=model, fine_tune=id)
    queue.add_dataset("more", classes=["a", "b", "c"])
    queue.submit(dataset="more", model=model, method="cfd", fine_tune=id)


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
