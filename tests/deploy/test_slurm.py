"""The sbatch example on a real Slurm of one node. It takes minutes: `pytest -m slurm`."""

import os
import shutil
import socket
import subprocess
import sys
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from tests.deploy.stack import ROOT
from tests.service.disturbed import LONG, assert_unharmed, outcome, starting_steps
from tests.service.harness import Service
from tests.service.servers import until

pytestmark = [pytest.mark.slurm, pytest.mark.timeout(900)]

PROGRAMS = ("ip", "munged", "slurmctld", "slurmd", "sbatch")
CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
JobCompType=jobcomp/filetxt
JobCompLoc={folder}/ended
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=16384
PartitionName=all Nodes=ALL Default=YES State=UP
"""


@pytest.fixture
def slurm(tmp_path):
    """Runs Slurm's commands. It lives in a network namespace that has nothing but loopback."""
    if os.geteuid() or not all(map(shutil.which, PROGRAMS)):
        pytest.skip("This needs root, and: apt-get install iproute2 slurmctld slurmd slurm-client")
    folder, namespace = tmp_path / "slurm", f"cdl{uuid.uuid4().hex[:8]}"
    (folder / "spool").mkdir(parents=True)
    # Named, or slurmd would look for cgroups, which nothing here uses.
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    host = socket.gethostname().partition(".")[0]
    (folder / "slurm.conf").write_text(CONFIG.format(host=host, folder=folder))
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))
    inside = ["ip", "netns", "exec", namespace, "env", f"SLURM_CONF={folder}/slurm.conf"]

    def run(*command, **options):
        return subprocess.check_output([*inside, *command], text=True, cwd=folder, **options)

    with ExitStack() as stack:

        def start(*command):
            log = stack.enter_context((folder / f"{command[0]}.log").open("wb"))
            daemon = subprocess.Popen([*inside, *command], stdout=log, stderr=log)
            stack.callback(daemon.wait)
            stack.callback(daemon.terminate)

        subprocess.run(["ip", "netns", "add", namespace], check=True)
        stack.callback(subprocess.run, ["ip", "netns", "delete", namespace])
        run("ip", "link", "set", "lo", "up")
        # With 127.0.0.1 alone, glibc tells Slurm that there is no IPv4.
        run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        # Forced, since other users cannot enter the socket's folder.
        start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        until((folder / "munge.socket").exists, 30)
        start("slurmctld", "-D")
        start("slurmd", "-D")
        until(
            lambda: run("sinfo", "--noheader", "--format=%T").strip() == "idle",
            60,
            ignoring=(subprocess.CalledProcessError,),
        )
        stack.callback(until, lambda: not run("squeue", "--noheader"), 60)
        stack.callback(run, "scancel", "--partition=all")
        yield run


def test_a_job_outlasts_three_allocations(slurm, tmp_path):
    with (
        Service(tmp_path / "service", max_failures=1) as service,
        Service(tmp_path / "calm") as calm,
    ):
        service.start(workers=0)
        id = service.submit(LONG)
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        slurm(
            *("sbatch", "--array=1-4%1", "--time=3", "--cpus-per-task=1"),
            *(f"--output={service.folder}/slurm-%a.log", ROOT / "deploy/slurm/worker.sbatch", "3"),
            env={**service.environment, "PATH": path, "OMP_NUM_THREADS": "64"},
        )
        calm.start()
        calm_id = calm.submit(LONG)
        for allocation in (1, 2, 3):
            log = service.folder / f"slurm-{allocation}.log"
            until(lambda count=allocation: len(starting_steps(service, id)) == count)
            # Held still until the worker is signalled, the job is long without using the CPU.
            (rank,) = service.ranks()
            rank.suspend()
            (offer,) = service.items("/v1/workers")
            assert (offer["cores"], offer["gpus"]) == (1, [])
            assert rank.environ()["OMP_NUM_THREADS"] == "1"
            until(lambda log=log: "handing back" in log.read_text())
            with suppress(psutil.NoSuchProcess):
                rank.resume()
            until(lambda log=log: "Handed back at step" in log.read_text(), 30)
        assert_unharmed(service, id, outcome(calm, calm_id), attempts=4)

        # No allocation met its limit, and the last ended because it was idle.
        until(lambda: not slurm("squeue", "--noheader"), 30)
        ended = (tmp_path / "slurm" / "ended").read_text().split()
        states = [word.removeprefix("JobState=") for word in ended if word.startswith("JobState=")]
        assert states == ["COMPLETED"] * 4
        assert "had no job for 3 s" in (service.folder / "slurm-4.log").read_text()
