"""The score `copies`, and the picture of the closest samples beside their originals."""

import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cdlgan.formats.events import Working
from cdlgan.formats.files import write_whole
from cdlgan.formats.pictures import grid_png
from cdlgan.scores.copies import CopyDetector
from cdlgan.scores.features import Source

NEAREST_FILE = "nearest.png"
CHECKING = Working(activity="looking for copies", done=0, total=1)
# They fill a grid of 6 × 6, so that no pair is split over two rows.
_PAIRS = 18
_LARGEST_TILE = 256


def copy_share(detector: CopyDetector, source: Source) -> tuple[float, NDArray[np.uint8]]:
    """Also gives the closest samples, each followed by its original, and no original twice."""
    copies = 0
    closest: dict[int, tuple[float, NDArray[np.uint8]]] = {}
    for index in range(math.ceil(source.count / source.batch_size)):
        pixels = source.batch(index).cpu().numpy()
        matches = detector.match(pixels)
        copies += int(matches.is_copy.sum())
        for sample, original, ratio in zip(pixels, matches.original, matches.ratio, strict=True):
            if original not in closest or ratio < closest[original][0]:
                closest[original] = ratio, sample.copy()
        closest = dict(sorted(closest.items(), key=lambda item: item[1][0])[:_PAIRS])
    originals = detector.reference.take(np.array(list(closest)))
    side = min(originals.shape[1], _LARGEST_TILE)
    pairs = zip((sample for _, sample in closest.values()), originals, strict=True)
    return copies / source.count, np.stack([_tile(each, side) for pair in pairs for each in pair])


def _tile(pixels: NDArray[np.uint8], side: int) -> NDArray[np.uint8]:
    colour = np.broadcast_to(pixels, (*pixels.shape[:2], 3))
    return np.asarray(Image.fromarray(colour).resize((side, side)))


def write_nearest(pairs: NDArray[np.uint8], path: Path) -> None:
    # Blanks fill a square whose side is even.
    across = 2 * math.ceil(math.sqrt(len(pairs)) / 2)
    blanks = ((0, across**2 - len(pairs)), (0, 0), (0, 0), (0, 0))
    write_whole(path, grid_png(np.pad(pairs, blanks, constant_values=128)))
