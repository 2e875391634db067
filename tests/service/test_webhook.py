"""The webhook, against a real receiver on loopback and the scheme's reference library."""

import base64
import json
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from sqlalchemy import select, update
from standardwebhooks import Webhook, WebhookVerificationError

from cdlgan_api import webhook
from cdlgan_store.db.tables import NOW, Delivery, Job
from cdlgan_store.errors import SetupError
from cdlgan_store.jobs import outbox
from cdlgan_store.jobs import service as jobs
from cdlgan_store.keys import FIRST_ADMIN
from cdlgan_store.scheduling import fleet
from cdlgan_store.settings import Settings
from cdlgan_store.store import Store
from tests.service.harness import Service
from tests.service.servers import until
from tests.store.queue import Queue

SECRET = "whsec_" + base64.b64encode(bytes(range(200, 232))).decode()
TOY = {"kind": "train", "dataset": "gaussian-1d"}
PATH = "/hooks/path-that-is-a-secret"


class Receiver(ThreadingHTTPServer):
    """Answers with `status`, once `awake` is set."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}{PATH}"
        self.status, self.posts, self.awake = 204, [], threading.Event()
        self.awake.set()

    def messages(self):
        """By id. Each try of one must be signed, and hold the same bytes."""
        bodies = {}
        for path, headers, body in list(self.posts):
            Webhook(SECRET).verify(body, headers)
            assert (path, bodies.setdefault(headers["webhook-id"], body)) == (PATH, body)
        return {id: json.loads(body) for id, body in bodies.items()}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.posts.append((self.path, dict(self.headers), body))
        self.server.awake.wait()
        self.send_response(self.server.status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    do_GET = do_POST


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        threading.Thread(target=receiver.serve_forever, args=(0.02,)).start()
        yield receiver
        receiver.awake.set()
        receiver.shutdown()


@pytest.fixture
def service(backend, receiver, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    hook = {"webhook_url": receiver.url, "webhook_secret": SECRET}
    with Service(tmp_path, backend, lease_seconds=2, **hook) as service:
        yield service
        assert PATH not in service.logs() and SECRET[6:] not in service.logs()


@pytest.fixture
def queue(service):
    queue = Queue(service)
    yield queue
    queue.database.engine.dispose()


def deliver(queue):
    webhook.deliver_due(Store(queue.settings, queue.database, objects=None, broker=None))


def cancelled(queue):
    id = queue.submit()
    with queue.database.exclusive() as session:
        return jobs.cancel(session, id, FIRST_ADMIN).id


def waiting(queue):
    """The tries so far of each message, and the seconds until its next."""
    with queue.database.read() as session:
        return session.execute(select(Delivery.tries, Delivery.due_at - NOW)).all()


def bring_forward(queue, seconds):
    with queue.database.write() as session:
        session.execute(update(Delivery).values(due_at=Delivery.due_at - seconds))


def test_every_ending_is_told_and_nothing_else(queue, receiver):
    queue.join("worker")
    wanted = {cancelled(queue): "cancelled"}
    for ending in ("succeeded", "failed"):
        id = queue.submit()
        for kind in ("stopped", "crashed", ending):
            assert queue.claim("worker") == id
            queue.end("worker", kind)
        wanted[id] = ending
    lost = queue.submit()
    assert queue.claim("worker") == lost
    queue.join("worker", lease_seconds=-1)
    assert list(fleet.dismiss_lost(queue.database, 1)) == ["worker"]
    wanted[lost] = "failed"
    # Cancelling an import fails the job that waits for it.
    blocked = queue.submit(TOY)
    with queue.database.exclusive() as session:
        importing = session.scalar(select(Job.id).filter_by(kind="import"))
        jobs.cancel(session, importing, FIRST_ADMIN)
    wanted |= {importing: "cancelled", blocked: "failed"}
    with queue.database.exclusive() as session:
        jobs.delete(session, lost, FIRST_ADMIN)
    undone = queue.submit()
    with queue.database.exclusive() as session:
        jobs.cancel(session, undone, FIRST_ADMIN)
        session.flush()
        session.rollback()

    deliver(queue)
    told = [(message["data"]["id"], message["type"]) for message in receiver.messages().values()]
    assert sorted(told) == sorted((id, f"job.{status}") for id, status in wanted.items())
    assert not waiting(queue)
    _, headers, body = receiver.posts[0]
    with pytest.raises(WebhookVerificationError):
        Webhook(SECRET).verify(body.replace(b"job.", b"jab."), headers)


def test_failures_are_retried_ever_more_slowly_and_never_given_up(
    queue, receiver, monkeypatch, caplog
):
    caplog.set_level("INFO")
    cancelled(queue)
    for tries, status in enumerate([500, 302, 307, 410, *[503] * 9], 1):
        receiver.status = status
        deliver(queue)
        [(tried, wait)] = waiting(queue)
        assert tried == len(receiver.posts) == tries
        assert min(2**tries, 3600) - 2 < wait < min(2**tries, 3600) + 0.01
        bring_forward(queue, wait + 0.01)
    receiver.status = 200
    receiver.awake.clear()
    with monkeypatch.context() as patch:
        patch.setattr(webhook, "TIMEOUT_SECONDS", 0.2)
        deliver(queue)
    assert "it answered 302" in caplog.text and "TimeoutError" in caplog.text
    assert PATH not in caplog.text
    receiver.awake.set()
    bring_forward(queue, 3601)
    deliver(queue)
    assert len(receiver.messages()) == 1 and not waiting(queue)


def test_several_apis_share_the_messages_and_one_that_dies_loses_none(queue, receiver):
    for _ in range(30):
        cancelled(queue)
    assert len(outbox.take_due(queue.database, 5, for_seconds=30)) == 5
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(deliver, [queue] * 3))
    assert len(receiver.posts) == 25
    bring_forward(queue, 31)
    deliver(queue)
    assert len(receiver.posts) == len(receiver.messages()) == 30


def test_an_api_with_no_webhook_drops_only_old_news_that_nobody_tried_to_send(queue, receiver):
    receiver.status = 500
    cancelled(queue)
    deliver(queue)
    cancelled(queue)
    bring_forward(queue, 700)
    cancelled(queue)
    outbox.drop_unwanted(queue.database)
    assert sorted((tries, wait < -600) for tries, wait in waiting(queue)) == [(0, False), (1, True)]


@pytest.mark.parametrize("backend", [None])
def test_news_outlasts_the_api_and_a_slow_receiver_holds_up_nothing(service, queue, receiver):
    receiver.status = 503
    service.start(workers=0)
    first = service.submit()
    service.call("POST", f"/v1/jobs/{first}/cancel")
    until(lambda: any(tries and wait < 20 for tries, wait in waiting(queue)))
    service.api.kill()
    service.api.wait()
    receiver.awake.clear()
    receiver.status, before = 204, len(receiver.posts)
    service.start(workers=0)
    until(lambda: len(receiver.posts) > before)

    # While that post hangs, a lost worker's job is requeued, and can be cancelled.
    queue.join("lost")
    second = service.submit()
    assert queue.claim("lost") == second
    queue.join("lost", lease_seconds=-1)
    service.wait(second, lambda job: job["status"] == "queued", seconds=10)
    service.call("POST", f"/v1/jobs/{second}/cancel")
    receiver.awake.set()
    until(lambda: not waiting(queue))
    told = Counter(message["data"]["id"] for message in receiver.messages().values())
    assert told == {first: 1, second: 1} and "it answered 503" in service.logs()


@pytest.mark.parametrize(
    ("url", "secret", "named"),
    [
        ("http://127.0.0.1/hidden", "", "SECRET"),
        ("http://127.0.0.1/hidden", "hidden", "SECRET"),
        ("127.0.0.1/hidden", SECRET, "URL"),
        ("file:///hidden", SECRET, "URL"),
    ],
)
def test_bad_settings_are_named_but_not_shown(url, secret, named, monkeypatch):
    monkeypatch.setenv("CDLGAN_WEBHOOK_URL", url)
    monkeypatch.setenv("CDLGAN_WEBHOOK_SECRET", secret)
    with pytest.raises(SetupError, match=f"CDLGAN_WEBHOOK_{named}") as refusal:
        Settings.load()
    assert "hidden" not in str(refusal.value)
