"""From a picture of any shape to a square of the dataset's size."""

import math
from typing import NamedTuple

from PIL import Image

from cdlgan.data.images.colours import Colour, Conversion, canvas
from cdlgan.data.images.levels import Scale
from cdlgan.data.limits import Unreadable

_STRIP_PIXELS = 2**22
_LANCZOS = Image.Resampling.LANCZOS


class Reduced(NamedTuple):
    """How a JPEG that was decoded smaller relates to the picture."""

    size: tuple[int, int]
    factor: int
    mirrored: tuple[bool, bool] = (False, False)
    """The last column and row are only partly picture. Mirroring brings them first."""


class Framing(NamedTuple):
    resolution: int
    pad: bool = False
    crop: int | None = None
    background: Colour = (255, 255, 255)
    scale: Scale = Scale()

    def cuts_off_most(self, width: int, height: int) -> bool:
        return not self.pad and 2 * (self.crop or min(width, height)) ** 2 < width * height

    def side(self, width: int, height: int) -> int:
        """The side of the square that is scaled to `resolution`."""
        if self.crop and self.crop > min(width, height):
            raise Unreadable(f"{width} × {height} is smaller than the crop of {self.crop}")
        return self.crop or (max if self.pad else min)(width, height)

    def apply(self, image: Image.Image, convert: Conversion, reduced: Reduced) -> Image.Image:
        (width, height), factor, mirrored = reduced
        side = self.side(width, height)
        kept_x, kept_y = min(side, width), min(side, height)
        left = (width - kept_x) // 2 + (-width % factor if mirrored[0] else 0)
        top = (height - kept_y) // 2 + (-height % factor if mirrored[1] else 0)
        box = (left / factor, top / factor, (left + kept_x) / factor, (top + kept_y) / factor)
        x, y = (max(1, round(kept * self.resolution / side)) for kept in (kept_x, kept_y))
        resized = _resized(image, box, (x, y), convert)
        if x == y == self.resolution:
            return resized
        square = canvas(resized.mode, (self.resolution, self.resolution), self.background)
        square.paste(resized, ((self.resolution - x) // 2, (self.resolution - y) // 2))
        return square


def _resized(
    image: Image.Image,
    box: tuple[float, float, float, float],
    size: tuple[int, int],
    convert: Conversion,
) -> Image.Image:
    """Crops, converts and resizes a strip at a time, so a huge picture is never held twice.

    Pillow too resizes rows first and then columns, so the pixels are those of one `resize`.
    """
    left, top = math.floor(box[0]), math.floor(box[1])
    right, bottom = math.ceil(box[2]), math.ceil(box[3])
    rows = max(1, _STRIP_PIXELS // (right - left))
    if bottom - top <= rows:
        whole = (
            image
            if (right - left, bottom - top) == image.size
            else image.crop((left, top, right, bottom))
        )
        return convert(whole).resize(
            size, _LANCZOS, (box[0] - left, box[1] - top, box[2] - left, box[3] - top)
        )
    strips = []
    for y in range(top, bottom, rows):
        strip = convert(image.crop((left, y, right, min(y + rows, bottom))))
        within = (box[0] - left, 0, box[2] - left, strip.height)
        strips.append(strip.resize((size[0], strip.height), _LANCZOS, within))
    narrow = Image.new(strips[0].mode, (size[0], bottom - top))
    for index, strip in enumerate(strips):
        narrow.paste(strip, (0, index * rows))
    return narrow.resize(size, _LANCZOS, (0, box[1] - top, size[0], box[3] - top))
