"""From any mode and profile to 8-bit sRGB or grey on white, as a viewer shows it."""

import io
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image, ImageCms

from cdlgan.data.images import cicp
from cdlgan.data.limits import Unreadable

Conversion = Callable[[Image.Image], Image.Image]

_GREY_MODES = ("1", "L", "LA", "La")
_BITS_PER_SAMPLE, _PHOTOMETRIC, _WHITE_IS_ZERO = 258, 262, 0
_SRGB_GAMMA = 1 / 2.2


def conversion(whole: Image.Image, primaries: int | None = None) -> Conversion:
    """A function that turns any strip of `whole` into mode L or RGB."""
    narrow = _narrowing(whole) if whole.mode[0] in "IF" else None
    profile, gamma = whole.info.get("icc_profile"), whole.info.get("gamma")
    curve = None if profile or primaries or "srgb" in whole.info else _gamma_curve(gamma)

    def convert(strip: Image.Image) -> Image.Image:
        strip, alpha = _without_alpha(narrow(strip) if narrow else strip)
        if isinstance(profile, bytes) and (transform := _to_srgb(profile, strip.mode)):
            strip = transform.apply(strip).convert("L" if strip.mode == "L" else "RGB")
        elif strip.mode == "CMYK":
            strip = strip.convert("RGB")
        elif primaries and strip.mode == "RGB":
            strip = cicp.to_srgb(strip, primaries)
        if curve:
            strip = strip.point(curve * len(strip.getbands()))
        if alpha is None:
            return strip
        return Image.composite(strip, Image.new(strip.mode, strip.size, "white"), alpha)

    return convert


def _without_alpha(strip: Image.Image) -> tuple[Image.Image, Image.Image | None]:
    if strip.mode == "CMYK":
        return strip, None
    mode = "L" if strip.mode in _GREY_MODES else "RGB"
    if not strip.has_transparency_data:
        return (strip if strip.mode == mode else strip.convert(mode)), None
    strip = strip.convert(f"{mode}A")
    return strip.convert(mode), strip.getchannel("A")


def _narrowing(whole: Image.Image) -> Conversion:
    """Pillow's own conversion of deep grey clips at 255."""
    tags: Any = getattr(whole, "tag_v2", {})
    bits = tags.get(_BITS_PER_SAMPLE, (16,))[0]
    if whole.mode.startswith("I;16") or (whole.format == "PPM" and whole.mode == "I"):
        black, white = 0.0, 2.0**bits - 1
    else:
        values = np.asarray(whole)
        if not (span := value_range(values.dtype.kind, values.min(), values.max())):
            raise Unreadable("its 32-bit values have no usual range; save it with 8 or 16 bits")
        black, white = span
    if tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO:
        black, white = white, black
    clear = whole.info.get("transparency")

    def narrow(strip: Image.Image) -> Image.Image:
        values = np.asarray(strip)
        pixels = scaled(values, black, white)
        if clear is not None:
            pixels[values == clear] = 255
        return Image.fromarray(pixels)

    return narrow


def value_range(kind: str, low: float, high: float) -> tuple[float, float] | None:
    """Black and white, for numbers whose type does not say. `kind` is NumPy's letter for it."""
    # Resampling leaves floats a little outside their range.
    slack = 0.02 if kind == "f" else 0
    usual = [(0, 1), (-1, 1), (0, 255)] if kind == "f" else [(0, 1), (0, 255), (0, 65535)]
    for black, white in usual:
        if black - slack <= low and high <= white + slack:
            # Floats that end at 1.3 or 2.6 are not dark pixels out of 255.
            return None if kind == "f" and white == 255 and high <= 16 else (black, white)
    return None


def scaled(values: Any, black: float, white: float) -> Any:
    levels = (values.astype(np.float64) - black) * (255 / (white - black))
    return np.rint(levels).clip(0, 255).astype(np.uint8)


def _gamma_curve(gamma: float | None) -> list[int] | None:
    """For a PNG whose gAMA chunk is not that of sRGB."""
    if not gamma or abs(gamma / _SRGB_GAMMA - 1) < 0.05:
        return None
    return [round(255 * (level / 255) ** (_SRGB_GAMMA / gamma)) for level in range(256)]


@lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None if the profile changes nothing, or is one that a viewer would pass over."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None
    if mode == "RGB":
        probe = np.indices((16, 16, 16), np.uint8).reshape(3, 64, 64).transpose(1, 2, 0) * 17
        moved = np.asarray(transform.apply(Image.fromarray(probe)), int) - probe
        if np.abs(moved).max() <= 1:
            return None
    return transform
