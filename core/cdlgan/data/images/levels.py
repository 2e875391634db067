"""From values that are not 8-bit to 8-bit levels, on one scale for a whole dataset."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

Span = tuple[float, float]
"""Black and white, or the lowest and highest value."""

ALL_16_BITS = (0, 65535)
_INSTRUMENT_BITS = (1, 8, 10, 12, 14, 16)
# Bicubic and Lanczos resizing overshoot at edges, by up to this share of the range.
_OVERSHOOT = 0.2
_STRIP_VALUES = 2**22


class ScaleUnknown(Exception):
    """The picture must wait until all others have shown their values."""


class Scale(NamedTuple):
    given: Span | None = None
    chosen: dict[str, Span] | None = None
    """For each `kind_of` value, once the whole dataset has been seen."""

    def span(self, dtype: np.dtype[Any]) -> Span | None:
        return self.given or (self.chosen or {}).get(kind_of(dtype))


@dataclass
class Observations:
    """What decoding saw, beyond the pixels."""

    extremes: dict[str, Span] = field(default_factory=dict)
    """For each `kind_of` value."""
    remarks: Counter[str] = field(default_factory=Counter)
    """The ends of notes, with how many pictures each is about."""
    mostly_cropped: int = 0

    def widen(self, kind: str, low: float, high: float) -> None:
        before = self.extremes.get(kind, (low, high))
        # NumPy's, unlike Python's, keep a NaN.
        self.extremes[kind] = float(np.minimum(low, before[0])), float(np.maximum(high, before[1]))

    def add(self, other: "Observations") -> None:
        for kind, span in other.extremes.items():
            self.widen(kind, *span)
        self.remarks += other.remarks
        self.mostly_cropped += other.mostly_cropped


def kind_of(dtype: np.dtype[Any]) -> str:
    """Values of one kind share a scale."""
    if dtype.kind == "f":
        return "float"
    return "16-bit" if (dtype.kind, dtype.itemsize) == ("u", 2) else "integer"


def usual_span(kind: str, low: float, high: float) -> Span | None:
    """Black and white for a dataset with these extremes. None for floats in no usual range."""
    if kind == "float":
        for black, white in (0, 1), (-1, 1), (0, 255):
            slack = _OVERSHOOT * (white - black)
            fits = black - slack <= low and high <= white + slack
            # Floats that end at 1.3 or 2.6 are neither -1..1 nor dark pixels out of 255.
            if fits and (low < -_OVERSHOOT or not black) and (high > 16 or white == 1):
                return black, white
        if not (255 < high < np.inf and low >= -0.02 * high):
            return None
    elif low < 0:
        for half in 2**7, 2**15, 2**31:
            if -half <= low and high < half and (half == 2**7 or max(-low, high) > half / 2):
                return -half, half - 1
        return low, max(high, low + 1)
    needed = int(high).bit_length()
    return 0, 2 ** next((bits for bits in _INSTRUMENT_BITS if bits >= needed), needed) - 1


def eight_bit(
    values: Any,
    scale: Scale,
    seen: Observations,
    alpha: bool = False,
    bits: int | None = None,
    no_data: float | None = None,
) -> Any:
    """For a file's H × W × C values, of which the last channel may be `alpha`.

    `bits` is the depth that the file declares. `no_data` marks pixels that were not measured.
    """
    whole = 8 * values.itemsize
    bits = bits or whole
    if values.dtype == np.uint8 and bits == whole:
        return values
    colours = values[..., :-1] if alpha else values
    missing = None if no_data is None else colours == no_data
    if values.dtype.kind in "bu" and bits < whole:
        span = (scale.given if bits > 8 else None) or (0, 2**bits - 1)
    else:
        span = _dataset_span(colours if missing is None else colours[~missing], scale, seen)
    if span == ALL_16_BITS and values.shape[2] > 1 and kind_of(values.dtype) == "16-bit":
        # As Pillow narrows them, so that these pictures keep the hashes that they have had.
        return (values >> 8).astype(np.uint8)
    pixels = scaled(colours, *span)
    if missing is not None:
        pixels[missing] = 0
    if not alpha:
        return pixels
    opacity = values[..., -1:]
    tops = (1, span[1]) if values.dtype.kind == "f" else (span[1], 2**bits - 1)
    return np.dstack([pixels, scaled(opacity, 0, tops[int(opacity.max() > tops[0])])])


def _dataset_span(values: Any, scale: Scale, seen: Observations) -> Span:
    kind = kind_of(values.dtype)
    measured = values[np.isfinite(values)] if kind == "float" else values
    if not measured.size:
        return 0, 1
    low, high = float(measured.min()), float(measured.max())
    seen.widen(kind, low, high)
    if span := scale.span(values.dtype):
        return span
    # No other picture can widen this, so there is no need to wait.
    if kind == "16-bit" and usual_span(kind, *seen.extremes[kind]) == ALL_16_BITS:
        return ALL_16_BITS
    raise ScaleUnknown


def scaled(values: Any, black: float, white: float) -> Any:
    """NaN is black. A strip at a time, so that a huge picture is never held as float64."""
    pixels = np.empty(values.shape, np.uint8)
    rows = max(1, _STRIP_VALUES * len(values) // values.size)
    for start in range(0, len(values), rows):
        levels = values[start : start + rows].astype(np.float64)
        levels -= black
        levels *= 255 / (white - black)
        if values.dtype.kind == "f":
            levels[np.isnan(levels)] = 0
        pixels[start : start + rows] = np.rint(levels, out=levels).clip(0, 255, out=levels)
    return pixels
