"""What the API accepts, refuses and allows, with no worker to run anything."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.service.harness import TINY, Service

QUEUE = 12


@pytest.fixture(scope="module")
def api(backend, tmp_path_factory):
    with Service(tmp_path_factory.mktemp("api"), backend, max_queued_jobs=QUEUE) as service:
        service.start(workers=0)
        yield service
        print(service.logs())


@pytest.fixture
def service(api):
    yield api
    for job in api.items("/v1/jobs"):
        api.call("DELETE", f"/v1/jobs/{job['id']}", 204)
    for key in api.items("/v1/keys"):
        api.call("DELETE", f"/v1/keys/{key['name']}", 204)


def client_with(service, name, role):
    made = service.call("POST", "/v1/keys", 201, json={"name": name, "role": role})
    return service.client_for(made["token"])


@pytest.mark.parametrize(
    ("change", "field", "mend"),
    [
        ({"stpes": 5}, "stpes", "Did you mean 'steps'?"),
        ({"dataset": "digts"}, "dataset", "Did you mean 'digits'?"),
        ({"batch_size": 9, "resources": {"processes": 2}}, "batch_size", "Try 8"),
        ({"evaluation": {"extractor": "identity", "reference": "x"}}, "evaluation.reference", "no"),
        ({"kind": "import"}, "kind", "train"),
    ],
)
def test_a_wrong_spec_names_the_field_and_queues_nothing(service, change, field, mend):
    reply = service.client.post("/v1/jobs", json={**TINY, **change})
    assert (reply.status_code, reply.headers["content-type"]) == (422, "application/problem+json")
    (error,) = reply.json()["errors"]
    assert error["field"] == field and mend in error["message"]
    assert service.items("/v1/jobs") == []


def test_a_body_is_read_whatever_its_content_type(service):
    typed = "\ufeffkind: train\r\ndataset: digits\r\nmodel: {backbone: dcgan, width: 4}\r\n"
    typed += "batch_size: 8\r\nsteps: 2e1\r\nevaluation: null\r\n"
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    reply = service.client.post("/v1/jobs", content=typed.encode(), headers=headers)
    assert (
        service.call("GET", reply.headers["location"])["spec"]
        == service.job(service.submit())["spec"]
    )
    service.call("POST", "/v1/jobs", 422, content=b'{"kind": "train", "dataset": "digits", ')
    service.call("POST", "/v1/jobs", 413, content=b" " * 100_000)


def test_a_job_that_needs_a_model_is_refused_until_there_is_one(service):
    service.call("POST", "/v1/jobs", 422, json={"kind": "sample", "job": "job-0"})
    refusal = service.call(
        "POST", "/v1/jobs", 409, json={"kind": "sample", "job": service.submit()}
    )
    assert "no checkpoint yet" in refusal["detail"]


def test_an_idempotency_key_makes_one_job(service):
    def send(spec, expect=201):
        return service.call("POST", "/v1/jobs", expect, json=spec, headers={"Idempotency-Key": "k"})

    with ThreadPoolExecutor(8) as pool:
        (id,) = {job["id"] for job in pool.map(send, [TINY] * 8)}
    assert id in send({**TINY, "steps": 21}, 409)["detail"]
    other = client_with(service, "other", "write")
    assert other.post("/v1/jobs", json=TINY, headers={"Idempotency-Key": "k"}).json()["id"] != id


def test_an_upload_can_be_repeated_under_its_idempotency_key(service):
    def send(key, expect):
        headers = {"Idempotency-Key": key}
        return service.call("POST", "/v1/datasets?name=once", expect, content=b"x", headers=headers)

    assert send("first", 201) == send("first", 201)
    send("second", 409)


def test_paging_filters_and_the_length_of_the_queue(service):
    ids = [service.submit() for _ in range(QUEUE - 1)]
    assert "retry-after" in service.client.post("/v1/jobs", json=TINY).headers
    service.call("POST", f"/v1/jobs/{ids[3]}/pause")
    page = service.call("GET", "/v1/jobs", params={"kind": "train", "limit": 4})
    service.submit()
    rest = service.items("/v1/jobs", kind="train", limit=4, cursor=page["next"])
    assert [job["id"] for job in page["items"] + rest] == ids[::-1]
    assert [job["id"] for job in service.items("/v1/jobs", status="paused")] == [ids[3]]
    assert service.items("/v1/jobs", owner="nobody") == []
    service.call("POST", f"/v1/jobs/{ids[3]}/resume", 429)


def test_a_job_waits_for_its_dataset_and_fails_with_it(service):
    id = service.submit()
    assert "imported" in service.job(id)["waiting"]
    importing = service.call("GET", "/v1/datasets/digits")["job"]
    assert "No worker is running" in service.job(importing)["waiting"]
    service.call("POST", f"/v1/jobs/{importing}/cancel")
    assert "cancelled" in service.wait_for(id, "failed")["error"]
    assert service.call("GET", "/v1/datasets/digits")["status"] == "available"


def test_prometheus_shows_queued_gpu_demand(service):
    service.submit(resources={"device": "cuda", "nodes": 2, "processes": 2})
    service.submit(resources={"device": "cpu"})
    lines = service.client.get("/metrics").text.splitlines()
    assert {"cdlgan_queued_gpus 4.0", 'cdlgan_jobs{status="queued"} 3.0'} <= set(lines)


def test_every_versioned_route_wants_a_key(service):
    paths = service.client_for(None).get("/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths for method in paths[path] if "/v1/" in path]
    assert len(routes) > 20
    for token in (None, "wrong"):
        client = service.client_for(token)
        for method, path in [*routes, ("get", "/metrics")]:
            assert client.request(method, re.sub("{.*?}", "0", path)).status_code == 401, path
        assert client.get("/healthz").is_success and client.get("/readyz").is_success


def test_every_route_refuses_a_parameter_that_it_would_pass_over(service):
    paths = service.call("GET", "/openapi.json")["paths"]
    routes = [(method, path) for path in paths for method in paths[path]]
    for method, path in [*routes, ("get", "/metrics"), ("post", "/sign-in")]:
        refusal = service.call(method, re.sub("{.*?}", "0", path) + "?zzz=1", 422)
        assert [error["field"] for error in refusal["errors"]] == ["zzz"], path
    assert "Did you mean 'owner'?" in service.call("GET", "/v1/jobs?ownr=x", 422)["detail"]
    assert "once" in service.call("GET", "/v1/jobs?status=failed&status=queued", 422)["detail"]
    twice = "/v1/datasets?name=a&resolution=16&resolution=32"
    assert "once" in service.call("POST", twice, 422, content=b"x")["detail"]


def test_roles_and_ownership(service):
    reader = client_with(service, "reader", "read")
    ann, bob = (client_with(service, name, "write") for name in ("ann", "bob"))
    job = ann.post("/v1/jobs", json=TINY).json()
    dataset = ann.post("/v1/datasets?name=hers", content=b"x").json()
    assert job["owner"] == dataset["owner"] == "ann"
    path = f"/v1/jobs/{job['id']}"
    assert reader.get(path).is_success
    refused = [
        reader.post("/v1/jobs", json=TINY),
        reader.post("/v1/datasets?name=his", content=b"x"),
        *(bob.post(f"{path}/{action}") for action in ("cancel", "pause", "resume")),
        bob.delete(path),
        bob.delete("/v1/datasets/hers"),
        bob.post("/v1/datasets?name=MNIST", content=b"x"),
        bob.post("/v1/keys", json={"name": "more", "role": "admin"}),
        bob.get("/v1/keys"),
        bob.delete("/v1/keys/ann"),
    ]
    assert [reply.status_code for reply in refused] == [403] * len(refused)
    assert ann.post(f"{path}/pause").json()["status"] == "paused"
    assert service.call("POST", f"{path}/cancel")["status"] == "cancelled"
    service.call("POST", "/v1/datasets?name=mnist", 201, content=b"x")


def test_a_key_is_shown_once_and_can_be_revoked(service):
    token = service.call("POST", "/v1/keys", 201, json={"name": "ci"})["token"]
    for name in ("ci", "admin"):
        service.call("POST", "/v1/keys", 409, json={"name": name})
    client = service.client_for(token)
    assert client.get("/v1/me").json()["role"] == "write"
    assert token not in service.client.get("/v1/keys").text + service.logs()
    with service.database().engine.connect() as connection:
        (row,) = connection.exec_driver_sql("SELECT * FROM keys")
    assert token not in str(row)
    service.call("DELETE", "/v1/keys/ci", 204)
    assert client.get("/v1/me").status_code == 401


def test_open_streams_leave_room_for_other_calls(service):
    id, headers = service.submit(), {"Accept": "text/event-stream"}
    request = service.client.build_request("GET", f"/v1/jobs/{id}/events", headers=headers)
    # More than the API has threads or database connections.
    streams = [service.client.send(request, stream=True) for _ in range(60)]
    service.call("POST", f"/v1/jobs/{id}/cancel")
    assert all(b'"cancelled"' in stream.read() for stream in streams)
