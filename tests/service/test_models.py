"""What leaves the service: exported models, samples and metrics."""

import csv
import io
import json
import subprocess
import sys
import time
import zipfile

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from safetensors import safe_open
from safetensors.numpy import save
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import cdlgan
from cdlgan.formats.events import FileWritten
from cdlgan_store.jobs import metrics
from cdlgan_store.scheduling import fleet
from cdlgan_store.store import Store
from cdlgan_worker.link import Link
from cdlgan_worker.publisher import Publisher
from tests.service.harness import TINY, Service
from tests.service.servers import until
from tests.service.test_jobs import SCORED
from tests.store.queue import Queue


@pytest.fixture(scope="module")
def embedded(tmp_path_factory):
    """These jobs use storage as every other does, so one backend is enough for them."""
    with Service(tmp_path_factory.mktemp("service")) as service:
        service.start()
        yield service


@pytest.fixture(scope="module")
def trained(embedded):
    spec = {
        **TINY,
        "model": {"backbone": "dcgan", "width": 4, "conditional": True},
        "checkpoint_every": 10,
    }
    return embedded.wait(embedded.submit(spec))


def downloaded(service, folder, **spec):
    job = service.wait(service.submit(spec))
    folder.mkdir()
    for artifact in service.items(f"/v1/jobs/{job['id']}/artifacts"):
        reply = service.client.get(f"/v1/jobs/{job['id']}/artifacts/{artifact['name']}")
        (folder / artifact["name"]).write_bytes(reply.content)
    return job["result"], reply


def test_an_export_gives_the_samples_that_the_service_gives(embedded, trained, tmp_path):
    folder = tmp_path / "model"
    result, _ = downloaded(embedded, folder, kind="export", job=trained["id"])
    assert sorted(result["artifacts"]) == sorted(path.name for path in folder.iterdir())
    assert result["weights_sha256"] == trained["result"]["weights_sha256"]
    assert (
        embedded.call("GET", "/v1/datasets/digits")["sha256"] in (folder / "README.md").read_text()
    )
    # The job was sent before its dataset was stored, when `auto` could not yet be decided.
    assert trained["spec"]["augment"] != "auto"
    assert json.loads((folder / "config.json").read_text())["spec"] == trained["spec"]

    fields = {"seeds": [5, 2], "classes": ["3", "8"], "truncation": 0.8, "frames": 4}
    spec = {"kind": "sample", "job": trained["id"], "format": "gif", **fields}
    _, reply = downloaded(embedded, tmp_path / "samples", **spec)
    assert reply.headers["content-type"] == "image/gif"
    served = Image.open(io.BytesIO(reply.content))
    own = Image.open(cdlgan.load_model(folder, "cpu").animate(tmp_path / "own.gif", **fields))
    assert served.n_frames == own.n_frames == 8
    for animation in (served, own):
        animation.seek(5)
    assert abs(np.array(served.convert("L"), int) - own.convert("L")).max() <= 1


def test_a_checkpoint_leaves_as_onnx(embedded, trained, tmp_path):
    spec = {"kind": "export", "job": trained["id"], "format": "onnx", "checkpoint": 10}
    result, _ = downloaded(embedded, tmp_path / "model", **spec)
    assert (result["artifact"], result["step"]) == ("generator.onnx", 10)
    session = onnxruntime.InferenceSession(tmp_path / "model" / "generator.onnx")
    latents = np.zeros((3, trained["spec"]["model"]["latent"]), np.float32)
    [images] = session.run(None, {"latents": latents, "labels": np.arange(3)})
    assert images.shape == (3, 1, 16, 16)


@pytest.mark.parametrize(
    ("fields", "words"),
    [({"job": "none"}, "no training job"), ({"checkpoint": 7}, "only at steps 20, 10")],
)
def test_an_export_that_cannot_work_is_refused_at_once(embedded, trained, fields, words):
    spec = {"kind": "export", "job": trained["id"], **fields}
    assert words in embedded.call("POST", "/v1/jobs", 422, json=spec)["detail"]


