"""Small pictures of grids, for lists."""

import io
from functools import lru_cache

from PIL import Image

from cdlgan_store.storage.objects import Objects

_SIDE = 96
_SMALLEST_CORNER = 138
"""Two of a grid's smallest tiles."""


@lru_cache(maxsize=4096)
def of(objects: Objects, key: str) -> bytes:
    """A corner, since the samples of a whole grid would be too small to make out."""
    with Image.open(io.BytesIO(b"".join(objects.read(key)))) as grid:
        side = min(max(grid.width // 4, _SMALLEST_CORNER), *grid.size)
        is_histogram = grid.width > 1.5 * grid.height
        picture = grid.copy() if is_histogram else grid.crop((0, 0, side, side))
    picture.thumbnail((_SIDE, _SIDE))
    picture.save(buffer := io.BytesIO(), "WEBP")
    return buffer.getvalue()
