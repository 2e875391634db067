"""Fair turns, on a simulated fleet."""

import heapq
import random
from collections import Counter, defaultdict, deque

import pytest

from cdlgan_store.scheduling import fairness
from cdlgan_store.scheduling.fairness import Standing, Waiting, in_turn
from cdlgan_store.scheduling.placement import choose
from tests.store.test_placement import fleet_of, gpus

HOUR = 3600
DAY = 24 * HOUR


class Lab:
    """64 GPUs on eight machines, whose workers ask for work as they would of the store."""

    def __init__(self):
        self.fleet, self.now, self.running = fleet_of(*[8] * 8), 0, []
        self.queues, self.used = defaultdict(deque), Counter()
        self.sent, self.starts, self.hours = [], {}, Counter()

    def send(self, owner, demand, hours):
        self.queues[owner, demand].append(len(self.sent))
        self.sent.append((owner, demand, hours, self.now))

    def tick(self, seconds):
        self.now += seconds
        self.used = Counter({o: fairness.decayed(n, seconds) for o, n in self.used.items()})
        for _, owner, slots in self.running:
            self.used[owner] += fairness.accrued(len(slots), seconds)
            self.hours[owner] += len(slots) * seconds / HOUR
        while self.running and self.running[0][0] <= self.now:
            heapq.heappop(self.running)
        for offer in self.fleet:
            while self._claim(offer):
                pass

    def _claim(self, offer):
        busy = {slot for _, _, slots in self.running for slot in slots}
        if busy >= set(offer.gpus):
            return False
        devices = Counter(owner for _, owner, slots in self.running for _ in slots)
        heads = [
            Waiting(queue[0], owner, 0, demand, self.now - self.sent[queue[0]][3])
            for (owner, demand), queue in self.queues.items()
            if queue
        ]
        standings = {j.owner: Standing(self.used[j.owner], devices[j.owner]) for j in heads}
        choice = choose(in_turn(heads, standings, self.fleet), self.fleet, busy, offer.worker_id)
        if choice:
            owner, demand, hours, _ = self.sent[choice[0]]
            self.starts[self.queues[owner, demand].popleft()] = self.now
            slots = [slot for node in choice[1] for slot in node.slots]
            assert not busy & set(slots)
            heapq.heappush(self.running, (self.now + hours * HOUR, owner, slots))
        return choice


def test_a_week_of_fifty_owners():
    lab, draw, newcomers = Lab(), random.Random(0), []
    sizes = [gpus()] * 16 + [gpus(1, 4), gpus(1, 4), gpus(1, 8), gpus(2, 8)]
    # Two studies outlast the week. One's owner also has a job of four nodes behind its first runs.
    for run in range(1000):
        for owner in ("study-a", "study-b"):
            lab.send(owner, gpus(), draw.randint(4, 10))
        if run == 40:
            lab.send("study-a", gpus(4, 8), 2)
    for hour in range(7 * 24):
        if hour < 4 * 24:
            lab.send(f"owner-{hour % 44}", draw.choice(sizes), draw.randint(1, 6))
        if hour in (55, 85, 115, 145):
            newcomers.append(len(lab.sent))
            lab.send(f"new-{hour}", gpus(), 1)
        before = len(lab.starts)
        lab.tick(HOUR)
        if newcomers and newcomers[-1] not in list(lab.starts)[:before]:
            assert list(lab.starts)[before:][:1] in ([], newcomers[-1:])

    assert len({owner for owner, *_ in lab.sent}) == 50 and set(newcomers) <= set(lab.starts)
    waits = {
        number: lab.starts.get(number, float("inf")) - sent
        for number, (owner, demand, _, sent) in enumerate(lab.sent)
        if not owner.startswith("study") or demand.nodes > 1
    }
    assert sum(lab.sent[number][1].nodes > 1 for number in waits) > 2
    assert max(waits.values()) < DAY
    assert lab.hours["study-a"] == pytest.approx(lab.hours["study-b"], rel=0.1)
    assert lab.hours.total() > 0.8 * 64 * 7 * 24


def test_priority_comes_before_use_up_to_its_cap():
    queue = [Waiting(1, "light", 0, gpus()), Waiting(2, "heavy", 100, gpus())]
    for cap, first in ((None, 2), (0, 1)):
        standings = {"heavy": Standing(99, max_priority=cap)}
        assert in_turn(queue, standings, fleet_of(2))[0][0] == first


def test_under_a_cap_small_jobs_wait_for_their_owners_earlier_large_one():
    queue = [Waiting(n, "ann", 0, gpus(1, size)) for n, size in enumerate((4, 2, 1))]
    for devices, numbers in ((0, [1, 2]), (1, [])):
        standings = {"ann": Standing(devices=devices, max_devices=2)}
        assert [number for number, _ in in_turn(queue, standings, fleet_of(8))] == numbers
