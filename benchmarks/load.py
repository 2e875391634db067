"""Puts the API under load, on the embedded default and on Postgres, Redis and SeaweedFS.

python -m benchmarks.load [history] [submissions] [transfer] [streams] [--backend NAME]

The second backend needs `scripts/services.sh`. Servers and clients share this machine.
"""

import argparse
import os
import selectors
import socket
import statistics
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import psutil
from sqlalchemy import Text, case, cast, insert, literal, select, text

from cdlgan.formats.dataset import DatasetInfo
from cdlgan.formats.files import file_sha256
from cdlgan.specs import resolve
from cdlgan_cli.client import Client
from cdlgan_store.db.database import Database
from cdlgan_store.db.tables import Artifact, Base, Dataset, Job, Lease, MetricPoint, Tag
from cdlgan_store.jobs import lifecycle, search
from cdlgan_store.jobs.outcomes import Outcome
from cdlgan_store.scheduling import fleet
from cdlgan_store.scheduling.placement import Offer
from cdlgan_store.storage import garbage
from tests.service.harness import TINY, TOKEN, Service
from tests.service.servers import Servers

MB = 10**6
LOSSES = {"d_loss": 1.2345678, "g_loss": -0.1234567, "cocd": 0.0123456, "chcd": 0.0012345}
Start = Callable[[], Service]
Rows = Iterator[tuple[str, str]]


def history(start: Start) -> Rows:
    """The same calls, in turn, to a service with 100 jobs and to one with 100,000."""
    small, large = start(), start()
    _fill(small.database(), jobs=100, points=1000)
    _fill(large.database(), jobs=100_000, points=1_000_000)
    calls = {
        "status": "/v1/jobs/job-50",
        "status, queued": "/v1/jobs/job-51",
        "list": "/v1/jobs?limit=50",
        "list, the oldest page": "/v1/jobs?limit=50&cursor=51",
        "list by status": "/v1/jobs?limit=10&status=failed",
        "list by owner and status": "/v1/jobs?limit=10&owner=key-0&status=succeeded",
        "list by owner and status, none found": "/v1/jobs?owner=key-0&status=failed",
        "list by dataset and kind, none found": "/v1/jobs?dataset=digits&kind=sample",
        "search, a common word": "/v1/jobs?limit=50&search=digits",
        "search, a word of one job in ten": "/v1/jobs?limit=10&search=warm",
        "search, a rare word": "/v1/jobs?search=zebra",
        "search, an absent word": "/v1/jobs?search=giraffe",
        "search, an absent word of two letters": "/v1/jobs?search=qx",
        "search, the start of an id": "/v1/jobs?search=job-abcdef",
        "a job by its name": "/v1/jobs?called=zebra",
        "list by tag": "/v1/jobs?limit=10&tag=paper",
        "list by method, none found": "/v1/jobs?method=cfd",
        "list by date": "/v1/jobs?until=1970-01-01T00:00:50",
        "list by score": "/v1/jobs?limit=50&kind=train&sort=score",
        "search by score, a common word": "/v1/jobs?limit=50&search=digits&sort=score",
        "metrics, 200 points": "/v1/jobs/job-50/metrics?points=200",
    }
    for label, path in calls.items():
        sizes = {len(service.call("GET", path).get("items", ())) for service in (small, large)}
        assert len(sizes) == 1, f"{label}: the replies differ in length"
        pairs = [(_latency(small, path), _latency(large, path)) for _ in range(60)]
        few, many = (1000 * statistics.median(times) for times in zip(*pairs, strict=True))
        yield label, f"{many / few:.2f}x ({few:.1f} ms, {many:.1f} ms)"


