"""A picture comes out as a viewer shows it."""

import gzip
import io
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageFile, ImageOps, PngImagePlugin

from cdlgan.data.images import decoding, framing, pngs
from cdlgan.data.images.framing import Framing
from cdlgan.data.images.levels import Observations
from cdlgan.data.limits import Unreadable
from cdlgan.errors import DatasetError
from tests.core.data.helpers import (
    CORNERS,
    LUMA,
    corners_of,
    encoded,
    everything,
    lanczos,
    noise,
    quarters,
)

pillow_heif.register_heif_opener()
quick = settings(derandomize=True, deadline=None, database=None, max_examples=60)


def near(found, expected, levels):
    return np.abs(np.asarray(found, int) - expected).max() <= levels


def raw_png(rows, width, depth, colour_type, clear=None):
    """For depths that Pillow cannot write."""
    header = struct.pack(">IIBBBBB", width, len(rows), depth, colour_type, 0, 0, 0)
    chunks = [(b"IHDR", header), *([(b"tRNS", clear)] if clear else [])]
    chunks += [(b"IDAT", zlib.compress(b"".join(b"\0" + row for row in rows))), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        for kind, data in chunks
    )


def icc(space, tags, connection=b"XYZ ", kind=b"mntr"):
    tags = {b"wtpt": xyz(0.9642, 1, 0.8249), **tags}
    table, body = struct.pack(">I", len(tags)), b""
    for name, data in tags.items():
        table += name + struct.pack(">II", 132 + 12 * len(tags) + len(body), len(data))
        body += data + bytes(-len(data) % 4)
    size = struct.pack(">I", 128 + len(table) + len(body))
    header = size + bytes(4) + b"\2\x10\0\0" + kind + space + connection + bytes(12) + b"acsp"
    return (header.ljust(68, b"\0") + tags[b"wtpt"][8:]).ljust(128, b"\0") + table + body


def xyz(*values):
    return b"XYZ \0\0\0\0" + struct.pack(">3i", *(round(value * 65536) for value in values))


def curve(gamma):
    return b"curv\0\0\0\0" + struct.pack(">IH", 1, round(gamma * 256))


def srgb_levels(linear):
    linear = np.clip(linear, 0, 1)
    return 255 * np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


# Columns are the red, green and blue primaries in XYZ under D50.
ADOBE = np.array([[0.6097, 0.2053, 0.1492], [0.3111, 0.6257, 0.0632], [0.0195, 0.0609, 0.7446]])
SRGB = np.array([[0.4361, 0.3851, 0.1431], [0.2225, 0.7169, 0.0606], [0.0139, 0.0971, 0.7141]])
ADOBE_PROFILE = icc(
    b"RGB ",
    {bytes([c]) + b"XYZ": xyz(*ADOBE[:, i]) for i, c in enumerate(b"rgb")}
    | {bytes([c]) + b"TRC": curve(2.2) for c in b"rgb"},
)


@pytest.mark.parametrize(
    "kind",
    [
        "PNG",
        "JPEG",
        "MPO",
        "GIF",
        "BMP",
        "TIFF",
        "WEBP",
        "AVIF",
        "HEIF",
        "JPEG2000",
        "PPM",
        "QOI",
        "ICO",
        "PCX",
        "DDS",
    ],
)
def test_every_format_is_known_by_its_content(shown, kind):
    assert near(corners_of(shown(encoded(quarters(side=64), kind), "a.JPG")), CORNERS, 6)


@pytest.mark.parametrize("name", ["a", "a.txt", "a.dat", "a.jpg_large"])
def test_a_picture_counts_under_any_name(shown, name):
    assert (shown(encoded(quarters()), name) == quarters()).all()


def test_tga_is_known_by_its_suffix(shown):
    assert (shown(encoded(quarters(), "TGA"), "a.TGA") == quarters()).all()


