"""TIFF in the forms that scanners, microscopes and GIS tools write."""

import io
import struct

import numpy as np
import pytest
import tifffile

from cdlgan.errors import DatasetError
from tests.core.data.helpers import (
    CORNERS,
    LUMA,
    corners_of,
    encoded,
    everything,
    noise,
    noted,
    quarters,
    same_images,
    tarred,
    tiff,
    zipped,
)

RGB, GREY = quarters(), quarters(LUMA)
PLANES = {"photometric": "rgb", "planarconfig": "separate"}
CLEAR_LAST = quarters(np.uint8([255, 255, 255, 0]))
PALETTE = np.zeros((3, 256), np.uint16)
PALETTE[:, :4] = CORNERS.T.astype(np.uint16) * 257


def retagged(data, **tags):
    buffer = io.BytesIO(data)
    with tifffile.TiffFile(buffer) as file:
        for name, value in tags.items():
            file.pages.first.tags[name].overwrite(value)
    return buffer.getvalue()


def with_bits(values, bits):
    return np.rint(values / 255 * (2**bits - 1)).astype(np.uint16)


def packed(planes, bits):
    """Written as 8-bit rows and then retagged, since tifffile does not pack bits itself."""
    digits = with_bits(planes, bits)[..., None] >> np.arange(bits)[::-1] & 1
    if planes.shape[0] == 3:
        data = tiff(np.packbits(digits.reshape(3, 32, -1), axis=2), compression="lzw", **PLANES)
    else:
        rows = np.packbits(digits.reshape(32, -1), axis=1).reshape(32, -1, 3)
        data = tiff(rows, compression="lzw")
    return retagged(data, ImageWidth=32, BitsPerSample=(bits,) * 3)


