import json
import runpy
import subprocess
import sys
import threading

import numpy as np
import pytest
import scipy.ndimage
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

import cdlgan
from benchmarks import textbook
from cdlgan.errors import CheckpointError, DeviceError, DivergedError
from cdlgan.formats.checkpoint import read_header
from cdlgan.methods.draws import normal
from cdlgan.ranks import Ranks
from cdlgan.runtime.device import pick_device
from cdlgan.runtime.tensors import from_pixels, tensors_sha256, to_pixels
from cdlgan.specs.methods import METHODS
from cdlgan.training import Trainer
from cdlgan.training.batches import Batches
from cdlgan.training.muon import orthogonalised
from cdlgan.training.optimizer import Optimizer
from tests.core.helpers import EVERY_OPTION, ROOT, noise, of_type, run, tiny_gan, tiny_spec


def test_a_step_equals_the_textbook_loop():
    gan = tiny_gan(
        method="plain",
        model={"spectral_norm": False, "overshoot": 0, "d_leak": 0.2},
        optimizer={"g_lr": 1e-3, "d_lr": 1e-3},
        augment=[],
    )
    g, d = textbook.tensors_of(gan.generator), textbook.tensors_of(gan.discriminator)
    textbook_step = textbook.hinge_training("dcgan", g, d, 1e-3)
    for step in range(3):
        gan.step(step)
        latents = (gan.context.draws.get(substep, "latents", (8, 64), normal) for substep in (0, 1))
        textbook_step(from_pixels(gan.batches.pixels[0]), *latents)
    for network, tensors in ((gan.generator, g), (gan.discriminator, d)):
        for name, weight in network.named_parameters():
            if name.endswith("weight"):
                assert (weight - tensors[name]).abs().mean() < 2e-5, name


@pytest.mark.parametrize("name", ["adam", "rmsprop"])
def test_optimizers_equal_torch_optim(name):
    torch.manual_seed(0)
    start = torch.randn(5, 3, 3, 3)
    ours, theirs = (
        torch.nn.Parameter(start.clone(memory_format=torch.channels_last)),
        torch.nn.Parameter(start),
    )
    optimizer = Optimizer(
        {"w": ours}, tiny_spec(optimizer={"name": name, "betas": (0.5, 0.99)}).optimizer
    )
    optimizer.learning_rate.fill_(0.01)
    reference = (
        torch.optim.Adam([theirs], 0.01, (0.5, 0.99))
        if name == "adam"
        else torch.optim.RMSprop([theirs], 0.01)
    )
    for _ in range(5):
        target = torch.randn_like(start)
        reference.zero_grad()
        for weight, stepper in ((ours, optimizer), (theirs, reference)):
            (weight - target).square().sum().backward()
            stepper.step()
    torch.testing.assert_close(ours, theirs)


@given(rows=st.integers(2, 40), columns=st.integers(1, 40), seed=st.integers(0, 999))
def test_orthogonalising_keeps_directions_and_evens_their_lengths(rows, columns, seed):
    torch.manual_seed(seed)
    u, _, v = torch.linalg.svd(torch.randn(rows, columns), full_matrices=False)
    lengths = 10.0 ** (seed % 13 - 6) * torch.logspace(0, -1.5, len(v))
    found = u.T @ orthogonalised([u * lengths @ v])[0] @ v.T
    assert ((found.diag() > 0.65) & (found.diag() < 1.25)).all()
    assert (found - found.diag().diag()).abs().max() < 0.02
    assert not orthogonalised([torch.zeros(rows, columns)])[0].any()


@pytest.mark.parametrize("shape", [(128, 300), (70, 71), (200, 100)])
def test_a_large_matrix_is_orthogonalised_in_blocks(shape):
    torch.manual_seed(0)
    matrix, short = torch.randn(shape), int(shape[0] > shape[1])
    wanted = torch.cat([orthogonalised([block])[0] for block in matrix.split(64, short)], short)
    torch.testing.assert_close(orthogonalised([matrix])[0], wanted, atol=1e-3, rtol=0)


