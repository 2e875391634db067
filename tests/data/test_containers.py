"""The same pictures give the same dataset in any container."""

import gzip
import os
import struct
import tarfile
import unicodedata
import zipfile
from hashlib import sha256

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from cdlgan.data import writer
from cdlgan.errors import DatasetError
from tests.data.helpers import (
    SHARED,
    encoded,
    everything,
    idx,
    labelled,
    lanczos,
    needs_shared,
    noise,
    npy,
    npz,
    pairs,
    parquet,
    same_images,
    tarred,
    write,
    zipped,
)

IMAGES = noise(24, 28, 28)
LABELS = np.arange(24) % 12
PNGS = [encoded(image) for image in IMAGES]
FOLDERS = {f"{label}/{row}.png": PNGS[row] for row, label in enumerate(LABELS)}
IDX = {"train-images-idx3-ubyte.gz": idx(IMAGES), "train-labels-idx1-ubyte.gz": idx(LABELS)}
PLAIN_IDX = {name[:-3]: gzip.decompress(data) for name, data in IDX.items()}
SHARDS = {
    "data/train-00000-of-00002.parquet": parquet(PNGS[:9], LABELS[:9]),
    "data/train-00001-of-00002.parquet": parquet(PNGS[9:], LABELS[9:]),
    "data/test-00000-of-00001.parquet": parquet(PNGS[:2], LABELS[:2]),
    "README.md": b"# Digits",
    "banner.png": PNGS[0],
}
ARRAYS = {"images.npy": npy(IMAGES), "labels.npy": npy(LABELS)}


def under(folder, files):
    return {f"{folder}/{name}": data for name, data in files.items()}


FOLDER_FORMS = {
    "pictures": FOLDERS,
    "wrapped": under("photos/2024", dict(reversed(FOLDERS.items()))),
    "one zip": {"set.zip": zipped(FOLDERS), "README.txt": b"hello"},
    "one tar.gz": {"set.tar.gz": tarred(FOLDERS, "gz")},
    "idx": IDX,
    "torchvision": under("MNIST/raw", IDX | PLAIN_IDX),
    "kaggle": {f"{name}/{name}": data for name, data in PLAIN_IDX.items()}
    | {name.replace("-idx", ".idx"): data for name, data in PLAIN_IDX.items()},
    "parquet": SHARDS,
    "npy": ARRAYS,
    "npy shards": {
        f"{kind}_{part}.npy": npy(values[part::2])
        for kind, values in (("x", IMAGES), ("y", LABELS))
        for part in range(2)
    },
    "npy a class": {f"{label}/a.npy": npy(IMAGES[label::12]) for label in range(12)},
    "one npz": {"digits.npz": npz(images=IMAGES, labels=LABELS)},
}
FILE_FORMS = {
    **{f"zip method {m}": zipped(FOLDERS, m) for m in (0, 8, 12, 14)},
    **{f"tar.{kind}": tarred(FOLDERS, kind) for kind in ("gz", "bz2", "xz")},
    "backslashes": zipped({name.replace("/", "\\"): data for name, data in FOLDERS.items()}),
    "dot": tarred(under(".", FOLDERS)),
    "keras": npz(x_train=IMAGES, y_train=LABELS[:, None], x_test=IMAGES[:3], y_test=LABELS[:3]),
    "unnamed": npz(IMAGES, LABELS),
    "one-hot": npz(x=IMAGES[:, None], y=np.eye(12)[LABELS]),
    "text labels": npz(data=np.asfortranarray(IMAGES), target=LABELS.astype(str)),
    "floats": npz(images=IMAGES[..., None] / 255, labels=LABELS.astype(float)),
    "signed floats": npz(images=np.float32(IMAGES / 127.5 - 1), labels=LABELS),
    "16 bits": npz(images=(IMAGES.astype(int) * 257).astype(">u2"), labels=LABELS),
    "grey as colour": npz(images=np.stack([IMAGES] * 3, 1), labels=LABELS, masks=IMAGES),
    "parquet": parquet(PNGS, LABELS),
    "parquet with names": parquet(
        PNGS, 11 - LABELS, [str(11 - n) for n in range(12)], ("img", "digit")
    ),
}
FORMS = {
    **FILE_FORMS,
    **{f"folder of {name}": files for name, files in FOLDER_FORMS.items()},
    **{f"tar of {name}": tarred(files) for name, files in FOLDER_FORMS.items()},
    **{f"zip of {name}": zipped(files) for name, files in FOLDER_FORMS.items()},
}


