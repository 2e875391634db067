"""Jobs of several ranks, on one machine and across two."""

import ipaddress
import subprocess
import sys
import uuid
from contextlib import ExitStack

import psutil
import pytest

from tests.service.disturbed import LONG, assert_unharmed, outcome, starting_steps, under_way
from tests.service.harness import Service
from tests.service.servers import until

SPEC = {**LONG, "steps": 150}
TWO_NODES = {**SPEC, "resources": {"nodes": 2}}
WORKER_WITH_THREE_GPUS = """
from cdlgan_store.settings import Settings
from cdlgan_store.store import Store
from cdlgan_worker.hardware import Hardware
from cdlgan_worker.worker import Worker
gpus = {name: f"GPU-absent-{name}" for name in "abc"}
Worker(Store.open(Settings()), Hardware(cores=2, threads=2, gpus=gpus, mps=False)).run()
"""
# /proc shows only the variables that a process began with, so each rank leaves a note of its own.
# It waits for the others, as the first rank to fail ends its job.
TELL_OF_GPUS = """
import os, pathlib, sys, time
def tell(event, arguments):
    if event == "open" and str(arguments[0]).endswith("plan.json"):
        if gpus := os.environ["CUDA_VISIBLE_DEVICES"]:
            here = pathlib.Path(__file__).parent
            (here / f"{gpus} {os.environ['LOCAL_RANK']}").touch()
            while len(list(here.glob("GPU-*"))) < 3:
                time.sleep(0.05)
sys.addaudithook(tell)
"""


@pytest.fixture(scope="module")
def machines():
    """Two network namespaces, joined to each other and to nothing else."""
    names = [f"cdl{uuid.uuid4().hex[:8]}" for _ in range(2)]

    def ip(command):
        subprocess.run(["env", "ip", *command.split()], check=True)

    with ExitStack() as stack:
        try:
            for name in names:
                ip(f"netns add {name}")
                stack.callback(ip, f"netns delete {name}")
            ip(f"link add eth0 netns {names[0]} type veth peer name eth0 netns {names[1]}")
        except subprocess.CalledProcessError:
            pytest.skip("Making network namespaces needs root and iproute2.")
        for number, name in enumerate(names, 1):
            ip(f"-n {name} address add 10.77.0.{number}/24 dev eth0")
            ip(f"-n {name} link set eth0 up")
            ip(f"-n {name} link set lo up")
        yield {
            name: {"prefix": ["ip", "netns", "exec", name], "CDLGAN_WORKER_ADDRESS": f"10.77.0.{n}"}
            for n, name in enumerate(names, 1)
        }


@pytest.fixture(scope="module")
def one_machine(tmp_path_factory):
    """What two ranks on one machine give, and the addresses that they listened on."""
    if psutil.cpu_count() < 2:
        pytest.skip("Two ranks need two cores.")
    with Service(tmp_path_factory.mktemp("one")) as service:
        service.start()
        id = under_way(service, {**SPEC, "resources": {"processes": 2}})
        assert len(service.ranks()) == 2
        listening = [
            connection.laddr.ip
            for process in service.processes()
            for connection in process.net_connections()
            if connection.status == psutil.CONN_LISTEN
        ]
        return outcome(service, id), listening


def test_ranks_on_one_machine_listen_only_on_loopback(one_machine):
    _, listening = one_machine
    assert len(listening) >= 3
    assert all(ipaddress.ip_address(address).is_loopback for address in listening)


def test_ranks_see_only_the_gpus_of_their_own_job(tmp_path):
    with Service(tmp_path) as service:
        service.start(workers=0)
        (tmp_path / "sitecustomize.py").write_text(TELL_OF_GPUS)
        path = [str(tmp_path), *filter(None, [service.environment.get("PYTHONPATH")])]
        prefix = [sys.executable, "-c", WORKER_WITH_THREE_GPUS]
        service.start_worker(prefix=prefix, PYTHONPATH=":".join(path))
        service.add_dataset("digits", None, source="built-in")
        ids = [service.submit(resources={"processes": processes}) for processes in (2, 1)]
        # The GPUs are only declared, which is the machine's fault and not the jobs'.
        for id in ids:
            service.wait(id, lambda job: "cannot run torch on cuda" in (job["waiting"] or ""))
        pair = "GPU-absent-a,GPU-absent-b"
        seen = sorted(note.name for note in tmp_path.glob("GPU-*"))
        assert seen == [f"{pair} 0", f"{pair} 1", "GPU-absent-c 0"]


def test_two_nodes_survive_a_reclaim_and_a_kill(tmp_path, machines, one_machine):
    with Service(tmp_path, lease_seconds=6) as service:
        service.start(workers=0)
        first, second = machines
        workers = {first: service.start_worker(first, **machines[first])}
        id = service.submit(TWO_NODES)
        service.wait(id, lambda job: "No worker can run this job" in job["waiting"])
        workers[second] = service.start_worker(second, **machines[second])

        def follower():
            fleet = service.items("/v1/workers")
            return next(w["name"] for w in fleet if w["leases"][0]["node_rank"] == 1)

        until(lambda: starting_steps(service, id))
        assert [len(service.ranks(worker)) for worker in workers.values()] == [1, 1]
        name = follower()
        workers[name].terminate()
        assert workers[name].wait() == 0
        handed_back = service.wait_for(id, "queued")["progress"]["step"]
        assert service.checkpoints(id)[-1]["step"] == handed_back

        workers[name] = service.start_worker(name, **machines[name])
        service.wait(id, lambda _: service.checkpoints(id)[-1]["step"] > handed_back)
        name = follower()
        workers[name].kill()
        service.start_worker(name, **machines[name])
        assert_unharmed(service, id, one_machine[0], attempts=3)
        # The API, and two workers, each with its preloaded process.
        until(lambda: len(service.processes()) == 5)

        scoring = {"extractor": "classifier", "metrics": ["fid"], "samples": 64}
        spec = {"kind": "evaluate", "job": id, "resources": {"nodes": 2}, **scoring}
        assert service.wait(service.submit(spec))["result"]["scores"]["fd_classifier"] > 0
