"""Times contestants in turn, each in a process of its own.

Taking turns spreads the machine's drift over all of them. Separate processes keep one's settings,
such as cdlgan's tuning of the allocator, from helping or harming another.
"""

import multiprocessing
import statistics
import time
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection

Work = Callable[[], object]
Contestant = Callable[[], Work]
"""Sets up, untimed, and returns the work to time. It must be picklable."""
Times = dict[str, list[float]]


def _serve(contestant: Contestant, warmups: int, pipe: Connection) -> None:
    work = contestant()
    for _ in range(warmups):
        work()
    pipe.send(None)
    while pipe.recv():
        started = time.perf_counter()
        work()
        pipe.send(time.perf_counter() - started)


def interleave(contestants: Mapping[str, Contestant], rounds: int, warmups: int = 1) -> Times:
    context = multiprocessing.get_context("spawn")
    pipes, processes = {}, []
    try:
        for name, contestant in contestants.items():
            pipes[name], theirs = context.Pipe()
            processes.append(context.Process(target=_serve, args=(contestant, warmups, theirs)))
            processes[-1].start()
            theirs.close()
            pipes[name].recv()
        times: Times = {name: [] for name in contestants}
        for _ in range(rounds):
            for name, pipe in pipes.items():
                pipe.send(True)
                times[name].append(pipe.recv())
        return times
    finally:
        for process in processes:
            process.terminate()
            process.join()


def report(label: str, times: Times, ours: str, beside: str, note: str = "") -> None:
    """A Markdown row: both medians, then the median and range of each round's ratio."""
    ratios = [theirs / mine for mine, theirs in zip(times[ours], times[beside], strict=True)]
    medians = (f"{name} {statistics.median(times[name]):.3g} s" for name in (ours, beside))
    ratio = f"{statistics.median(ratios):.2f}x ({min(ratios):.2f}–{max(ratios):.2f})"
    print(f"| {label} | {' | '.join(medians)} | {ratio} | {note} |", flush=True)
