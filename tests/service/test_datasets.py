"""Datasets through REST, on both backends."""

import io
import socket
import zipfile

import numpy as np
import pytest

from tests.service.harness import TOKEN, Service, pictures, pixels_of, zipped
from tests.service.servers import are_installed, until

LIMIT = 40 * 2**20


@pytest.fixture(scope="module")
def service(backend, request, tmp_path_factory):
    settings = {"max_upload_bytes": LIMIT, "import_prefixes": "s3://cdlgan/allowed"}
    with Service(tmp_path_factory.mktemp("service"), backend, **settings) as service:
        if are_installed():
            service.environment |= request.getfixturevalue("servers").s3.variables
        service.start()
        yield service
        print(service.logs())


def post(service, expect, name, content=None, **params):
    params = {"name": name, **params}
    return service.call("POST", "/v1/datasets", expect, params=params, content=content)


def no_uploads_left(service):
    return until(lambda: not [key for key in service.stored_keys() if key.startswith("uploads")])


def test_an_upload_is_stored_exactly_and_never_overwritten(service):
    images = pictures(5)
    dataset = service.add_dataset("Photos", zipped(images), resolution=16)
    described = [dataset[field] for field in ("name", "status", "images", "channels", "classes")]
    assert described == ["photos", "ready", 5, 3, ["a", "b"]]
    stored = [
        pixels_of(service.client.get(f"/v1/datasets/photos/images/{n}.png")) for n in range(5)
    ]
    assert sorted(image.tobytes() for image in stored) == sorted(map(bytes, images))
    service.call("GET", "/v1/datasets/photos/images/5.png", 404)
    assert pixels_of(service.client.get("/v1/datasets/photos/preview.png")).std() > 0

    assert post(service, 409, "photos", zipped(pictures(seed=1)))["errors"][0]["field"] == "name"
    assert dataset in service.items("/v1/datasets", limit=1)
    no_uploads_left(service)

    service.call("DELETE", "/v1/datasets/photos", 204)
    service.call("GET", "/v1/datasets/photos", 404)
    assert not [key for key in service.stored_keys() if dataset["job"] in key]


def test_a_grown_dataset_equals_one_import_and_can_be_fine_tuned_on(service):
    images = pictures(12, seed=3)
    # The base may still be importing, and the jobs that follow wait in turn.
    post(service, 201, "old", zipped(images[:8]), resolution=32)
    post(service, 201, "grown", zipped(images[8:]), base="Old")
    first = service.wait(service.submit(dataset="old", steps=1))
    tuned = service.submit(dataset="grown", steps=1, fine_tune=first["id"])
    whole = service.add_dataset("whole", zipped(images), resolution=32)
    assert service.wait(tuned)["result"]["step"] == 1
    service.call("DELETE", "/v1/datasets/old", 204)
    grown = service.call("GET", "/v1/datasets/grown")
    assert (grown["sha256"], grown["class_counts"]) == (whole["sha256"], [6, 6])
    for cause, params in {
        "no dataset 'old'": {"base": "old"},
        "resolution 32": {"base": "grown", "resolution": 16},
        "holds numbers": {"base": "gaussian-1d"},
    }.items():
        (error,) = post(service, 422, "refused", b"x", **params)["errors"]
        assert error["field"] == "base" and cause in error["message"]
    post(service, 422, "digits", source="built-in", base="grown")
    post(service, 422, "digits", b"x", base="digits")


def test_the_largest_resolution(service):
    images = pictures(2, side=512)
    assert service.add_dataset("largest", zipped(images), resolution=512)["resolution"] == 512
    stored = pixels_of(service.client.get("/v1/datasets/largest/images/1.png"))
    assert (images == stored).all(axis=(1, 2, 3)).any()


def test_a_large_upload_of_unstated_length(service):
    images, buffer = pictures(1500, side=64), io.BytesIO()
    np.save(buffer, images)
    buffer.seek(0)
    dataset = service.add_dataset("large", iter(lambda: buffer.read(100_000), b""))
    assert dataset["images"] == 1500
    last = pixels_of(service.client.get("/v1/datasets/large/images/1499.png"))
    assert (images == last).all(axis=(1, 2, 3)).any()


def test_a_failed_import_gives_its_cause_and_frees_the_name(service):
    job = service.wait_for(post(service, 201, "notes", b"no picture")["job"], "failed")
    assert job["attempt"] == 1 and "no images" in job["error"]
    assert job["error"] in service.call("GET", "/v1/datasets/notes", 404)["detail"]
    no_uploads_left(service)
    assert service.add_dataset("notes", zipped(pictures(2)))["images"] == 2


