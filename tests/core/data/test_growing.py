"""A base and more pictures give what importing them all at once would."""

import itertools

import numpy as np
import pytest

from cdlgan.data import build_built_in, load_dataset
from cdlgan.errors import CdlganError, DatasetError, SpecError
from cdlgan.formats.dataset import Dataset
from tests.core.data.helpers import encoded, everything, labelled, noise, noted, tiff, write


@pytest.fixture
def load(tmp_path):
    numbers = itertools.count()

    def run(files, **options):
        return load_dataset(write(tmp_path / str(next(numbers)), files), cache=tmp_path, **options)

    return run


def pictures(folders, seed, channels=(3,)):
    return {
        f"{folder}/{seed + i}.png": encoded(noise(32, 40, *channels, seed=seed + i))
        for i, folder in enumerate(folders.split())
    }


@pytest.mark.parametrize("options", [{}, {"fit": "pad", "background": "red"}, {"crop": 20}])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (". .", ". ."),
        ("b d d", "a c d"),
        ("2 10", "10"),
        ("a b", "c"),
        ("set/a set/b", "set/b/2023 set/b/2024"),
        ("a", "a b"),
        ("cats", "dogs"),
        ("set/cats", "set/dogs set/ants"),
        ("00000", "00001"),
        ("cats", ". dogs"),
        (". .", "dogs"),
        (". .", "a b"),
    ],
)
def test_growing_equals_importing_all_at_once(load, old, new, options):
    old, new = pictures(old, 0, channels=()), pictures(new, 10)
    grown = load(new, base=load(old, resolution=16, **options))
    whole = load(old | new, resolution=16, **options)
    fields = {"sha256", "classes", "class_counts", "channels", "pixel_options"}
    assert grown.info.model_dump(include=fields) == whole.info.model_dump(include=fields)
    assert (everything(grown) == everything(whole)).all()
    assert grown.is_intact()


def test_classes_are_merged_by_name_from_any_source(load, tmp_path):
    base = load(pictures("cat dog", 0))
    assert load(pictures("more/dog", 5), base=base).info.class_counts == [1, 2]
    grown = load_dataset(noise(2, 32, 32), labels=["ant", "dog"], base=base, cache=tmp_path)
    assert (grown.info.classes, grown.info.class_counts) == (["ant", "cat", "dog"], [1, 1, 2])
    assert noted(grown, "does not have: 'ant'")
    stored = next(
        p.parent for p in tmp_path.glob("datasets/*/dataset.json") if "ant" in p.read_text()
    )
    both = load_dataset(stored, base=base, cache=tmp_path)
    assert labelled(both) == sorted(labelled(base) + labelled(grown))
    assert both.info.duplicates == 2


def test_the_cache_tells_bases_apart(load, tmp_path):
    more = write(tmp_path / "more", pictures("z", 5))
    for names in "a b", "c d":
        grown = load_dataset(more, base=load(pictures(names, 0)), cache=tmp_path)
        assert grown.info.classes == [*names.split(), "z"]


def test_the_bases_scale_holds_or_the_import_says_why_not(load):
    def frame(value):
        return {f"{value}.tif": tiff(np.full((32, 32), value, np.uint16))}

    base = load(frame(4000))
    assert load(frame(200), base=base).info.sha256 == load(frame(4000) | frame(200)).info.sha256
    with pytest.raises(DatasetError, match=r"from 0 to 4095.*0 to 65535.*white_level"):
        load(frame(50_000), base=base)
    assert everything(load(frame(50_000), base=base, white_level=4095)).max() == 255


def test_what_cannot_equal_one_import_is_refused(load, tmp_path):
    base = load(pictures("a b", 0), fit="pad")
    for folders, options, cause in [
        ("a", {"resolution": 64}, "resolution 32.*resolution 64"),
        ("a", {"crop": 20}, "no crop"),
        (".", {}, "some new pictures have none"),
        (". a", {}, "some new pictures have none"),
    ]:
        with pytest.raises(CdlganError, match=cause):
            load(pictures(folders, 5), base=base, **options)
    build_built_in("gaussian-1d", tmp_path / "numbers")
    with pytest.raises(SpecError, match="holds numbers"):
        load(pictures("a", 5), base=tmp_path / "numbers")
    with pytest.raises(DatasetError, match="damaged"):
        load(pictures("a", 5), base=Dataset(base.info, [base.shards[0] // 2], base.labels))
