"""What an import tells the user before they train."""

import json

import numpy as np

from cdlgan.formats.dataset import DatasetInfo
from tests.core.data.helpers import encoded, noise, noted, npz

IMAGES = noise(20, 32, 32, 3)


def test_classes_and_duplicates_are_counted(imported, monkeypatch):
    monkeypatch.setattr("cdlgan.data.writer._HASH_ROWS", 2)
    dataset = imported(npz(IMAGES[[0, 0, 0, 1, 2]], list("aabaa")))
    assert (dataset.info.class_counts, dataset.info.duplicates) == ([4, 1], 2)
    assert noted(dataset, "each class: a 4, b 1")
    assert noted(dataset, "2 of 5, 1 of them in another class")
    assert noted(imported(npz(IMAGES, [*range(18), 7, 7])), "18 classes: from 1 (0) to 3 (7)")
    assert imported(npz(IMAGES)).info.notes == []


def test_white_sprites_are_blank_until_they_get_a_background(imported):
    sprite = np.dstack([np.full((40, 40, 3), 255, np.uint8), noise(40, 40)])
    files = {"sprite.png": encoded(sprite), "photo.png": encoded(IMAGES[0])}
    assert imported(files).info.blank == 1
    assert noted(imported(files), "set background")
    assert imported(files, background="red").info.blank == 0


def test_a_crop_that_loses_most_of_a_typical_picture(imported):
    wide, usual = encoded(noise(32, 100, 3), "JPEG"), encoded(noise(36, 64, 3))
    files = {"a": wide, "b": wide, "c": usual}
    assert noted(imported(files), "cuts off most of the picture in 2 of 3")
    assert not noted(imported(files, fit="pad"), "cuts off")
    assert not noted(imported(files | {"b": usual}), "cuts off")
    assert noted(imported({"c": usual}, crop=20), "Raise crop")


def test_an_older_dataset_lacks_the_findings():
    old = {"images": 1, "resolution": 16, "channels": 1, "sha256": "0", "shard_images": 1}
    info = DatasetInfo.model_validate_json(json.dumps(old))
    assert (info.class_counts, info.duplicates, info.blank) == (None, None, None)
