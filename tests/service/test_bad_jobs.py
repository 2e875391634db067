"""A job that cannot succeed fails with its cause, and the worker takes the next."""

import signal

import pytest

from tests.service.harness import TINY, Service, pictures, zipped
from tests.service.servers import until

MEMORY_CAP = ["sh", "-c", f'ulimit -d {2**20} && exec "$@"', "sh"]


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("service"), max_failures=2) as service:
        (worker,) = service.start()
        service.add_dataset("digits", None, source="built-in")
        worker.terminate()
        worker.wait()
        yield service
        print(service.logs())


@pytest.fixture
def start_worker(service, request):
    """Once the test is done, the worker must still be able to run a job."""
    started = []
    yield lambda **options: started.append(service.start_worker(**options))
    for worker in started:
        try:
            service.add_dataset(f"after-{worker.pid}", zipped(pictures(2)))
            assert not service.ranks()
        finally:
            worker.terminate()
            worker.wait()


def signal_each_attempt(service, id, number):
    seen = set()
    for _ in range(2):
        (rank,) = until(lambda: [rank for rank in service.ranks() if rank not in seen])
        seen.add(rank)
        rank.send_signal(number)
    return service.wait_for(id, "failed")


def test_a_job_that_always_crashes_can_be_resumed_later(service, start_worker):
    start_worker()
    job = signal_each_attempt(service, service.submit(steps=300), signal.SIGUSR1)
    assert job["attempt"] == 2
    assert f"signal {signal.SIGUSR1.value}" in job["error"] and "2 tries" in job["error"]
    service.call("POST", f"/v1/jobs/{job['id']}/resume")
    assert service.wait(job["id"])["error"] is None


def test_a_job_that_hangs(service, start_worker):
    start_worker(CDLGAN_STALL_SECONDS="5")
    job = signal_each_attempt(service, service.submit(steps=10**6), signal.SIGSTOP)
    assert job["attempt"] == 2 and "hung" in job["error"]


def test_a_job_that_runs_out_of_memory(service, start_worker):
    start_worker(prefix=MEMORY_CAP)
    job = service.wait_for(
        service.submit(model={"backbone": "dcgan", "width": 512}, batch_size=4096), "failed"
    )
    assert job["attempt"] == 1 and "Out of memory" in job["error"]


def test_a_run_that_diverges_fails_at_once_and_keeps_its_checkpoint(service, start_worker):
    start_worker()
    spec = {
        **TINY,
        "model": {"backbone": "dcgan", "width": 4, "spectral_norm": False},
        "optimizer": {"g_lr": 1e-3, "d_lr": 1e5},
        "checkpoint_every": 1,
        "steps": 2000,
    }
    job = service.wait_for(service.submit(spec), "failed")
    assert job["attempt"] == 1 and "diverged at step" in job["error"]
    assert service.checkpoints(job["id"])
    service.call("GET", f"/v1/jobs/{job['id']}/metrics")
