"""Pictures of more than 8 bits, other than TIFF. Pillow would clip, wrap or narrow their values."""

import numpy as np
from PIL import Image

from cdlgan.data.images.levels import Observations, Scale, eight_bit

_PNG_DEPTH_AT = 24
_JPEG_2000_START, _JPEG_2000_DEPTH_AT = b"\xff\x4f\xff\x51", 42


def narrowed(image: Image.Image, data: bytes, scale: Scale, seen: Observations) -> Image.Image:
    """The picture with 8 bits a channel: `image` itself, if that is what its file has."""
    bits = _declared_bits(image, data)
    if bits and bits > 8 and image.mode != "CMYK":
        import imagecodecs

        decode = imagecodecs.png_decode if image.format == "PNG" else imagecodecs.jpeg2k_decode
        values = np.atleast_3d(decode(data))
    elif image.mode[0] in "IF":
        values = np.atleast_3d(np.asarray(image))
        if image.format == "PPM" and image.mode == "I":
            values = values.astype(np.uint16)
    else:
        return image
    pixels = eight_bit(values, scale, seen, alpha=values.shape[2] in (2, 4), bits=bits)
    result = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    # libpng has turned a transparent colour into alpha.
    result.info = {key: value for key, value in image.info.items() if key != "transparency"}
    return result


def _declared_bits(image: Image.Image, data: bytes) -> int | None:
    if image.format == "PNG":
        return data[_PNG_DEPTH_AT]
    if image.format == "JPEG2000":
        # The top bit marks signed values.
        return (data[data.index(_JPEG_2000_START) + _JPEG_2000_DEPTH_AT] & 0x7F) + 1
    return None
