"""What a release stored opens whole under today's code. See README.md."""

import hashlib
import io
import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import cdlgan
from cdlgan.formats.checkpoint import read_header
from cdlgan.formats.export import Config
from tests.core.conftest import isolated  # noqa: F401
from tests.released.write import CHECKPOINTS, bars, dataset_of, file_of
from tests.service.harness import Service, pixels_of

STORED = Path(__file__).parent / "2cdcace"
RECORD = json.loads((STORED / "record.json").read_text())
JOBS = RECORD["jobs"]
SAMPLES = np.load(STORED / "samples.npy")


def assert_same_samples(found, stored):
    """Another processor may round a pixel the other way."""
    tolerance = 1 if stored.dtype == np.uint8 else 1e-4
    np.testing.assert_allclose(found.astype(float), stored, atol=tolerance, rtol=0)


def assert_holds(found, stored, where):
    """Fields may have been added since."""
    if isinstance(stored, dict):
        for name in stored.keys() - {"waiting"}:
            assert_holds(found[name], stored[name], f"{where} {name}")
    elif isinstance(stored, list):
        for index, pair in enumerate(zip(found, stored, strict=True)):
            assert_holds(*pair, f"{where} {index}")
    else:
        assert found == stored, where


def test_a_home_folder_opens_whole_and_its_jobs_go_on(tmp_path):
    with Service(tmp_path) as service:
        shutil.unpack_archive(STORED / "home.zip", service.home)
        service.start(workers=0)
        for path, reply in RECORD["replies"].items():
            assert_holds(service.call("GET", path), reply, path)
            for file in reply["items"] if path.endswith("/artifacts") else ():
                content = service.client.get(f"{path}/{file['name']}").content
                assert hashlib.sha256(content).hexdigest() == file["sha256"]
        for job in service.items("/v1/jobs"):
            files = service.items(f"/v1/jobs/{job['id']}/artifacts")
            assert job["stored_bytes"] == sum(file["size"] for file in files)
            assert service.items("/v1/jobs", search=job["id"]) == [job]
            if job["kind"] == "train" and job["result"]:
                assert service.client.get(job["thumbnail"]).is_success
                assert bool(job["score"]) == bool(job["result"]["scores"])
        assert service.call("GET", "/v1/datasets/bars")["stored_bytes"] > 40 * 16 * 16
        served = [service.client.get(f"/v1/datasets/bars/images/{n}.png") for n in range(40)]
        assert {pixels_of(png).tobytes() for png in served} == set(map(bytes, bars(16, 1)))

        service.start_worker()
        again = service.submit(service.job(JOBS["sampled"])["spec"])
        assert service.wait(JOBS["queued"])["result"]["step"] == 10
        service.wait(again)
        with np.load(io.BytesIO(file_of(service, again, "samples.npz"))) as made:
            assert_same_samples(made[made.files[0]], SAMPLES)

        paused = JOBS["paused"]
        step = service.call("POST", f"/v1/jobs/{paused}/resume")["progress"]["step"]
        service.wait(paused)
        assert f"Training from step {step} " in str(service.items(f"/v1/jobs/{paused}/logs"))
        ending = service.items(f"/v1/jobs/{paused}/metrics")[-1]
        (tmp_path / "ended").write_bytes(file_of(service, paused, "generator.safetensors"))

    # The weights are equal to the bit only on the same kind of processor and build of torch.
    undisturbed = RECORD["undisturbed_ending"]
    assert ending["step"] == undisturbed["step"]
    for name in ("g_loss", "d_loss"):
        assert ending["values"][name] == pytest.approx(undisturbed["values"][name], rel=0.01)
    found, stored = (
        cdlgan.load_model(path, "cpu").sample(16)
        for path in (tmp_path / "ended", STORED / "undisturbed.safetensors")
    )
    assert_same_samples(found, stored)


def test_the_exports_give_the_samples_that_their_job_gave():
    model = cdlgan.load_model(STORED / "exports" / "safetensors", "cpu")
    assert_same_samples(model.sample(len(SAMPLES)), SAMPLES)

    folder = STORED / "exports" / "onnx"
    assert (
        Config.model_validate_json((folder / "config.json").read_text()).spec == model.header.spec
    )
    latents = np.random.default_rng(0).normal(size=(4, 4)).astype(np.float32)
    inputs = {"latents": latents, "labels": np.arange(4) % 2}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    (images,) = onnxruntime.InferenceSession(folder / "generator.onnx", options).run(None, inputs)
    today = model.generator(*map(torch.from_numpy, inputs.values())).numpy()
    np.testing.assert_allclose(today, images, atol=2e-4)


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_checkpoint_gives_its_samples_and_trains_further(name, tmp_path):
    path = STORED / "checkpoints" / f"{name}.safetensors"
    assert_same_samples(cdlgan.load_model(path, "cpu").sample(2), np.load(path.with_suffix(".npy")))
    fields = read_header(path).spec.model_dump(exclude={"dataset"}) | {"steps": 11}
    run = cdlgan.train(
        dataset_of(name, tmp_path), folder=tmp_path / "run", resume=path, quiet=True, **fields
    )
    assert run.result.step == run.metrics[-1]["step"] == 11
