"""The default backbone: frozen features, noise, the shared step and adaptive augmentation."""

import os
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file

import cdlgan
from cdlgan.formats.checkpoint import read_header
from cdlgan.networks import Noise, Verdict
from cdlgan.networks.depthwise import HalvingDepthwise
from cdlgan.networks.features import FeatureMaps
from cdlgan.runtime.weights import FEATURES, fetch
from cdlgan.specs.base import merge
from cdlgan.specs.methods import METHODS
from cdlgan.training.cuda_graph import verified_replay
from tests.core.helpers import PHOTO, ROOT, dataset_of, noise, of_type, run, tiny_gan
from tests.core.models import scrambled
from tests.core.training.test_capture import trace


def test_the_frozen_maps_are_timms():
    torch.manual_seed(0)
    images, maps = torch.rand(2, 3, 64, 64) * 2 - 1, FeatureMaps(FEATURES, 64)
    local = {"file": str(fetch(FEATURES))}
    network = timm.create_model(FEATURES, True, pretrained_cfg_overlay=local, num_classes=0).eval()
    mean, std = (
        torch.tensor(network.pretrained_cfg[key])[:, None, None] for key in ("mean", "std")
    )
    wanted = network.forward_intermediates(
        ((images + 1) / 2 - mean) / std, [2, 3, 5, 6], intermediates_only=True, extra_blocks=True
    )
    for found, reference in zip(maps.frozen(images), wanted, strict=True):
        assert (found - reference).norm() < 1e-4 * reference.norm()


@pytest.mark.parametrize(("side", "taps"), [(8, 3), (4, 5), (7, 5)])
def test_halving_in_bfloat16_is_the_convolution_to_the_second_derivative(side, taps):
    torch.manual_seed(0)
    reference = torch.nn.Conv2d(6, 6, taps, 2, taps // 2, groups=6).requires_grad_(False)
    start, results = torch.randn(2, 6, side, side), []
    for layer, dtype in ((HalvingDepthwise(reference), torch.bfloat16), (reference, torch.float32)):
        x = start.to(dtype).requires_grad_()
        y = layer(x)
        [slope] = torch.autograd.grad(y.square().sum(), x, create_graph=True)
        results.append([y, slope, *torch.autograd.grad(slope.square().sum(), x)])
    for found, wanted in zip(*results, strict=True):
        assert (found - wanted).norm() < 0.02 * wanted.norm()


@pytest.mark.parametrize(
    "fields",
    [
        *({"method": method} for method in METHODS),
        {"loss": "relativistic", "r1": 1, "d_steps": 2, "options": {"siamese": True}},
        {"model": {"conditional": True}, "mirror": True, "images": noise(channels=1)},
        {"precision": "bfloat16"},
        {"options": {"chcd_feature_weight": 1}},
    ],
    ids=lambda fields: str(next(iter(fields.items()))),
)
def test_it_trains_and_resumes_as_the_same_run(tmp_path, fields):
    fields = merge(PHOTO, {"steps": 2, "checkpoint_every": 1, "augment_ramp": 0}, fields)
    whole, events = run(tmp_path / "whole", **fields)
    first = of_type(events, "file", "checkpoint")[0].path
    assert run(tmp_path / "again", resume=first, **fields)[0].weights_sha256 == whole.weights_sha256
    assert list(read_header(first).frozen_weights) == [FEATURES]
    assert not [name for name in load_file(first) if ".frozen." in name]


def test_a_replayed_step_is_the_eager_step():
    eager, replayed = (tiny_gan(**PHOTO, augment_ramp=0) for _ in range(2))
    replay = verified_replay(replayed, 0, trace)
    for step in range(2):
        eager.step(step)
        replayed.step(step, replay)
    torch.testing.assert_close(replayed.state_dict(), eager.state_dict(), rtol=0, atol=0)


def test_one_pass_of_g_and_two_of_the_frozen_network_serve_a_step():
    gan, passes = tiny_gan(**PHOTO), []
    for name, part in (("g", gan.generator), ("frozen", gan.discriminator.frozen_maps)):
        part.register_forward_hook(lambda *_, name=name: passes.append(name))
    gan.step(0)
    assert sorted(passes) == ["frozen", "frozen", "g"]


def test_shared_fakes_give_the_gradients_of_fakes_made_again():
    """With G's latents in both updates, and nothing else drawn, only the bookkeeping differs."""
    fields = merge(PHOTO, {"method": "plain", "augment": [], "anchor_steps": 0})
    shared, apart = (tiny_gan(**fields, shared_fakes=value) for value in (True, False))
    draw = apart.draws.get
    apart.draws.get = lambda substep, *rest: draw(1, *rest)
    for gan in (shared, apart):
        gan.step(0)
    torch.testing.assert_close(shared.state_dict(), apart.state_dict())


def test_noise_is_fresh_in_training_and_still_in_samples_and_animations(tmp_path):
    gan, seen = tiny_gan(**PHOTO), []
    layer = next(part for part in gan.generator.modules() if isinstance(part, Noise))
    for step in range(2):
        gan.step(step)
        seen.append(layer.drawn[:8])
    assert len(torch.cat(seen).unique(dim=0)) == 16 and layer.strength.any()

    model = scrambled("photo")
    np.testing.assert_array_equal(model.sample(seeds=[3, 5])[1], model.sample(9, seed=5)[0])
    with Image.open(model.animate(tmp_path / "a.webp", seeds=[3, 5], frames=2)) as frames:
        frames.seek(2)
        shown = np.asarray(frames.convert("RGB"))[::8, ::8]
    assert abs(shown.astype(int) - model.sample(1, seed=5)[0]).max() <= 1


def test_augmentation_rises_while_d_is_sure_of_the_reals_and_falls_when_it_is_not():
    gan = tiny_gan(**PHOTO, batch_size=200, augment_ramp=50, anchor_steps=1)

    def share_after(step, logit, times):
        gan.augment.move_to(step)
        for _ in range(times):
            gan.augment.adapt(Verdict(torch.full((4, 1), logit), None), gan.ranks)
        return round(gan.augment.share.item(), 3)

    assert share_after(1, 2.0, 99) == 0.1, "each image has been seen 5 times of the ramp's 50"
    assert share_after(99, 2.0, 20) == 0.3
    assert share_after(99, 2.0, 999) == 0.85
    assert share_after(99, -2.0, 999) == 0


def test_mirroring_shows_each_picture_both_ways_in_a_pass():
    images = noise(4)
    batches = tiny_gan(images, mirror=True, model={"conditional": True}).batches
    batches.move_to(0)
    pixels = images.shards[0]
    wanted = zip([*pixels, *pixels[:, :, ::-1]], [*images.labels] * 2, strict=True)
    found = zip(batches.pixels[0].numpy(), batches.labels[0].tolist(), strict=True)
    assert {(p.tobytes(), n) for p, n in found} == {(p.tobytes(), n) for p, n in wanted}


def test_512_px_trains_and_samples(tmp_path):
    gan = tiny_gan(noise(2, 512), **merge(PHOTO, {"batch_size": 2, "model": {"width": 1}}))
    assert all(loss.isfinite() for loss in gan.step(0).values())
    assert scrambled("photo", 1, 512).sample(1).shape == (1, 512, 512, 3)


def test_a_run_keeps_the_precision_that_it_began_with(tmp_path, monkeypatch):
    def precision(has_bfloat16, **fields):
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_bfloat16})
        return of_type(run(tmp_path, **{"steps": 1, **fields})[1], "started")[0].precision

    first = tmp_path / "checkpoint-00000001.safetensors"
    assert precision(True, recipe="paper") == "float32"
    for has_bfloat16, wanted in ((True, "bfloat16"), (False, "float32")):
        assert precision(has_bfloat16) == wanted
        assert precision(not has_bfloat16, resume=first, steps=2) == wanted


