"""What the names of folders and files mean."""

import os
import unicodedata

import pytest

from tests.core.data.helpers import (
    encoded,
    noise,
    npz,
    same_images,
    tarred,
    zipped,
)
from tests.core.data.sources import COLOUR, FILE_FORMS, FOLDERS, PNGS, SHARDS


def test_system_files_and_notes_are_ignored(imported):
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
        ("trainA trainB testA testB", None, [0, 1], "A B"),
        ("trainA trainB testA", None, [0, 1], "A B"),
        ("traina trainb testa testb", "test", [2, 3], "a b"),
        ("train_cats train_dogs val_cats val_dogs", "all", [0, 1, 2, 3], "cats dogs"),
        ("train_HR/a train_HR/b valid_HR/a", None, [0, 1], "a b"),
        ("ISIC_Training_Input ISIC_Test_Input", None, [0], ""),
        ("train test1", None, [0], ""),
        ("training_set/a training_set/b TestData/a", None, [0, 1], "a b"),
        ("train2017 val2017 latest", None, [0], ""),
        ("train dev", None, [0], ""),
        ("train dev", "dev", [1], ""),
        ("crash_test steam_train", None, [0, 1], "crash_test steam_train"),
        ("bus test_tube train", None, [0, 1, 2], "bus test_tube train"),
        ("bullet_train steam_train", None, [0, 1], "bullet_train steam_train"),
        ("train/crash_test train/steam_train", None, [0, 1], "crash_test steam_train"),
        ("00000 00001 00003", None, [0, 1, 2], ""),
        ("00000 01000", None, [0, 1], ""),
        ("shard_1 shard_2 shard_10", None, [0, 1, 2], ""),
        ("faces-000000 faces-000001", None, [0, 1], ""),
        ("00000/a 00000/b 00001/a", None, [0, 1, 2], "a b"),
        ("train/00000 train/00001 test/00000", None, [0, 1], ""),
        ("0 1", None, [0, 1], "0 1"),
        ("00 01", None, [0, 1], "00 01"),
        ("2019 2020", None, [0, 1], "2019 2020"),
        ("n000002 n000003", None, [0, 1], "n000002 n000003"),
        ("class_00000 class_00001", None, [0, 1], "class_00000 class_00001"),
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


def test_classes_can_be_forced_or_dropped(imported):
    files = {"00000/a.png": PNGS[0], "00001/a.png": PNGS[1]}
    assert imported(files, classes_from="folders").info.classes == ["00000", "00001"]
    assert imported(FOLDERS, classes_from="none").info.classes == []
