"""The batch size to name when a run is out of memory.

It is estimated from steps at small sizes. Trying large ones on a CPU could get the process killed.
"""

import copy
import gc
import logging
import os
import time
from collections.abc import Sequence

import torch

from cdlgan.errors import is_out_of_memory
from cdlgan.formats.dataset import Images
from cdlgan.methods import LossTerm
from cdlgan.ranks import Ranks
from cdlgan.runtime.memory import PeakBytes, free_bytes
from cdlgan.specs import TrainSpec
from cdlgan.training.gan import Gan

# The rest is for kernels' scratch, and for gaps between blocks.
_USABLE_SHARE = 0.6
_LEAST, _MOST_TRIED, _TRIAL_SECONDS = 2, 32, 5

logger = logging.getLogger(__name__)


def advice(
    spec: TrainSpec, images: Images, ranks: Ranks, bfloat16: bool, terms: Sequence[LossTerm]
) -> str:
    """Only this rank takes part. It must have let go of the failed run's tensors."""
    failed, device = spec.batch_size // ranks.count, ranks.device
    sharers = int(os.environ.get("LOCAL_WORLD_SIZE", ranks.count)) if device.type == "cpu" else 1
    size, fitting, deadline = _LEAST, 0, time.monotonic() + _TRIAL_SECONDS
    while size < failed:
        trial = spec.model_copy(update={"batch_size": size})
        try:
            needed, free = _measure(trial, images, device, bfloat16, copy.deepcopy(terms))
        except Exception as error:
            if is_out_of_memory(error):
                break
            # Such as oneDNN's, with the heap at a ulimit. It must not hide the run's own error.
            logger.warning("No batch size could be estimated.", exc_info=True)
            return "Lower batch_size or model.width."
        # Part of a step's need does not grow with the batch, so this errs on the small side.
        fitting = max(size, int(size * _USABLE_SHARE * free / sharers / needed))
        size *= 2
        if size > min(fitting, _MOST_TRIED) or time.monotonic() > deadline:
            break
    if not fitting:
        return (
            f"There was no room to try even batch_size {_LEAST * ranks.count}. Lower model.width."
        )
    if fitting >= failed:
        return (
            f"By estimate batch_size {spec.batch_size} fits now, so something else held the "
            f"memory. Free it, or try batch_size {max(failed // 2, _LEAST) * ranks.count}."
        )
    return (
        f"By estimate batch_size {2 ** (fitting.bit_length() - 1) * ranks.count} fits in the "
        f"{free / 2**30:.1f} GiB that are free. Start a run with that, or lower model.width."
    )


def _measure(
    spec: TrainSpec, images: Images, device: torch.device, bfloat16: bool, terms: Sequence[LossTerm]
) -> tuple[int, int]:
    """The bytes that a step takes, and those that are free beside the networks."""
    # The last networks may linger in cycles of references.
    gc.collect()
    gan = Gan(spec, images, Ranks(device, alone=True), bfloat16=bfloat16, extra_terms=terms)
    free = free_bytes(device)
    with PeakBytes() as step:
        gan.step(0)
    return step.peak + gan.batches.pixels.nbytes, free
