"""The way of a job, through REST, on both backends."""

import hashlib
import io
import json

import numpy as np
import psutil
import pytest

from tests.service.harness import TINY, pictures, pixels_of, zipped
from tests.service.servers import PASSWORD, until

SCORED = {
    **TINY,
    "dataset": "gaussian-1d",
    "model": {"backbone": "mlp", "width": 8},
    "steps": 60,
    "checkpoint_every": 10,
    "keep_checkpoints": 2,
    "evaluation": {"samples": 256, "every": 20},
}


@pytest.fixture(scope="module")
def trained(service):
    """It names a built-in dataset that is not stored yet."""
    return service.wait(service.submit(steps=40, checkpoint_every=10, grid_every=20))


def stream(service, id, **headers):
    headers = {"Accept": "text/event-stream", **headers}
    with service.client.stream("GET", f"/v1/jobs/{id}/events", headers=headers) as reply:
        assert reply.headers["content-type"].startswith("text/event-stream")
        for line in reply.iter_lines():
            if line.startswith("data: "):
                yield json.loads(line.removeprefix("data: "))


def test_a_trained_job_shows_its_result(service, trained):
    assert trained["spec"]["recipe"] == "default"
    assert (trained["attempt"], trained["owner"], trained["error"]) == (1, "admin", None)
    assert (trained["progress"]["step"], trained["progress"]["total"]) == (40, 40)
    assert trained["progress"]["images_per_second"] > 0
    assert len(trained["result"]["weights_sha256"]) == 64
    assert trained["result"]["train_seconds"] > 0
    assert service.statuses(trained["id"]) == ["queued", "running", "succeeded"]
    logs = service.items(f"/v1/jobs/{trained['id']}/logs", limit=2)
    assert "Training from step 0 on cpu" in " ".join(line["message"] for line in logs)
    assert service.call("GET", "/v1/datasets/digits")["images"] == 1797


def test_artifacts_match_their_hashes_and_old_checkpoints_are_pruned(service, trained):
    path = f"/v1/jobs/{trained['id']}/artifacts"
    artifacts = service.items(path, limit=2)
    assert [a["step"] for a in artifacts if a["role"] == "checkpoint"] == [20, 30, 40]
    for artifact in artifacts:
        content = service.client.get(f"{path}/{artifact['name']}").content
        assert len(content) == artifact["size"]
        assert hashlib.sha256(content).hexdigest() == artifact["sha256"]
    until(lambda: sum(trained["id"] in key for key in service.stored_keys()) == len(artifacts))
    latest = service.client.get(f"/v1/jobs/{trained['id']}/samples/latest.png")
    assert latest.content == service.client.get(f"{path}/grid-00000040.png").content
    assert pixels_of(latest).std() > 0


def test_metrics_are_paged_or_thinned(service, trained):
    path = f"/v1/jobs/{trained['id']}/metrics"
    points = service.items(path, limit=3)
    assert [point["step"] for point in points] == [10, 20, 30, 40]
    assert service.items(path, points=2) == [points[0], points[-1]]


def test_an_event_stream_resumes_after_its_last_id(service, trained):
    events = service.items(f"/v1/jobs/{trained['id']}/events", limit=3)
    assert list(stream(service, trained["id"])) == events
    resumed = stream(service, trained["id"], **{"Last-Event-ID": str(events[2]["id"])})
    assert list(resumed) == events[3:]


def test_samples_come_as_an_array_and_can_be_deleted(service, trained):
    id = service.submit({"kind": "sample", "job": trained["id"], "count": 70, "format": "npz"})
    service.call("DELETE", f"/v1/jobs/{trained['id']}", 409)
    live = [event["data"]["status"] for event in stream(service, id) if event["type"] == "status"]
    assert live == ["queued", "running", "succeeded"]
    content = service.client.get(f"/v1/jobs/{id}/artifacts/samples.npz").content
    images = np.load(io.BytesIO(content))["images"]
    assert (images.shape, images.dtype) == ((70, 16, 16, 1), np.uint8)

    assert [job["id"] for job in service.items("/v1/jobs", parent=trained["id"])] == [id]
    service.call("DELETE", f"/v1/jobs/{id}", 204)
    service.call("GET", f"/v1/jobs/{id}", 404)
    assert not [key for key in service.stored_keys() if id in key]


def test_the_best_checkpoint_is_kept_and_scores_as_it_did_in_training(service):
    job = service.wait(service.submit(SCORED))
    points = service.items(f"/v1/jobs/{job['id']}/metrics")
    scores = {p["step"]: p["values"]["wasserstein_1"] for p in points if p["step"] % 20 == 0}
    best = min(scores, key=scores.get)
    assert job["result"]["scores"]["wasserstein_1"] == scores[60]
    kept = {checkpoint["step"]: checkpoint["best"] for checkpoint in service.checkpoints(job["id"])}
    assert kept == {50: False, 60: False, best: True}

    spec = {"kind": "evaluate", "job": job["id"], "checkpoint": "best", "samples": 256}
    evaluated = service.wait(service.submit(spec))
    assert evaluated["spec"]["reference"] == "gaussian-1d"
    assert evaluated["result"]["step"] == best
    assert evaluated["result"]["scores"]["wasserstein_1"] == pytest.approx(scores[best])


def test_cancel_ends_the_ranks_which_hold_no_credentials(service, trained):
    id = service.submit(steps=10**6)
    running = service.wait(id, lambda job: job["progress"]["eta_seconds"])
    assert running["status"] == "running"
    until(lambda: service.client.get(f"/v1/jobs/{id}/samples/latest.png").is_success)
    assert [lease["job_id"] for lease in service.items("/v1/workers")[0]["leases"]] == [id]
    service.call("DELETE", f"/v1/jobs/{id}", 409)
    service.call("DELETE", "/v1/datasets/digits", 409)
    # An import does not wait for the training to end.
    service.add_dataset("beside", zipped(pictures(4)))

    (rank,) = service.ranks()
    inherited = rank.environ()
    assert [n for n in inherited if n.startswith(("CDLGAN", "AWS"))] == ["CDLGAN_INCEPTION_WEIGHTS"]
    assert PASSWORD not in str(inherited)

    assert service.call("POST", f"/v1/jobs/{id}/cancel")["status"] == "cancelled"
    until(lambda: not service.ranks() and not service.items("/v1/workers")[0]["leases"])
    assert service.statuses(id) == ["queued", "running", "cancelled"]
    service.call("POST", f"/v1/jobs/{id}/resume", 409)


def test_neither_the_api_nor_the_worker_loads_torch(service, trained):
    worker = next(p for p in service.processes() if p.cmdline()[-1] == "worker")
    for server in (psutil.Process(service.api.pid), worker):
        libraries = " ".join(region.path for region in server.memory_maps())
        assert "pydantic_core" in libraries
        assert "libtorch" not in libraries