COLOUR = {
    **{name: tiff(RGB, compression=name) for name in ("lzw", "zlib", "packbits", "zstd", "lzma")},
    **{name: tiff(RGB, compression=name) for name in ("jpeg", "jpeg2000", "png", "jpegxl", "webp")},
    "tiled planes": tiff(RGB.transpose(2, 0, 1), tile=(16, 16), compression="lzw", **PLANES),
    "plain tiled planes": tiff(RGB.transpose(2, 0, 1), tile=(16, 16), **PLANES),
    "BigTIFF": tiff(RGB, bigtiff=True, byteorder=">"),
    "12 bits": packed(RGB, 12),
    "14 bits": packed(RGB, 14),
    "10-bit planes": packed(RGB.transpose(2, 0, 1), 10),
    "16-bit planes": tiff(with_bits(RGB, 16).transpose(2, 0, 1), **PLANES),
    "float16": tiff((RGB / 255).astype("f2"), photometric="rgb"),
    "float predictor": tiff(
        np.float32(RGB / 255), photometric="rgb", compression="lzw", predictor=3
    ),
    "float alpha": tiff(np.float32(np.dstack([RGB // 2 * 2, CLEAR_LAST]) / 255), photometric="rgb"),
    "12-bit alpha": tiff(with_bits(np.dstack([RGB, CLEAR_LAST]), 12), photometric="rgb"),
    "seven channels": tiff(
        np.dstack([RGB, noise(32, 32, 4)]), photometric="rgb", planarconfig=1, extrasamples=[0] * 4
    ),
    "three grey bands": tiff(with_bits(RGB, 16), photometric="minisblack", planarconfig=1),
    "palette": tiff(quarters(np.uint8([0, 1, 2, 3])), colormap=PALETTE, compression="png"),
    "turned": tiff(np.rot90(with_bits(RGB, 16)), extratags=[(274, "H", 1, 6)]),
    "16-bit CMYK": tiff(with_bits(np.dstack([255 - RGB, 0 * GREY]), 16), photometric="separated"),
}
GREYS = {
    "premultiplied alpha": tiff(
        np.dstack([GREY & CLEAR_LAST, CLEAR_LAST]), photometric="minisblack", extrasamples=[1]
    ),
    "signed bytes": tiff((GREY.astype(int) - 128).astype("i1"), ome=True),
    "float64": tiff(GREY / 255),
    "white is zero": tiff(1 - GREY / 255, photometric="miniswhite"),
    "five bands": tiff(np.dstack([GREY, noise(32, 32, 4)]), photometric=1, planarconfig=1),
}


@pytest.mark.parametrize("form", COLOUR | GREYS)
def test_sound_files_are_read(imported, form):
    dataset = imported((COLOUR | GREYS)[form], None)
    expected = CORNERS if form in COLOUR else LUMA
    assert np.abs(corners_of(everything(dataset)[0]) - expected).max() <= 3
    assert noted(dataset, "more channels") == (form in ("seven channels", "five bands"))


def test_what_is_not_read_is_named_and_not_called_damaged(imported):
    files = {
        "a.tif": retagged(tiff(GREY), Compression=32809 + 86),
        "b.tif": retagged(tiff(GREY), PhotometricInterpretation=32803),
        "c.tif": tiff(GREY.astype("c8")),
        "good.tif": tiff(GREY),
    }
    reasons = [entry.reason for entry in imported(files).info.skipped]
    assert [reason.startswith("a TIFF") for reason in reasons] == [True] * 3


PAGES = noise(5, 32, 32)
STACK = tiff(PAGES)


@pytest.mark.parametrize(
    "source",
    [
        STACK,
        {"stack.tif": STACK, "notes.txt": b"one cell"},
        tarred({"stack.tif": STACK}),
        zipped({"stack.tif": tiff(PAGES, compression="lzw", tile=(16, 16))}),
        tiff(PAGES.astype(np.uint16) * 257, ome=True),
        tiff(PAGES, imagej=True, truncate=True),
        {"train-volume.tif": STACK, "train-labels.tif": tiff(PAGES // 128)},
    ],
    ids=["alone", "folder", "tar", "zip", "OME", "ImageJ's one page", "with masks"],
)
def test_one_stack_gives_all_its_pages(imported, source):
    assert same_images(imported(source, None), PAGES)


def test_pages_of_any_size_and_mode_but_no_thumbnails(imported):
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer) as writer:
        writer.write(RGB)
        writer.write(RGB[::2, ::2], subfiletype=1)
        writer.write(quarters(side=64), compression="jpeg")
        writer.write(quarters(np.uint8([0, 1, 2, 3])), colormap=PALETTE)
        writer.write(quarters(np.array([True, False, False, True])), photometric="minisblack")
    found = sorted(corners_of(image).tolist() for image in everything(imported(buffer.getvalue())))
    expected = [CORNERS] * 3 + [[[255] * 3, [0] * 3, [0] * 3, [255] * 3]]
    assert np.abs(np.array(found) - expected).max() <= 3


def test_stacks_among_others_give_a_page_unless_asked(imported):
    files = {"a/1.tif": STACK, "b/2.tif": tiff(np.float32(PAGES / 255)), "b/3.png": encoded(GREY)}
    dataset = imported(files)
    assert same_images(dataset, [PAGES[0], PAGES[0], GREY])
    assert noted(dataset, "2 of the files hold several pages")
    assert imported(files, pages="all").info.class_counts == [5, 6]
    assert len(imported(STACK, pages="first")) == 1


def test_a_stack_that_is_cut_short_says_so(imported):
    whole = tiff(PAGES, compression="zlib")
    info = imported(whole[: len(whole) // 2]).info
    assert info.images == 2
    assert [entry.file for entry in info.skipped] == ["page 3", "page 4 onwards"]


def test_a_page_is_refused_by_its_header(imported):
    huge = retagged(tiff(GREY.astype("f8")), ImageWidth=17_000, ImageLength=17_000)
    with pytest.raises(DatasetError, match="too large"):
        imported(huge)
    with pytest.raises(DatasetError, match="damaged"):
        imported(b"II*\0" + struct.pack("<I", 10**6) + bytes(50))
