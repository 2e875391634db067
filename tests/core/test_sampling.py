import io
import zipfile

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from cdlgan import load_model
from cdlgan.formats.pictures import grid_png
from cdlgan.sampling import write_samples
from cdlgan.specs import SampleSpec, SpecError
from tests.core.helpers import run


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
