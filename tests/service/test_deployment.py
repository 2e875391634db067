"""The ways that the service is started and reached."""

import signal
import subprocess
import sys

import pytest

from cdlgan_store.scheduling.broker import Broker
from tests.service.disturbed import under_way
from tests.service.harness import TINY, Service, pictures, zipped
from tests.service.relay import Relay
from tests.service.servers import PASSWORD, self_signed, until

LISTEN = """
import os
from cdlgan_store.scheduling.broker import Broker
from cdlgan_store.settings import Settings
Broker(Settings()).listen_forever("listener", lambda: os._exit(7))
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_up_makes_a_private_key_and_leaves_no_process(tmp_path, number):
    with Service(tmp_path) as service:
        del service.environment["CDLGAN_TOKEN"]
        up = service.spawn("up", "--port", str(service.port))
        until(lambda: service.url in service.logs())
        token_file = service.home / "token"
        assert token_file.stat().st_mode & 0o077 == 0
        service.client = service.client_for(token_file.read_text().strip())
        under_way(service, {**TINY, "steps": 10**6, "checkpoint_every": 50})
        up.send_signal(number)
        if up.wait() != -signal.SIGKILL:
            assert up.returncode == 0 and not service.processes()
        until(lambda: not service.processes(), 30)
        assert "Handed back at step" in service.logs()
        assert token_file.read_text().strip() not in service.logs()


def test_a_worker_that_exits_when_idle_first_empties_the_queue(tmp_path):
    with Service(tmp_path) as service:
        service.start(workers=0)
        uploads = [{"params": {"name": name}, "content": zipped(pictures(2))} for name in "ab"]
        ids = [service.call("POST", "/v1/datasets", 201, **upload)["job"] for upload in uploads]
        assert service.spawn("worker", "--exit-when-idle", "0").wait(120) == 0
        assert [service.statuses(id) for id in ids] == [["queued", "running", "succeeded"]] * 2
        assert not service.items("/v1/workers")
        assert service.spawn("worker", "--exit-when-idle", "nan").wait(120) == 2


@pytest.mark.filterwarnings("ignore:The ``noload`` loader")  # Inside kombu.
def test_a_message_wakes_a_listener(backend, tmp_path):
    with Service(tmp_path, backend) as service:
        service.home.mkdir()
        Broker(service.settings()).send()
        listener = subprocess.run([sys.executable, "-c", LISTEN], env=service.environment)
        assert listener.returncode == 7


def over_tls(service, authority):
    servers, variables = service.servers, service.environment
    database = variables["CDLGAN_DATABASE_URL"].replace("disable", "verify-full")
    broker = variables["CDLGAN_BROKER_URL"].replace("redis:", "rediss:")
    return {
        "CDLGAN_DATABASE_URL": f"{database}&sslrootcert={authority}",
        "CDLGAN_BROKER_URL": broker.replace(
            f":{servers.redis.port}/", f":{servers.redis.tls_port}/"
        ),
        "SSL_CERT_FILE": str(authority),
    }


def test_tls_and_credentials_from_a_file(servers, tmp_path):
    with Service(tmp_path, servers) as service:
        credentials = tmp_path / "credentials"
        credentials.write_text(
            f"[default]\naws_access_key_id=test\naws_secret_access_key={PASSWORD}"
        )
        del service.environment["AWS_ACCESS_KEY_ID"], service.environment["AWS_SECRET_ACCESS_KEY"]
        service.environment |= over_tls(service, servers.certificate)
        service.environment["AWS_SHARED_CREDENTIALS_FILE"] = str(credentials)
        service.start()
        assert service.call("GET", "/readyz")["status"] == "ready"
        service.add_dataset("private", zipped(pictures(2)))
        assert "broker" not in service.logs()


def test_a_certificate_from_another_authority_is_refused(servers, tmp_path):
    stranger = tmp_path / "stranger.pem"
    self_signed(stranger, tmp_path / "stranger.key")
    with Service(tmp_path, servers) as service:
        variables = over_tls(service, stranger)
        assert service.spawn("migrate", **variables).wait() == 1
        assert "certificate verify failed" in service.logs()
        del variables["CDLGAN_DATABASE_URL"]
        service.environment |= variables
        service.start(workers=0)
        assert service.call("GET", "/readyz")["checks"]["broker"] == "down"


def test_behind_a_proxy_with_a_path_prefix(tmp_path):
    def strip_prefix(request):
        return request.replace(b" /team/gan/", b" /", 1)

    with (
        Service(tmp_path, root_path="team/gan/") as service,
        Relay(service.port, strip_prefix) as proxy,
    ):
        service.start(workers=0)
        token = service.call("POST", "/v1/keys", 201, json={"name": "outside"})["token"]
        client = service.client_for(token)
        base = f"{proxy.url}/team/gan"
        location = client.post(f"{base}/v1/jobs", json=TINY).headers["location"]
        assert location.startswith("/team/gan/v1/jobs/")
        assert client.get(proxy.url + location).json()["status"] == "queued"
        assert client.get(f"{base}/openapi.json").json()["servers"] == [{"url": "/team/gan"}]
        # Some proxies leave the prefix on.
        assert client.get(location).is_success
        assert "Warning" not in service.logs()

        events = f"{proxy.url}{location}/events"
        with client.stream("GET", events, headers={"Accept": "text/event-stream"}) as stream:
            service.call("DELETE", "/v1/keys/outside", 204)
            # An idle stream is kept alive, but not past its key.
            assert stream.read().endswith(b": keep-alive\n\n")


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("CDLGAN_LEASE_SECONDS", "soon"),
        ("CDLGAN_DATABASE_URL", f"mysql://user:{PASSWORD}@127.0.0.1/name"),
    ],
)
def test_a_wrong_setting_is_told_in_one_line(tmp_path, variable, value):
    with Service(tmp_path) as service:
        assert service.spawn("migrate", **{variable: value}).wait() == 1
        _, line = service.logs().splitlines()
        assert variable in line


def test_a_half_configured_worker_does_not_serve_a_store_of_its_own(tmp_path):
    with Service(tmp_path) as service:
        service.start(workers=0)
        elsewhere = {"CDLGAN_HOME": str(tmp_path / "elsewhere")}
        halves = [
            elsewhere,
            {**elsewhere, "CDLGAN_DATABASE_URL": service.settings().database},
            {**elsewhere, "CDLGAN_URL": "", "CDLGAN_STORAGE_URL": service.settings().storage},
            {"CDLGAN_URL": f"{service.url}0"},
        ]
        workers = [service.spawn("worker", **variables) for variables in halves]
        assert [worker.wait(90) for worker in workers] == [1] * len(halves)
        assert service.logs().count("workers do not call the API") == len(halves)
        assert not (tmp_path / "elsewhere").exists()
