"""When a request becomes a spec, and for what hardware."""

import pytest
from sqlalchemy import func, select

from cdlgan.data import build_built_in
from cdlgan.specs import SpecError, validate
from cdlgan.specs.names import BUILT_IN_DATASETS
from cdlgan.specs.study import StudySpec
from cdlgan_store.db.tables import Base, Dataset
from cdlgan_store.errors import Conflict, Invalid
from cdlgan_store.jobs import service as jobs
from cdlgan_store.jobs import studies
from cdlgan_store.keys import FIRST_ADMIN
from cdlgan_store.scheduling import fleet
from tests.store.queue import INFO

OPEN = {"kind": "train", "dataset": "digits", "model": {"backbone": "dcgan"}, "evaluation": None}
ON_CPU, ON_GPU = 32, 64


def width(queue, id):
    return queue.job(id).spec["model"]["width"]


def test_a_job_is_sized_by_the_device_that_first_claims_it(queue):
    id = queue.submit(OPEN)
    assert (width(queue, id), queue.job(id).provisional) == (ON_CPU, True)
    queue.join("gpu", gpus=["0"])
    assert width(queue, queue.submit(OPEN)) == ON_GPU
    assert queue.claim("gpu") == id
    settled = queue.job(id)
    assert (width(queue, id), settled.provisional, settled.request) == (ON_GPU, False, OPEN)

    queue.join("gpu", lease_seconds=-1)
    fleet.dismiss_lost(queue.database, 3)
    queue.join("cpu")
    assert queue.claim("cpu") == id
    assert queue.job(id).spec == queue.job(queue.submit(settled.spec)).spec == settled.spec


def test_the_runs_of_a_study_are_sized_alike(queue):
    spec = validate(StudySpec, {"base": OPEN, "seeds": [0, 1]})
    with queue.database.exclusive() as session:
        studies.submit(session, spec, spec.cells(), FIRST_ADMIN, queue.settings)
    queue.join("cpu")
    first = queue.claim("cpu")
    queue.join("gpu", gpus=["0"])
    second = queue.claim("gpu")
    assert queue.job(second).spec == {**queue.job(first).spec, "seed": 1}


def test_a_job_is_checked_against_a_dataset_that_was_still_being_imported(queue):
    with queue.database.write() as session:
        session.add(Dataset(name="late", owner="admin", job_id=""))
    ids = [
        queue.submit(OPEN, dataset="late", model={"conditional": each}) for each in (True, False)
    ]
    with queue.database.write() as session:
        session.get(Dataset, "late").info = INFO.model_dump()
        for id in ids:
            jobs.get(session, id).blocked = False
    queue.join("a")
    assert [queue.claim("a"), queue.claim("a")] == ids
    assert queue.job(ids[0]).status == "failed" and "no classes" in queue.job(ids[0]).error
    assert queue.job(ids[1]).status == "running"


@pytest.mark.parametrize("length", [{"steps": 77}, {"max_seconds": 90}])
def test_a_length_that_is_given_before_the_first_claim_holds(queue, length):
    id = queue.submit(OPEN, max_seconds=60)
    with pytest.raises(Conflict, match="Pause"):
        queue.change(jobs.resume, id, queue.settings, length)
    queue.change(jobs.pause, id)
    queue.change(jobs.resume, id, queue.settings, length)
    queue.join("gpu", gpus=["0"])
    queue.claim("gpu")
    assert queue.job(id).length == {"steps": None, "max_seconds": None, **length}
    assert width(queue, id) == ON_GPU


def test_more_time_must_be_more_than_was_used(queue):
    id = queue.submit()
    queue.finish(id, 20, train_seconds=50)
    with pytest.raises(Invalid, match="50 s"):
        queue.change(jobs.resume, id, queue.settings, {"max_seconds": 30})


def test_a_dry_run_stores_nothing_and_gives_what_the_job_gets(queue):
    def dry_run(request):
        with queue.database.write() as session:
            return jobs.submit(session, request, FIRST_ADMIN, queue.settings, dry_run=True).spec

    def rows():
        with queue.database.read() as session:
            counts = (select(func.count()).select_from(t) for t in Base.metadata.tables.values())
            return sum(map(session.scalar, counts))

    request, before = {**OPEN, "dataset": "cifar10"}, rows()
    spec = dry_run(request)
    with pytest.raises(SpecError, match="Stacking needs grey"):
        dry_run({**OPEN, "dataset": "stacked:cifar10"})
    assert rows() == before
    # The second finds the import under way.
    assert [queue.job(queue.submit(request)).spec for _ in range(2)] == [spec, spec]
    assert spec["model"]["width"] == 64


@pytest.mark.parametrize("name", ["digits", "gaussian-1d"])
def test_a_built_in_dataset_is_as_its_outline_says(name, tmp_path):
    fields = {"images", "resolution", "channels", "dtype", "classes"}
    built = build_built_in(name, tmp_path / name)
    assert built.model_dump(include=fields) == BUILT_IN_DATASETS[name].model_dump(include=fields)
