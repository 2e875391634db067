"""Arrays of samples as pictures and animations."""

import io
import math
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

_SMALLEST_TILE = 64
_GAP = 6
_CAPTION_HEIGHT = 14
_SMALLEST_FRAME = 128
_FRAME_MILLISECONDS = 40


def _picture(pixels: NDArray[np.uint8]) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def png(pixels: NDArray[np.uint8]) -> bytes:
    """One H × W × C picture."""
    buffer = io.BytesIO()
    _picture(pixels).save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()


def write_animation(path: Path, batches: Iterable[NDArray[np.uint8]], format: str) -> None:
    """An endless loop. WebP keeps every colour, and GIF 256 in each frame."""

    def frame(pixels: NDArray[np.uint8]) -> Image.Image:
        picture, side = _picture(pixels), max(len(pixels), _SMALLEST_FRAME)
        if format == "gif" and picture.mode == "RGB":
            # Median cut is a little truer, but takes 300 times as long at 256 px.
            method = Image.Quantize.MEDIANCUT if len(pixels) <= 32 else Image.Quantize.FASTOCTREE
            picture = picture.quantize(method=method)
        return picture.resize((side, side), Image.Resampling.NEAREST)

    frames = map(frame, chain.from_iterable(batches))
    # With `lossless`, `quality` is only the effort spent on compression.
    options = {"lossless": True, "quality": 20} if format == "webp" else {"optimize": False}
    next(frames).save(
        path,
        format,
        save_all=True,
        append_images=frames,
        duration=_FRAME_MILLISECONDS,
        loop=0,
        **options,
    )


def grid_png(
    samples: NDArray[Any], labels: Sequence[int] = (), classes: Sequence[str] = ()
) -> bytes:
    """N × H × W × C pictures as a square grid, or one-dimensional samples as a histogram.

    With `labels`, each picture has the name of its class below it.
    """
    if samples.dtype != np.uint8:
        return _histogram_png(samples.ravel())
    zoom = max(1, _SMALLEST_TILE // samples.shape[1])
    tiles = samples.repeat(zoom, axis=1).repeat(zoom, axis=2)
    if labels:
        strips = {label: _caption(label, classes[label], tiles.shape[2]) for label in set(labels)}
        below = np.stack([strips[label] for label in labels])[..., None]
        tiles = np.concatenate([tiles, below.repeat(tiles.shape[3], axis=3)], axis=1)
    columns = math.ceil(math.sqrt(len(tiles)))
    rows = math.ceil(len(tiles) / columns)
    padding = ((0, rows * columns - len(tiles)), (0, _GAP), (0, _GAP), (0, 0))
    tiles = np.pad(tiles, padding, constant_values=128)
    height, width, channels = tiles.shape[1:]
    sheet = tiles.reshape(rows, columns, height, width, channels).swapaxes(1, 2)
    return png(sheet.reshape(rows * height, columns * width, channels)[:-_GAP, :-_GAP])


def _caption(label: int, name: str, width: int) -> NDArray[np.uint8]:
    """A name that is cut short, or has letters that the font may lack, gets its label too."""
    font, text = ImageFont.load_default(), "".join(filter(str.isprintable, name[:200]))
    if not text.strip() or not text.isascii() or font.getlength(text) > width - 2:
        text = f"{label}: {text}"
    strip = Image.new("L", (width, _CAPTION_HEIGHT), "white")
    ImageDraw.Draw(strip).text((1, 1), text, "black", font)
    return np.asarray(strip)


def _histogram_png(values: NDArray[Any]) -> bytes:
    """Bars for the samples, under the density of N(0, 1)."""
    width, height, axis, reach, top = 640, 400, 376, 4.0, 0.6

    def point(x: float, density: float) -> tuple[float, float]:
        return (x + reach) / (2 * reach) * width, axis * (1 - min(density, top) / top)

    picture = Image.new("RGB", (width, height), "white")
    draw = ImageDraw.Draw(picture)
    counts, edges = np.histogram(values, bins=64, range=(-reach, reach))
    for count, left, right in zip(counts, edges, edges[1:], strict=False):
        density = count / len(values) / (right - left)
        draw.rectangle([point(left, density), point(right, 0)], fill="#7aa6d6", outline="white")
    curve = [
        point(x, math.exp(-x * x / 2) / math.sqrt(math.tau))
        for x in np.linspace(-reach, reach, 200)
    ]
    draw.line(curve, fill="#c2410c", width=2)
    draw.line([(0, axis), (width, axis)], fill="black")
    for tick in range(-3, 4):
        draw.text((point(tick, 0)[0], axis + 12), str(tick), fill="black", anchor="mm")
    draw.text((8, 8), "bars: samples    line: N(0, 1)", fill="black")
    return png(np.asarray(picture))
