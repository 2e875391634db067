"""Processes die, freeze and are reclaimed. The job still ends once, with the same weights."""

import signal
import time

import pytest

from tests.service.disturbed import LONG, assert_unharmed, outcome, starting_steps, under_way
from tests.service.harness import Service
from tests.service.servers import until


@pytest.fixture(scope="module")
def embedded(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("embedded")) as service:
        service.start()
        yield service
        print(service.logs())


def test_a_killed_rank(embedded, undisturbed):
    id = under_way(embedded)
    embedded.ranks()[0].kill()
    assert_unharmed(embedded, id, undisturbed, attempts=2)


def test_a_killed_api(embedded, undisturbed):
    id = under_way(embedded)
    embedded.api.kill()
    embedded.api.wait()
    embedded.start(workers=0)
    assert_unharmed(embedded, id, undisturbed, attempts=1)


def test_pause_then_a_truncated_checkpoint_then_training_further(embedded, undisturbed):
    id = under_way(embedded, {**LONG, "steps": 500}, checkpoints=2)
    assert embedded.call("POST", f"/v1/jobs/{id}/pause")["pause_requested"]
    paused = embedded.wait_for(id, "paused")
    assert not embedded.ranks() and not embedded.items("/v1/workers")[0]["leases"]
    *_, before, newest = embedded.checkpoints(id)
    assert newest["step"] == paused["progress"]["step"]

    content = embedded.client.get(f"/v1/jobs/{id}/artifacts/{newest['name']}").content
    for key in embedded.stored_keys():
        if id in key and key.endswith(newest["name"]):
            embedded.overwrite(key, content[: len(content) // 2])
    embedded.call("POST", f"/v1/jobs/{id}/resume")
    (warning,) = embedded.wait(id)["warnings"]
    assert f"{newest['name']} is damaged" in warning

    embedded.call("POST", f"/v1/jobs/{id}/resume", 409)
    embedded.call("POST", f"/v1/jobs/{id}/resume", 422, json={"steps": 499})
    assert embedded.call("POST", f"/v1/jobs/{id}/resume", json={"steps": 600})["result"] is None
    assert outcome(embedded, id) == undisturbed
    assert starting_steps(embedded, id) == [0, before["step"], 500]


def test_a_killed_worker_that_comes_back_under_its_name(tmp_path, undisturbed):
    with Service(tmp_path, lease_seconds=5, worker_name="node-1") as service:
        (worker,) = service.start()
        # No checkpoint falls due by step, so the one that it resumes from was taken by time.
        id = under_way(service, {**LONG, "checkpoint_every": 10**6, "checkpoint_seconds": 0.3})
        worker.kill()
        until(lambda: not service.ranks(), 10)
        service.start_worker()
        assert_unharmed(service, id, undisturbed, attempts=2)
        assert [worker["name"] for worker in service.items("/v1/workers")] == ["node-1"]
        assert len(list((service.home / "scratch").glob("*.lock"))) == 1


def test_a_worker_frozen_past_its_lease(tmp_path, servers, undisturbed):
    with Service(tmp_path, servers, lease_seconds=4) as service:
        (frozen,) = service.start()
        id = under_way(service)
        frozen.send_signal(signal.SIGSTOP)
        service.start_worker()
        until(lambda: len(starting_steps(service, id)) == 2)
        # Meanwhile its rank has trained on, and it wakes with much to publish.
        frozen.send_signal(signal.SIGCONT)
        assert_unharmed(service, id, undisturbed, attempts=2)
        attempts = [line["attempt"] for line in service.items(f"/v1/jobs/{id}/logs")]
        assert attempts == sorted(attempts)
        until(lambda: len(service.items("/v1/workers")) == 2)
        registered = len(service.items(f"/v1/jobs/{id}/artifacts"))
        until(lambda: sum(id in key for key in service.stored_keys()) == registered)


def test_a_machine_that_sleeps_past_the_lease_loses_nothing(tmp_path, undisturbed):
    with Service(tmp_path, lease_seconds=4) as service:
        service.start()
        id = under_way(service)
        asleep = service.processes()
        for process in asleep:
            process.suspend()
        time.sleep(6)
        # The API first, so that it finds the lease run out.
        for process in asleep:
            process.resume()
            time.sleep(0.5)
        assert_unharmed(service, id, undisturbed, attempts=1)


def test_ten_spot_reclaims(tmp_path, undisturbed):
    with Service(tmp_path, max_failures=1) as service:
        (worker,) = service.start()
        id = service.submit(LONG, checkpoint_every=10**6)
        for attempt in range(1, 11):
            service.wait(id, lambda job, attempt=attempt: job["attempt"] == attempt)
            # Most come while the ranks start, which keeps the job from ending before the tenth.
            is_training = attempt in (1, 10)
            if is_training:
                expected = 1 + (attempt == 10)
                until(lambda expected=expected: len(starting_steps(service, id)) == expected)
            asked_at = time.monotonic()
            worker.terminate()
            assert worker.wait() == 0
            assert time.monotonic() - asked_at < 25
            job = service.job(id)
            assert job["status"] == "queued"
            assert service.checkpoints(id)[-1]["step"] == job["progress"]["step"]
            assert not service.items("/v1/workers")
            worker = service.start_worker()
        assert_unharmed(service, id, undisturbed, attempts=11)
