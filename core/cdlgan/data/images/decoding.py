"""From the bytes of one file to the pixels that a viewer shows."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from cdlgan.data import limits
from cdlgan.data.archives.entries import reason_of
from cdlgan.data.images import cicp, jpegs
from cdlgan.data.images.colours import conversion
from cdlgan.data.images.framing import Framing, Reduced
from cdlgan.data.limits import Unreadable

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
_PNG_DEPTH_AT, _PNG_CLEAR_RGB = 24, b"\0\0\0\x06tRNS"


class NotAPicture(Unreadable):
    """No known format starts this way."""


@contextmanager
def pillow_limits() -> Iterator[None]:
    """Pillow's own limit would turn a 200-megapixel photo away. It raises at twice its value.

    Notebooks often set Pillow to accept files that are cut short.
    """
    before = Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES
    Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = limits.MAX_PIXELS // 2, False
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = before


def measure(data: bytes, suffix: str) -> tuple[int, int]:
    """Width and height, in either order, from the header alone."""
    if size := jpegs.plain_size(data):
        return size
    with _opened(data, suffix) as image:
        return image.size


def decode(data: bytes, suffix: str, framing: Framing) -> Any:
    """uint8, `resolution` square, H × W × C."""
    if size := jpegs.plain_size(data):
        limits.check_pixels(*size)
        factor = jpegs.reduction(size, framing.side(*size), framing.resolution)
        if (pixels := jpegs.decode(data, size, factor)) is not None:
            return framed(pixels, framing, Reduced(size, factor))
    with _opened(data, suffix) as image:
        return _shown(image, data, framing)


def framed(pixels: Any, framing: Framing, reduced: Reduced | None = None) -> Any:
    """For uint8 pixels, H × W × C."""
    size = reduced.size if reduced else (pixels.shape[1], pixels.shape[0])
    if framing.side(*size) == framing.resolution == size[0] == size[1] and pixels.shape[2] % 2:
        return pixels
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    return np.atleast_3d(np.asarray(framing.apply(image, conversion(image), reduced)))


@contextmanager
def _opened(data: bytes, suffix: str) -> Iterator[Image.Image]:
    try:
        with _identified(data, suffix) as image:
            limits.check_pixels(*image.size)
            yield image
    except (Unreadable, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise Unreadable(
            f"too large: past the limit of {limits.MAX_PIXELS // 10**6} million pixels"
        ) from None
    except Exception as error:
        # Decoders raise nearly every kind of exception on damaged bytes.
        raise Unreadable(reason_of(error)) from None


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


def _shown(image: Image.Image, data: bytes, framing: Framing) -> Any:
    size, factor = image.size, 1
    primaries = cicp.wide_primaries(image, data)
    if image.format in ("JPEG", "MPO"):
        factor = jpegs.reduction(size, framing.side(*size), framing.resolution)
        pixels = _jpeg_pixels(image, data, factor)
    else:
        pixels = _png_pixels(image, data) if image.format == "PNG" else image
        pixels.load()
        size = pixels.size
    convert = conversion(pixels, primaries)
    orientation = _orientation(image)
    if orientation in _TURNS:
        pixels = pixels.transpose(_TURNS[orientation])
    mirrored = (orientation in _MIRRORS_X, orientation in _MIRRORS_Y)
    reduced = Reduced(size[::-1] if orientation in _SIDEWAYS else size, factor, mirrored)
    return np.atleast_3d(np.asarray(framing.apply(pixels, convert, reduced)))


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


def _png_pixels(image: Any, data: bytes) -> Image.Image:
    # Decoding alone checks no checksum, and stops before the stream's own.
    Image.open(io.BytesIO(data), formats=["PNG"]).verify()
    if image.info.get("default_image") and image.n_frames > 1:
        image.seek(1)
    if data[_PNG_DEPTH_AT] == 16 and image.mode == "RGB" and "transparency" in image.info:
        # Pillow keeps each pixel's high bytes. Taking the clear colour's from the file is right
        # whether or not Pillow narrows that too.
        at = data.index(_PNG_CLEAR_RGB) + len(_PNG_CLEAR_RGB)
        image.info["transparency"] = tuple(data[at : at + 6 : 2])
    return image  # type: ignore[no-any-return]


def _orientation(image: Image.Image) -> object:
    """Asked after loading, by when formats that turn the picture themselves have reset it."""
    try:
        return image.getexif().get(ExifTags.Base.Orientation)
    except Exception:
        # A viewer shows a picture whose EXIF is broken.
        return None
