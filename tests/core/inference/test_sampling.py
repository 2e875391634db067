import io
import zipfile
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageSequence

from cdlgan import load_model
from cdlgan.formats.pictures import grid_png
from cdlgan.inference.interpolation import latents_between
from cdlgan.inference.sampling import write_samples
from cdlgan.specs import SampleSpec, SpecError, resolve
from cdlgan.specs.backbones import BACKBONES
from tests.core.helpers import run
from tests.core.models import scrambled


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    run(folder, steps=20)
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return load_model(folder / "generator.safetensors", "cpu")


@settings(max_examples=15)
@given(count=st.integers(1, 150), seed=st.integers(0, 2**32 - 1))
def test_a_seed_gives_the_same_pictures_whatever_the_count(model, count, seed):
    np.testing.assert_array_equal(model.sample(count, seed), model.sample(150, seed)[:count])


def test_classes_are_refused_unless_the_model_has_them(model, tmp_path):
    with pytest.raises(SpecError, match="not conditional"):
        model.sample(1, classes=["0"])
    run(tmp_path, model={"conditional": True})
    with pytest.raises(SpecError, match="no class 'cat'"):
        load_model(tmp_path / "generator.safetensors").sample(1, classes=["cat"])


def test_samples_differ_by_seed_and_by_batch(model):
    samples = np.concatenate([model.sample(130, seed) for seed in (0, 1)])
    assert len(np.unique(samples, axis=0)) == 260


def test_the_last_checkpoint_and_a_saved_copy_give_the_same_model(model, folder, tmp_path):
    model.save(tmp_path / "copy.safetensors")
    for path in (folder / "checkpoint-00000020.safetensors", tmp_path / "copy.safetensors"):
        np.testing.assert_array_equal(load_model(path, "cpu").sample(9), model.sample(9))


def test_batch_norm_statistics_fit_the_averaged_weights(model):
    torch.manual_seed(0)
    normalised = model.generator[:4](torch.randn(4000, 64))
    norm = model.generator[4]
    torch.testing.assert_close(norm.running_var, normalised.var((0, 2, 3)), rtol=0.1, atol=0)


def test_formats_hold_the_same_samples(model, folder, tmp_path):
    def written(kind):
        spec = SampleSpec(job="a", count=70, seed=3, format=kind, resources={"device": "cpu"})
        return write_samples(spec, folder / "generator.safetensors", tmp_path)

    wanted = model.sample(70, 3)
    images = np.load(written("npz"))["images"]
    assert (images.dtype, images.shape) == (np.uint8, (70, 16, 16, 3))
    np.testing.assert_array_equal(images, wanted)
    with zipfile.ZipFile(written("zip")) as archive:
        pictures = [np.array(Image.open(archive.open(name))) for name in sorted(archive.namelist())]
    np.testing.assert_array_equal(pictures, wanted)
    np.testing.assert_array_equal(np.array(Image.open(written("grid")))[:64:4, :64:4], wanted[0])


@given(count=st.integers(1, 30), channels=st.sampled_from([1, 3]))
def test_a_grid_shows_every_sample_in_reading_order(count, channels):
    samples = np.arange(count, dtype=np.uint8)[:, None, None, None] * np.ones(
        (64, 64, channels), np.uint8
    )
    sheet = np.array(Image.open(io.BytesIO(grid_png(samples))).convert("L"))
    assert sheet[::70, ::70].ravel()[:count].tolist() == list(range(count))


def unrounded(model, **fields):
    """What G itself gives, since rounding to bytes would hide most differences."""
    with patch("cdlgan.inference.model.to_pixels", lambda images: images):
        return model.sample(**fields)


@pytest.mark.parametrize(
    ("backbone", "width"),
    # The wide one runs through Winograd's kernel, which is chosen by the size of the batch.
    [*((name, 5) for name in BACKBONES), ("sngan", 160)],
)
def test_a_seed_gives_the_same_bits_wherever_it_stands(backbone, width):
    model = scrambled(backbone, width, *((1, ()) if backbone == "mlp" else (16, "abc")))
    seeds = [7, *range(100, 131)] * 2 + [7]
    together, shuffled = unrounded(model, seeds=seeds), unrounded(model, seeds=seeds[5:32])
    one, few, many = (unrounded(model, count=count, seed=7) for count in (1, 3, 65))
    np.testing.assert_array_equal(few, many[:3])
    np.testing.assert_array_equal(one, many[:1])
    np.testing.assert_array_equal(together[::32], one.repeat(3, 0))
    np.testing.assert_array_equal(together[5:32], shuffled)
    np.testing.assert_array_equal(together[:32], together[32:64])
    assert len(np.unique(together, axis=0)) == 32