def test_a_model_stays_through_an_extension_that_is_cancelled(embedded, tmp_path):
    def model():
        return embedded.client.get(f"{path}/artifacts/generator.safetensors").content

    first = embedded.wait(embedded.submit(SCORED, steps=20))
    id, path = first["id"], f"/v1/jobs/{first['id']}"
    saved = model()
    embedded.call("POST", f"{path}/resume", json={"steps": 10**6})
    until(lambda: embedded.checkpoints(id)[-1]["step"] > 100, 120)
    assert model() == saved
    assert embedded.call("POST", f"{path}/cancel")["stages"] == [first["result"]]
    assert model() == saved and first["result"]["scores"]
    assert 20 in [checkpoint["step"] for checkpoint in embedded.checkpoints(id)]
    for checkpoint in ("latest", 20):
        spec = {"kind": "export", "job": id, "checkpoint": checkpoint}
        result, _ = downloaded(embedded, tmp_path / str(checkpoint), **spec)
        assert result["weights_sha256"] == first["result"]["weights_sha256"]
        assert result["scores"] == first["result"]["score_report"]["scores"]


def test_a_checkpoint_that_is_written_twice_counts_once_in_the_spool(tmp_path):
    with Service(tmp_path) as service:
        queue = Queue(service)
        id = queue.submit(keep_checkpoints=2)
        queue.join("a")
        queue.claim("a")
        with queue.database.read() as session:
            [(lease, _)] = fleet.held_by(session, "a")
        link = Link(Store.open(queue.settings), lease)
        publisher = Publisher(link, 2, lambda: None)
        # The uploads wait for this lock, as they would for slow storage.
        with publisher._changed:
            for serial, step in enumerate((10, 10, 20, 20)):
                path = tmp_path / f"{serial}.checkpoint-{step}"
                path.write_text(str(serial))
                publisher.event(FileWritten(role="checkpoint", step=step, path=path))
        until(lambda: not publisher.has_files)
        link.cut.set()
        stored = [(service.home / "objects" / key).read_text() for key in service.stored_keys()]
        assert (list(queue.steps(id).values()), sorted(stored)) == ([20, 10], ["1", "3"])


def test_metrics_download_whole_as_csv_and_for_tensorboard(backend, tmp_path):
    points = {step: {"d_loss": -step / 7, "g_loss": 1e-9 * step} for step in range(2, 9000, 2)}
    # Names and steps that only the last page holds, or only one series.
    points[8998]["=late()"] = 3.0
    scores = {3: {"fid": 9.5}, 4000: {"fid": 2.5}, 9001: {"fid": 1.25}}
    with Service(tmp_path, backend) as service:
        queue = Queue(service)
        id, empty = queue.submit(), queue.submit()
        with queue.database.write() as session:
            metrics.append(session, id, "losses", points)
        time.sleep(0.01)
        between = time.time()
        time.sleep(0.01)
        with queue.database.write() as session:
            metrics.append(session, id, "scores", scores)
        queue.database.engine.dispose()
        service.start(workers=0)
        table, events = (
            service.client.get(f"/v1/jobs/{id}/metrics.{x}") for x in ("csv", "tfevents")
        )
        assert service.client.get(f"/v1/jobs/{empty}/metrics.csv").text == "step\r\n"
        for suffix in ("csv", "tfevents"):
            service.call("GET", f"/v1/jobs/none/metrics.{suffix}", 404)
    for step, values in scores.items():
        points.setdefault(step, {}).update(values)

    names, *rows = csv.reader(io.StringIO(table.text))
    assert names == ["step", "'=late()", "d_loss", "g_loss", "fid"]
    assert [int(row[0]) for row in rows] == sorted(points)
    for step, *cells in rows:
        filled = zip(names[1:], cells, strict=True)
        assert {name.lstrip("'"): float(x) for name, x in filled if x} == points[int(step)]

    (folder := tmp_path / "board").mkdir()
    (folder / events.headers["content-disposition"].split('"')[1]).write_bytes(events.content)
    board = EventAccumulator(str(folder)).Reload()
    assert sorted(board.Tags()["scalars"]) == ["=late()", "d_loss", "fid", "g_loss"]
    for name in board.Tags()["scalars"]:
        wanted = [(step, np.float32(at[name])) for step, at in sorted(points.items()) if name in at]
        assert [(point.step, point.value) for point in board.Scalars(name)] == wanted
    assert between - 60 < board.Scalars("d_loss")[0].wall_time < between
    assert between < board.Scalars("fid")[0].wall_time < between + 60