def test_matrices_that_share_a_batch_do_not_affect_each_other():
    torch.manual_seed(0)
    shapes = [(128, 300), (8, 20), (200, 64), (30, 8), (5, 1), (70, 71)]
    matrices = [10.0 ** (3 * n - 8) * torch.randn(shape) for n, shape in enumerate(shapes)]
    for matrix, found in zip(matrices, orthogonalised(matrices), strict=True):
        torch.testing.assert_close(found, orthogonalised([matrix])[0], atol=1e-3, rtol=0)


@pytest.mark.parametrize("decay", [0, 5])
def test_muon_equals_torch_optim(decay):
    torch.manual_seed(0)
    start = torch.randn(6, 3, 3, 3)
    ours = torch.nn.Parameter(start.clone(memory_format=torch.channels_last))
    theirs = torch.nn.Parameter(start.flatten(1).clone())
    bias = torch.nn.Parameter(torch.zeros(6))
    spec = tiny_spec(optimizer={"momentum": 0.7, "weight_decay": decay}).optimizer
    optimizer = Optimizer({"w": ours, "b": bias}, spec)
    optimizer.learning_rate.fill_(0.01)
    # torch's step has an RMS of a fifth of its rate, and is made in bfloat16.
    reference = torch.optim.Muon([theirs], 0.05, decay / 5, 0.7, adjust_lr_fn="match_rms_adamw")
    for _ in range(5):
        gradient = torch.randn_like(start)
        ours.grad, theirs.grad, bias.grad = gradient, gradient.flatten(1).clone(), torch.ones(6)
        optimizer.step()
        reference.step()
    assert (ours.flatten(1) - theirs).norm() < 0.04 * (ours - start).norm()
    torch.testing.assert_close(bias.detach(), torch.full((6,), -0.05))


@given(
    share=st.floats(0.01, 0.25),
    side=st.sampled_from([1, 3, 4]),
    inputs=st.integers(1, 6),
    outputs=st.integers(2, 6),
)
def test_smoothing_blurs_the_step_of_inner_convolutions(share, side, inputs, outputs):
    torch.manual_seed(0)
    gradient, steps = torch.randn(outputs, inputs, side, side), []
    for smoothing in (0, share):
        weight = torch.nn.Parameter(torch.zeros_like(gradient, memory_format=torch.channels_last))
        weight.grad = gradient
        optimizer = Optimizer(
            {"w": weight}, tiny_spec(optimizer={"smoothing": smoothing}).optimizer
        )
        optimizer.learning_rate.fill_(1)
        optimizer.step()
        steps.append(weight.detach().numpy())
    wanted, found = steps
    if min(inputs, outputs) > 3:
        taps = np.array([share, 1 - 2 * share, share])
        taps /= np.sqrt(taps[1] ** 2 + 2 * share**2 * (side - 1) / side)
        for axis in (2, 3):
            wanted = scipy.ndimage.convolve1d(wanted, taps, axis, mode="constant")
    np.testing.assert_allclose(found, wanted, atol=1e-5)


@pytest.mark.parametrize(("step", "share"), [(0, 0), (1, 0.25), (3, 0.75), (4, 1), (900, 1)])
def test_augmentation_comes_in_over_its_ramp(step, share):
    gan = tiny_gan(noise(400), augment=["colour"], augment_ramp=2, batch_size=200, steps=1000)
    seen = []
    gan.discriminator.register_forward_pre_hook(lambda _, given: seen.append(given[0][:200]))
    gan.step(step)
    changed = (seen[0] != from_pixels(gan.batches.pixels[0])).flatten(1).any(1)
    assert changed.double().mean() == pytest.approx(share, abs=0.1 if 0 < share < 1 else 0)


def test_the_average_covers_buffers_and_muon_keeps_no_second_moment():
    gan = tiny_gan(ema=0.5)
    gan.generator[1].running_mean += 1
    gan.generator[1].num_batches_tracked += 3
    gan.step(100)
    assert (gan.average[1].running_mean == 0.5).all() and gan.average[1].num_batches_tracked == 3
    names = set(gan.state_dict())
    assert "g_optimizer.0/bias.square" in names and "g_optimizer.0/weight.square" not in names


