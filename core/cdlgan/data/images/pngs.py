"""PNG through libpng directly. Over a small file, Pillow's two passes take nearly twice as long."""

import struct
import zlib
from typing import Any

import imagecodecs
import numpy as np

_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_END = b"\0\0\0\0IEND\xaeB`\x82"
_CHUNKS_AT, _SIZE_AT, _FORM_AT = 8, 16, 24
# Eight bits of grey, or of RGB.
_PLAIN_FORMS = (b"\x08\x00", b"\x08\x02")
_PLAIN_CHUNKS = (b"IHDR", b"IDAT", b"pHYs", b"sRGB")
_SMALL_PIXELS = 2**18


def plain_pixels(data: bytes) -> Any:
    """H × W × C, or None unless the file is small and sound, and holds nothing but pixels."""
    is_whole = data.startswith(_START) and data.endswith(_END)
    if not (is_whole and data.startswith(_PLAIN_FORMS, _FORM_AT)):
        return None
    width, height = struct.unpack_from(">II", data, _SIZE_AT)
    if width * height > _SMALL_PIXELS:
        return None
    at = _CHUNKS_AT
    while at != len(data) - len(_END):
        end = at + 8 + int.from_bytes(data[at : at + 4])
        chunk, at = data[at + 4 : end], end + 4
        if not chunk.startswith(_PLAIN_CHUNKS) or zlib.crc32(chunk).to_bytes(4) != data[end:at]:
            return None
    try:
        return np.atleast_3d(imagecodecs.png_decode(data))
    except imagecodecs.PngError:
        return None
