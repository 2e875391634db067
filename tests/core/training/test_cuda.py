"""Needs a GPU, and only the library: `make gpu`."""

import re

import numpy as np
import pytest
import torch

import cdlgan
from cdlgan.errors import OutOfMemoryError
from cdlgan.methods.draws import Draws, hashed_normal, normal, uniform
from cdlgan.runtime.device import tensor_float_32
from cdlgan.training.cuda_graph import verified_replay
from tests.core.helpers import noise, of_type, run, tiny_gan
from tests.core.training.test_capture import CASES

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
CUDA = {"resources": {"device": "cuda"}}


def test_networks_agree_with_the_cpu():
    on_cpu, on_gpu = (tiny_gan(device=device, recipe="paper") for device in ("cpu", "cuda"))
    z = torch.randn(8, 128)
    with tensor_float_32(False):
        got = on_gpu.discriminator(on_gpu.generator(z.cuda())).logits.cpu()
    torch.testing.assert_close(
        got, on_cpu.discriminator(on_cpu.generator(z)).logits, atol=1e-3, rtol=1e-3
    )


def test_batches_on_the_device_are_the_hosts():
    on_cpu, on_gpu = (tiny_gan(noise(11), device).batches for device in ("cpu", "cuda"))
    for batches in (on_cpu, on_gpu):
        batches.move_to(3)
    assert torch.equal(on_gpu.pixels.cpu(), on_cpu.pixels)


def test_draws_are_the_hosts_and_so_the_same_on_any_card():
    on_cpu, on_gpu = (Draws(3, torch.device(device)) for device in ("cpu", "cuda"))
    for fill in (normal, uniform):
        here, there = (each.get(0, fill.__name__, (64, 128), fill) for each in (on_gpu, on_cpu))
        assert torch.equal(here.cpu(), there)
    here, there = (hashed_normal(torch.empty(2**22, device=name), 3) for name in ("cuda", "cpu"))
    torch.testing.assert_close(here.cpu(), there, atol=1e-3, rtol=0)


def test_the_batch_size_that_is_named_fits(tmp_path):
    fields = {**CUDA, "model": {"width": 64}, "steps": 2, "images": noise(resolution=128)}
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(2**31 / torch.cuda.mem_get_info()[1])
    try:
        with pytest.raises(OutOfMemoryError) as caught:
            run(tmp_path, batch_size=4096, **fields)
        named = int(re.search(r"batch_size (\d+) fits in", str(caught.value))[1])
        assert run(tmp_path, batch_size=named, **fields)[0].finished
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.mark.parametrize("fields", [*CASES, {"method": "cfd"}], ids=str)
def test_a_step_is_captured_and_never_waits_for_the_device(fields):
    gan = tiny_gan(device="cuda", precision="bfloat16", **fields)
    replay = verified_replay(gan, 0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = [
            torch.stack(list(gan.step(step, form).values()))
            for step, form in enumerate([replay, replay, None])
        ]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.stack(losses).isfinite().all()
    assert not torch.equal(losses[0], losses[1])


@pytest.mark.parametrize("precision", ["auto", "float32"])
def test_it_learns_resumes_and_samples_on_the_cpu_too(digits, tmp_path, precision):
    fields = {
        **CUDA,
        "precision": precision,
        "model": {"width": 16},
        "batch_size": 64,
        "evaluation": {"extractor": "classifier", "samples": 1000},
    }
    start, events = run(tmp_path, digits, steps=1, **fields)
    end, events = run(
        tmp_path, digits, steps=500, resume=of_type(events, "file", "checkpoint")[-1].path, **fields
    )
    assert end.scores["fd_classifier"] < 0.3 * start.scores["fd_classifier"]
    assert not [event for event in of_type(events, "warning") if "graph" in event.message]
    here, there = (
        cdlgan.load_model(tmp_path / "generator.safetensors", device).sample(64)
        for device in ("cuda", "cpu")
    )
    assert np.abs(here.astype(int) - there).max() <= 1