OFFLINE = """
import sys, cdlgan
from tests.core.helpers import noise
folder, earlier = sys.argv[1:]
cdlgan.train(noise(), folder=folder, steps=1, batch_size=4, model={"width": 2})
try:
    cdlgan.train(noise(), folder=folder + "2", resume=earlier, steps=3)
except cdlgan.CdlganError as error:
    print(error)
"""


def test_offline_a_new_run_trains_on_pixels_and_no_run_changes_sides(tmp_path):
    _, events = run(tmp_path / "online", steps=1, **PHOTO)
    environment = os.environ | {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    arguments = [tmp_path / "offline", of_type(events, "file", "checkpoint")[0].path]
    done = subprocess.run(
        [sys.executable, "-c", OFFLINE, *arguments],
        cwd=ROOT,
        env=environment,
        capture_output=True,
        text=True,
        check=True,
    )
    assert "pixels alone" in done.stderr and "cannot go on as it began" in done.stdout
    first = tmp_path / "offline" / "checkpoint-00000001.safetensors"
    spec = cdlgan.train(noise(), folder=first.parent, resume=first, steps=2, quiet=True).spec
    assert (spec.model.d_options.features, spec.evaluation.extractor) == (None, "classifier")


class Spoils(cdlgan.LossTerm):
    calls = 0

    def generator_loss(self, update):
        self.calls += 1
        return -1e3 * update.fake.mean() if self.calls > 60 else None


def test_an_earlier_model_that_scored_clearly_better_is_the_one_given(digits, tmp_path):
    evaluation = {"extractor": "classifier", "samples": 200, "every": 60}
    fields = {"model": {"backbone": "dcgan", "width": 4}, "batch_size": 16, "steps": 120}
    done = cdlgan.train(
        digits, folder=tmp_path, evaluation=evaluation, extra_terms=[Spoils()], quiet=True, **fields
    )
    steps = [model.header.step for model in (done.model, cdlgan.load_model(tmp_path), done.latest)]
    assert steps == [60, 60, 120]
    assert done.result.preferred.score_report == done.model.header.history.score_report
    assert any("Step 60 scored clearly better" in warning for warning in done.warnings)


def test_anchored_latents_follow_their_reals_look_normal_and_fade_out():
    greys = np.random.default_rng(0).permutation(np.arange(256, dtype=np.uint8))
    # The classes differ in brightness too, which the latents must not tell.
    images = dataset_of(np.tile(greys[:, None, None, None], (1, 16, 16, 3)), greys // 128)
    model = {"conditional": True, "d_options": {"features": None}}
    gan = tiny_gan(images, **merge(PHOTO, {"model": model, "batch_size": 256, "anchor_steps": 4}))

    def update_at(step):
        gan.step(step, dict)
        return gan._update(1)

    update = update_at(0)
    for label in (0, 1):
        rows = update.labels[0] == label
        first, brightness = update.latents[rows, 0], update.real[rows].mean((1, 2, 3))
        assert abs(np.corrcoef(first, brightness)[0, 1]) > 0.8
        assert abs(first.mean()) < 0.15 and abs(first.std() - 1) < 0.15
    update = update_at(4)
    assert torch.equal(update.latents, update.draw_latents("latents"))
    assert gan.step(4)["g_anchor"] == 0 < gan.step(3)["g_anchor"]


@pytest.mark.parametrize("count", [2, 40])
def test_pictures_that_are_all_alike_can_be_anchors(count):
    gan = tiny_gan(dataset_of(np.zeros((count, 16, 16, 3), np.uint8)), **PHOTO)
    assert all(loss.isfinite() for step in range(2) for loss in gan.step(step).values())
