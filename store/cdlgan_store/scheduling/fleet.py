"""Workers, their leases, and the claiming of jobs."""

from collections.abc import Sequence

from sqlalchemy import Select, case, delete, func, select
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from cdlgan.specs.names import model_name
from cdlgan_store.db.database import Database, now
from cdlgan_store.db.tables import NOW, Job, Lease, Worker
from cdlgan_store.jobs import admission, lifecycle
from cdlgan_store.jobs.outcomes import Outcome, storable
from cdlgan_store.jobs.states import Status
from cdlgan_store.scheduling import accounts, fairness, placement
from cdlgan_store.scheduling.fairness import Standing, Waiting
from cdlgan_store.scheduling.placement import Demand, Node, Offer


class Fenced(Exception):
    """The attempt is over, so its writes are refused."""


def fenced(session: Session, job_id: str, attempt: int) -> Job:
    """The job's row, locked, provided that this attempt is still the running one."""
    current = select(Job).filter_by(id=job_id, attempt=attempt, status=Status.RUNNING)
    if job := session.scalar(current.with_for_update()):
        return job
    raise Fenced


def renew(
    session: Session,
    offer: Offer,
    name: str,
    lease_seconds: float,
    *,
    draining: bool = False,
    trouble: str | None = None,
) -> None:
    """Extends all of a worker's leases. One that was given up for lost joins again with none."""
    worker = session.get(Worker, offer.worker_id, with_for_update=True) or Worker(
        id=offer.worker_id, name=name, cores=offer.cores, gpus=list(offer.gpus), mps=offer.mps
    )
    worker.expires_at, worker.draining = NOW + lease_seconds, draining
    worker.trouble, worker.plugins = trouble and storable(trouble), dict(offer.plugins)
    session.add(worker)


def live_workers() -> Select[Worker]:
    return select(Worker).where(Worker.expires_at > NOW)


def offers(session: Session) -> list[Offer]:
    workers = session.scalars(live_workers().filter_by(draining=False))
    return [
        Offer(
            worker.id,
            worker.cores,
            worker.gpus,
            worker.mps,
            complaint(worker),
            worker.plugins,
        )
        for worker in workers
    ]


def complaint(worker: Worker) -> str | None:
    return worker.trouble and f"Worker {worker.name} takes no jobs. {worker.trouble}"


def claim(database: Database, worker_id: str) -> Job | None:
    """Starts an attempt at the best job that this worker can lead, with a lease on every node.

    A job whose spec turns out not to suit its dataset or its parent fails instead.
    """
    # Most calls find nothing, and need not take the lock to learn it.
    with database.read() as session:
        if not _choose(session, worker_id):
            return None
    with database.exclusive() as session:
        if not (choice := _choose(session, worker_id)):
            return None
        number, nodes = choice
        job = session.get_one(Job, number, with_for_update=True)
        try:
            if job.provisional:
                admission.settle(session, job, nodes[0].device)
        except SQLAlchemyError:
            raise
        except Exception as error:  # Even a plug-in's own. Left queued, it would block the rest.
            lifecycle.finish(session, job, Status.FAILED, storable(str(error) or repr(error)))
            return job
        job.attempt += 1
        job.rendezvous = job.peer_outcome = None
        job.running_since = now(session)
        job.started_at = job.started_at or job.running_since
        job.devices = fairness.devices(accounts.demand_of(job)._replace(device=nodes[0].device))
        lifecycle.set_status(session, job, Status.RUNNING)
        session.add_all(
            Lease(job_id=job.id, attempt=job.attempt, node_rank=rank, **node._asdict())
            for rank, node in enumerate(nodes)
        )
        return job