def test_writing_for_tensorboard_loads_no_torch():
    script = (
        "import sys; from cdlgan_api.metric_files import as_tfevents\n"
        "assert len(list(as_tfevents(0, [[(1, 0, {'a': 1})]]))) == 2 and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_model_outlives_its_job_and_serves_wherever_a_job_does(embedded, trained, tmp_path):
    service = embedded

    def add(name, expect=201, content=None, **more):
        params = {"name": name, **more}
        return service.call("POST", "/v1/models", expect, params=params, content=content)

    def ready(model):
        service.wait(model["job"])
        return service.call("GET", f"/v1/models/{model['name']}")

    def refusal(**spec):
        return service.call("POST", "/v1/jobs", 422, json=spec)["errors"][0]

    tuned = service.wait(service.submit(fine_tune=trained["id"], fine_tune_checkpoint=10, steps=2))
    assert tuned["result"]["inherited"]["step"] == 10 and tuned["run_seconds"] > 0
    kept = ready(add("Kept", job=tuned["id"]))
    service.call("DELETE", f"/v1/jobs/{tuned['id']}", 204)
    assert kept["weights_sha256"] == tuned["result"]["weights_sha256"]
    content = service.client.get("/v1/models/kept/generator.safetensors").content
    (file := tmp_path / "generator.safetensors").write_bytes(content)
    model = cdlgan.load_model(file)

    with safe_open(file, "numpy") as opened:
        cut = {name: opened.get_tensor(name).ravel() for name in opened.keys()}  # noqa: SIM118
        misshapen = save(cut, opened.metadata())
    assert "not a safetensors" in add("bad", 422, b"\x80\x04 a pickle")["detail"]
    assert "does not fit its own spec" in add("bad", 422, misshapen)["detail"]
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("export/generator.safetensors", content)
    assert ready(add("back", content=packed.getvalue()))["classes"] == list("0123456789")
    add("back", 409, content)
    assert [each["name"] for each in service.items("/v1/models")] == ["back", "kept"]
    assert service.items("/v1/usage")[0]["model_bytes"] == 2 * len(content)

    use = {"job": "model:Back"}
    labelled = {"kind": "sample", "per_class": 2, "format": "npz", "drop_copies": True, **use}
    downloaded(service, tmp_path / "samples", **labelled)
    with np.load(tmp_path / "samples" / "samples.npz") as arrays:
        assert np.bincount(arrays["labels"]).tolist() == [2] * 10
        assert np.array_equal(arrays["images"], model.sample(per_class=2))
    assert refusal(**labelled, checkpoint="best")["field"] == "checkpoint"

    Image.fromarray(model.sample(1)[0, ..., 0]).save(picture := io.BytesIO(), "PNG")
    service.add_dataset("one", picture.getvalue())
    found = service.wait(service.submit({"kind": "project", "dataset": "one", **use}))["result"]
    assert found["psnr"] > 30 and len(found["latent"]) == kept["latent"]
    assert refusal(kind="project", dataset="digits", **use)["field"] == "dataset"

    copies = {"kind": "evaluate", "metrics": ["copies"], "samples": 32, "reference": "one", **use}
    scored = service.wait(service.submit(copies))
    assert list(scored["result"]["scores"]) == ["copies"] and scored["score"] is None

    base = {"dataset": "digits", "fine_tune": "model:back", "resources": {"device": "cuda"}}
    study = service.call("POST", "/v1/studies", 201, json={"base": base})
    assert service.job(study["jobs"][0]["id"])["spec"]["model"]["width"] == 4
    service.call("DELETE", "/v1/models/back", 409)
    service.call("DELETE", "/v1/models/back?force=true", 204)
    assert service.job(study["jobs"][0]["id"])["status"] == "failed"
    service.call("DELETE", "/v1/models/kept", 204)
    until(lambda: not [key for key in service.stored_keys() if key.startswith(("mod", "upl"))])
    times = [job["run_seconds"] for job in service.items("/v1/jobs", sort="longest", limit=2)]
    assert times == sorted(times, reverse=True) and len(times) == len(service.items("/v1/jobs"))
