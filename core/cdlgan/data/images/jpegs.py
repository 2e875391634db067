"""JPEG through libjpeg-turbo directly.

Pillow gives the same pixels, but takes longer over a small file's header than over its pixels,
and says nothing when it fills a corrupt file's missing part with grey.
"""

import re
from typing import Any

import simplejpeg  # type: ignore[import-untyped, unused-ignore]

from cdlgan.data.limits import Unreadable

MAGIC = b"\xff\xd8\xff"
_END = b"\xff\xd9"
_SMALL_BYTES = 2**17
_EXACT_UP_TO_PIXELS = 2**21
_LOST_PIXELS = re.compile("premature end|bad huffman|bad arithmetic|instead of RST", re.IGNORECASE)


def plain_size(data: bytes) -> tuple[int, int] | None:
    """The size of a small JPEG that has no orientation, profile or CMYK to mind."""
    if len(data) > _SMALL_BYTES or not data.startswith(MAGIC):
        return None
    if b"Exif\0" in data or b"ICC_PROFILE" in data or b"Orientation" in data:
        return None
    try:
        height, width, space, _ = simplejpeg.decode_jpeg_header(data)
    except (ValueError, KeyError):
        return None
    return (width, height) if space in ("YCbCr", "Gray") else None


def reduction(size: tuple[int, int], side: int, resolution: int) -> int:
    """A photo is decoded at down to an eighth, while that leaves Lanczos twice what it needs."""
    if size[0] * size[1] <= _EXACT_UP_TO_PIXELS:
        return 1
    return next((factor for factor in (8, 4, 2) if side >= factor * 2 * resolution), 1)


def decode(data: bytes, size: tuple[int, int], factor: int, space: str = "RGB") -> Any:
    """H × W × C pixels, or None for an oddity that loses nothing, which Pillow then reads."""
    width, height = (-(-side // factor) for side in size) if factor > 1 else (0, 0)
    try:
        # Some writers leave out the end mark. If pixels are missing too, libjpeg still says so.
        whole = data if data.endswith(_END) else data + _END
        return simplejpeg.decode_jpeg(whole, space, min_width=width, min_height=height)
    except (ValueError, KeyError) as error:
        if _LOST_PIXELS.search(str(error)):
            raise Unreadable("damaged: a part of the picture is missing or corrupt") from None
        return None
