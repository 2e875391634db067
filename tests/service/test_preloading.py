"""Ranks are forked from one process that has loaded torch, and nothing else."""

import json
import os
import sys

import pytest

from cdlgan_worker.forkserver import FOR_EVERY_JOB, ForkServer
from cdlgan_worker.launch import rank_environment
from tests.service.disturbed import LONG, under_way
from tests.service.harness import TOKEN, Service
from tests.service.servers import until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks ranks.")

# Any of these would start the driver in the preloaded process, and leave its children none.
NO_CUDA = """
import os, torch
torch._C._cuda_init = torch._C._cuda_getDeviceCount = lambda: os._exit(1)
"""
REPORT = """
import json, os, threadpoolctl, torch
pools = {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
total = (torch.ones(512, 512) @ torch.ones(512, 512)).add(1).mean().item()
print(json.dumps([[*{torch.get_num_threads(), *pools}], total, dict(os.environ)]))
"""


def test_each_child_has_its_own_threads_and_variables_and_no_import_starts_cuda(
    tmp_path, monkeypatch
):
    (tmp_path / "no_cuda.py").write_text(NO_CUDA)
    (tmp_path / "report.py").write_text(REPORT)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr("cdlgan_worker.forkserver.FOR_EVERY_JOB", ("no_cuda", *FOR_EVERY_JOB))
    shared = {**rank_environment(None), "OMP_NUM_THREADS": "2"}
    server = ForkServer(shared, ahead_of_time=True)
    try:
        assert server.load().wait(120)
        for threads in (1, min(2, len(os.sched_getaffinity(0)))):
            own = {**shared, "OMP_NUM_THREADS": str(threads), "CUDA_VISIBLE_DEVICES": "GPU-a"}
            child = server.fork(["report"], own)
            with child.stdin, child.stdout, child.stderr:
                assert child.wait() == 0, child.stderr.read()
                assert json.loads(child.stdout.read()) == [[threads], 513, own]
    finally:
        server.close()


def test_a_job_outlives_the_preloaded_process_which_is_replaced_and_dies_with_its_worker(tmp_path):
    with Service(tmp_path) as service:
        (worker,) = service.start()
        service.add_dataset("digits", None, source="built-in")
        assert not service.preloaded(worker)

        id = under_way(service, {**LONG, "steps": 10**6})
        first, (rank,) = service.preloaded(worker), service.ranks()
        assert first in rank.parents() and TOKEN not in str(first.environ())
        assert first.num_threads() == 1
        first.kill()
        until(lambda: service.preloaded(worker) not in (None, first))
        step = service.job(id)["progress"]["step"]
        assert service.wait(id, lambda job: job["progress"]["step"] > step)["attempt"] == 1

        # Slurm and systemd stop a worker by signalling all of its processes.
        for process in [worker, *rank.parents()[:1], rank]:
            process.terminate()
        assert worker.wait() == 0 and "Handed back at step" in service.logs()

        worker = service.start_worker()
        until(lambda: service.preloaded(worker))
        worker.kill()
        until(lambda: [process.pid for process in service.processes()] == [service.api.pid], 10)


def test_a_worker_loads_torch_before_any_job_by_default(tmp_path):
    with Service(tmp_path, worker_preload="") as service:
        (worker,) = service.start()
        assert "timm" in until(lambda: service.preloaded(worker)).cmdline()
