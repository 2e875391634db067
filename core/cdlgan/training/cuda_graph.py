"""Replaying a step as one CUDA graph, which saves launching its thousands of small kernels."""

from collections.abc import Callable

import torch
from torch import Tensor

from cdlgan.training.gan import Gan, Losses

Updates = Callable[[], Losses]
Recorder = Callable[[Updates], Updates]

_WARMUP_STEPS = 2


def record_cuda_graph(updates: Updates) -> Updates:
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(_WARMUP_STEPS):
            updates()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
        losses = updates()

    def replay() -> Losses:
        graph.replay()
        return losses

    return replay


class ReplayError(Exception):
    pass


def verified_replay(gan: Gan, step: int, record: Recorder = record_cuda_graph) -> Updates:
    """Records the updates, and checks a replay against eager ones. Leaves `gan` as it was.

    The check uses another step's batches and draws than the recording did, so it catches an
    input that was frozen into the graph.
    """
    state = list(gan.state_dict().values())
    before = [tensor.clone() for tensor in state]
    weights = [
        weight
        for optimizer in (gan.d_optimizer, gan.g_optimizer)
        for weight, _ in optimizer.trained
    ]

    def restore() -> None:
        torch._foreach_copy_(state, before)
        gan.d_optimizer.track_gradients(True)
        gan.zero_grad()

    def trial(updates: Updates | None) -> tuple[Tensor, Tensor]:
        restore()
        start = torch.cat([weight.detach().flatten() for weight in weights])
        losses = torch.stack(list(gan.step(step, updates).values()))
        return losses, torch.cat([weight.detach().flatten() for weight in weights]) - start

    try:
        (losses, change), (_, change_again) = trial(None), trial(None)
        gan.step(step + 1)
        replay = record(gan.updates)
        replayed_losses, replayed_change = trial(replay)
    except RuntimeError as error:
        raise ReplayError(f"it could not be recorded ({error})") from error
    finally:
        restore()
    # Atomic sums make even two eager steps differ. Another batch would differ by about 1.
    rounding, difference = (
        float((other - change).norm() / change.norm()) for other in (change_again, replayed_change)
    )
    same_losses = torch.allclose(replayed_losses, losses, rtol=0.05, atol=0.05)
    if not (same_losses and difference <= min(0.1 + 2 * rounding, 0.6)):
        raise ReplayError("its replay did not match the eager step")
    return replay
