"""From any 8-bit mode and profile to sRGB or grey on a background, as a viewer shows it."""

import io
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

from cdlgan.data.images import cicp

Colour = tuple[int, ...]
Conversion = Callable[[Image.Image], Image.Image]

_GREY_MODES = ("1", "L", "LA", "La")
_SRGB_GAMMA = 1 / 2.2


def conversion(whole: Image.Image, background: Colour, primaries: int | None = None) -> Conversion:
    """A function that turns any strip of `whole` into mode L or RGB."""
    profile, gamma = whole.info.get("icc_profile"), whole.info.get("gamma")
    curve = None if profile or primaries or "srgb" in whole.info else _gamma_curve(gamma)

    def convert(strip: Image.Image) -> Image.Image:
        strip, alpha = _without_alpha(strip)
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
        ground = canvas(strip.mode, strip.size, background)
        ground.paste(strip, mask=alpha)
        return ground

    return convert


def canvas(mode: str, size: tuple[int, int], colour: Colour) -> Image.Image:
    """Grey only if both `mode` and `colour` are."""
    if mode == "L" and len(set(colour)) == 1:
        return Image.new("L", size, colour[0])
    return Image.new("RGB", size, colour)


def _without_alpha(strip: Image.Image) -> tuple[Image.Image, Image.Image | None]:
    if strip.mode == "CMYK":
        return strip, None
    mode = "L" if strip.mode in _GREY_MODES else "RGB"
    if not strip.has_transparency_data:
        return (strip if strip.mode == mode else strip.convert(mode)), None
    strip = strip.convert(f"{mode}A")
    return strip.convert(mode), strip.getchannel("A")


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