def test_average_and_linear_decay():
    gan = tiny_gan(ema=0.5, steps=20, optimizer={"decay": "linear", "g_lr": 0.01, "d_lr": 0.02})
    wanted = gan.generator[0].weight.detach().clone()
    for step in range(16):
        gan.step(step)
        rate = max(0.5, 9 / (10 + step))
        wanted = (1 - rate) * wanted + rate * gan.generator[0].weight.detach()
    torch.testing.assert_close(gan.average[0].weight, wanted)
    rates = gan.g_optimizer.learning_rate.item(), gan.d_optimizer.learning_rate.item()
    assert rates == pytest.approx((0.0025, 0.005))


@given(
    images=st.integers(1, 30),
    ranks=st.integers(1, 3),
    share=st.integers(2, 9),
    d_steps=st.integers(1, 3),
)
def test_every_image_is_seen_once_an_epoch_whatever_the_sizes(images, ranks, share, d_steps):
    spec, shares = tiny_spec(batch_size=ranks * share, d_steps=d_steps), []
    for index in range(ranks):
        place = Ranks(torch.device("cpu"))
        place.index, place.count = index, ranks
        batches = Batches(noise(images), spec, place)
        shares.append(np.concatenate([batches.indices(step) for step in range(images)]))
    for epoch in np.concatenate(shares, axis=1).reshape(-1, images):
        assert sorted(epoch) == list(range(images))


def test_pixels_survive_the_round_trip():
    pixels = torch.arange(256, dtype=torch.uint8).view(1, 16, 16, 1)
    assert (from_pixels(pixels).min(), from_pixels(pixels).max()) == (-1, 1)
    assert torch.equal(to_pixels(from_pixels(pixels)), pixels)


RESUMED = [
    *({"method": method} for method in METHODS),
    {"recipe": "paper", "d_steps": 2, "optimizer": {"decay": "linear"}},
    {"recipe": "unrolled"},
    EVERY_OPTION,
    {"model": {"backbone": "adain"}},
]


@pytest.mark.parametrize("fields", RESUMED, ids=str)
def test_a_resumed_run_is_the_same_run(tmp_path, fields):
    whole, events = run(tmp_path / "whole", checkpoint_every=3, **fields)
    resumed, _ = run(
        tmp_path / "resumed",
        resume=of_type(events, "file", "checkpoint")[0].path,
        grid_every=1,
        **fields,
    )
    assert resumed.weights_sha256 == whole.weights_sha256
    assert whole.weights_sha256 == tensors_sha256(
        load_file(tmp_path / "whole" / "generator.safetensors")
    )


def test_stopping_leaves_a_checkpoint_and_a_finished_run_trains_further(tmp_path):
    stopped, events = run(tmp_path, stop=lambda trainer: trainer.step >= 1)
    assert (stopped.finished, stopped.step, stopped.weights_sha256) == (False, 1, None)
    finished, events = run(tmp_path, resume=of_type(events, "file", "checkpoint")[-1].path)
    last = of_type(events, "file", "checkpoint")[-1].path
    assert run(tmp_path, resume=last)[0].weights_sha256 == finished.weights_sha256
    further, _ = run(tmp_path, resume=last, steps=9)
    assert (
        further.weights_sha256
        == run(tmp_path, steps=9)[0].weights_sha256
        != finished.weights_sha256
    )
    assert further.train_seconds > finished.train_seconds


def test_the_seed_decides_and_the_callers_random_state_is_untouched(tmp_path):
    state = torch.get_rng_state()
    assert run(tmp_path, seed=1)[0].weights_sha256 != run(tmp_path, seed=2)[0].weights_sha256
    assert torch.equal(state, torch.get_rng_state())


def test_checkpoints_are_taken_by_time(tmp_path):
    _, events = run(tmp_path, checkpoint_seconds=1e-6)
    assert of_type(events, "file", "checkpoint")[0].step == 1


def test_checkpoints_that_do_not_fit_are_refused(tmp_path):
    run(tmp_path)
    path = tmp_path / "checkpoint-00000006.safetensors"
    for fields, cause in [
        ({"model": {"width": 8}}, "does not fit"),
        ({"optimizer": {"name": "rmsprop"}}, "does not fit"),
        ({"steps": 5}, "at least"),
        ({"images": noise(41)}, "other images"),
    ]:
        with pytest.raises(CheckpointError, match=cause):
            run(tmp_path, resume=path, **fields)
    with pytest.raises(CheckpointError, match="only a generator"):
        run(tmp_path, resume=tmp_path / "generator.safetensors")
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(CheckpointError, match="damaged"):
        read_header(path)
    save_file({}, path, {"cdlgan": json.dumps({"format_version": 99})})
    with pytest.raises(CheckpointError, match="newer"):
        read_header(path)


