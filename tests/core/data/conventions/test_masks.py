"""Masks are left out, and classes that sound like them stay."""

import numpy as np
import pytest

from tests.core.data.helpers import encoded, noise, noted, npy, quarters, same_images

PICTURES = noise(6, 32, 32, 3)
MASK = quarters(np.uint8([0, 1, 1, 0]))


@pytest.mark.parametrize(
    ("picture", "mask"),
    [
        ("images/{}.png", "masks/{}.png"),
        ("Images/{}.bmp", "Mask/{}.png"),
        ("{}.png", "{}_mask.png"),
        ("{}.png", "masks/{}.png"),
        ("{}.png", "{}.seg.png"),
        ("image_{}.png", "label_{}.png"),
        ("{}_sat.png", "{}_mask.png"),
        ("train/{}.png", "train_masks/{}_mask.png"),
        ("images/train/{}.png", "annotations/train/{}.png"),
        ("segmentation/img/{}.png", "segmentation/ground truth/{}.png"),
        ("case{}/image.png", "case{}/mask.png"),
        ("xrays/{}.png", "masks/{}.png"),
        ("images/{}.npy", "masks/{}.npy"),
        ("{}.npy", "{}_mask.npy"),
    ],
)
def test_masks_are_left_out(imported, picture, mask):
    save = npy if picture.endswith("npy") else encoded
    files = {picture.format(i): save(PICTURES[i]) for i in range(3)}
    files |= {mask.format(i): save(MASK) for i in range(3)}
    dataset = imported(files)
    assert same_images(dataset, PICTURES[:3])
    assert dataset.info.classes == [] or "case" in picture
    assert noted(dataset, "Left out 3 masks")
    assert len(imported(files, keep_masks=True, split="all")) == 6


def test_classes_survive_their_masks_and_a_lost_picture(imported):
    names = [f"{kind}/{i}.png" for kind in "ab" for i in range(3)]
    files = {f"images/{name}": encoded(PICTURES[i]) for i, name in enumerate(names[1:])}
    dataset = imported(files | {f"masks/{name}": encoded(MASK) for name in names})
    assert (len(dataset), dataset.info.classes) == (5, ["a", "b"])


@pytest.mark.parametrize(
    "classes",
    ["hat mask", "mask no_mask", "face face_mask", "with_mask without_mask", "hats masks"],
)
@pytest.mark.parametrize("pictures", [PICTURES, PICTURES[..., 0]], ids=["colour", "grey"])
def test_a_class_called_mask_stays(imported, classes, pictures):
    names = [f"{kind}/{i}.png" for kind in classes.split() for i in range(3)]
    dataset = imported(dict(zip(names, map(encoded, pictures), strict=True)))
    assert (len(dataset), dataset.info.classes) == (6, classes.split())
