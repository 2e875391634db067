"""The scheduler, on simulated fleets."""

from dataclasses import replace
from itertools import count

from hypothesis import given, settings
from hypothesis import strategies as st

from cdlgan_store.scheduling.placement import Demand, Offer, choose, on_best_device


def gpus(nodes=1, processes=1):
    return Demand("cuda", nodes, processes, None)


def fleet_of(*sizes):
    return [
        Offer(f"w{n}", 4, [f"gpu-{n}-{i}" for i in range(size)]) for n, size in enumerate(sizes)
    ]


def test_auto_takes_the_best_device_that_could_run_the_job():
    fleet = [Offer("cpu", 4), *fleet_of(1)]
    assert on_best_device(Demand("auto", 1, 1, None), fleet).device == "cuda"
    assert on_best_device(Demand("auto", 1, 4, None), fleet).device == "cpu"
    assert on_best_device(Demand("auto", 1, 5, None), fleet) is None
    assert choose([(1, Demand("auto", 1, 1, None))], fleet, set(), "cpu") is None


def test_a_job_that_cannot_run_holds_up_no_other():
    assert choose([(1, gpus(processes=8)), (2, gpus())], fleet_of(2), set(), "w0")[0] == 2


def test_a_waiting_job_reserves_no_more_workers_than_it_needs():
    queue, fleet = [(1, gpus(processes=4)), (2, gpus())], fleet_of(4, 4)
    busy = {"gpu-0-0", "gpu-1-0", "gpu-1-1"}
    assert choose(queue, fleet, busy, "w0") is None
    assert choose(queue, fleet, busy, "w1")[0] == 2


def test_a_sick_worker_is_waited_for_but_neither_used_nor_reserved():
    sick, other = fleet_of(2, 2)
    sick = replace(sick, trouble="Its disk is full.")
    automatic = [(1, Demand("auto", 1, 1, None))]
    assert not any(choose(automatic, [sick, Offer("cpu", 4)], set(), id) for id in ("w0", "cpu"))
    queue = [(1, gpus(processes=2)), (2, gpus())]
    assert choose(queue, [sick, other], {"gpu-1-0"}, "w1") is None


def test_two_workers_that_see_one_gpu_do_not_both_use_it():
    fleet = [Offer(name, 4, ["shared"]) for name in "ab"]
    assert choose([(1, gpus())], fleet, {"shared"}, "b") is None
    assert on_best_device(gpus(nodes=2), fleet) is None


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    sizes=st.lists(st.integers(1, 4), min_size=1, max_size=4),
    demands=st.lists(st.builds(gpus, st.integers(1, 4), st.integers(1, 4)), max_size=6),
    random=st.randoms(use_true_random=True),
)
def test_every_job_that_fits_runs_despite_an_endless_supply_of_small_ones(sizes, demands, random):
    fleet, numbers, running = fleet_of(*sizes), count(), []
    # The fleet starts out full of small jobs.
    queue = {next(numbers): demand for demand in [gpus()] * sum(sizes) + demands}
    must_run = {
        number
        for number, demand in queue.items()
        if sum(size >= demand.processes for size in sizes) >= demand.nodes
    }
    for _ in range(len(queue) * sum(sizes) * 2):
        queue[next(numbers)] = gpus()
        for offer in random.sample(fleet, len(fleet)):
            busy = {slot for slots in running for slot in slots}
            if choice := choose(list(queue.items())[:30], fleet, busy, offer.worker_id):
                demand, nodes = queue.pop(choice[0]), choice[1]
                slots = {slot for node in nodes for slot in node.slots}
                assert len({node.worker_id for node in nodes}) == demand.nodes
                assert len(slots) == demand.nodes * demand.processes and not slots & busy
                running.append(slots)
                must_run.discard(choice[0])
        if not must_run:
            return
        running.pop(0)
    assert not must_run


def test_apples_gpu_takes_only_jobs_of_one_rank():
    fleet = [Offer("mac", 8, mps=True)]
    assert on_best_device(Demand("auto", 1, 1), fleet).device == "mps"
    assert on_best_device(Demand("auto", 1, 2), fleet).device == "cpu"
