"""What the embedded service costs beside the library, and how long users wait for the rest.

python -m benchmarks.service [job] [pickup] [waits] [exports] [metrics] [--seconds 120] [--rounds 3]

`job` runs one spec through REST, from the POST to `succeeded`, and in a fresh process through the
library. The service is up before its clock starts, and is not running during the library's turn.
Both read an imported dataset, and must end with the same weights.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub.constants import HF_HUB_CACHE
from PIL import Image

from benchmarks.harness import Times, report
from cdlgan.data import build_built_in
from cdlgan_api.schemas import Job
from cdlgan_cli.client import Client
from cdlgan_cli.errors import JobStopped
from cdlgan_store.jobs import metrics
from tests.service.harness import CDLGAN, TINY, TOKEN, Service, clean_environment

PARTS = ("job", "pickup", "waits", "exports", "metrics")
FIELDS = {"model": {"backbone": "dcgan", "width": 32}, "evaluation": None}
IN_THE_LIBRARY = """
import json, sys, cdlgan
run = cdlgan.train(sys.argv[1], folder=sys.argv[2], quiet=True, **json.loads(sys.argv[3]))
print(run.result.model_dump_json())
"""
EXPORTING = """
import sys, time, cdlgan
path, folder, format = sys.argv[1:]
model = cdlgan.load_model(path, "cpu")
started = time.perf_counter()
model.export(folder, format)
print(time.perf_counter() - started)
"""


def timed[T](work: Callable[[], T]) -> tuple[float, T]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def row(label: str, *seconds: float) -> None:
    print(f"| {label} | {' | '.join(f'{value:.2f} s' for value in seconds)} |", flush=True)


@contextmanager
def serving() -> Iterator[tuple[Service, Client]]:
    """With `digits` imported, and with the threads and the weights that the library would use."""
    with tempfile.TemporaryDirectory() as folder, Service(folder) as service:
        del service.environment["CDLGAN_WORKER_PRELOAD"]
        for name in ("OMP_NUM_THREADS", "CUDA_VISIBLE_DEVICES", "HF_HUB_OFFLINE"):
            del service.environment[name]
            service.environment |= {name: os.environ[name]} if name in os.environ else {}
        service.environment["HF_HUB_CACHE"] = HF_HUB_CACHE
        service.start()
        with Client(service.url, TOKEN) as client:
            client.wait(client.import_dataset("digits").job)
            yield service, client


def job(seconds: float, rounds: int) -> None:
    def in_the_library(steps: int) -> tuple[float, dict[str, Any]]:
        with tempfile.TemporaryDirectory() as folder:
            build_built_in("digits", stored := Path(folder, "digits"))
            fields = json.dumps({**FIELDS, "steps": steps})
            command = [sys.executable, "-c", IN_THE_LIBRARY, stored, Path(folder, "run"), fields]
            took, printed = timed(lambda: subprocess.check_output(command, env=clean_environment()))
        return took, json.loads(printed)

    def through_rest(steps: int) -> tuple[float, dict[str, Any]]:
        spec = {"kind": "train", "dataset": "digits", **FIELDS, "steps": steps}
        with serving() as (_, client):
            # People submit to a service that has long been up, not to one still settling.
            time.sleep(5)
            return timed(lambda: client.wait(client.submit(spec).id).result)

    took, trial = in_the_library(200)
    start_up, each = took - trial["train_seconds"], trial["train_seconds"] / 200
    steps = max(1, round((seconds - start_up) / each))
    times: Times = {"library": [], "REST": []}
    outside: Times = {"library": [], "REST": []}
    weights, turns = set(), [("library", in_the_library), ("REST", through_rest)]
    for _ in range(rounds):
        for name, run in turns:
            took, result = run(steps)
            times[name].append(took)
            outside[name].append(took - result["train_seconds"])
            weights.add(result["weights_sha256"])
        turns.reverse()
    assert len(weights) == 1, "The two did not make the same run."
    note = ", ".join(f"{name} {statistics.median(rest):.2f} s" for name, rest in outside.items())
    report(f"{steps:,} steps", times, "library", "REST", f"outside training steps: {note}")


def pickup() -> None:
    waits = []
    with serving() as (_, client):
        for index in range(20):
            # Uneven, so that submissions do not fall in step with the worker's polling.
            time.sleep(0.7 + 0.037 * index)
            id = client.submit(TINY).id
            running = until_job(client, id, lambda job: job.started_at)
            waits.append((running.started_at - running.created_at).total_seconds())
            client.cancel(id)
    print(f"| Idle pick-up | median {statistics.median(waits):.2f} s, most {max(waits):.2f} s |")


def until_job(client: Client, id: str, condition: Callable[[Job], object]) -> Job:
    while not condition(job := client.job(id)):
        if job.status in ("failed", "cancelled"):
            raise JobStopped(job)
        time.sleep(0.03)
    return job


def pictures(folder: Path, count: int, side: int) -> Path:
    folder.mkdir()
    random = np.random.default_rng(0)
    for index in range(count):
        Image.fromarray(random.integers(0, 256, (side, side, 3), np.uint8)).save(
            folder / f"{index}.jpg"
        )
    return folder


def waits() -> None:
    """Each is what a user waits through: whole commands, or calls as a client sees them."""
    with serving() as (service, client):
        folder = service.folder

        def cdlgan(*arguments: object, environment: dict[str, str] = service.environment) -> float:
            command = [*CDLGAN, *map(str, arguments)]
            options = {"env": environment, "cwd": folder, "capture_output": True, "check": True}
            return timed(lambda: subprocess.run(command, **options))[0]

        alone = {**clean_environment(), "CDLGAN_HOME": str(folder / "other")}

        def start_up() -> float:
            started, command = time.perf_counter(), [*CDLGAN, "up", "--port", "0"]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            with subprocess.Popen(command, env=alone, **pipes) as up:
                assert b"is up" in up.stdout.readline()
                took = time.perf_counter() - started
                up.terminate()
            return took

        row("`cdlgan --help`", statistics.median(cdlgan("--help") for _ in range(5)))
        row("`cdlgan up`: first start, next", start_up(), start_up())
        listing = statistics.median(cdlgan("jobs", "list") for _ in range(3))
        row("`jobs list`: service up, none", listing, cdlgan("jobs", "list", environment=alone))
        sets = {
            "small": pictures(folder / "a", 100, 32),
            "large": pictures(folder / "b", 20_000, 64),
        }
        row(
            "`datasets add`: 100 JPEGs of 32 px, 20,000 of 64 px",
            *(cdlgan("datasets", "add", name, path) for name, path in sets.items()),
        )

        def stages(dataset: str, width: int, count: int) -> tuple[float, ...]:
            spec = {
                **TINY,
                "dataset": dataset,
                "model": {"backbone": "dcgan", "width": width},
                "steps": 10**6,
            }
            started, id = time.perf_counter(), client.submit(spec).id
            until_job(client, id, lambda job: job.progress.step)
            first_step, started = time.perf_counter() - started, time.perf_counter()
            client.pause(id)
            step = until_job(client, id, lambda job: job.status == "paused").progress.step
            pause = time.perf_counter() - started
            sample = cdlgan("sample", id, "--count", count, "--format", "npz")
            request = {"kind": "sample", "job": id, "count": count, "format": "npz"}
            started, made = time.perf_counter(), client.submit(request).id
            client.download(made, client.wait(made).result["artifact"], folder / made)
            by_rest, started = time.perf_counter() - started, time.perf_counter()
            client.resume(id)
            until_job(client, id, lambda job: job.progress.step > step + 1)
            resume = time.perf_counter() - started
            client.cancel(id)
            return first_step, pause, resume, sample, by_rest

        labels = (
            "Submit to first step: width 16 at 32 px, width 64 at 64 px",
            "Pause",
            "Resume to further steps",
            "`sample`: 64, 2,000",
            "The same through REST, to the downloaded file",
        )
        both = stages("small", 16, 64), stages("large", 64, 2000)
        for label, *seconds in zip(labels, *both, strict=True):
            row(label, *seconds)


def exports() -> None:
    """Each call of the library is the first in its process, and so pays for its own imports."""
    with serving() as (service, client):
        client.upload("large", pictures(service.folder / "large", 8, 128))

        def stages(dataset: str, backbone: str, width: int) -> list[float]:
            model = {"backbone": backbone, "width": width}
            spec = {**TINY, "dataset": dataset, "model": model, "steps": 1, "batch_size": 2}
            id = client.wait(client.submit(spec).id).id
            path = client.download(id, "generator.safetensors", service.folder / id)
            print(f"{backbone} on {dataset}: {path.stat().st_size / 1e6:.1f} MB")

            def in_the_library(format: str) -> float:
                command = [sys.executable, "-c", EXPORTING, path, f"{path}-{format}", format]
                return float(subprocess.check_output(command, stderr=subprocess.DEVNULL))

            def through_rest(format: str) -> None:
                job = client.wait(client.submit({"kind": "export", "job": id, "format": format}).id)
                for name in job.result["artifacts"]:
                    client.download(job.id, name, service.folder / f"{job.id}-{name}")

            return [
                *map(in_the_library, ("safetensors", "onnx")),
                *(timed(partial(through_rest, format))[0] for format in ("safetensors", "onnx")),
            ]

        labels = (
            "`model.export`, safetensors",
            "`model.export`, ONNX",
            "Submit to downloaded, safetensors",
            "Submit to downloaded, ONNX",
        )
        both = stages("digits", "dcgan", 16), stages("large", "dcgan", 64)
        for label, *seconds in zip(labels, *both, strict=True):
            row(label, *seconds)


def metric_files() -> None:
    with serving() as (service, client):
        ids, values = [], {f"loss_{index}": 1 / (index + 3) for index in range(5)}
        for steps in (10_000, 100_000):
            ids.append(client.cancel(client.submit(TINY).id).id)
            with service.database().write() as session:
                metrics.append(session, ids[-1], "losses", dict.fromkeys(range(steps), values))
        for name in ("metrics.csv", "metrics.tfevents"):
            calls = (partial(service.client.get, f"/v1/jobs/{id}/{name}") for id in ids)
            row(f"`{name}`: 10,000 rows, 100,000", *(timed(call)[0] for call in calls))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--seconds", type=float, default=120, help="The length of the job.")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"There is no part named {unknown.pop()}.")
    runs = {
        "job": lambda: job(arguments.seconds, arguments.rounds),
        "pickup": pickup,
        "waits": waits,
        "exports": exports,
        "metrics": metric_files,
    }
    for name in arguments.parts or PARTS:
        runs[name]()


if __name__ == "__main__":
    main()
