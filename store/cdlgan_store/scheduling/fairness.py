"""Whose turn it is. Pure functions of the queue, and of what each owner has used."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from cdlgan_store.scheduling import placement
from cdlgan_store.scheduling.placement import Demand, Offer

HALF_LIFE = 24 * 3600
"""Use counts half as much after this many seconds."""
ADVANCE = 600
"""Seconds that a running device counts for ahead, so that slots freed together are shared."""
PATIENCE = 6 * 3600
"""Once a job has waited so long, its owner's later jobs no longer pass it."""
TOP_PRIORITY = 100
"""The highest that a request can have. Imports are above it, and above any cap."""


class Standing(NamedTuple):
    """An owner's use, and caps."""

    recent_seconds: float = 0
    devices: int = 0
    max_priority: int | None = None
    max_devices: int | None = None
    is_full: bool = False
    """It holds as many bytes as it may."""

    @property
    def load(self) -> float:
        return self.recent_seconds + ADVANCE * self.devices

    def lacks_room(self, demand: Demand) -> bool:
        """An export is how an owner gets a model out, before deleting its job to make room."""
        return self.is_full and demand.light_kind != "export"

    def priority(self, asked: int) -> int:
        is_free = self.max_priority is None or asked > TOP_PRIORITY
        return asked if is_free else min(asked, self.max_priority or 0)


NEWCOMER = Standing()


class Waiting(NamedTuple):
    number: int
    owner: str
    priority: int
    demand: Demand
    waited: float = 0


def decayed(used: float, seconds: float) -> float:
    return used * math.pow(0.5, max(seconds, 0) / HALF_LIFE)


def accrued(devices: int, seconds: float) -> float:
    """What a run that has lasted until now counts for, its start having decayed already."""
    return (devices - decayed(devices, seconds)) * HALF_LIFE / math.log(2)


def devices(demand: Demand) -> int:
    """A GPU is one, and so are a worker's cores. A light job on the CPU takes none."""
    if demand.device == "cuda":
        return demand.nodes * demand.processes
    return 0 if demand.light_kind and demand.device != "mps" else demand.nodes


def in_turn(
    queue: Iterable[Waiting], standings: Mapping[str, Standing], fleet: Sequence[Offer]
) -> list[tuple[int, Demand]]:
    """The jobs that may start, for `placement.choose`: by priority, least use, then arrival."""

    def rank(job: Waiting) -> tuple[int, float, int]:
        standing = standings.get(job.owner, NEWCOMER)
        return -standing.priority(job.priority), standing.load, job.number

    @cache
    def placed(asked: Demand) -> Demand | None:
        demand = placement.on_best_device(asked, fleet)
        return demand and placement.on_best_device(demand, placement.healthy(fleet))

    ordered, at_cap, overdue = [], set(), set()
    for job in sorted(queue, key=rank):
        standing = standings.get(job.owner, NEWCOMER)
        if standing.lacks_room(job.demand) or not (demand := placed(job.demand)):
            continue
        cap = math.inf if standing.max_devices is None else standing.max_devices
        needed, lane = devices(demand), (job.owner, demand.device)
        if needed and (needed > cap or job.owner in at_cap or lane in overdue):
            continue
        # In both cases the owner's small jobs would otherwise use up every turn of a large one.
        if needed and standing.devices + needed > cap:
            at_cap.add(job.owner)
            continue
        if needed > 1 and job.waited > PATIENCE:
            overdue.add(lane)
        ordered.append((job.number, job.demand))
    return ordered


def place(
    owner: str,
    priority: int,
    own_earlier: int,
    counts: Iterable[tuple[str, int, int]],
    standings: Mapping[str, Standing],
) -> int:
    """From 1, if owners take turns. `counts` has the queued jobs of each owner and priority."""
    own = standings.get(owner, NEWCOMER)
    level, ahead = own.priority(priority), own_earlier
    for other, asked, count in counts:
        standing = standings.get(other, NEWCOMER)
        if standing.priority(asked) > level:
            ahead += count
        elif standing.priority(asked) == level and (other, asked) != (owner, priority):
            ahead += min(count, own_earlier + ((standing.load, other) < (own.load, owner)))
    return ahead + 1