@pytest.mark.parametrize("form", FORMS)
def test_every_container_gives_the_same_dataset(imported, form):
    dataset, reference = imported(FORMS[form], None), imported(FOLDERS)
    assert labelled(dataset) == pairs([lanczos(image, 32) for image in IMAGES], LABELS)
    assert dataset.info.classes == [str(label) for label in range(12)]
    assert dataset.info.skipped == []
    assert dataset.info.sha256 == reference.info.sha256
    assert (everything(dataset) == everything(reference)).all()
    assert (dataset.labels == reference.labels).all()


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


COLOUR = noise(4, 32, 32, 3)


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


def test_long_runs_of_black_survive_unpacking(imported):
    images = np.zeros((1200, 32, 32, 3), np.uint8)
    images[500] = COLOUR[0]
    assert same_images(imported(gzip.compress(npy(images))), images)


def test_grey_and_colour_images_mixed_in_number(imported):
    images = noise(200, 32, 32, 3)
    images[::3] = images[::3, ..., :1]
    assert same_images(imported(npy(images)), images)


def test_emnist_is_stood_upright(imported):
    source = {"emnist-letters-train-images-idx3-ubyte.gz": idx(COLOUR[..., 0].swapaxes(1, 2))}
    assert same_images(imported(source), COLOUR[..., 0])


def test_one_picture_is_a_dataset(imported):
    assert same_images(imported(encoded(COLOUR[0])), COLOUR[:1])


def test_litter_and_notes_are_ignored(imported):
    thumbnails = [
        "__MACOSX/a/0.png", "a/._0.png", "a/.ipynb_checkpoints/0.png", "a/@eaDir/0.png/THUMB.jpg",
        "#recycle/0.png", "$RECYCLE.BIN/0.png", ".Trash-1000/0.png", "a/0.png~", "a/0.png.bak",
        "a/0.jpg_original", "a/.@__thumb/0.png", "a/1.png.crdownload",
    ]  # fmt: skip
    notes = {
        "a/Thumbs.db": bytes(99), "a/desktop.ini": "[x]".encode("utf-16"), "a/Icon\r": b"",
        "a/0.txt": b"BMW on a road, in the rain", "a/1.tags": b"P1 racing car, seen from above",
        "a/0.png:Zone.Identifier": b"[Zone]", "a/0.xmp": b"<x/>", "LICENSE": b"Free to use",
        "notes/plan.docx": zipped({"word/media/1.png": PNGS[9]}), "notes/empty": b"",
        "a/0.npz": npz(latents=noise(4, 8, 8)), "b_original/1.npy": b"cut",
    }  # fmt: skip
    files = {"a/0.png": PNGS[0], "b_original/1.png": PNGS[1]} | notes
    files |= dict.fromkeys(thumbnails, PNGS[2])
    for source in (files, zipped(files), tarred(files)):
        info = imported(source).info
        assert (info.images, info.classes, info.skipped) == (2, ["a", "b_original"], [])


def test_an_archive_beside_its_pictures_is_not_counted_twice(imported):
    info = imported(FOLDERS | {"all.zip": zipped(FOLDERS)}).info
    assert (info.images, [entry.file for entry in info.skipped]) == (24, ["all.zip"])


