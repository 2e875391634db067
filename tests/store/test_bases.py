"""An import that grows a dataset holds its base until it is over."""

import pytest
from sqlalchemy import select

from cdlgan_store import datasets
from cdlgan_store.db.tables import Dataset, JobEvent
from cdlgan_store.errors import Conflict
from cdlgan_store.jobs import lifecycle
from cdlgan_store.jobs import service as jobs
from cdlgan_store.jobs.imports import ImportSpec
from cdlgan_store.keys import FIRST_ADMIN


def add(queue, name, base=None):
    spec = ImportSpec(name=name, base=base)
    with queue.database.exclusive() as session:
        return datasets.add(session, spec, FIRST_ADMIN, lifecycle.new_job_id()).id


def test_a_base_is_deleted_only_by_force_which_fails_each_job_once(queue):
    grown = add(queue, "grown", "digits")
    training = queue.submit(dataset="grown", evaluation={"reference": "digits"})
    with pytest.raises(Conflict, match="2 unfinished"):
        queue.change(datasets.delete, "digits")
    with queue.database.exclusive() as session:
        datasets.delete(session, "digits", FIRST_ADMIN, force=True)
    assert "'digits', which 'admin' deleted" in queue.job(grown).error
    with queue.database.read() as session:
        assert not session.get(Dataset, "grown")
        events = session.scalars(select(JobEvent).filter_by(job_id=training, type="status"))
        assert sorted(event.data["status"] for event in events) == ["failed", "queued"]


def test_a_base_that_is_importing_is_waited_for_and_its_failure_is_passed_on(queue):
    ids = [add(queue, "one"), add(queue, "two", "one"), add(queue, "three", "two")]
    assert [queue.job(id).blocked for id in ids] == [False, True, True]
    queue.change(jobs.cancel, ids[0])
    assert "'two' was not imported. 'one' was not imported" in queue.job(ids[2]).error
    assert queue.job(add(queue, "four", "mnist")).blocked
    with queue.database.read() as session:
        assert set(session.scalars(select(Dataset.name))) == {"digits", "four", "mnist"}