# How each EXIF orientation stores an upright picture.
STORED = {
    1: lambda a: a,
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: np.rot90(a),
    7: lambda a: a[::-1, ::-1].swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIF"])
def test_orientation_is_applied_once(imported, kind):
    upright = np.pad(quarters(side=64), ((0, 0), (16, 16), (0, 0)))
    files = {}
    for orientation, store in STORED.items():
        exif = Image.Exif()
        exif[0x0112] = orientation
        files[str(orientation)] = (
            encoded(store(upright), kind, exif=exif.tobytes(), quality=95)
            if kind != "TIFF"
            else encoded(store(upright), kind, exif=exif)
        )
    images = everything(imported(files))
    assert len(images) == 8
    assert all(near(corners_of(image), CORNERS, 8) for image in images)
    assert near(images[:, 24, -2], 255, 30), "the margins are cropped"


def test_broken_exif_and_profile_are_passed_over(shown):
    data = encoded(quarters(), "JPEG", exif=b"Exif\0\0II*\0\xff\xff", icc_profile=b"junk" * 50)
    assert near(corners_of(shown(data)), CORNERS, 6)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP", "AVIF", "HEIF"])
def test_alpha_goes_onto_white(shown, kind):
    alpha = np.array([[255], [128], [64], [0]])
    stored = np.hstack([CORNERS * (alpha > 0), alpha]).astype(np.uint8)
    expected = CORNERS * alpha / 255 + 255 - alpha
    assert near(corners_of(shown(encoded(quarters(stored, 64), kind, quality=95))), expected, 5)


def test_hidden_colours_do_not_bleed_into_edges(shown):
    pixels = np.full((100, 100, 4), 255, np.uint8)
    pixels[::2] = (255, 0, 0, 0)
    assert (shown(encoded(pixels)) == 255).all()


def palette_picture(colours):
    picture = Image.fromarray(quarters(np.arange(4, dtype=np.uint8)))
    picture.putpalette(np.asarray(colours, np.uint8).tobytes())
    return picture


BLACK_LAST = np.vstack([CORNERS[:3], np.zeros((1, 3), np.uint8)])
GREYS = [0, 85, 170, 255]


def sixteen_bits(values):
    return [
        row.tobytes() for row in quarters(np.asarray(values, ">u2") * np.uint16(257)).astype(">u2")
    ]


def packed(values, depth):
    bits = np.unpackbits(quarters(np.array(values, np.uint8))[..., None], axis=2)[..., -depth:]
    return [np.packbits(row).tobytes() for row in bits]


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (encoded(palette_picture(BLACK_LAST), transparency=3), CORNERS),
        (encoded(palette_picture(BLACK_LAST), "GIF", transparency=3), CORNERS),
        (encoded(palette_picture(BLACK_LAST), transparency=b"\xff\xff\xff\0"), CORNERS),
        (encoded(quarters(BLACK_LAST), transparency=(0, 0, 0)), CORNERS),
        (encoded(quarters(np.uint8([9, 85, 170, 0])), transparency=0), [9, 85, 170, 255]),
        (encoded(quarters(np.uint8([[9, 255], [0, 128], [170, 255], [0, 0]]))), [9, 127, 170, 255]),
        (raw_png(packed([0, 1, 0, 1], 1), 32, 1, 0, b"\0\0"), [255] * 4),
        (raw_png(packed([0, 1, 2, 3], 2), 32, 2, 0, b"\0\1"), [0, 255, 170, 255]),
        (raw_png(packed([0, 5, 10, 15], 4), 32, 4, 0, b"\0\5"), [0, 255, 170, 255]),
        (raw_png(sixteen_bits(GREYS), 32, 16, 0, b"\x55\x55"), [0, 255, 170, 255]),
        (raw_png(sixteen_bits([*CORNERS[:3], (1, 2, 3)]), 32, 16, 2, b"\1\1\2\2\3\3"), CORNERS),
        (
            raw_png(sixteen_bits([(9, 255), (85, 255), (0, 128), (0, 0)]), 32, 16, 4),
            [9, 85, 127, 255],
        ),
    ],
    ids=lambda value: "",
)
def test_every_other_form_of_transparency_goes_onto_white(shown, data, expected):
    assert near(corners_of(shown(data)), expected, 0)