def submissions(start: Start) -> Rows:
    """50 clients send 1,000 specs, each twice under one key, while 4 workers claim."""
    service, claims, sent = start(), [], threading.Event()
    _register_digits(service.database())

    def submit(first: int) -> list[str]:
        with Client(service.url, TOKEN, retry_seconds=0) as client:
            seeds = [seed for seed in range(first, 1000, 50) for _ in range(2)]
            return [client.submit({**TINY, "seed": seed}, f"key-{seed}").id for seed in seeds]

    def work(name: str) -> None:
        """A worker's own claims and endings, on connections of its own, with no ranks."""
        database = service.database()
        with database.write() as session:
            fleet.renew(session, Offer(name, 1), name, 3600)
        while True:
            was_all_sent = sent.is_set()
            if not (job := fleet.claim(database, name)):
                if was_all_sent:
                    return
                time.sleep(0.02)
                continue
            claims.append(job.id)
            with database.exclusive() as session:
                held = fleet.fenced(session, job.id, job.attempt)
                lifecycle.end_attempt(session, held, Outcome(kind="succeeded", result={}), 3)
                fleet.release(session, session.get_one(Lease, (job.id, 0)))

    with ThreadPoolExecutor(54) as pool:
        workers = [pool.submit(work, f"worker-{index}") for index in range(4)]
        started = time.perf_counter()
        try:
            answered = Counter(id for ids in pool.map(submit, range(50)) for id in ids)
        finally:
            sent.set()
        for worker in workers:
            worker.result()
    seconds, jobs = time.perf_counter() - started, service.items("/v1/jobs", limit=1000)
    assert sorted(job["spec"]["seed"] for job in jobs) == list(range(1000))
    assert answered == {job["id"]: 2 for job in jobs}
    assert sorted(claims) == sorted(answered)
    assert {(job["status"], job["attempt"]) for job in jobs} == {("succeeded", 1)}
    yield "1,000 submissions", f"{len(jobs):,} recorded, {len(claims):,} claims, in {seconds:.0f} s"


def transfer(start: Start) -> Rows:
    service = start()
    source, block = service.folder / "source", os.urandom(MB)
    with source.open("wb") as file:
        file.writelines([block] * 1000)
    with Client(service.url, TOKEN) as client:
        job_id, growth = _watching_memory(service, lambda: client.upload("large", source).job)
        yield "1 GB upload", growth
        # With no worker to import it, the upload stays stored, and can stand for a job's file.
        file_row = {"size": 1000 * MB, "sha256": file_sha256(source), "step": 0, "best": False}
        with service.database().write() as session:
            key = garbage.upload_key(job_id)
            session.add(Artifact(job_id=job_id, name="large", role="samples", key=key, **file_row))
        source.unlink()
        _, growth = _watching_memory(service, lambda: client.download(job_id, "large", source))
        yield "1 GB download", growth


def streams(start: Start) -> Rows:
    """200 streams follow 50 jobs, each of which reports once a second, as training does."""
    service = start()
    database = service.database()
    _register_digits(database)
    ids = [service.submit() for _ in range(50)]

    def latencies() -> list[float]:
        found, deadline = [], time.monotonic() + 5
        while time.monotonic() < deadline:
            found.append(1000 * _latency(service, f"/v1/jobs/{ids[0]}"))
            time.sleep(0.005)
        return found

    def report() -> None:
        for id in ids:
            with database.write() as session:
                job = session.scalars(select(Job).filter_by(id=id).with_for_update()).one()
                lifecycle.add_event(session, job, "progress", {"step": 1, "total": 2})
            time.sleep(1 / len(ids))

    with ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        received: dict[Any, bytes] = {}

        def drain() -> None:
            for ready, _ in selector.select(0.1):
                received[ready.fileobj] += ready.fileobj.recv(2**16)

        with _repeating(report):
            alone = latencies()
            for id in ids * 4:
                stream = stack.enter_context(socket.create_connection(("127.0.0.1", service.port)))
                stream.sendall(
                    f"GET /v1/jobs/{id}/events HTTP/1.1\r\nHost: here\r\n"
                    f"Accept: text/event-stream\r\nAuthorization: Bearer {TOKEN}\r\n\r\n".encode()
                )
                received[stream] = b""
                selector.register(stream, selectors.EVENT_READ)
            while not all(b"event: " in body for body in received.values()):
                drain()
            stack.enter_context(_repeating(drain))
            beside = latencies()
        time.sleep(1)
    stored = len(service.items(f"/v1/jobs/{ids[0]}/events"))
    whole = sum(body.count(b"\nevent: ") == stored for body in received.values())
    for label, figure in (("median", statistics.median), ("99th percentile", _p99)):
        few, many = figure(alone), figure(beside)
        yield f"status beside 200 streams, {label}", f"{many:.1f} ms ({few:.1f} ms with none)"
    yield "streams that got every event", f"{whole} of {len(received)}"


def _p99(values: list[float]) -> float:
    return statistics.quantiles(values, n=100, method="inclusive")[-1]


def _latency(service: Service, path: str) -> float:
    started = time.perf_counter()
    service.client.get(path).raise_for_status()
    return time.perf_counter() - started


