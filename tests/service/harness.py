"""A cdlgan service as real processes, and a client for it."""

import io
import os
import subprocess
import sys
import zipfile
from contextlib import suppress
from pathlib import Path

import httpx
import numpy as np
import psutil
from PIL import Image

from cdlgan_store.settings import Settings
from cdlgan_store.store import open_database
from tests.service.servers import PASSWORD, free_port, until

TOKEN = "token-8c1d0b7e52"
CDLGAN = [sys.executable, "-m", "cdlgan_cli"]
OVER = ("succeeded", "failed", "cancelled")
# A real job, at a few milliseconds a step.
TINY = {
    "kind": "train",
    "dataset": "digits",
    "model": {"backbone": "dcgan", "width": 4},
    "batch_size": 8,
    "steps": 20,
    "evaluation": None,
}


def clean_environment():
    """The caller's, less all that could point a test at a real service."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("CDLGAN_", "AWS_", "CELERY_", "PG"))
        and not name.lower().endswith("_proxy")
    }


def pictures(count=40, side=16, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, side, side, 3), dtype=np.uint8)


def zipped(images):
    """A zip of PNGs, in two classes."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for index, pixels in enumerate(images):
            with archive.open(f"{'ab'[index % 2]}/{index}.png", "w") as member:
                Image.fromarray(pixels).save(member, "PNG")
    return buffer.getvalue()


def pixels_of(reply):
    assert reply.headers["content-type"] == "image/png", reply.text
    return np.asarray(Image.open(io.BytesIO(reply.content)))