DEEP = quarters(LUMA.astype(np.uint16) * 257)


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (encoded(DEEP), LUMA),
        (encoded(DEEP, "TIFF"), LUMA),
        (encoded(DEEP.astype(">u2"), "TIFF"), LUMA),
        (encoded(DEEP, "JPEG2000"), LUMA),
        (encoded(DEEP.astype(np.int32), "TIFF"), LUMA),
        (encoded(DEEP.astype(np.float32) / 65535, "TIFF"), LUMA),
        (encoded(DEEP, "TIFF", tiffinfo={262: 0}), 255 - LUMA),
        (b"P5 32 32 1020\n" + (DEEP // 257 * 4).astype(">u2").tobytes(), LUMA),
        (raw_png(sixteen_bits(CORNERS), 32, 16, 2), CORNERS),
        (encoded(quarters(np.uint16([0, 100, 200, 20_000]))), [0, 0, 1, 78]),
        (encoded(quarters(np.array([True, False, False, True]))), [255, 0, 0, 255]),
    ],
    ids=lambda value: "",
)
def test_deep_pictures_are_scaled_not_clipped(shown, data, expected):
    assert near(corners_of(shown(data)), expected, 0)


@pytest.mark.parametrize(
    ("mode", "kind"), [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("LAB", "TIFF"), ("YCbCr", "TIFF")]
)
def test_other_colour_spaces(shown, mode, kind):
    picture = Image.fromarray(quarters()).convert(mode)
    assert near(corners_of(shown(encoded(picture, kind, compression="tiff_lzw"))), CORNERS, 8)


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF", "WEBP", "AVIF", "HEIF"])
def test_a_wide_profile_is_converted_to_srgb(shown, kind):
    stored = np.uint8([(170, 70, 60), (120, 170, 90), (70, 80, 180), (200, 200, 200)])
    expected = srgb_levels((stored / 255) ** 2.2 @ (np.linalg.inv(SRGB) @ ADOBE).T)
    assert not near(stored, expected, 20)
    data = encoded(quarters(stored, 64), kind, icc_profile=ADOBE_PROFILE)
    assert near(corners_of(shown(data)), expected, 6)


def numbered_colours(pixels, kind, primaries, transfer):
    if kind == "HEIF":
        numbers = {"color_primaries": primaries, "transfer_characteristics": transfer}
        return encoded(pixels, kind, matrix_coefficients=6, full_range_flag=1, **numbers)
    if kind == "AVIF":
        wanted = b"colrnclx" + struct.pack(">HH", primaries, transfer)
        return encoded(pixels, kind).replace(b"colrnclx\0\1\0\15", wanted)
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"cICP", bytes([primaries, transfer, 0, 1]))
    return encoded(pixels, pnginfo=chunks)


@pytest.mark.parametrize("kind", ["PNG", "AVIF", "HEIF"])
def test_display_p3_by_number_is_converted_and_hdr_is_listed(shown, kind):
    # sRGB's red, green and blue, as CSS Color 4 gives them in Display P3.
    stored = np.rint(
        255
        * np.array(
            [(0.9175, 0.2003, 0.1386), (0.4584, 0.9853, 0.2983), (0, 0, 0.9596), (0.5, 0.5, 0.5)]
        )
    )
    pixels = quarters(stored.astype(np.uint8), 64)
    found = corners_of(shown(numbered_colours(pixels, kind, 12, 13)))
    assert near(
        found, [(255, 0, 0), (0, 255, 0), (0, 0, 255), (128, 128, 128)], 4 if kind == "PNG" else 16
    )
    with pytest.raises(DatasetError, match="HDR"):
        shown(numbered_colours(pixels, kind, 9, 16))


