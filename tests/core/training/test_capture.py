"""What the CUDA path needs of a step, checked on the CPU."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

from cdlgan.methods import Update
from cdlgan.runtime.tensors import from_pixels, tensors_sha256
from cdlgan.specs.methods import METHODS
from cdlgan.training.cuda_graph import ReplayError, verified_replay
from tests.core.helpers import EVERY_OPTION, PHOTO, noise, tiny_gan

CASES = [
    *({"method": method, "optimizer": {"name": "adam"}} for method in METHODS),
    {},
    {"recipe": "paper", "d_steps": 2},
    {"recipe": "unrolled"},
    EVERY_OPTION,
    {**PHOTO, "mirror": True},
    {"model": {"backbone": "adain"}},
]


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen, self.inner_sizes = set(), set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.seen.add(operation)
        if operation == torch.ops.aten.bmm.default:
            self.inner_sizes.add(args[0].shape[2])
        return operation(*args, **(kwargs or {}))


@pytest.mark.parametrize("fields", CASES, ids=str)
def test_updates_never_read_a_value_draw_a_number_or_copy_from_the_host(fields):
    gan = tiny_gan(precision="bfloat16", **fields)
    gan.step(0)
    with Operations() as operations:
        gan.updates()
    assert torch.ops.aten.convolution_backward.default in operations.seen
    unfit = {torch.Tag.data_dependent_output, torch.Tag.nondeterministic_seeded}
    assert [op for op in operations.seen if unfit & set(op.tags)] == []
    assert not operations.seen & {torch.ops.aten.nonzero.default, torch.ops.aten.lift_fresh.default}
    assert 1 not in operations.inner_sizes


@pytest.mark.parametrize("backbone", ["sngan", "adain", "photo"])
def test_no_product_of_a_grey_step_is_one_that_needs_triton(backbone):
    model = PHOTO["model"] if backbone == "photo" else {"backbone": backbone}
    gan = tiny_gan(noise(channels=1), model=model, options={"density_weight": 1})
    with Operations() as operations:
        gan.step(0)
    assert min(operations.inner_sizes) > 1


@pytest.mark.parametrize("fields", [{}, {"recipe": "paper", "d_steps": 1}], ids=str)
def test_each_players_loss_compiles_with_no_graph_break(fields):
    gan = tiny_gan(**fields)
    gan.step(0)
    gan.eval()
    for substep, objective in enumerate(gan.objectives.values()):
        eager, compiled = (
            form(Update(gan.context, substep, from_pixels(gan.batches.pixels[0])))
            for form in (objective, torch.compile(objective, fullgraph=True, backend="eager"))
        )
        torch.testing.assert_close(compiled, eager)


def trace(updates):
    """Like a CUDA graph, a trace replays operations on fixed buffers and runs no Python of ours."""
    return torch.no_grad()(make_fx(lambda: updates())().forward)


@pytest.mark.parametrize(
    "fields",
    [
        {"augment_ramp": 0.5, "options": {"density_weight": 1}},
        {"method": "wgan-gp"},
        {"method": "icr"},
    ],
    ids=str,
)
def test_a_replayed_step_is_the_eager_step(fields):
    eager, replayed = (tiny_gan(**fields, optimizer={"decay": "linear"}) for _ in range(2))
    replay = verified_replay(replayed, 0, trace)
    for step in range(3):
        eager.step(step)
        replayed.step(step, replay)
    assert tensors_sha256(replayed.state_dict()) == tensors_sha256(eager.state_dict())


def test_a_replay_with_a_frozen_input_is_refused_and_changes_nothing():
    gan = tiny_gan()
    before = tensors_sha256(gan.state_dict())

    def with_frozen_batch(updates):
        frozen = gan.batches.pixels.clone()
        return lambda: (gan.batches.pixels.copy_(frozen), updates())[1]

    with pytest.raises(ReplayError, match="did not match"):
        verified_replay(gan, 0, with_frozen_batch)
    assert tensors_sha256(gan.state_dict()) == before
