"""The same pictures give the same dataset in any container."""

import gzip
import os
import struct
import tarfile
import zipfile

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from cdlgan.errors import DatasetError
from tests.core.data.helpers import (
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
from tests.core.data.sources import (
    COLOUR,
    FILE_FORMS,
    FOLDER_FORMS,
    FOLDERS,
    IDX,
    IMAGES,
    LABELS,
    PNGS,
    SHARDS,
)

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


def test_long_runs_of_black_survive_unpacking(imported):
    images = np.zeros((1200, 32, 32, 3), np.uint8)
    images[500] = COLOUR[0]
    assert same_images(imported(gzip.compress(npy(images))), images)


def test_one_picture_is_a_dataset(imported):
    assert same_images(imported(encoded(COLOUR[0])), COLOUR[:1])


def test_an_archive_beside_its_pictures_is_not_counted_twice(imported):
    info = imported(FOLDERS | {"all.zip": zipped(FOLDERS)}).info
    assert (info.images, [entry.file for entry in info.skipped]) == (24, ["all.zip"])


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


def test_a_zip_entry_with_a_wrong_checksum_is_skipped(imported):
    bitmap = encoded(IMAGES[0], "BMP")
    archive = zipped({"a.bmp": bitmap, "b.png": PNGS[1]}, zipfile.ZIP_STORED)
    info = imported(archive.replace(bitmap, bitmap[:-9] + bytes(9))).info
    assert info.images == 1
    assert "checksum" in info.skipped[0].reason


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
    "features": (npy(noise(24, 70)), r"shape \(24, 70\)"),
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
