"""Images in arrays and Parquet files."""

import gzip

import numpy as np
import pytest

from tests.data.helpers import (
    idx,
    noise,
    npy,
    parquet,
    same_images,
)
from tests.data.sources import (
    COLOUR,
    PNGS,
)


@pytest.mark.parametrize(
    "source",
    [
        npy(COLOUR),
        gzip.compress(npy(COLOUR.transpose(0, 3, 1, 2).astype(np.int64))),
        npy(np.concatenate([COLOUR, np.full((4, 32, 32, 1), 255, np.uint8)], axis=3)),
        {f"{row}.npy": npy(image) for row, image in enumerate(COLOUR)},
        {f"{row}.npy": npy(image.transpose(2, 0, 1) / 255) for row, image in enumerate(COLOUR)},
    ],
    ids=["NHWC", "NCHW", "RGBA", "HWC each", "CHW each"],
)
def test_colour_arrays(imported, source):
    assert same_images(imported(source), COLOUR)


def test_grey_and_colour_images_mixed_in_number(imported):
    images = noise(200, 32, 32, 3)
    images[::3] = images[::3, ..., :1]
    assert same_images(imported(npy(images)), images)


def test_emnist_is_stood_upright(imported):
    source = {"emnist-letters-train-images-idx3-ubyte.gz": idx(COLOUR[..., 0].swapaxes(1, 2))}
    assert same_images(imported(source), COLOUR[..., 0])


def test_parquet_rows_that_are_not_pictures_are_listed(imported):
    info = imported(parquet([PNGS[0], b"oops", None, PNGS[1]], [0, 0, 1, -1], ["a", "b"])).info
    assert (info.images, info.classes) == (2, [])
    assert [entry.file for entry in info.skipped] == ["row 1", "row 2"]
    assert "no classes" in info.notes[-1]