def test_seeds_take_classes_in_turn_and_numpy_numbers_are_numbers():
    model = scrambled(classes=["cat", "dog", "0"])
    np.testing.assert_array_equal(
        model.sample(seeds=np.array([4, 4, 9]), classes=["dog", np.int64(0)]),
        [model.sample(1, *pair)[0] for pair in ((4, "dog"), (4, "0"), (np.int64(9), "dog"))],
    )
    assert model.grid(seeds=range(4)).size == (134, 162)


def test_truncation_narrows_the_samples(model):
    spreads = [model.sample(truncation=scale).std(0).mean() for scale in (0, 0.5, 1)]
    assert 0 == spreads[0] < spreads[1] < spreads[2]
    np.testing.assert_array_equal(model.sample(truncation=1), model.sample(64))


def frames_of(path):
    with Image.open(path) as animation:
        frames = [np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(animation)]
        assert (animation.info["loop"], animation.info["duration"]) == (0, 40)
    return np.array(frames)[:, ::8, ::8]


@pytest.mark.parametrize(
    ("backbone", "format", "fields"),
    [
        ("unrolled", "gif", {"count": 3, "seed": 5, "truncation": 0.7}),
        # Only the class changes.
        *(
            (name, "webp", {"seeds": [1, 1, 1], "classes": list("abc")})
            for name in ("dcgan", "adain")
        ),
    ],
)
def test_an_animation_loops_smoothly_through_the_samples(backbone, format, fields, tmp_path):
    model = scrambled(backbone, classes=fields.get("classes", ()))
    frames = frames_of(model.animate(tmp_path / f"walk.{format}", frames=30, **fields)).astype(int)
    samples = model.sample(**fields).astype(int)
    assert len(frames) == 90
    assert abs(frames[::30] - samples).max() <= 1

    def changes(pictures):
        return abs(pictures - np.roll(pictures, 1, 0)).mean((1, 2, 3))

    assert 0 < changes(frames).min() <= changes(frames).max() < changes(samples).min() / 3


@given(seed=st.integers(0, 1000), share=st.floats(0, 1), same=st.booleans())
def test_latents_between_two_are_as_long_as_those(seed, share, same):
    start, end = torch.randn(2, 1, 64, generator=torch.Generator().manual_seed(seed))
    end = start if same else end
    length = latents_between(start, end, torch.tensor([share])).norm()
    shorter, longer = sorted([start.norm(), end.norm()])
    assert shorter - 1e-4 < length < longer + 1e-4


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"seeds": [1], "seed": 2}, "seed"),
        ({"seeds": [1, 2], "count": 3}, "count"),
        ({"seeds": list(range(1025)), "format": "npz"}, "seeds"),
        ({"seeds": 3}, "seeds"),
        ({"truncation": -1}, "truncation"),
        ({"format": "gif", "count": 1}, "count"),
        ({"format": "webp", "count": 81}, "frames"),
    ],
)
def test_a_sample_spec_that_makes_no_sense_is_refused(fields, field):
    with pytest.raises(SpecError) as refusal:
        resolve({"kind": "sample", "job": "a", **fields})
    assert refusal.value.problems[0].field == field


@pytest.mark.parametrize(("fields", "count"), [({"seeds": [3, 1]}, 2), ({"format": "GIF"}, 8)])
def test_a_resolved_sample_spec_parses_to_itself(fields, count):
    spec = resolve({"kind": "sample", "job": "a", **fields})
    assert spec.count == count and resolve(spec.model_dump(mode="json")) == spec


def test_the_library_refuses_what_the_service_would(model, tmp_path):
    with pytest.raises(SpecError, match="Did you mean 'truncation'"):
        model.sample(truncate=0.5)
    with pytest.raises(SpecError, match=r"\.gif or \.webp"):
        model.animate(tmp_path / "walk.mp4")
    with pytest.raises(SpecError, match="makes numbers"):
        scrambled("mlp", resolution=1).animate(tmp_path / "walk.gif")
    assert not list(tmp_path.iterdir())