class Service:
    """Embedded, or on `servers`. Keywords are settings: `lease_seconds=2`.

    On leaving, it stops what it started, and fails if a process is left or a secret was logged.
    """

    def __init__(self, folder, servers=None, **settings):
        self.folder, self.servers, self.port = Path(folder), servers, free_port()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.home, self.url = self.folder / "home", f"http://127.0.0.1:{self.port}"
        self.environment = {
            **clean_environment(),
            **(servers.variables() if servers else {}),
            "CDLGAN_HOME": str(self.home),
            "CDLGAN_TOKEN": TOKEN,
            "CDLGAN_URL": self.url,
            "CDLGAN_INCEPTION_WEIGHTS": str(self.folder / "no-such-weights.pth"),
            # Many workers of the tests never need torch.
            "CDLGAN_WORKER_PRELOAD": "false",
            **{f"CDLGAN_{name.upper()}": str(value) for name, value in settings.items()},
            "OMP_NUM_THREADS": "1",
            "CUDA_VISIBLE_DEVICES": "",
            "HF_HUB_OFFLINE": "1",
            # Ranks inherit this too, so it marks every process that the service starts.
            "XDG_CACHE_HOME": str(self.folder / "cache"),
        }
        self.client = self.client_for(TOKEN)
        self.api = None
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        self.client.close()
        for process in self._started:
            process.kill()
            process.wait()
        try:
            until(lambda: not self.processes(), 20)
        finally:
            for process in self.processes():
                process.kill()
            if failure:
                print(self.logs())
        assert PASSWORD not in self.logs() and TOKEN not in self.logs()

    def client_for(self, token):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return httpx.Client(
            base_url=self.url, headers=headers, timeout=60, trust_env=False, verify=False
        )

    def settings(self):
        """For a test that calls the store itself."""
        fields = {
            name: self.environment.get(f"CDLGAN_{name.upper()}") for name in Settings.model_fields
        }
        defaults = {name: field.default for name, field in Settings.model_fields.items()}
        return Settings(**{**defaults, **{name: value for name, value in fields.items() if value}})

    def database(self):
        return open_database(self.settings())

    # Processes

    def spawn(self, *arguments, prefix=(), **variables):
        with (self.folder / f"{len(self._started)}-{arguments[0]}.log").open("wb") as log:
            process = subprocess.Popen(
                [*prefix, *CDLGAN, *arguments],
                env={**self.environment, **variables},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._started.append(process)
        return process

    def start(self, workers=1):
        """Starts the API and workers, and returns the workers."""
        self.api = self.spawn("api", "--port", str(self.port))
        started = [self.spawn("worker") for _ in range(workers)]
        self.wait_until_up(self.api)
        until(lambda: len(self.items("/v1/workers")) >= workers)
        return started

    def start_worker(self, name=None, prefix=(), **variables):
        before = {worker["id"] for worker in self.items("/v1/workers")}
        named = {"CDLGAN_WORKER_NAME": name} if name else {}
        worker = self.spawn("worker", prefix=prefix, **named, **variables)
        until(lambda: {worker["id"] for worker in self.items("/v1/workers")} - before)
        return worker

    def wait_until_up(self, process):
        def answers():
            assert process.poll() is None, self.logs()
            return self.client.get("/healthz").is_success

        until(answers, ignoring=(httpx.TransportError,))

    def processes(self):
        """Every live process that came from this service, orphans included."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("XDG_CACHE_HOME") == self.environment["XDG_CACHE_HOME"]:
                    found.append(process)
        return found

    def ranks(self, worker=None):
        among = psutil.Process(worker.pid).children(recursive=True) if worker else self.processes()
        found = []
        for process in among:
            with suppress(psutil.Error):
                if process.name() == "cdlgan-rank" and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found

    def preloaded(self, worker):
        """The process that the worker's ranks are forked from, if there is one."""
        for child in psutil.Process(worker.pid).children():
            with suppress(psutil.Error):
                if "cdlgan_worker.preloaded" in child.cmdline():
                    return child
        return None

    def logs(self):
        logs = sorted(self.folder.glob("*.log"))
        return "".join(f"--- {log.name}\n{log.read_text()}" for log in logs)

    # Calls

    def call(self, method, path, expect=200, **arguments):
        reply = self.client.request(method, path, **arguments)
        assert reply.status_code == expect, reply.text
        return reply.json() if reply.content else None

    def items(self, path, **params):
        page = self.call("GET", path, params=params)
        more = self.items(path, **{**params, "cursor": page["next"]}) if page["next"] else []
        return page["items"] + more

    def submit(self, spec=TINY, **changes):
        return self.call("POST", "/v1/jobs", 201, json={**spec, **changes})["id"]

    def job(self, id):
        return self.call("GET", f"/v1/jobs/{id}")

    def wait(self, id, condition=None, seconds=180):
        """The job, once it meets the condition. By default, once it has succeeded."""

        def met():
            job = self.job(id)
            if condition(job) if condition else job["status"] == "succeeded":
                return job
            assert job["status"] not in OVER, (job, self.items(f"/v1/jobs/{id}/logs"))
            return None

        return until(met, seconds)

    def wait_for(self, id, status):
        return self.wait(id, lambda job: job["status"] == status)

    def statuses(self, id):
        events = self.items(f"/v1/jobs/{id}/events")
        return [event["data"]["status"] for event in events if event["type"] == "status"]

    def checkpoints(self, id):
        return self.items(f"/v1/jobs/{id}/artifacts", role="checkpoint")

    def add_dataset(self, name, content, **options):
        params = {"name": name, **options}
        self.wait(self.call("POST", "/v1/datasets", 201, params=params, content=content)["job"])
        return self.call("GET", f"/v1/datasets/{name}")

    # Storage, reached past the service

    def stored_keys(self):
        if not self.servers:
            root = self.home / "objects"
            return [str(path.relative_to(root)) for path in root.rglob("*") if path.is_file()]
        pages = self.servers.s3.client.get_paginator("list_objects_v2")
        found = pages.paginate(Bucket="cdlgan", Prefix=self._prefix).search("Contents[].Key")
        return [key.removeprefix(self._prefix) for key in found if key and not key.endswith("/")]

    def overwrite(self, key, content):
        if self.servers:
            self.servers.s3.client.put_object(Bucket="cdlgan", Key=self._prefix + key, Body=content)
        else:
            (self.home / "objects" / key).write_bytes(content)

    @property
    def _prefix(self):
        return self.environment["CDLGAN_STORAGE_URL"].removeprefix("s3://cdlgan/") + "/"
