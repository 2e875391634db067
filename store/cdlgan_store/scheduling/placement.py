"""Which job runs where. Pure functions of the queue and the fleet."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple

DEVICES_BEST_FIRST = ("cuda", "mps", "cpu")


class Demand(NamedTuple):
    device: str
    nodes: int
    processes: int
    light_kind: str | None = None
    """The kind of a light job. On the CPU each such kind has a slot of its own."""
    plugins: Sequence[str] = ()


@dataclass(frozen=True)
class Offer:
    worker_id: str
    cores: int
    gpus: Sequence[str] = ()
    mps: bool = False
    trouble: str | None = None
    """Why it takes no jobs for now."""
    plugins: Mapping[str, str] = field(default_factory=dict)

    def slots(self, demand: Demand) -> Sequence[str]:
        """The slots here that suit the demand, free or not."""
        if any(name not in self.plugins for name in demand.plugins):
            return []
        if demand.device == "cuda":
            return self.gpus
        if demand.device == "mps":
            is_one_rank = demand.nodes == demand.processes == 1
            return [f"{self.worker_id}/mps"] if self.mps and is_one_rank else []
        if demand.processes > self.cores:
            return []
        # A job on the CPU uses every core, so the cores are one slot.
        return [f"{self.worker_id}/{demand.light_kind or 'cpu'}"]


class Node(NamedTuple):
    worker_id: str
    device: str
    slots: list[str]


def on_best_device(demand: Demand, fleet: Sequence[Offer]) -> Demand | None:
    """The demand on the best device that the idle fleet could meet, if there is one."""
    devices = DEVICES_BEST_FIRST if demand.device == "auto" else (demand.device,)
    options = (demand._replace(device=device) for device in devices)
    return next((option for option in options if _allot(option, fleet, set())), None)


def healthy(fleet: Sequence[Offer]) -> list[Offer]:
    return [offer for offer in fleet if not offer.trouble]


def choose(
    queue: Iterable[tuple[int, Demand]],
    fleet: Sequence[Offer],
    busy: Set[str],
    worker_id: str,
    held: Set[int] = frozenset(),
) -> tuple[int, list[Node]] | None:
    """The first job in the queue that this worker should lead now, and all its nodes.

    A job gets all its nodes or none, so two cannot deadlock. One that must wait reserves the
    workers nearest to being free, so that smaller jobs behind it cannot keep it waiting for ever.
    So does one that is `held`, which may not start yet.
    """
    taken = set(busy)
    self_first = sorted(
        healthy(fleet), key=lambda offer: (offer.worker_id != worker_id, offer.worker_id)
    )
    for number, asked in queue:
        # A job waits for a GPU worker to get well, rather than crawl on a CPU.
        if not (demand := on_best_device(asked, fleet)) or not on_best_device(demand, self_first):
            continue
        if number not in held and (nodes := _allot(demand, self_first, taken)):
            if nodes[0].worker_id == worker_id:
                return number, nodes
            taken.update(slot for node in nodes for slot in node.slots)
        else:
            taken.update(_reserve(demand, self_first, taken))
    return None


def _slots_needed(demand: Demand) -> int:
    return demand.processes if demand.device == "cuda" else 1


def _allot(demand: Demand, fleet: Sequence[Offer], taken: Set[str]) -> list[Node] | None:
    needed, used, nodes = _slots_needed(demand), set(taken), []
    for offer in fleet:
        free = [slot for slot in offer.slots(demand) if slot not in used][:needed]
        if len(free) == needed:
            used.update(free)
            nodes.append(Node(offer.worker_id, demand.device, free))
        if len(nodes) == demand.nodes:
            return nodes
    return None


def _reserve(demand: Demand, fleet: Sequence[Offer], taken: Set[str]) -> set[str]:
    suited = {tuple(offer.slots(demand)) for offer in fleet}
    large_enough = [slots for slots in suited if len(slots) >= _slots_needed(demand)]
    # Every worker must reach the same answer, so ties go by name.
    large_enough.sort(key=lambda slots: (-len(set(slots) - taken), slots))
    return {slot for slots in large_enough[: demand.nodes] for slot in slots}
