"""Averaging gradients over ranks, with torch's DistributedDataParallel."""

import warnings
from functools import reduce

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from cdlgan.ranks import Ranks


def replicated(module: nn.Module, ranks: Ranks, *, may_skip_weights: bool = False) -> nn.Module:
    if ranks.count == 1:
        return module
    # It compares even the stride of a grey image's one channel, which means nothing.
    warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")
    wrapped = DistributedDataParallel(
        module, gradient_as_bucket_view=True, find_unused_parameters=may_skip_weights
    )
    if ranks.device.type == "cpu" and ranks.count > 2:
        wrapped.register_comm_hook(None, _mean_in_rank_order)
    return wrapped


def _mean_in_rank_order(
    state: None,
    bucket: dist.GradBucket,  # type: ignore[name-defined]
) -> torch.futures.Future[Tensor]:
    """A ring adds ranks in an order that depends on a value's place in the bucket, and DDP
    rearranges its buckets after the first step. A resumed run would then round differently."""
    parts = [torch.empty_like(bucket.buffer()) for _ in range(dist.get_world_size())]
    gathering = dist.all_gather(parts, bucket.buffer(), async_op=True)
    mean: torch.futures.Future[Tensor] = gathering.get_future().then(
        lambda _: reduce(torch.add, parts) / len(parts)
    )
    return mean
