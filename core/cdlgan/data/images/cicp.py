"""Colour spaces that a file names by number (ITU-T H.273), with no ICC profile."""

import re

import numpy as np
from PIL import Image

from cdlgan.data.limits import Unreadable

# The x and y of red, green and blue. All three have the same white, D65.
_SRGB = ((0.64, 0.33), (0.30, 0.60), (0.15, 0.06))
_WIDE = {
    9: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)),  # BT.2020
    12: ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060)),  # Display P3
}
_D65 = (0.3127, 0.3290)
_HDR_TRANSFERS = (16, 18)
_HEADER_BYTES = 4096
# Pillow does not pass these boxes on. The first is the main picture's.
_BOXES = {
    "AVIF": re.compile(rb"colrnclx\0(.)\0(.)", re.S),
    "PNG": re.compile(rb"\0\0\0\x04cICP(.)(.)", re.S),
}


def wide_primaries(image: Image.Image, data: bytes) -> int | None:
    """The number of the file's primaries, if they are wider than sRGB's."""
    if image.info.get("icc_profile"):
        return None
    if nclx := image.info.get("nclx_profile"):
        primaries, transfer = nclx["color_primaries"], nclx["transfer_characteristics"]
    elif (box := _BOXES.get(image.format or "")) and (found := box.search(data, 0, _HEADER_BYTES)):
        primaries, transfer = map(ord, found.groups())
    else:
        return None
    if transfer in _HDR_TRANSFERS:
        raise Unreadable("an HDR picture, which each viewer shows differently; export it as SDR")
    return primaries if primaries in _WIDE else None


def to_srgb(strip: Image.Image, primaries: int) -> Image.Image:
    matrix = np.linalg.solve(_to_xyz(_SRGB), _to_xyz(_WIDE[primaries])).astype(np.float32)
    levels = np.linspace(0, 1, 256, dtype=np.float32)
    light_of = np.where(levels <= 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4)
    light = (light_of[np.asarray(strip)] @ matrix.T).clip(0, 1)
    encoded = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return Image.fromarray(np.rint(255 * encoded).astype(np.uint8))


def _to_xyz(primaries: tuple[tuple[float, float], ...]) -> np.ndarray:
    *colours, white = (np.array([x, y, 1 - x - y]) / y for x, y in (*primaries, _D65))
    columns = np.transpose(colours)
    return np.asarray(columns * np.linalg.solve(columns, white))