@pytest.mark.parametrize(
    ("folders", "split", "taken", "classes"),
    [
        ("train/a train/b test/a test/c", None, [0, 1], "a b"),
        ("train/a train/b test/a test/c", "TEST", [2, 3], "a c"),
        ("train/a train/b test/a test/c", "all", [0, 1, 2, 3], "a b c"),
        ("x/Training x/Testing x/val", None, [0], ""),
        ("x/Training x/Testing x/val", "val", [2], ""),
        ("a/train a/test b/train b/test", "test", [1, 3], "a b"),
        ("bus car train", None, [0, 1, 2], "bus car train"),
        ("train/bus train/train test/bus test/train", None, [0, 1], "bus train"),
        ("seg_train/seg_train/a seg_test/seg_test/b", "all", [0, 1], "a b"),
        ("train test extra", None, [0], ""),
        (". test", None, [0], ""),
        ("test/a test/b", None, [0, 1], "a b"),
        ("a/x/y a/z b/x", None, [0, 1, 2], "a b"),
        (". a b", None, [0, 1, 2], ""),
    ],
)
def test_splits_and_classes(imported, folders, split, taken, classes):
    files = {
        f"{folder}/{row}.png": encoded(COLOUR[row]) for row, folder in enumerate(folders.split())
    }
    dataset = imported(files, split=split)
    assert same_images(dataset, COLOUR[taken])
    assert dataset.info.classes == classes.split()
    assert any("split" in note for note in dataset.info.notes) == (len(taken) < len(files))


def test_splits_of_tables_and_archives(imported):
    assert len(imported(SHARDS, split="test")) == 2
    assert len(imported(FILE_FORMS["keras"], split="all")) == 27
    zips = {"set-train.zip": zipped(FOLDERS), "set-test.zip": zipped({"0/a.png": PNGS[0]})}
    assert (len(imported(zips)), len(imported(zips, split="test"))) == (24, 1)


def test_names_of_any_spelling(imported):
    files = {"猫/a b#%20.png": PNGS[0], "café/-x.png": PNGS[1], "café/\x1b[0m.png": b""}
    from_a_mac = {unicodedata.normalize("NFD", name): data for name, data in files.items()}
    assert (
        imported(files).info.classes == imported(zipped(from_a_mac)).info.classes == ["café", "猫"]
    )
    info = imported(tarred(files | {os.fsdecode(b"\xff.png"): b""})).info
    assert [entry.file for entry in info.skipped] == ["\\udcff.png", "café/\\x1b[0m.png"]


def test_links_in_a_folder_are_followed_but_not_in_circles(imported, tmp_path):
    elsewhere = write(tmp_path / "elsewhere", {"1.png": PNGS[1]})
    source = write(tmp_path / "linked", {"a/0.png": PNGS[0]})
    (source / "b").symlink_to(elsewhere)
    (source / "a/up").symlink_to(source)
    (source / "a/gone.png").symlink_to(tmp_path / "gone")
    os.mkfifo(source / "a/pipe.png")
    info = imported(source).info
    assert (info.images, info.classes) == (2, ["a", "b"])
    assert [(e.file, e.reason) for e in info.skipped] == [
        ("a/gone.png", "cannot be read: No such file or directory")
    ]


def test_an_archive_neither_writes_nor_reads_outside_itself(imported, tmp_path):
    private = write(tmp_path / "private.png", PNGS[9])
    files = {"a.png": PNGS[0], "../../out.png": PNGS[1], str(tmp_path / "absolute.png"): PNGS[2]}
    links = [
        ("hard.png", tarfile.LNKTYPE, "a.png"),
        ("x/soft.png", tarfile.SYMTYPE, "../hard.png"),
        ("leak.png", tarfile.SYMTYPE, str(private)),
    ]
    dataset = imported(tarred(files, links=links))
    assert same_images(dataset, [lanczos(IMAGES[row], 32) for row in (0, 0, 0, 1, 2)])
    assert [entry.file for entry in dataset.info.skipped] == ["leak.png"]
    assert len(imported(zipped(files))) == 3
    assert list(tmp_path.rglob("*.png")) == [private]