def test_a_deep_picture_keeps_its_orientation_and_profile(shown):
    exif = Image.Exif()
    exif[0x0112] = 6
    stored = STORED[6](quarters(np.uint16(GREYS) * 257))
    for kind in "PNG", "TIFF":
        data = encoded(stored, kind, exif=exif, icc_profile=icc(b"GRAY", {b"kTRC": curve(1)}))
        assert near(corners_of(shown(data)), srgb_levels(np.array(GREYS) / 255), 1)


def with_crop_box(avif, box, linked=True):
    """Adds a `clap` property to a one-picture AVIF, whose `meta` ends with ipco and ipma."""
    (left, top, right, bottom), (width, height) = box, Image.open(io.BytesIO(avif)).size
    numbers = right - left, 1, bottom - top, 1, left + right - width, 2, top + bottom - height, 2
    clap = struct.pack(">I4s4IiIiI", 40, b"clap", *numbers)
    data, at = bytearray(avif), lambda kind: avif.index(kind) - 4

    def grow(place, by):
        struct.pack_into(">I", data, place, struct.unpack_from(">I", data, place)[0] + by)

    # Each box grows, as does the offset of the pixels, which lie after them.
    for place in at(b"meta"), at(b"iprp"), at(b"iloc") + 22:
        grow(place, 40 + linked)
    grow(at(b"ipco"), 40)
    grow(at(b"ipma"), linked)
    count = at(b"ipma") + 18
    if linked:
        data[count] += 1
        data.insert(count + data[count], 0x80 | data[count])
    return bytes(data[: at(b"ipma")] + clap + data[at(b"ipma") :])


def test_an_avifs_own_crop_box_is_applied(shown):
    avif = encoded(np.pad(quarters(), ((8, 24), (20, 12), (0, 0))), "AVIF", quality=95)
    assert near(corners_of(shown(with_crop_box(avif, (20, 8, 52, 40)))), CORNERS, 8)
    assert (shown(with_crop_box(avif, (20, 8, 52, 40), linked=False)) == shown(avif)).all()


@pytest.mark.parametrize(
    ("background", "colour"),
    [("black", (0, 0, 0)), ("FF8000", (255, 128, 0)), ("Navy", (0, 0, 128))],
)
def test_the_background_lies_behind_transparency_and_padding(shown, background, colour):
    sprite = np.zeros((16, 32, 2), np.uint8)
    sprite[:, :16] = 255
    expected = np.full((32, 32, 3), colour)
    expected[8:24, :16] = 255
    assert (shown(encoded(sprite), fit="pad", background=background) == expected).all()


NIFTI = struct.pack("<i", 348).ljust(344, b"\0") + b"n+1\0" + bytes(100)
DICOM = bytes(128) + b"DICM" + bytes(100)


def test_medical_formats_are_named(imported):
    files = {"IM0001": DICOM, "1.2.840.7": DICOM, "a.dcm": DICOM[132:], "b.nii": NIFTI}
    files |= {"c.nii.gz": gzip.compress(NIFTI), "good.png": encoded(quarters())}
    reasons = [entry.reason.split()[1] for entry in imported(files).info.skipped]
    assert reasons == ["DICOM"] * 3 + ["NIfTI"] * 2
    for source, kind in (DICOM, "DICOM"), (gzip.compress(NIFTI), "NIfTI"):
        with pytest.raises(DatasetError, match=kind):
            imported(source)


def test_a_grey_profile_is_applied_and_stays_grey(shown):
    data = encoded(quarters(np.uint8(GREYS)), icc_profile=icc(b"GRAY", {b"kTRC": curve(1)}))
    assert near(corners_of(shown(data)), srgb_levels(np.array(GREYS) / 255), 1)