def test_an_interrupted_upload_leaves_nothing(service):
    jobs_before = service.items("/v1/jobs")
    with socket.create_connection(("127.0.0.1", service.port)) as connection:
        head = (
            "POST /v1/datasets?name=cut HTTP/1.1\r\nHost: localhost\r\n"
            f"Authorization: Bearer {TOKEN}\r\nContent-Length: {30 * 2**20}\r\n\r\n"
        )
        connection.sendall(head.encode() + bytes(20 * 2**20))
    no_uploads_left(service)
    service.call("GET", "/v1/datasets/cut", 404)
    assert service.items("/v1/jobs") == jobs_before
    if service.servers:
        uploads = service.servers.s3.client.list_multipart_uploads
        until(lambda: not uploads(Bucket="cdlgan").get("Uploads"))


def test_what_is_under_way_when_its_key_is_revoked_does_not_land(service):
    def send(path, content):
        token = service.call("POST", "/v1/keys", 201, json={"name": "x", "role": "admin"})["token"]
        with socket.create_connection(("127.0.0.1", service.port), timeout=60) as connection:
            head = (
                f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n"
                f"Content-Length: {len(content)}\r\nExpect: 100-continue\r\n\r\n"
            )
            connection.sendall(head.encode())
            # The server asks for the body once it has accepted the key.
            assert connection.recv(1000).startswith(b"HTTP/1.1 100")
            service.call("DELETE", "/v1/keys/x", 204)
            connection.sendall(content)
            assert connection.recv(1000).startswith(b"HTTP/1.1 401")

    send("/v1/datasets?name=late", zipped(pictures(2)))
    service.call("GET", "/v1/datasets/late", 404)
    no_uploads_left(service)
    send("/v1/keys", b'{"name": "spare", "role": "admin"}')
    assert service.items("/v1/keys") == []


def test_no_job_reads_a_shard_that_has_changed(service):
    def zero(path):
        with path.open("r+b") as file:
            file.seek(-1000, 2)
            file.write(bytes(1000))

    dataset = service.add_dataset("rots", zipped(pictures(8)))
    first = service.wait(service.submit(dataset="rots", steps=1))
    # With S3 this is the worker's copy, and otherwise the only one.
    (shard,) = service.home.glob(f"**/*{dataset['job']}/**/images-00000.npy")
    zero(shard)
    if service.servers:
        again = service.wait(service.submit(dataset="rots", steps=1))
        assert again["result"]["weights_sha256"] == first["result"]["weights_sha256"]
        zero(shard)
        (key,) = [k for k in service.stored_keys() if dataset["job"] in k and shard.name in k]
        service.overwrite(key, shard.read_bytes())
    job = service.wait_for(service.submit(dataset="rots", steps=1), "failed")
    assert job["attempt"] == 1 and "damaged in storage" in job["error"]


def test_bad_uploads_are_refused_with_the_mend(service):
    assert f"{LIMIT:,}" in post(service, 413, "big", bytes(LIMIT + 1))["detail"]
    post(service, 413, "big", iter([bytes(LIMIT), b"1"]))
    assert "empty" in post(service, 422, "empty")["detail"]
    assert "32" in post(service, 422, "odd", b"x", resolution=28)["detail"]
    assert "'resolution'" in post(service, 422, "odd", b"x", resolutoin=32)["detail"]
    assert post(service, 422, "../odd", b"x")["errors"][0]["field"] == "name"
    service.call("POST", "/v1/datasets?name=form", 415, files={"file": b"x"})
    no_uploads_left(service)


def test_only_allowed_prefixes_can_be_named(service):
    for source in ("s3://cdlgan", "s3://cdlgan/allowed-not", "s3://other/allowed"):
        post(service, 403, "far", source=source)
    for source in (str(service.folder), service.url, "s3://cdlgan/allowed/../private"):
        post(service, 422, "far", source=source)


def test_a_bucket_gives_the_dataset_that_an_upload_does(service, servers):
    content = zipped(pictures(6, seed=2))
    objects = {"allowed/set.zip": content, "allowed/set-2/0.png": b"not of this set"}
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        objects |= {f"allowed/set/{name}": archive.read(name) for name in archive.namelist()}
    for key, body in objects.items():
        servers.s3.client.put_object(Bucket="cdlgan", Key=key, Body=body)

    uploaded = service.add_dataset("uploaded", content)
    for name in ("set", "set.zip"):
        fetched = service.add_dataset(name, None, source=f"s3://cdlgan/allowed/{name}")
        assert (fetched["sha256"], fetched["skipped"]) == (uploaded["sha256"], [])
    job = post(service, 201, "none", source="s3://cdlgan/allowed/none")["job"]
    assert "nothing under" in service.wait_for(job, "failed")["error"]
