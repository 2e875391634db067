"""Postgres, Redis and S3 fail under a running job."""

import time

import pytest
import redis
from pydantic import SecretStr

from cdlgan_store.scheduling.broker import QUEUE, Broker
from tests.service.disturbed import LONG, assert_unharmed, under_way
from tests.service.harness import Service, pictures, zipped
from tests.service.relay import Relay
from tests.service.servers import until

LEASE = 6


@pytest.fixture(scope="module")
def relay(servers):
    with Relay(servers.s3.port) as relay:
        yield relay


@pytest.fixture(scope="module")
def service(servers, relay, tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    with Service(folder, servers, lease_seconds=LEASE, spool_bytes=1) as service:
        service.environment["AWS_ENDPOINT_URL"] = relay.url
        service.start()
        yield service
        print(service.logs())


def checks(service, expect):
    readiness = service.call("GET", "/readyz", expect)
    return readiness["status"], [name for name, is_ in readiness["checks"].items() if is_ == "down"]


def assert_resumable(service, id, undisturbed, attempts):
    """With so small a spool, superseded grids are dropped. All else is as it would have been."""
    service.wait(id)
    kept = {grid["name"] for grid in service.items(f"/v1/jobs/{id}/artifacts", role="grid")}
    assert "grid-00000600.png" in kept
    grids = {name: sha256 for name, sha256 in undisturbed["grids"].items() if name in kept}
    assert_unharmed(service, id, {**undisturbed, "grids": grids}, attempts)


def test_redis_restarted_flushed_and_repeating_itself(service, servers, undisturbed):
    client = redis.from_url(service.environment["CDLGAN_BROKER_URL"])
    id = under_way(service)
    before = service.submit()
    servers.redis.stop()
    try:
        assert checks(service, 200) == ("degraded", ["broker"])
        service.add_dataset("without-redis", zipped(pictures(2)))
    finally:
        servers.redis.start()
    client.flushall()

    elsewhere = servers.redis.new_database()
    Broker(service.settings().model_copy(update={"broker_url": SecretStr(elsewhere)})).send()
    message = redis.from_url(elsewhere).rpop(QUEUE)
    client.lpush(QUEUE, message, message)
    until(lambda: not client.llen(QUEUE))

    assert_resumable(service, id, undisturbed, attempts=1)
    service.wait(before)
    assert service.statuses(before) == ["queued", "running", "succeeded"]
    assert checks(service, 200) == ("ready", [])


def test_postgres_down_for_less_than_the_lease(servers, tmp_path, undisturbed):
    with Service(tmp_path, servers, lease_seconds=60) as service:
        service.start()
        id = under_way(service)
        servers.postgres.stop()
        try:
            assert checks(service, 503) == ("unavailable", ["database"])
            assert "database" in service.call("GET", f"/v1/jobs/{id}", 503)["detail"]
            time.sleep(2)
        finally:
            servers.postgres.start()
        assert_unharmed(service, id, undisturbed, attempts=1)


def test_postgres_down_for_longer(service, servers, undisturbed):
    id = under_way(service)
    # Held still, so that it can only go away by being killed.
    service.ranks()[0].suspend()
    servers.postgres.stop()
    try:
        until(lambda: not service.ranks(), LEASE + 20)
    finally:
        servers.postgres.start()
    assert_resumable(service, id, undisturbed, attempts=2)


def test_s3_down_for_less_than_the_lease_and_then_for_longer(service, relay, undisturbed):
    id = under_way(service)
    for seconds in (1, LEASE + 1):
        relay.cut()
        try:
            assert checks(service, 503) == ("unavailable", ["storage"])
            time.sleep(seconds)
            assert service.job(id)["status"] == "running"
        finally:
            relay.is_cut = False
    assert_resumable(service, id, undisturbed, attempts=1)


def test_a_slow_upload_neither_stalls_the_ranks_nor_fills_the_disk(service, relay, undisturbed):
    id = under_way(service)
    relay.flowing.clear()
    try:
        service.wait(id, lambda job: job["progress"]["step"] == LONG["steps"])
        until(lambda: not service.ranks())
        assert service.checkpoints(id)[-1]["step"] < LONG["steps"]
        assert len(list(service.home.glob("scratch/*/*/spool/*"))) <= 4
    finally:
        relay.flowing.set()
    assert_resumable(service, id, undisturbed, attempts=1)