def test_zip64(imported, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    wide = zipped(FOLDERS)
    assert b"PK\6\6" in wide
    assert imported(wide).info.sha256 == imported(FOLDERS).info.sha256


def test_a_zip_member_with_a_wrong_checksum_is_skipped(imported):
    bitmap = encoded(IMAGES[0], "BMP")
    archive = zipped({"a.bmp": bitmap, "b.png": PNGS[1]}, zipfile.ZIP_STORED)
    info = imported(archive.replace(bitmap, bitmap[:-9] + bytes(9))).info
    assert info.images == 1
    assert "checksum" in info.skipped[0].reason


def test_parquet_rows_that_are_not_pictures_are_listed(imported):
    info = imported(parquet([PNGS[0], b"oops", None, PNGS[1]], [0, 0, 1, -1], ["a", "b"])).info
    assert (info.images, info.classes) == (2, [])
    assert [entry.file for entry in info.skipped] == ["row 1", "row 2"]
    assert "no classes" in info.notes[-1]


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a pickle was loaded",)


def with_directory_field(archive, at, value):
    start = archive.index(b"PK\1\2") + at
    return archive[:start] + struct.pack("<H", value) + archive[start + 2 :]


ONE = zipped({"a.png": PNGS[0]})
REFUSED = {
    "notes": (zipped({"notes.txt": b"nothing"}), "no images"),
    "empty zip": (zipped({}), "no images"),
    "empty file": (b"", "empty"),
    "text": (b"hello, this is a letter", "not a picture"),
    "cut zip": (zipped(FOLDERS)[:9000], "cut short"),
    "cut tar": (tarred(FOLDERS)[:9000], "cut short"),
    "tar cut between files": (tarred(FOLDERS)[: 4 * 1536], "cut short"),
    "cut tar.gz": (tarred(FOLDERS, "gz")[:-30], "damaged"),
    "cut idx": (idx(IMAGES, packed=False)[:-1], "cut short"),
    "cut npy": (npy(IMAGES)[:-1], "cut short"),
    "cut parquet": (SHARDS | {"data/train-2.parquet": parquet(PNGS)[:-9]}, "train-2.parquet"),
    "failed download": (IDX | {"train-labels-idx1-ubyte.gz": b"<html>"}, "download that failed"),
    "password": (with_directory_field(ONE, 8, 1), "password"),
    "deflate64": (with_directory_field(ONE, 10, 9), "method 9"),
    "pickle": (npy(np.array([Trap()])), "pickled"),
    "pickle in npz": (npz(images=np.array([Trap()])), "pickled"),
    "flat rows": (npy(IMAGES.reshape(24, -1)), r"shape \(24, 784\)"),
    "standardised": (npy(IMAGES / 50 - 2), "no usual range"),
    "a little over 1": (npy(IMAGES / 200), "no usual range"),
    "nan": (npy(np.where(IMAGES, 0.5, np.nan)), "no usual range"),
    "too few labels": (npz(x=IMAGES, y=LABELS[1:]), "24 images, but 'y.npy' holds 23 labels"),
    "no train split": ({"test/a.png": PNGS[0], "val/a.png": PNGS[1]}, "test, validation, all"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refusals_name_the_cause_and_leave_nothing(imported, tmp_path, case):
    source, cause = REFUSED[case]
    with pytest.raises(DatasetError, match=cause) as refusal:
        imported(source)
    assert str(tmp_path) not in str(refusal.value)
    assert list((tmp_path / "sets").iterdir()) == []


@settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=150,
    suppress_health_check=list(HealthCheck),
)
@given(
    st.sampled_from(
        [
            ONE,
            tarred({"a.png": PNGS[0]})[:2560],
            npz(COLOUR[:1, :8, :8], [1]),
            npy(IMAGES[:2, :6, :6]),
            parquet(PNGS[:1], [0]),
        ]
    ),
    st.integers(-150, 150),
    st.integers(0, 255),
)
def test_a_damaged_container_never_crashes(imported, data, at, value):
    data = bytearray(data)
    data[at] = value
    try:
        assert len(imported(bytes(data))) >= 1
    except DatasetError as error:
        assert str(error)


@needs_shared
def test_real_mnist(imported):
    def read(name, skip):
        return np.frombuffer(
            gzip.decompress((SHARED / "mnist" / name).read_bytes())[skip:], np.uint8
        )

    images = read("t10k-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
    dataset = imported(SHARED / "mnist", None, split="test")
    assert labelled(dataset) == pairs(
        [lanczos(i, 32) for i in images], read("t10k-labels-idx1-ubyte.gz", 8)
    )


@needs_shared
def test_real_cifar_equals_zipfile_and_pillow(imported):
    with zipfile.ZipFile(SHARED / "cifar10-test.zip") as archive:
        names = archive.namelist()
        images = [np.asarray(Image.open(archive.open(name))) for name in names]
    dataset = imported(SHARED / "cifar10-test.zip", None)
    assert labelled(dataset) == pairs(images, [name.split("/")[0] for name in names])