@contextmanager
def _repeating(work: Callable[[], None]) -> Iterator[None]:
    stop = threading.Event()

    def repeat() -> None:
        while not stop.is_set():
            work()

    with ThreadPoolExecutor(1) as pool:
        repeating = pool.submit(repeat)
        try:
            yield
        finally:
            stop.set()
            repeating.result()


def _watching_memory(service: Service, work: Callable[[], Any]) -> tuple[Any, str]:
    api = psutil.Process(service.api.pid)
    sizes = [api.memory_info().rss]

    def look() -> None:
        sizes.append(api.memory_info().rss)
        time.sleep(0.01)

    started = time.perf_counter()
    with _repeating(look):
        result = work()
    return (
        result,
        f"+{(max(sizes) - sizes[0]) / MB:.0f} MB, in {time.perf_counter() - started:.1f} s",
    )


def _register_digits(database: Database) -> None:
    """As if it were imported, so that jobs on it can be claimed."""
    info = DatasetInfo(images=1797, resolution=16, channels=1, sha256="0" * 64, shard_images=1797)
    with database.write() as session:
        session.add(Dataset(name="digits", owner="admin", job_id="job-0", info=info.model_dump()))


def _fill(database: Database, jobs: int, points: int) -> None:
    """Half of the points belong to job-50, and the rest are spread over the other jobs."""

    def fill(table: type[Base], count: int, columns: Callable[[Any], dict[str, Any]]) -> None:
        numbers = select(literal(0).label("n")).cte(recursive=True)
        numbers = numbers.union_all(select(numbers.c.n + 1).where(numbers.c.n < count - 1))
        values = columns(numbers.c.n)
        rows = select(*values.values()).select_from(numbers)
        with database.engine.begin() as connection:
            connection.execute(insert(table).from_select(list(values), rows))

    def json(value: object) -> Any:
        return literal(value, Job.spec.type)

    def named(prefix: str, number: Any) -> Any:
        return literal(prefix) + cast(number, Text)

    fill(
        Job,
        jobs,
        lambda n: {
            "id": named("job-", n),
            "kind": literal("train"),
            "request": json(TINY),
            "spec": json(resolve(TINY).model_dump(mode="json")),
            "owner": named("key-", n % 4),
            "dataset": literal("digits"),
            "status": case((n % 50 == 1, "queued"), (n % 10 == 3, "failed"), else_="succeeded"),
            "progress": json({"step": 20, "total": 20}),
            "warnings": json([]),
            "name": case((n == 7, "zebra"), (n % 10 == 0, named("warm start ", n))),
            "method": literal("cdl"),
            "score_kind": named("fid-", n % 3),
            "merit": -(n * 7919 % 1000),
            "created_at": n,
        },
    )
    with database.engine.begin() as connection:
        rows = connection.execute(select(Job.number, Job.id, Job.name, Job.dataset)).all()
        texts = [{"rowid": row[0], "content": search.content_of(*row[1:])} for row in rows]
        connection.execute(insert(search.TEXTS), texts)
        connection.execute(insert(Tag), [{"tag": "paper", "number": row[0]} for row in rows[::5]])

    def point(job: Any, ordinal: Any) -> dict[str, Any]:
        place = {"job_id": named("job-", job), "step": 10 * ordinal, "ordinal": ordinal}
        return {**place, "series": literal("losses"), "values": json(LOSSES)}

    others = jobs - 51
    fill(MetricPoint, points // 2, lambda n: point(literal(50), n))
    fill(MetricPoint, points // 2, lambda n: point(51 + n % others, n // others))
    if not database.is_sqlite:
        # Autovacuum would have done this while the rows came in.
        with database.engine.connect() as connection:
            connection.execution_options(isolation_level="AUTOCOMMIT")
            connection.execute(text("VACUUM ANALYZE"))


PARTS = {part.__name__: part for part in (history, submissions, transfer, streams)}


def run(part: Callable[[Start], Rows], servers: Servers | None) -> None:
    with ExitStack() as stack:

        def start() -> Service:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            service = stack.enter_context(Service(folder, servers))
            service.start(workers=0)
            return service

        for label, figure in part(start):
            print(f"| {'postgres' if servers else 'sqlite'} | {label} | {figure} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--backend", choices=("sqlite", "postgres"))
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"There is no part named {unknown.pop()}.")
    for backend in [arguments.backend] if arguments.backend else ["sqlite", "postgres"]:
        with ExitStack() as stack:
            servers = stack.enter_context(Servers()) if backend == "postgres" else None
            for name in arguments.parts or PARTS:
                run(PARTS[name], servers)


if __name__ == "__main__":
    main()
