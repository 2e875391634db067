"""How long a run lasts, in steps or in time, and how its learning rates fall."""

import math
import time

from cdlgan.formats.checkpoint import History
from cdlgan.specs.train import MAX_DECAY_PLAN, MAX_STEPS, TrainSpec

_PACE_SECONDS = 20
# A decay is aimed anew when its end has moved by this share of the steps left.
_REPLAN_SHARE = 0.1


def rate_share(spec: TrainSpec, step: int) -> float:
    """Of the learning rates, after `step` steps. Each entry of the plan aims a line at zero."""
    if spec.optimizer.decay == "none":
        return 1
    plan = spec.optimizer.decay_plan
    start, end, share = 0, MAX_STEPS if plan or spec.max_seconds else spec.steps or 1, 1.0
    for planned_at, planned_end in plan:
        if planned_at <= step:
            share *= 1 - (planned_at - start) / (end - start)
            start, end = planned_at, planned_end
    return share * (1 - (step - start) / (end - start))


def planned(spec: TrainSpec, step: int, last_step: int) -> tuple[TrainSpec, int]:
    """The spec and the last step of a run with `max_seconds`, whose time lasts to `last_step`.

    All that the clock decides goes into the spec, so that the finished one repeats the run.
    """
    plan = spec.optimizer.decay_plan
    aim = plan[-1][1] if plan else MAX_STEPS
    if min(aim, last_step) <= step:
        return spec.model_copy(
            update={"steps": step, "max_seconds": None, "spent_seconds": 0}
        ), step
    has_moved = abs(aim - last_step) > _REPLAN_SHARE * (last_step - step)
    if spec.optimizer.decay == "none" or not has_moved or len(plan) == MAX_DECAY_PLAN:
        return spec, min(aim, last_step)
    optimizer = spec.optimizer.model_copy(update={"decay_plan": (*plan, (step, last_step))})
    return spec.model_copy(update={"optimizer": optimizer}), last_step


class Clock:
    """A run's time over all its attempts, and its recent pace."""

    def __init__(self, started: float, history: History, step: int) -> None:
        self._origin = started - history.run_seconds
        self._steps = self._seconds = 0.0
        self._is_warm = False
        self.step_seconds = history.train_seconds / step if step else 0.0

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._origin

    def record(self, steps: int, seconds: float) -> None:
        """A process's first step also sets up kernels, so it counts only for want of another."""
        if self._is_warm:
            kept = math.exp(-seconds / _PACE_SECONDS)
            self._steps, self._seconds = kept * self._steps + steps, kept * self._seconds + seconds
            self.step_seconds = self._seconds / self._steps
        self._is_warm, self.step_seconds = True, self.step_seconds or seconds / steps

    def last_step(self, spec: TrainSpec, step: int, reserve: float) -> int:
        """Where the run should end, to leave `reserve` seconds of `max_seconds`."""
        assert spec.max_seconds
        left = spec.max_seconds - spec.spent_seconds - self.elapsed - reserve
        more = max(0, int(left / self.step_seconds)) if self.step_seconds else 1
        return min(spec.steps or MAX_STEPS, step + more)