def test_a_cmyk_profile_is_applied(shown):
    # A press on which any ink prints as neutral: only black darkens, down to L* = 0.
    ramp = bytes(range(256))
    table = b"".join(bytes([0 if index % 2 else 255, 128, 128]) for index in range(16))
    identity = struct.pack(">9i", *(np.eye(3, dtype=int).ravel() * 65536))
    lut = b"mft1\0\0\0\0\4\3\2\0" + identity + ramp * 4 + table + ramp * 3
    profile = icc(b"CMYK", {b"A2B0": lut}, b"Lab ", b"prtr")
    inks = quarters(np.uint8([(255, 0, 0, 0), (0, 0, 0, 255), (0, 255, 0, 128), (0, 0, 0, 0)]))
    data = encoded(Image.frombytes("CMYK", (32, 32), inks.tobytes()), "JPEG", icc_profile=profile)
    assert near(corners_of(np.broadcast_to(shown(data), (32, 32, 3))).T, [255, 0, 118, 255], 3)


def test_an_srgb_profile_changes_nothing(shown):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    assert (shown(encoded(noise(32, 32, 3), icc_profile=profile)) == noise(32, 32, 3)).all()


@pytest.mark.parametrize(("gamma", "expected"), [(100_000, [0, 155, 212, 255]), (45_455, GREYS)])
def test_png_gamma(shown, gamma, expected):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", struct.pack(">I", gamma))
    assert near(corners_of(shown(encoded(quarters(np.uint8(GREYS)), pnginfo=chunks))), expected, 0)


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "AVIF"])
def test_an_animation_gives_its_first_frame(shown, kind):
    later = [Image.fromarray(quarters(CORNERS[::-1]))]
    assert near(
        corners_of(shown(encoded(quarters(), kind, save_all=True, append_images=later))), CORNERS, 6
    )


def test_a_pngs_fallback_picture_is_not_its_first_frame(shown):
    frames = [Image.fromarray(quarters()), Image.fromarray(noise(32, 32, 3))]
    data = encoded(
        noise(32, 32, 3, seed=1), save_all=True, append_images=frames, default_image=True
    )
    assert (shown(data) == quarters()).all()


def test_a_set_is_grey_only_if_every_image_is(imported):
    grey = noise(32, 32)
    as_colour = np.dstack([grey] * 3)
    assert imported({"a": encoded(grey), "b": encoded(as_colour)}).info.channels == 1
    tinted = as_colour.copy()
    tinted[-1, -1, 2] ^= 1
    images = everything(imported({"a": encoded(grey), "b": encoded(tinted)}))
    assert {image.tobytes() for image in images} == {as_colour.tobytes(), tinted.tobytes()}


@quick
@given(
    st.integers(1, 90),
    st.integers(1, 90),
    st.sampled_from(["PNG", "JPEG"]),
    st.booleans(),
    st.integers(1, 9000),
)
def test_any_size_equals_the_textbook_crop_and_resize(width, height, kind, grey, strip_pixels):
    data = encoded(noise(height, width, *([] if grey else [3])), kind)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(framing, "_STRIP_PIXELS", strip_pixels)
        assert (
            decoding.decode(data, "", Framing(32), Observations())
            == lanczos(Image.open(io.BytesIO(data)), 32)
        ).all()


@pytest.mark.parametrize(("orientation", "resolution"), [*((n, 64) for n in STORED), (1, 256)])
def test_a_photo_decoded_small_stays_close_to_the_textbook(shown, orientation, resolution):
    detail = Image.fromarray(noise(30, 40, 3)).resize((1801, 1202), Image.Resampling.BICUBIC)
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encoded(detail, "JPEG", exif=exif)
    expected = lanczos(ImageOps.exif_transpose(Image.open(io.BytesIO(data))), resolution)
    assert np.abs(shown(data, resolution=resolution).astype(int) - expected).mean() < 0.9


@pytest.mark.parametrize("crop", [178, 160, 108])
def test_a_fixed_crop(imported, crop):
    face = noise(218, 178, 3)
    dataset = imported({"face": encoded(face), "small": encoded(face[:100])}, 64, crop=crop)
    assert (everything(dataset) == lanczos(face, 64, crop)).all()
    assert f"smaller than the crop of {crop}" in dataset.info.skipped[0].reason


