"""Writes what a release stores into a new folder. Run it in a checkout of that release."""

import io
import json
import shutil
import sqlite3
import sys
import tempfile
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np

import cdlgan
from cdlgan.specs.base import merge
from tests.service.harness import Service, zipped

SMALL = {"model": {"width": 2, "latent": 4}, "batch_size": 8, "steps": 10, "evaluation": None}
RUN = {**SMALL, "kind": "train", "dataset": "bars", "grid_every": 10**6}
SCORED = {"evaluation": {"extractor": "classifier", "samples": 32}}
CHECKPOINTS = {
    "dcgan": {},
    "cfd": {"method": "cfd"},
    "sngan": {"model": {"backbone": "sngan", "conditional": True}},
    # Its mapping network is large at any width, so it keeps as few copies of it as can be.
    "adain": {
        "model": {"backbone": "adain", "width": 1},
        "ema": None,
        "optimizer": {"name": "rmsprop"},
    },
    "unrolled": {"model": {"backbone": "unrolled", "width": 1}},
    "mlp": {"recipe": "toy", "model": {"latent": 1}},
}


def bars(side, channels):
    """40 pictures of a bar, which lies in the even ones and stands in the odd ones."""
    pixels = np.zeros((40, side, side, channels), np.uint8)
    for index, picture in enumerate(pixels):
        at = index // 2 % (side - 2)
        (picture.swapaxes(0, 1) if index % 2 else picture)[at : at + 3] = (
            255 - 3 * index - 50 * np.arange(channels)
        )
    return pixels


def dataset_of(checkpoint, cache):
    if checkpoint == "mlp":
        return "gaussian-1d"
    pixels = bars(32, 1) if checkpoint == "unrolled" else bars(16, 3)
    return cdlgan.load_dataset(pixels, labels=np.arange(40) % 2, cache=cache)


def file_of(service, id, name):
    return service.client.get(f"/v1/jobs/{id}/artifacts/{name}").raise_for_status().content


def stop(process):
    process.terminate()
    process.wait()


def write_home(service, to):
    def done(spec, **changes):
        return service.wait(service.submit(merge(spec, changes)))["id"]

    (worker,) = service.start()
    service.add_dataset("bars", zipped(bars(16, 1)[..., 0]))
    trained = done(RUN, **SCORED, model={"conditional": True})
    sampled = done({"kind": "sample", "job": trained, "count": 4, "format": "npz"})
    for format in ("safetensors", "onnx"):
        id = done({"kind": "export", "job": trained, "format": format})
        (folder := to / "exports" / format).mkdir(parents=True)
        for artifact in service.items(f"/v1/jobs/{id}/artifacts"):
            (folder / artifact["name"]).write_bytes(file_of(service, id, artifact["name"]))
        service.call("DELETE", f"/v1/jobs/{id}", 204)
    study = {"name": "Two seeds", "base": {**RUN, **SCORED}, "seeds": [0, 1]}
    study = service.call("POST", "/v1/studies", 201, json=study)
    for run in study["jobs"]:
        service.wait(run["id"])

    paused = service.submit(RUN, steps=10**6)
    service.wait(paused, lambda job: job["progress"]["step"])
    service.call("POST", f"/v1/jobs/{paused}/pause")
    # Few steps are left, since the rounding of another processor grows with each.
    steps = service.wait_for(paused, "paused")["progress"]["step"] // 10 * 10 + 20
    undisturbed = done(RUN, steps=steps)
    ending = service.items(f"/v1/jobs/{undisturbed}/metrics")[-1]
    model = file_of(service, undisturbed, "generator.safetensors")
    (to / "undisturbed.safetensors").write_bytes(model)
    service.call("DELETE", f"/v1/jobs/{undisturbed}", 204)
    stop(worker)
    service.call("POST", f"/v1/jobs/{paused}/resume", json={"steps": steps})
    service.call("POST", f"/v1/jobs/{paused}/pause")
    queued = service.submit(RUN, seed=2)

    paths = ["/v1/datasets/bars", f"/v1/studies/{study['id']}"]
    for job in service.items("/v1/jobs"):
        parts = ("", "/artifacts", "/metrics", "/events", "/logs")
        paths += [f"/v1/jobs/{job['id']}{part}" for part in parts]
    record = {
        "jobs": {"trained": trained, "sampled": sampled, "paused": paused, "queued": queued},
        "undisturbed_ending": ending,
        "replies": {path: service.call("GET", path) for path in paths},
    }
    (to / "record.json").write_text(json.dumps(record) + "\n")
    with np.load(io.BytesIO(file_of(service, sampled, "samples.npz"))) as stored:
        np.save(to / "samples.npy", stored[stored.files[0]])
    stop(service.api)
    with closing(sqlite3.connect(service.home / "cdlgan.db")) as database:
        database.execute("VACUUM")
    with zipfile.ZipFile(to / "home.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in (service.home / "cdlgan.db", *sorted(service.home.glob("objects/**/*.*"))):
            archive.write(path, path.relative_to(service.home))


def write_checkpoints(scratch, to):
    to.mkdir()
    for name, fields in CHECKPOINTS.items():
        data = dataset_of(name, scratch / "cache")
        cdlgan.train(data, folder=scratch / name, quiet=True, **merge(SMALL, fields))
        (checkpoint,) = (scratch / name).glob("checkpoint-*10.safetensors")
        shutil.copy(checkpoint, to / f"{name}.safetensors")
        np.save(to / f"{name}.npy", cdlgan.load_model(checkpoint, "cpu").sample(2))


if __name__ == "__main__":
    (target := Path(sys.argv[1])).mkdir()
    with tempfile.TemporaryDirectory() as temporary:
        write_checkpoints(Path(temporary), target / "checkpoints")
        with Service(Path(temporary, "service"), worker_name="worker") as running:
            write_home(running, target)
