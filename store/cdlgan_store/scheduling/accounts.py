"""What each owner has used, and may use. An account outlives its jobs and its key."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import func, select
from sqlalchemy.orm import Session, aliased

from cdlgan_store.db.database import now
from cdlgan_store.db.tables import Account, Dataset, Job, Model
from cdlgan_store.errors import Forbidden
from cdlgan_store.jobs.states import Status
from cdlgan_store.scheduling import fairness
from cdlgan_store.scheduling.fairness import Standing
from cdlgan_store.scheduling.placement import Demand

FULL = "Delete jobs, datasets or models, run `cdlgan prune`, or ask an admin for more."
STORING = (Job, Dataset, Model)


class Use(NamedTuple):
    """With that of the jobs that are running."""

    account: Account
    device_seconds: float
    recent_seconds: float
    devices: int


def _empty(owner: str) -> Account:
    return Account(owner=owner, device_seconds=0, recent_seconds=0, charged_at=0)


def opened(session: Session, owner: str) -> Account:
    """Needs an exclusive transaction."""
    if not (account := session.get(Account, owner)):
        session.add(account := _empty(owner))
        session.flush()
    return account


def clock(job: Job, moment: float) -> None:
    """Brings a running job's `run_seconds` up to now."""
    job.run_seconds += max(moment - max(job.running_since or moment, job.clocked_at or 0), 0)
    job.clocked_at = moment


def charge(session: Session, job: Job) -> None:
    """For an attempt that is ending."""
    account, moment = opened(session, job.owner), now(session)
    clock(job, moment)
    seconds = max(moment - (job.running_since or moment), 0)
    earlier = fairness.decayed(account.recent_seconds, moment - account.charged_at)
    account.recent_seconds = earlier + fairness.accrued(job.devices, seconds)
    account.device_seconds += job.devices * seconds
    account.charged_at, job.running_since, job.devices = moment, None, 0


def uses(session: Session, owners: Collection[str]) -> dict[str, Use]:
    moment, found = now(session), {owner: Use(_empty(owner), 0, 0, 0) for owner in owners}
    for account in session.scalars(select(Account).where(Account.owner.in_(owners))):
        recent = fairness.decayed(account.recent_seconds, moment - account.charged_at)
        found[account.owner] = Use(account, account.device_seconds, recent, 0)
    running = select(Job.owner, Job.devices, Job.running_since).filter_by(status=Status.RUNNING)
    for owner, devices, since in session.execute(running):
        if use := found.get(owner):
            seconds = max(moment - (since or moment), 0)
            found[owner] = Use(
                use.account,
                use.device_seconds + devices * seconds,
                use.recent_seconds + fairness.accrued(devices, seconds),
                use.devices + devices,
            )
    return found


def stored_bytes(
    session: Session, table: type[Job] | type[Dataset] | type[Model], owners: Collection[str]
) -> Counter[str]:
    sums = select(table.owner, func.sum(table.stored_bytes)).where(table.owner.in_(owners))
    return Counter({owner: int(n) for owner, n in session.execute(sums.group_by(table.owner))})


def room(session: Session, account: Account | None) -> int | None:
    """The bytes that an owner may yet store. None if there is no cap."""
    if not account or account.max_bytes is None:
        return None
    held = (stored_bytes(session, table, [account.owner]).total() for table in STORING)
    return max(account.max_bytes - sum(held), 0)


def standings(session: Session, owners: Collection[str]) -> dict[str, Standing]:
    return {
        owner: Standing(
            recent, devices, account.max_priority, account.max_devices, room(session, account) == 0
        )
        for owner, (account, _, recent, devices) in uses(session, owners).items()
    }


def demand_of(job: Job) -> Demand:
    kind = job.kind if job.light else None
    return Demand(job.device, job.nodes, job.processes, kind, tuple(job.plugins.splitlines()))


def check_room(session: Session, owner: str) -> int | None:
    """Returns the bytes that are left."""
    account = session.get(Account, owner)
    left = room(session, account)
    if account and left == 0:
        raise Forbidden(f"'{owner}' may store {account.max_bytes:,} bytes, and has. {FULL}")
    return left


def check_caps(session: Session, job: Job) -> None:
    """Of a new job. One that is queued or running is never failed for a cap."""
    if not (account := session.get(Account, job.owner)):
        return
    if account.max_priority is not None and job.priority > max(account.max_priority, 0):
        message = f"'{job.owner}' may use a priority of up to {account.max_priority}. Lower it."
        raise Forbidden(message, "priority")
    needed = fairness.devices(demand_of(job))
    if account.max_devices is not None and needed > account.max_devices:
        raise Forbidden(
            f"It needs {needed} device(s), and '{job.owner}' may use {account.max_devices} at "
            "once. Ask for fewer, or ask an admin for more.",
            "resources",
        )


def places(session: Session, jobs: Sequence[Job]) -> tuple[dict[int, int], dict[str, Standing]]:
    """Of queued jobs, by number, and their owners' standings. Light jobs are a line apart."""
    line = (Job.light, Job.owner, Job.priority)
    queued = select(*line, func.count()).where(Job.status == Status.QUEUED)
    counts = session.execute(queued.group_by(*line)).all()
    found = standings(session, {row[1] for row in counts} | {job.owner for job in jobs})
    other = aliased(Job)
    earlier = select(func.count()).where(
        other.status == Status.QUEUED,
        other.number < Job.number,
        *(getattr(other, column.key) == column for column in line),
    )
    own = select(Job.number, *line, earlier.scalar_subquery())
    rows = session.execute(own.where(Job.number.in_([job.number for job in jobs])))
    lines = {light: [row[1:] for row in counts if row[0] == light] for light in (False, True)}
    return {
        number: fairness.place(owner, priority, before, lines[light], found)
        for number, light, owner, priority, before in rows
    }, found
