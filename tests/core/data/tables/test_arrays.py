"""Images in arrays and Parquet files."""

import gzip
import io

import numpy as np
import pytest
from PIL import Image

from cdlgan.errors import DatasetError
from tests.core.data.helpers import (
    encoded,
    idx,
    labelled,
    noise,
    npy,
    npz,
    pairs,
    parquet,
    same_images,
)
from tests.core.data.sources import (
    COLOUR,
    IMAGES,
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


def smooth(count, height, width, channels=1):
    """Neighbours are alike within a picture, as in real ones, and not from one to the next."""
    coarse = noise(count * channels, 5, 5)
    planes = [Image.fromarray(plane).resize((width, height), Image.BICUBIC) for plane in coarse]
    return np.reshape(planes, (count, channels, height, width)).transpose(0, 2, 3, 1)


@pytest.mark.parametrize(
    ("shape", "stored"),
    [
        ((50, 32, 32, 1), lambda a: a[..., 0].transpose(1, 2, 0)),
        ((9, 32, 32, 1), lambda a: np.asfortranarray(a[..., 0].transpose(1, 2, 0))),
        ((32, 32, 32, 1), lambda a: a[..., 0].transpose(1, 2, 0)),
        ((32, 32, 32, 1), lambda a: a[..., 0]),
        ((32, 32, 48, 1), lambda a: a[..., 0]),
        ((50, 40, 32, 1), lambda a: a[..., 0].transpose(1, 2, 0)),
        ((50, 40, 32, 1), lambda a: a[..., 0]),
        ((50, 32, 32, 3), lambda a: a.transpose(1, 2, 3, 0)),
        ((50, 28, 28, 1), lambda a: a.reshape(50, -1)),
        ((256, 16, 16, 1), lambda a: a.reshape(256, -1)),
        ((900, 20, 20, 1), lambda a: a.reshape(900, -1) / 255),
        ((20, 32, 32, 3), lambda a: a.reshape(20, -1)),
        ((20, 32, 32, 3), lambda a: a.transpose(0, 3, 1, 2).reshape(20, -1)),
    ],
)
def test_axes_follow_the_shape_and_the_pictures(imported, shape, stored):
    images = smooth(*shape)
    assert imported(npy(stored(images))).info.sha256 == imported(npy(images)).info.sha256


@pytest.mark.parametrize("sides", [(32, 32), (64, 64), (48, 64), (40, 50), (200, 256), (60, 75)])
def test_one_grey_picture_a_file(imported, sides):
    images = smooth(4, *sides)
    files = {f"{i % 2}/{i}.npy": npy(image[..., 0]) for i, image in enumerate(images)}
    assert imported(files).info.sha256 == imported(npz(images, [0, 1, 0, 1])).info.sha256


@pytest.mark.parametrize(
    ("axes", "stored"),
    [
        ("HWN", noise(32, 32, 32).transpose(1, 2, 0)),
        ("n, h, w", noise(32, 32, 32)),
        ("NCHW", np.ones((32, 3072), np.uint8)),
        ("HWN", noise(32, 32, 32).reshape(32, -1).T),
    ],
)
def test_an_ambiguous_shape_asks_for_the_axes(imported, axes, stored):
    with pytest.raises(DatasetError, match=r"(?i)set axes"):
        imported(npy(stored))
    expected = np.ones((32, 32, 32), np.uint8) if "C" in axes else noise(32, 32, 32)
    assert same_images(imported(npy(stored), axes=axes), expected)


def test_wide_pictures_are_not_taken_for_flat_rows(imported):
    files = {f"{i}.npy": npy(image[..., 0]) for i, image in enumerate(smooth(3, 32, 256))}
    with pytest.raises(DatasetError, match="HW if it is one picture"):
        imported(files)
    assert len(imported(files, axes="HW")) == 3


def test_labels_and_shards_tell_the_count(imported):
    assert len(imported(npz(x=noise(30, 20, 40), y=np.arange(40) % 2))) == 40
    assert len(imported({"x0.npy": npy(noise(30, 20, 40)), "x1.npy": npy(noise(7, 20, 40))})) == 37
    with pytest.raises(DatasetError, match="cannot be read as NCHW"):
        imported(npy(IMAGES), axes="NCHW")


def test_quick_draw_has_a_class_in_each_file(imported):
    rows = IMAGES.reshape(2, 12, -1)
    files = {"full_numpy_bitmap_cat.npy": npy(rows[0]), "full_numpy_bitmap_train.npy": npy(rows[1])}
    expected = imported(npz(IMAGES, ["cat"] * 12 + ["train"] * 12))
    assert labelled(imported(files)) == labelled(expected)
    info = imported({"x_train.npy": npy(rows[0]), "x_test.npy": npy(rows[1])}).info
    assert (info.images, info.classes) == (12, [])


def test_features_beside_images_are_not_flat_rows(imported):
    assert same_images(imported(npz(faces=COLOUR, codes=noise(40, 256))), COLOUR)


@pytest.mark.parametrize("columns", [("mask", "photo"), ("label", "pixel_values"), ("gt", "scan")])
def test_parquet_gives_its_pictures_and_not_its_masks(imported, columns):
    import pyarrow as pa
    import pyarrow.parquet as pq

    cells = [PNGS[:4], [encoded(image) for image in COLOUR], list("abab")]
    buffer = io.BytesIO()
    pq.write_table(pa.table(cells, names=[*columns, "kind"]), buffer)
    assert same_images(imported(buffer.getvalue()), COLOUR)
    assert labelled(imported(buffer.getvalue(), label_column="kind")) == pairs(COLOUR, "abab")