def _choose(session: Session, worker_id: str) -> tuple[int, list[Node]] | None:
    # A job whose last ranks may still be alive keeps its place until their leases are gone.
    is_held = Job.number.in_(select(Job.number).join(Lease).correlate(None))
    # Among jobs of one owner, demand and priority only the oldest can be next.
    demand = (Job.device, Job.nodes, Job.processes, case((Job.light, Job.kind)), Job.plugins)
    group = (is_held, Job.owner, Job.priority, *demand)
    heads = session.execute(
        select(func.min(Job.number), func.min(Job.created_at), *group)
        .where(Job.status == Status.QUEUED, Job.blocked == False)  # noqa: E712
        .group_by(*group)
    ).all()
    if not heads:
        return None
    moment, fleet = now(session), offers(session)
    waiting = []
    for number, sent, _, owner, priority, *size, plugins in heads:
        asked = Demand._make((*size, tuple(plugins.splitlines())))
        waiting.append(Waiting(number, owner, priority, asked, moment - sent))
    standings = accounts.standings(session, {job.owner for job in waiting})
    busy = {slot for slots in session.scalars(select(Lease.slots)) for slot in slots}
    held = {head[0] for head in heads if head[2]}
    queue = fairness.in_turn(waiting, standings, fleet)
    return placement.choose(queue, fleet, busy, worker_id, held)


def held_by(session: Session, worker_id: str) -> list[tuple[Lease, Job]]:
    query = select(Lease, Job).join(Job).where(Lease.worker_id == worker_id)
    return [(lease, job) for lease, job in session.execute(query)]


def release(session: Session, lease: Lease) -> None:
    session.execute(
        delete(Lease).filter_by(
            job_id=lease.job_id, attempt=lease.attempt, node_rank=lease.node_rank
        )
    )


def dismiss(session: Session, worker_id: str, outcome: Outcome, max_failures: int) -> None:
    """Removes a worker, and ends every attempt that it was part of."""
    for lease in session.scalars(select(Lease).filter_by(worker_id=worker_id)).all():
        try:
            job = fenced(session, lease.job_id, lease.attempt)
        except Fenced:
            continue
        job.peer_outcome = None
        lifecycle.end_attempt(session, job, outcome, max_failures)
    session.execute(delete(Worker).filter_by(id=worker_id))


def dismiss_lost(database: Database, max_failures: int, as_of: float | None = None) -> list[str]:
    """Requeues the jobs of workers whose leases had run out by then, and names those workers."""
    lost = select(Worker).where(Worker.expires_at <= (as_of or NOW))
    with database.read() as session:
        if not session.scalar(lost.limit(1)):
            return []
    with database.exclusive() as session:
        workers = session.scalars(lost.with_for_update()).all()
        for worker in workers:
            outcome = Outcome(kind="crashed", reason=f"Worker {worker.name} stopped answering.")
            dismiss(session, worker.id, outcome, max_failures)
        return [worker.name for worker in workers]


def why_waiting(job: Job, fleet: Sequence[Offer], standing: Standing = fairness.NEWCOMER) -> str:
    if job.blocked:
        model = ", or its model to be checked" if model_name(job.parent) else ""
        return f"Waiting for its dataset to be imported{model}."
    if standing.lacks_room(accounts.demand_of(job)):
        return f"Waiting for room: '{job.owner}' stores as much as it may. {accounts.FULL}"
    if not fleet:
        return "No worker is running. Start one with `cdlgan worker`."
    asked = accounts.demand_of(job)
    needed, cap = asked.plugins, standing.max_devices
    if demand := placement.on_best_device(asked, fleet):
        devices = fairness.devices(demand)
        if cap is not None and devices and standing.devices + devices > cap:
            return (
                f"Waiting under a cap: it needs {devices} device(s), and '{job.owner}' is using "
                f"{standing.devices} of the {cap} that it may."
            )
        if placement.on_best_device(demand, placement.healthy(fleet)):
            return f"Waiting for its turn on {demand.device}."
        return next(offer.trouble for offer in fleet if offer.trouble and offer.slots(demand))
    if placement.on_best_device(asked._replace(plugins=()), fleet):
        missing = [name for name in needed if not any(name in each.plugins for each in fleet)]
        return (
            f"Waiting for a worker with the plug-in {' and '.join(missing or needed)}. "
            "Install it on workers that can run this job, and restart them."
        )
    return (
        f"No worker can run this job: it needs nodes={job.nodes}, processes={job.processes}, "
        f"device={job.device}, and the fleet has workers={len(fleet)}, with at most "
        f"{max(offer.cores for offer in fleet)} cores and "
        f"{max(len(offer.gpus) for offer in fleet)} GPUs on one. "
        "Add workers, or submit it with smaller resources."
    )
