"""The stored order, hash and shards."""

import struct
from hashlib import sha256

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cdlgan.data import writer
from tests.core.data.helpers import (
    everything,
    labelled,
    noise,
    npz,
)
from tests.core.data.sources import FOLDERS, IDX, IMAGES, LABELS


def test_the_hash_follows_pixels_labels_and_shape(imported):
    changed = IMAGES.copy()
    changed[5, 14, 14] ^= 128
    hashes = [
        imported(npz(IMAGES, LABELS)).info.sha256,
        imported(npz(changed, LABELS)).info.sha256,
        imported(npz(IMAGES, LABELS[::-1])).info.sha256,
        imported(npz(IMAGES, LABELS), 16).info.sha256,
        imported(npz(IMAGES)).info.sha256,
        imported(npz(IMAGES[[0, *range(24)]])).info.sha256,
    ]
    assert len(set(hashes)) == len(hashes)


def test_the_hash_is_as_documented(imported):
    images, labels = noise(3, 16, 16, 3), [1, 0, 1]
    rows = sorted(
        (sha256(image).digest(), label) for image, label in zip(images, labels, strict=True)
    )
    text = b'[3, 16, 3, "uint8"]' + b"".join(digest for digest, _ in rows)
    text += b"".join(struct.pack("<q", label) for _, label in rows)
    assert imported(npz(images, labels), 16).info.sha256 == sha256(text).hexdigest()


@settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=15,
    suppress_health_check=list(HealthCheck),
)
@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2)), min_size=1, max_size=12), st.randoms()
)
def test_order_depends_only_on_pixels_and_labels(imported, rows, random):
    def stored(rows):
        images, labels = np.array(rows).T
        dataset = imported(npz(IMAGES[images], labels), subset=7)
        return (
            dataset.info.sha256,
            everything(dataset).tobytes(),
            np.asarray(dataset.labels).tolist(),
        )

    assert stored(rows) == stored(random.sample(rows, len(rows)))


def test_a_subset_is_seeded_and_keeps_labels_with_their_images(imported):
    first, other = imported(FOLDERS, subset=5), imported(FOLDERS, subset=5, seed=1)
    assert len(first) == len(other) == 5
    assert set(labelled(first)) < set(labelled(imported(FOLDERS)))
    assert other.info.sha256 != first.info.sha256 == imported(IDX, subset=5).info.sha256
    assert len(imported(FOLDERS, subset=500)) == 24


def test_shards_hold_the_same_images_as_one(imported, monkeypatch):
    whole = imported(FOLDERS)
    monkeypatch.setattr(writer, "SHARD_BYTES", 5 * 32 * 32)
    sharded = imported(FOLDERS)
    assert len(sharded.shards) == 5
    wanted = np.array([23, 0, 7, 7, 4, 5])
    assert (sharded.take(wanted) == whole.take(wanted)).all()
