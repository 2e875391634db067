"""Images that a notebook holds."""

from functools import partial

import numpy as np
import pytest
from PIL import Image

from cdlgan.data import load_dataset
from cdlgan.errors import DatasetError
from tests.core.data.helpers import encoded, labelled, lanczos, noise, pairs, same_images

IMAGES = noise(4, 32, 32, 3)


@pytest.fixture
def load(tmp_path):
    return partial(load_dataset, cache=tmp_path / "cache", resolution=32)


def test_pillow_images_are_read_as_their_files_are(load, imported):
    images = [Image.fromarray(IMAGES[0]).convert(mode) for mode in ("P", "1", "CMYK", "RGBA")]
    images += [Image.fromarray(noise(40, 50, 4)), Image.fromarray(noise(32, 32).astype("u2") * 16)]
    files = {f"{'ab'[i % 2]}/{i}": encoded(image, "TIFF") for i, image in enumerate(images)}
    assert labelled(load(images, labels=list("ababab"))) == labelled(imported(files))
    assert same_images(load(images[:1]), [np.asarray(images[0].convert("RGB"))])


def test_tensors_of_any_kind(load):
    import torch

    tensor = torch.from_numpy(IMAGES).permute(0, 3, 1, 2)
    graded = (tensor / 255).requires_grad_()
    for given in graded, tensor.bfloat16(), list(graded):
        assert labelled(load(given, labels=list(torch.arange(4)))) == pairs(IMAGES, range(4))


def test_a_list_of_several_sizes(load):
    images = [IMAGES[0], noise(40, 64, 3), noise(50, 36)]
    expected = [np.broadcast_to(lanczos(image, 32), (32, 32, 3)) for image in images]
    assert labelled(load(images, labels=[2, 0, 1])) == pairs(expected, [2, 0, 1])
    assert same_images(load(list(noise(32, 32, 32))), noise(32, 32, 32))


@pytest.mark.parametrize(
    ("images", "labels", "cause"),
    [
        ([], None, "empty"),
        (iter(IMAGES), None, "Give the images"),
        (["a.png"], None, "Give the images"),
        ([(IMAGES[0], 1)], None, "Give the images"),
        ([IMAGES[0], Image.new("L", (9, 9))], None, "mixes"),
        ([Image.new("L", (9, 9))], [0, 1], "1 images, but 2 labels"),
        ([IMAGES[0], noise(9, 9)], [0, 1, 2], "labels"),
        ([IMAGES[0], noise(9, 9, 2)], None, "shape"),
    ],
)
def test_other_things_get_the_mend(load, images, labels, cause):
    with pytest.raises(DatasetError, match=cause):
        load(images, labels=labels)
