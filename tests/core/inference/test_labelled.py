import io
import json
import unicodedata
import zipfile
from pathlib import PureWindowsPath

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torchvision.datasets import ImageFolder

from cdlgan import load_dataset
from cdlgan.inference.class_folders import class_folders
from cdlgan.inference.sampling import write_samples
from cdlgan.specs import SampleSpec, SpecError, resolve
from tests.core.models import scrambled

ODD = ["../up", "a/b", "Cat", "cat", "CON", ".git", "é", "e\u0301", "猫" * 150, "=1+1", "x.bak", ""]


@pytest.fixture(scope="module")
def model():
    return scrambled(classes=("dog", "cat", "emu"))


def imported(path):
    data = load_dataset(path)
    pixels = data.take(np.arange(len(data)))
    assert not data.info.skipped
    pairs = zip(pixels, data.labels, strict=True)
    return {each.tobytes(): data.info.classes[label] for each, label in pairs}


@pytest.mark.parametrize("classes", [ODD, ["train", "test"], ["part1", "part2"]])
def test_each_file_is_read_back_in_its_class_and_can_be_made_again(classes, tmp_path):
    model = scrambled(classes=classes)
    out = model.write(tmp_path / "out", per_class=2, seed=1)
    manifest = json.loads((out / "manifest.json").read_text())
    assert manifest["weights_sha256"] == model.weights_sha256
    assert sorted(row["class"] for row in manifest["files"]) == sorted(classes * 2)
    wanted = {}
    for row in manifest["files"]:
        [again] = model.sample(seeds=[row["seed"]], classes=[row["class"]])
        np.testing.assert_array_equal(np.array(Image.open(out / row["file"])), again)
        wanted[again.tobytes()] = row["class"]
    folder = ImageFolder(out)
    names = [manifest["folders"][name] for name in folder.classes]
    assert {picture.tobytes(): names[label] for picture, label in folder} == wanted
    assert imported(out) == wanted
    assert imported(model.write(tmp_path / "out.zip", per_class=2, seed=1)) == wanted
    with pytest.raises(SpecError, match="not an empty folder"):
        model.write(out, per_class=1)


@settings(max_examples=30)
@given(st.lists(st.text(max_size=120) | st.sampled_from([*ODD, "nul.txt", "a.", "a ", "a"])))
def test_any_names_make_distinct_plain_folders(names):
    folders = class_folders(names)
    assert len({unicodedata.normalize("NFD", name).lower() for name in folders}) == len(names)
    for name in folders:
        assert PureWindowsPath("out", name).parts == ("out", name)
        assert name == name.strip(". ") and len(name.encode()) < 255
        assert name.partition(".")[0].upper() not in ("CON", "NUL")


@pytest.mark.parametrize("per_class", [1, 30])
def test_a_job_gives_an_npz_with_labels(model, tmp_path, per_class):
    model.save(file := tmp_path / "model.safetensors")
    spec = resolve({"kind": "sample", "job": "a", "per_class": per_class, "format": "npz"})
    assert resolve(spec.model_dump(mode="json")) == spec
    arrays = np.load(path := write_samples(spec, file, tmp_path, device="cpu"))
    names = arrays["classes"][arrays["labels"]].tolist()
    assert names == ["dog", "cat", "emu"] * per_class
    seeds = [row["seed"] for row in json.loads(arrays["manifest.json"])["files"]]
    np.testing.assert_array_equal(arrays["images"], model.sample(seeds=seeds, classes=names))
    assert imported(path) == dict(
        zip(map(np.ndarray.tobytes, arrays["images"]), names, strict=True)
    )


def test_copies_give_way_to_further_seeds_of_the_same_class(model, tmp_path):
    def is_copy(pixels):
        return pixels.sum((1, 2, 3)) % 2 == 1

    path = model.write(
        tmp_path / "a.zip", per_class=40, classes=["emu", "dog"], drop_copies=is_copy
    )
    with zipfile.ZipFile(path) as archive:
        manifest = json.loads(archive.read("manifest.json"))
        assert {"emu/000039.png", "dog/000039.png"} < set(archive.namelist())
    assert len(manifest["files"]) == 80
    for rows, copied in ((manifest["files"], False), (manifest["dropped"], True)):
        seeds, classes = ([row[key] for row in rows] for key in ("seed", "class"))
        assert set(is_copy(model.sample(seeds=seeds, classes=classes))) == {copied}
    with pytest.raises(SpecError, match="were copies"):
        model.write(tmp_path / "all", 4, drop_copies=lambda pixels: np.ones(len(pixels), bool))
    assert list(tmp_path.iterdir()) == [path]


def test_samples_that_repeat_the_given_pictures_are_dropped(model):
    samples = model.sample(per_class=2)
    others = np.random.default_rng(0).integers(256, size=(40, 16, 16, 3), dtype=np.uint8)
    kept = model.sample(per_class=2, drop_copies=np.concatenate([samples[:1], others]))
    assert (kept == samples).all((1, 2, 3)).tolist() == [False] + [True] * 5


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"per_class": 2, "count": 5}, "not both"),
        ({"per_class": 400_000}, "limit"),
        ({"per_class": 2, "seeds": [1]}, "own seeds"),
        ({"drop_copies": True}, "training pictures"),
        ({"latents": [[0.0] * 3]}, "64 numbers"),
        ({"latents": [[float("nan")] * 64]}, "finite"),
        ({"latents": [[1], [1, 2]]}, "array"),
    ],
)
def test_what_cannot_be_sampled_is_refused(model, fields, cause):
    with pytest.raises(SpecError, match=cause):
        model.sample(**fields)


def test_a_grid_names_each_class():
    model = scrambled(classes=ODD)
    sheet = np.array(model.grid(per_class=1))
    captions = {
        sheet[y + 64 : y + 78, x : x + 64].tobytes()
        for y in (0, 84, 168)
        for x in range(0, 280, 70)
    }
    assert len(captions) == len(ODD)
    assert (
        Image.open(io.BytesIO(model.preview_png(model.preview()))).tobytes()
        == model.grid().tobytes()
    )


def test_latents_give_their_seeds_samples_and_animations(model, tmp_path):
    seeds, fields = [3, 9, 27], {"classes": ["cat"], "truncation": 0.7}
    latents = model.latents(seeds)
    np.testing.assert_array_equal(
        model.sample(latents=latents, **fields), model.sample(seeds=seeds, **fields)
    )
    by_seed = model.animate(tmp_path / "a.webp", seeds=seeds, frames=2, **fields)
    by_latent = model.animate(tmp_path / "b.webp", latents=latents, frames=2, **fields)
    assert by_seed.read_bytes() == by_latent.read_bytes()
    assert SampleSpec(job="a", latents=latents.tolist()).count == 3


def test_projection_recovers_a_sample_and_its_class(model, tmp_path):
    [sample] = model.sample(seeds=[4], classes=["cat"])
    wide = np.pad(sample, ((0, 0), (4, 4), (0, 0)))
    Image.fromarray(wide).save(tmp_path / "wide.png")
    found = model.project(tmp_path / "wide.png")
    [again] = model.sample(latents=found.latent, classes=[found.class_name])
    assert found.class_name == "cat"
    assert np.square(again - sample.astype(float)).mean() < 255**2 / 1000
