"""What a release stored must open, whole, in every later one. Never rewrite these files."""

import numpy as np
import pytest

import cdlgan
from cdlgan.formats.checkpoint import read_header
from cdlgan.formats.dataset import Dataset
from tests.core.helpers import ROOT

VERSION_1 = ROOT / "tests" / "core" / "format_1"
PIXELS = (
    np.arange(3 * 16 * 16).reshape(3, 16, 16, 1).astype(np.uint8)
    // np.uint8([1, 2, 3])[:, None, None, None]
)


def test_a_dataset_opens_and_the_same_pictures_still_hash_alike():
    stored = Dataset.open(VERSION_1 / "dataset")
    np.testing.assert_array_equal(stored.take(np.arange(3)), PIXELS[stored.labels])
    assert cdlgan.load_dataset(PIXELS, labels=[0, 1, 2]).info.sha256 == stored.info.sha256


@pytest.mark.parametrize("name", ["generator", "checkpoint-00000030"])
def test_a_model_gives_the_samples_that_it_gave(name):
    samples = cdlgan.load_model(VERSION_1 / f"{name}.safetensors", "cpu").sample(4)
    assert abs(samples.astype(int) - np.load(VERSION_1 / "samples.npy")).max() <= 1


def test_a_checkpoint_trains_further(tmp_path):
    checkpoint = VERSION_1 / "checkpoint-00000030.safetensors"
    fields = read_header(checkpoint).spec.model_dump() | {"steps": 31}
    done = cdlgan.train(
        VERSION_1 / "dataset", folder=tmp_path, resume=checkpoint, quiet=True, **fields
    )
    assert [row["step"] for row in done.metrics] == [31]
