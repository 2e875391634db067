"""The fleet, Prometheus metrics and health checks."""

import asyncio
import logging
from collections.abc import Callable, Iterator

import anyio
from fastapi import APIRouter, Depends, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from cdlgan_api import schemas
from cdlgan_api.dependencies import Limit, NameCursor, StoreDependency, authenticate, page_of
from cdlgan_store.db.database import now
from cdlgan_store.db.tables import Job, Lease, Worker
from cdlgan_store.jobs.states import Status
from cdlgan_store.scheduling import fleet
from cdlgan_store.scheduling.placement import DEVICES_BEST_FIRST
from cdlgan_store.storage.objects import StorageError

router = APIRouter(tags=["monitoring"])
unversioned = APIRouter(tags=["monitoring"])

_CHECK_SECONDS = 4
_CHECK_THREADS = anyio.CapacityLimiter(12)

logger = logging.getLogger(__name__)


@router.get("/workers")
def list_workers(
    store: StoreDependency, cursor: NameCursor = None, limit: Limit = 1000
) -> schemas.Page[schemas.Worker]:
    """The workers that hold a live lease, and what each is running."""
    with store.database.read() as session:
        rows, following = page_of(session, fleet.live_workers(), Worker.id, cursor, limit)
        workers = {row.id: schemas.Worker.model_validate(row) for row in rows}
        for lease in session.scalars(select(Lease).where(Lease.worker_id.in_(workers))):
            workers[lease.worker_id].leases.append(schemas.Lease.model_validate(lease))
    return schemas.Page(items=list(workers.values()), next=following)


class _Gauges(Collector):
    """Read from the database at each scrape, so every API process gives the same figures."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def collect(self) -> Iterator[GaugeMetricFamily]:
        session, queued = self._session, Job.status == Status.QUEUED
        by_status = dict(
            session.execute(select(Job.status, func.count()).group_by(Job.status)).all()
        )
        jobs = GaugeMetricFamily("cdlgan_jobs", "Jobs by status.", labels=["status"])
        for status in Status:
            jobs.add_metric([status.value], by_status.get(status, 0))
        yield jobs

        ranks = select(Job.device, func.sum(Job.nodes * Job.processes)).where(queued)
        by_device = dict(session.execute(ranks.group_by(Job.device)).all())
        demand = GaugeMetricFamily(
            "cdlgan_queued_ranks", "Ranks that queued jobs ask for.", labels=["device"]
        )
        for device in ("auto", *DEVICES_BEST_FIRST):
            demand.add_metric([device], by_device.get(device, 0))
        yield demand

        workers = session.scalars(fleet.live_workers()).all()
        leased = session.scalars(select(Lease.slots).filter_by(device="cuda"))
        oldest = session.scalar(select(Job.created_at).where(queued).order_by(Job.number).limit(1))
        for name, meaning, value in (
            (
                "queued_gpus",
                "GPUs that queued jobs would take, with device cuda or auto.",
                by_device.get("cuda", 0) + by_device.get("auto", 0),
            ),
            (
                "oldest_queued_seconds",
                "Age of the oldest queued job.",
                now(session) - oldest if oldest else 0,
            ),
            ("workers", "Live workers.", len(workers)),
            ("gpus", "GPUs on offer.", len({gpu for worker in workers for gpu in worker.gpus})),
            ("busy_gpus", "GPUs that jobs hold.", sum(map(len, leased))),
        ):
            yield GaugeMetricFamily(f"cdlgan_{name}", meaning, value)


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
@unversioned.get("/metrics", dependencies=[Depends(authenticate)], include_in_schema=False)
def prometheus_metrics(store: StoreDependency) -> Response:
    """For Prometheus. Also served at `/metrics`."""
    with store.database.read() as session:
        return Response(generate_latest(_Gauges(session)), media_type=CONTENT_TYPE_LATEST)


@unversioned.get("/healthz")
async def is_alive() -> schemas.Liveness:
    """Needs no key, and checks nothing but that the process answers."""
    return schemas.Liveness()


@unversioned.get("/readyz", responses={503: {"model": schemas.Readiness}})
async def is_ready(store: StoreDependency, response: Response) -> schemas.Readiness:
    """503 if the database or storage is down or full. Without the broker, jobs still start."""
    database, storage, broker = await asyncio.gather(
        *map(_passes, (store.database.check, store.objects.check, store.broker.check))
    )
    checks = {"database": database, "storage": storage, "broker": broker}
    response.status_code = 200 if database and storage else 503
    return schemas.Readiness(
        status="unavailable" if response.status_code == 503 else "ready" if broker else "degraded",
        checks={name: "up" if passed else "down" for name, passed in checks.items()},
    )


async def _passes(check: Callable[[], None]) -> bool:
    try:
        with anyio.fail_after(_CHECK_SECONDS):
            await anyio.to_thread.run_sync(check, abandon_on_cancel=True, limiter=_CHECK_THREADS)
    except Exception as error:
        # Other errors can quote an address, with its password.
        cause = error if isinstance(error, StorageError | OSError) else ""
        logger.warning("%s failed: %s %s", check.__qualname__, type(error).__name__, cause)
        return False
    return True