def test_fine_tuning_starts_from_the_other_runs_weights_and_refuses_other_networks(tmp_path):
    run(tmp_path)
    path = tmp_path / "checkpoint-00000006.safetensors"
    frozen = {"steps": 1, "seed": 1, "ema": None, "optimizer": {"g_lr": 1e-12, "d_lr": 1e-12}}
    run(tmp_path, noise(9), fine_tune=path, **frozen)
    old, new = load_file(path), load_file(tmp_path / "checkpoint-00000001.safetensors")
    torch.testing.assert_close(new["generator.0.weight"], old["average.0.weight"])
    torch.testing.assert_close(new["discriminator.head.weight"], old["discriminator.head.weight"])
    with pytest.raises(cdlgan.CdlganError, match=r"model\.width: .* has 4"):
        run(tmp_path, fine_tune=path, model={"width": 8})


class BlowsUp(cdlgan.LossTerm):
    name, calls = "fuse", 0

    def generator_loss(self, update):
        self.calls += 1
        return update.fake.sum() * (float("nan") if self.calls == 5 else 0)


def test_divergence_names_the_step_and_the_term_and_keeps_the_last_good_checkpoint(tmp_path):
    with pytest.raises(DivergedError, match="step 5: g_fuse became nan"):
        run(tmp_path, extra_terms=[BlowsUp()], checkpoint_every=2)
    last = max(tmp_path.glob("checkpoint-*"))
    assert read_header(last).step == 4
    assert all(tensor.isfinite().all() for tensor in load_file(last).values())


@pytest.mark.parametrize("rate", [1e30, 1e38])
def test_an_absurd_learning_rate_diverges(tmp_path, rate):
    with pytest.raises(DivergedError, match="step"):
        run(tmp_path, optimizer={"g_lr": rate, "d_lr": rate})


def test_a_slow_listener_does_not_hold_up_steps(tmp_path):
    trained, waits = threading.Event(), []

    def should_stop():
        if trainer.step == 6:
            trained.set()
        return False

    trainer = Trainer(
        tiny_spec(),
        noise(),
        tmp_path,
        on_event=lambda event: waits.append(trained.wait(20)),
        should_stop=should_stop,
    )
    trainer.run()
    assert waits and all(waits)


def test_a_file_that_cannot_be_written_fails_the_run(tmp_path):
    (tmp_path / "generator.safetensors").mkdir()
    with pytest.raises(OSError, match="Not a plain file"):
        run(tmp_path)


def test_devices(tmp_path):
    best = (
        "cuda"
        if torch.cuda.is_available()
        else "mps"
        if torch.backends.mps.is_available()
        else "cpu"
    )
    assert pick_device("auto").type == best
    with pytest.raises(DeviceError, match="auto or cpu"):
        pick_device("mps" if best != "mps" else "cuda")
    with pytest.raises(DeviceError, match="torchrun"):
        run(tmp_path, resources={"processes": 2})


def test_the_notebook_call_prunes_checkpoints_and_says_where_it_trains(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    pixels = noise(5).shards[0]
    done = cdlgan.train(
        pixels,
        steps=5,
        model={"width": 4},
        checkpoint_every=1,
        evaluation=None,
        resources={"device": "cpu"},
    )
    assert [read_header(path).step for path in sorted(done.folder.glob("checkpoint-*"))] == [
        3,
        4,
        5,
    ]
    assert done.model.sample(3).shape == (3, 16, 16, 3)
    assert "Training on cpu" in capsys.readouterr().err


def test_the_example_of_a_users_own_term_changes_the_run(tmp_path):
    term = runpy.run_path(str(ROOT / "examples" / "own_term.py"))["FeatureMatching"]()
    result, events = run(tmp_path, extra_terms=[term])
    assert of_type(events, "metrics")[-1].values["g_feature_matching"] > 0
    assert result.weights_sha256 != run(tmp_path)[0].weights_sha256


def test_specs_and_formats_load_no_torch():
    code = "import sys, cdlgan.specs.checks, cdlgan.formats.export; exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
