"""A fault of a machine costs no job, is told, and passes when it is mended."""

import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.service.harness import Service, pictures, zipped
from tests.service.servers import until

MIB = 2**20


class SmallDisk:
    """Mounted on a folder, for the processes that are started with `prefix`."""

    def __init__(self, folder, size):
        folder.mkdir(parents=True)
        script = f"mount -t tmpfs -o size={size} none {folder} && echo mounted && exec cat"
        self._holder = subprocess.Popen(
            ["env", "unshare", "--map-root-user", "--mount", "sh", "-c", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        if not self._holder.stdout.readline():
            pytest.skip("This user cannot mount a small disk.")
        pid = str(self._holder.pid)
        self.prefix = ["nsenter", "--target", pid, "--user", "--mount", "--preserve-credentials"]
        self._root = Path(f"/proc/{pid}/root{folder}")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._holder.communicate()

    def fill(self, most=2**40):
        """Takes only what is free now, and not what the service frees meanwhile."""
        room = shutil.disk_usage(self._root).free
        with suppress(OSError), (self._root / "filler").open("ab", buffering=0) as file:
            end = min(most, file.tell() + room)
            while file.tell() < end:
                file.write(bytes(2**16))

    def clear(self):
        (self._root / "filler").unlink()


def trouble(service):
    return service.items("/v1/workers")[0]["trouble"]


def test_a_worker_with_too_little_disk_waits_for_room(tmp_path):
    with (
        Service(tmp_path, max_failures=1) as service,
        SmallDisk(service.home / "scratch", "200m") as disk,
    ):
        service.start(workers=0)
        disk.fill()
        first, second = (
            service.submit(model={"backbone": "dcgan", "width": 192}, steps=1),
            service.submit(steps=1),
        )
        service.start_worker(prefix=disk.prefix)
        assert "disk is full" in trouble(service)
        assert service.spawn("worker", "--check").wait() == 1
        assert service.spawn("workers", COLUMNS="500").wait() == 0
        assert "disk is full" in next(tmp_path.glob("*-workers.log")).read_text()
        assert service.job(first)["attempt"] == 0

        # Room for a probe, but not for a checkpoint.
        disk.clear()
        disk.fill(182 * MIB)
        job = service.wait(first, lambda job: "too little for a job" in (job["waiting"] or ""))
        assert (job["attempt"], service.job(second)["attempt"]) == (1, 0)

        disk.clear()
        assert service.wait(first)["finished_at"] <= service.wait(second)["started_at"]
        assert trouble(service) is None


def test_a_full_home_says_so_and_a_job_can_be_deleted(tmp_path):
    with Service(tmp_path) as service, SmallDisk(service.home, "64m") as disk:
        up = service.spawn("up", "--port", str(service.port), prefix=disk.prefix)
        until(lambda: service.url in service.logs())
        first, second = (service.submit(resources={"nodes": 2}) for _ in range(2))
        until(lambda: service.items("/v1/datasets")[0]["status"] == "ready")
        disk.fill()
        assert service.call("GET", "/readyz", 503)["checks"]["storage"] == "down"
        upload = {"params": {"name": "more"}, "content": zipped(pictures(2))}
        assert "disk is full" in service.call("POST", "/v1/datasets", 507, **upload)["detail"]
        assert "disk is full" in until(lambda: trouble(service))
        # What filled the disk goes on, and takes the room that the database was given.
        disk.fill()
        service.call("DELETE", f"/v1/jobs/{first}", 204)

        # With both reserves gone, the cause is still the true one.
        disk.fill()
        assert "disk is full" in service.call("DELETE", f"/v1/jobs/{second}", 507)["detail"]
        disk.clear()
        until(lambda: not trouble(service))
        assert service.call("GET", "/readyz")["status"] == "ready"

        up.terminate()
        up.wait()
        disk.fill()
        alone = service.spawn("jobs", "delete", second, prefix=disk.prefix, CDLGAN_URL="")
        assert alone.wait() == 0


def test_a_worker_whose_torch_is_broken_waits_until_it_is_mended(tmp_path):
    broken = tmp_path / "libraries" / "torch.py"
    broken.parent.mkdir()
    broken.write_text("raise ImportError('libtorch.so is missing')")
    with Service(tmp_path, max_failures=1) as service:
        service.start(workers=0)
        path = [str(broken.parent), *filter(None, [service.environment.get("PYTHONPATH")])]
        service.start_worker(PYTHONPATH=":".join(path))
        id = service.submit(steps=1)
        service.wait(id, lambda job: "libtorch.so is missing" in (job["waiting"] or ""))
        broken.unlink()
        assert service.wait(id)["attempt"] == 2


def test_a_worker_that_storage_refuses_leaves_jobs_to_another(tmp_path, servers):
    with Service(tmp_path, servers, max_failures=1) as service:
        service.start(workers=0)
        service.start_worker(AWS_SECRET_ACCESS_KEY="wrong")
        upload = {"params": {"name": "some"}, "content": zipped(pictures(2))}
        id = service.call("POST", "/v1/datasets", 201, **upload)["job"]
        service.wait(id, lambda job: "cannot use storage" in (job["waiting"] or ""))
        service.start_worker()
        assert service.wait(id)["attempt"] == 2
