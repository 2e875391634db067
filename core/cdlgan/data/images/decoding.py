"""From the bytes of one file to the pixels that a viewer shows."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from cdlgan.data import limits
from cdlgan.data.archives.entries import reason_of
from cdlgan.data.images import avif, cicp, deep, jpegs, pngs, tiffs
from cdlgan.data.images.colours import conversion
from cdlgan.data.images.framing import Framing, Reduced
from cdlgan.data.images.levels import Observations, ScaleUnknown
from cdlgan.data.limits import Unreadable
from cdlgan.errors import DatasetError

# Not all that Pillow knows: EPS would run Ghostscript, and others take text for a picture.
_COMMON_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM")
_OTHER_FORMATS = ("WEBP", "TIFF", "AVIF", "HEIF", "JPEG2000", "PSD", "QOI", "ICO", "DDS", "PCX")
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS, _MIRRORS_X, _MIRRORS_Y = (5, 6, 7, 8), (2, 3, 6, 7), (3, 4, 7, 8)
_MEDICAL_MARKS = {(128, b"DICM"): "DICOM"} | dict.fromkeys(
    [(344, b"n+1\0"), (344, b"ni1\0"), (4, b"n+2\0"), (4, b"ni2\0")], "NIfTI"
)
_MEDICAL_ENDINGS = {".dcm": "DICOM", ".dicom": "DICOM", ".nii": "NIfTI", ".nii.gz": "NIfTI"}
_MASK_SAMPLE, _MASK_VALUES = 64, 12

Source = bytes | tiffs.Page


class NotAPicture(Unreadable):
    """No known format starts this way."""


@contextmanager
def decoder_settings() -> Iterator[None]:
    """Pillow's own limit would turn a 200-megapixel photo away. It raises at twice its value.

    Notebooks often set Pillow to accept files that are cut short. tifffile logs each oddity.
    """
    log = logging.getLogger("tifffile")
    was_disabled, log.disabled = log.disabled, True
    before = Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES
    Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = limits.MAX_PIXELS // 2, False
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = before
        log.disabled = was_disabled


def measure(data: Source, suffix: str) -> tuple[int, int]:
    """Width and height, in either order, from the header alone."""
    if isinstance(data, tiffs.Page):
        with damage_as_unreadable():
            return tiffs.measure(data)
    if size := jpegs.plain_size(data):
        return size
    try:
        with opened(data, suffix) as image:
            box = avif.crop_box(data, image.size) if image.format == "AVIF" else None
            return (box[2] - box[0], box[3] - box[1]) if box else image.size
    except Unreadable:
        if not data.startswith(tiffs.MAGIC):
            raise
    with damage_as_unreadable():
        return tiffs.measure(io.BytesIO(data))


def decode(data: Source, suffix: str, framing: Framing, seen: Observations) -> Any:
    """uint8, `resolution` square, H × W × C."""
    if isinstance(data, tiffs.Page) or data.startswith(tiffs.MAGIC):
        return _tiff(data, framing, seen)
    if size := jpegs.plain_size(data):
        limits.check_pixels(*size)
        factor = jpegs.reduction(size, framing.side(*size), framing.resolution)
        if (pixels := jpegs.decode(data, size, factor)) is not None:
            return framed(pixels, framing, seen, Reduced(size, factor))
    if (pixels := pngs.plain_pixels(data)) is not None:
        limits.check_pixels(*pixels.shape[1::-1])
        return framed(pixels, framing, seen)
    with opened(data, suffix) as image:
        return _shown(image, data, framing, seen)


def framed(
    pixels: Any, framing: Framing, seen: Observations, reduced: Reduced | None = None
) -> Any:
    """For uint8 pixels, H × W × C."""
    size = reduced.size if reduced else (pixels.shape[1], pixels.shape[0])
    if framing.side(*size) == framing.resolution == size[0] == size[1] and pixels.shape[2] % 2:
        return pixels
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    return _square(image, reduced or Reduced(size, 1), framing, seen)


def _tiff(data: Source, framing: Framing, seen: Observations) -> Any:
    if isinstance(data, bytes):
        # What Pillow cannot read may still be sound. If it is not, tifffile gives the reason.
        with suppress(Unreadable), opened(data, "") as image:
            if tiffs.suits_pillow(image):
                pixels = _shown(image, data, framing, seen)
                seen.remarks[tiffs.MORE_PAGES] += getattr(image, "is_animated", False)
                return pixels
    with damage_as_unreadable():
        source = io.BytesIO(data) if isinstance(data, bytes) else data
        image, orientation = tiffs.read(source, framing.scale, seen)
        return _square(image, Reduced(image.size, 1), framing, seen, orientation)


@contextmanager
def opened(data: bytes, suffix: str) -> Iterator[Image.Image]:
    with damage_as_unreadable(), _identified(data, suffix) as image:
        limits.check_pixels(*image.size)
        yield image


@contextmanager
def damage_as_unreadable() -> Iterator[None]:
    try:
        yield
    except (Unreadable, ScaleUnknown, DatasetError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise Unreadable(
            f"too large: past the limit of {limits.MAX_PIXELS // 10**6} million pixels"
        ) from None
    except NotImplementedError as error:
        raise Unreadable(f"a form of its format that is not read: {error}") from None
    except Exception as error:
        # Decoders raise nearly every kind of exception on damaged bytes.
        raise Unreadable(reason_of(error)) from None


def look_like_masks(files: list[bytes]) -> bool:
    """Masks are grey or have a palette, and a few values cover nearly all of each."""
    shapes = False
    for data in files:
        with decoder_settings(), opened(data, "") as image:
            small = image.resize((_MASK_SAMPLE, _MASK_SAMPLE), Image.Resampling.NEAREST)
        values = np.atleast_3d(np.asarray(small))
        counts = np.sort(np.unique(values[..., 0], return_counts=True)[1])
        is_grey = values.shape[2] < 3 or not np.ptp(values[..., :3], axis=2).any()
        if not is_grey or counts[-_MASK_VALUES:].sum() < 0.9 * counts.sum():
            return False
        shapes = shapes or len(counts) > 1
    return shapes


def refuse_medical(name: str, head: bytes) -> None:
    """For a file that is no picture. These formats need a window and a plane to be chosen."""
    marked = [kind for (at, mark), kind in _MEDICAL_MARKS.items() if head.startswith(mark, at)]
    named = [kind for ending, kind in _MEDICAL_ENDINGS.items() if name.lower().endswith(ending)]
    if kinds := marked + named:
        raise Unreadable(f"a {kinds[0]} file, which is not read; export its slices as TIFF or PNG")


def _identified(data: bytes, suffix: str) -> Image.Image:
    with suppress(UnidentifiedImageError):
        return Image.open(io.BytesIO(data), formats=_COMMON_FORMATS)
    # TGA alone has no mark of its own at the start.
    formats = (*_other_formats(), *(["TGA"] if suffix == "tga" else []))
    with suppress(UnidentifiedImageError):
        return Image.open(io.BytesIO(data), formats=formats)
    if starts_like_a_picture(data):
        raise Unreadable("damaged: its header is broken or cut short")
    raise NotAPicture("not a picture in a format that is read" if data else "the file is empty")


@cache
def _other_formats() -> tuple[str, ...]:
    from pillow_heif import register_heif_opener

    Image.init()
    register_heif_opener()
    return tuple(name for name in _OTHER_FORMATS if name in Image.OPEN)


def starts_like_a_picture(head: bytes) -> bool:
    tests = (Image.OPEN[name][1] for name in (*_other_formats(), *_COMMON_FORMATS))
    return len(head) >= 16 and any(test and test(head[:16]) is True for test in tests)


def _shown(image: Image.Image, data: bytes, framing: Framing, seen: Observations) -> Any:
    size, factor = image.size, 1
    primaries = cicp.wide_primaries(image, data)
    if image.format in ("JPEG", "MPO"):
        factor = jpegs.reduction(size, framing.side(*size), framing.resolution)
        pixels = _jpeg_pixels(image, data, factor)
    else:
        if image.format == "PNG":
            _prepare_png(image, data)
        pixels = deep.narrowed(image, data, framing.scale, seen)
        pixels.load()
        if image.format == "AVIF" and (box := avif.crop_box(data, size)):
            pixels = pixels.crop(box)
        size = pixels.size
    # Asked for a PNG's EXIF, Pillow would decode a deep one again.
    orientation = _orientation(pixels if image.format == "PNG" else image)
    return _square(pixels, Reduced(size, factor), framing, seen, orientation, primaries)


def _square(
    image: Image.Image,
    reduced: Reduced,
    framing: Framing,
    seen: Observations,
    orientation: object = None,
    primaries: int | None = None,
) -> Any:
    convert = conversion(image, framing.background, primaries)
    if orientation in _TURNS:
        image = image.transpose(_TURNS[orientation])
        size = reduced.size[::-1] if orientation in _SIDEWAYS else reduced.size
        mirrored = (orientation in _MIRRORS_X, orientation in _MIRRORS_Y)
        reduced = Reduced(size, reduced.factor, mirrored)
    pixels = np.atleast_3d(np.asarray(framing.apply(image, convert, reduced)))
    seen.mostly_cropped += framing.cuts_off_most(*reduced.size)
    return pixels


def _jpeg_pixels(image: Image.Image, data: bytes, factor: int) -> Image.Image:
    size = image.size
    pixels = jpegs.decode(data, size, factor, "GRAY" if image.mode == "L" else image.mode)
    if pixels is None or image.mode == "CMYK":
        image.draft(None, (max(1, size[0] // factor), max(1, size[1] // factor)))
        image.load()
        return image
    decoded = Image.fromarray(pixels[..., 0] if image.mode == "L" else pixels)
    decoded.info = image.info
    return decoded


def _prepare_png(image: Any, data: bytes) -> None:
    # Decoding alone checks no checksum, and stops before the stream's own.
    Image.open(io.BytesIO(data), formats=["PNG"]).verify()
    if image.info.get("default_image") and image.n_frames > 1:
        image.seek(1)


def _orientation(image: Image.Image) -> object:
    """Asked after loading, by when formats that turn the picture themselves have reset it."""
    try:
        return image.getexif().get(ExifTags.Base.Orientation)
    except Exception:
        # A viewer shows a picture whose EXIF is broken.
        return None