def test_padding_keeps_the_whole_picture_on_white(shown):
    wide = noise(32, 64, 3)
    expected = np.full((32, 32, 3), 255)
    expected[8:24] = Image.fromarray(wide).resize((32, 16), Image.Resampling.LANCZOS)
    assert (shown(encoded(wide), fit="pad") == expected).all()


@pytest.mark.parametrize(
    ("sides", "chosen"),
    [([8], 16), ([28], 32), ([48], 32), ([64], 64), ([700], 64), ([16, 32, 500], 32)],
)
def test_the_resolution_follows_the_median_picture(imported, sides, chosen):
    info = imported({str(s): encoded(Image.new("L", (s, s + 9))) for s in sides}, None).info
    assert info.resolution == chosen
    assert f"{chosen} px" in info.notes[0]


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 0x55]) + data[at + 1 :]


def test_damaged_files_are_listed_and_never_half_shown(imported, monkeypatch, tmp_path):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    picture = noise(96, 96, 3)
    whole = {
        kind: encoded(picture, kind)
        for kind in ("JPEG", "PNG", "GIF", "WEBP", "TIFF", "BMP", "AVIF", "HEIF")
    }
    whole["progressive"] = encoded(picture, "JPEG", progressive=True)
    jpeg, png = whole["JPEG"], whole["PNG"]
    damaged = {f"cut-{kind}.jpg": data[: len(data) * 2 // 3] for kind, data in whole.items()} | {
        "hole.jpg": jpeg[:2000] + jpeg[4000:],
        "zeroed.jpg": jpeg[:2000] + b"\xff\xd9" + bytes(4000),
        "bit.png": flipped(png, len(png) // 2),
        "empty.png": b"",
        "page.jpg": b"<html>Not found</html>",
        "nameless": png[:500],
        "photo.NEF": whole["TIFF"],
        "clip.mp4": bytes(100),
    }
    info = imported(damaged | {"good.png": png}).info
    assert info.images == 1
    assert [entry.file for entry in info.skipped] == sorted(damaged)
    assert all(entry.reason and str(tmp_path) not in entry.reason for entry in info.skipped)


def test_jpeg_oddities_that_lose_nothing_are_kept(imported):
    jpeg = encoded(noise(32, 32, 3), "JPEG")
    padded = jpeg.replace(b"\xff\xdb", b"\0\0\0\xff\xdb", 1)
    images = everything(
        imported({"a": jpeg[:-2], "b": jpeg + b"a motion photo's film", "c": padded})
    )
    assert len(images) == 3
    assert (images == np.asarray(Image.open(io.BytesIO(jpeg)))).all()


@quick
@given(st.integers(1, 40), st.integers(1, 40), st.sampled_from([(), (3,)]), st.integers(0))
def test_a_plain_png_is_read_directly_unless_a_bit_is_wrong(height, width, channels, at):
    pixels = noise(height, width, *channels)
    data = encoded(pixels, "PNG", dpi=(72, 72))
    assert np.array_equal(pngs.plain_pixels(data), np.atleast_3d(pixels))
    assert pngs.plain_pixels(flipped(data, at % len(data))) is None


SAMPLES = [
    encoded(noise(24, 20, 3), kind) for kind in ("JPEG", "PNG", "GIF", "WEBP", "TIFF", "BMP")
]


@settings(quick, max_examples=200)
@given(st.sampled_from(SAMPLES), st.integers(0, 400))
def test_any_damage_gives_a_square_or_a_reason(data, at):
    try:
        with decoding.decoder_settings():
            assert decoding.decode(
                flipped(data, at % len(data)), "", Framing(16), Observations()
            ).shape[:2] == (
                16,
                16,
            )
    except Unreadable as error:
        assert str(error)
