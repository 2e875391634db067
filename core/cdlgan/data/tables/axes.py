"""Which of an array's axes are the count (N), height (H), width (W) and channels (C)."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from cdlgan.data import limits
from cdlgan.data.batches import ArrayBatch, StoredArray
from cdlgan.data.import_context import listed
from cdlgan.data.limits import Unreadable
from cdlgan.errors import DatasetError

MIN_SIDE = 5
_CHANNELS = (1, 3, 4)
_MNIST_ROW, _CIFAR_ROW = 28 * 28, 3 * 32 * 32
_MOST_OBLONG = 4
_SAMPLED_SIDE = 64
# How much rougher one axis must be than another, for the two to be told apart.
_CLEARLY = math.log(1.4)


def as_images(array: StoredArray, axes: str) -> ArrayBatch:
    """Where a table has more `axes` than two, each row or column is one square image, unrolled."""
    lengths = dict(zip(axes, array.shape, strict=False))
    if len(array.shape) == 2 < len(axes) and "N" in (axes[0], axes[-1]):
        count, values = array.shape if axes[0] == "N" else array.shape[::-1]
        fitting = (c for c in (_CHANNELS if "C" in axes else [1]) if _side(values, c))
        channels = next(fitting, 0)
        side = _side(values, channels or 1)
        lengths = {"N": count, "H": side, "W": side, "C": channels}
    elif len(axes) != len(array.shape):
        lengths = {}
    lengths = {"N": 1, "C": 1, "H": 0, "W": 0} | lengths
    if not all(lengths.values()) or lengths["C"] not in _CHANNELS:
        raise Unreadable(f"an array with shape {array.shape}, which cannot be read as {axes}")
    limits.check_file_count(lengths["N"])
    limits.check_pixels(lengths["W"], lengths["H"])
    order = ("" if "N" in axes else "N") + axes + ("" if "C" in axes else "C")
    return ArrayBatch(
        array, tuple(map(lengths.__getitem__, order)), tuple(map(order.index, "NHWC"))
    )


def not_images(array: StoredArray) -> str:
    if array.dtype.hasobject:
        return "pickled objects, which are never loaded; save one array of numbers"
    return (
        f"an array of {array.dtype.name} with shape {array.shape}; images are numbers with a shape "
        "such as N × H × W × C, or set axes"
    )


class AxesGuesser:
    """Arrays of one rank are judged together, since shards differ only in their count."""

    def __init__(self, arrays: Sequence[StoredArray], label_counts: Collection[int]) -> None:
        shapes = {array.shape for array in arrays}
        firsts, lasts = {shape[0] for shape in shapes}, {shape[-1] for shape in shapes}
        self._several, self._label_counts = len(arrays) > 1, label_counts
        self._planes = self._several and firsts == {3}
        self._same_width = len(lasts) == 1
        self._count_first = len(firsts) > 1 and len({shape[1:] for shape in shapes}) == 1
        self._count_last = (
            len(lasts) > 1
            and len({shape[:-1] for shape in shapes}) == 1
            and not lasts <= set(_CHANNELS)
        )
        self._largest = max(arrays, key=lambda array: math.prod(array.shape))
        self._known: dict[tuple[int, ...], str] = {}

    def axes(self, array: StoredArray) -> str:
        if "ubyte" in array.name and len(array.shape) == 3:
            # IDX has its count first. EMNIST stores its letters column by column.
            return "NWH" if array.name.rpartition("/")[2].lower().startswith("emnist-") else "NHW"
        if len(array.shape) == 2 and self._same_width:
            array = self._largest
        if array.shape not in self._known:
            guess = {2: self._of_two, 3: self._of_three}.get(len(array.shape))
            if not (axes := guess(array) if guess else channel_axes(array.shape)):
                raise Unreadable(not_images(array))
            self._known[array.shape] = axes
        return self._known[array.shape]

    def _of_three(self, array: StoredArray) -> str | None:
        first, middle, last = array.shape
        if self._planes and _fits(array.shape, "CHW"):
            return "CHW"
        if self._count_last and _fits(array.shape, "HWN"):
            return "HWN"
        if last < MIN_SIDE or first < MIN_SIDE or middle < MIN_SIDE or self._count_first:
            return next((axes for axes in ("HWC", "NHW") if _fits(array.shape, axes)), None)
        if (first in self._label_counts) != (last in self._label_counts):
            return "NHW" if first in self._label_counts else "HWN"
        if middle == last != first:
            return "NHW"
        # The middle axis is a picture's either way, and the other one is about as smooth.
        roughness = _roughness(_centre(array.open(), axes=3))
        odd = _odd_one_out(*roughness)
        if first == middle != last and roughness[0] < roughness[1]:
            # Square pictures of upright stripes are as smooth downwards as copies of one would be.
            odd = 2
        if (
            odd is None
            and first != middle != last
            and _is_oblong(middle, first) != _is_oblong(middle, last)
        ):
            odd = 0 if _is_oblong(middle, first) else 2
        if odd is None and not first == middle != last:
            raise _ambiguous(array, "NHW if its count comes first", "HWN if that comes last")
        return "NHW" if odd == 0 else "HWN"

    def _of_two(self, array: StoredArray) -> str | None:
        """One grey picture, or an image in each row."""
        rows, values = array.shape
        channels = next((c for c in (1, 3) if _side(values, c) >= MIN_SIDE), 0)
        as_picture = "HW" if _fits(array.shape, "HW") else None
        if not channels or not self._same_width or (self._several and rows == values):
            # One oblong table alone is more often features, or images with the count last.
            return as_picture if self._several or rows == values else None
        side = _side(values, channels)
        if as_picture and values not in (_MNIST_ROW, _CIFAR_ROW) and rows not in self._label_counts:
            # The pixel below is either in the next row, or one image's width further along.
            sample = _centre(array.open(), axes=1)
            next_row = _roughness(sample)[0]
            beside, further = (_mean_step(sample[:, by:] - sample[:, :-by]) for by in (1, side))
            odd = _odd_one_out(next_row, beside, further)
            if odd == 2 or (odd is None and rows == values):
                return "HW"
            # A wide picture, such as a spectrogram, changes far more in `side` steps than in one.
            if odd is None and (not _is_oblong(rows, values) or further - beside > 4 * _CLEARLY):
                raise _ambiguous(array, "HW if it is one picture", "NHW or NHWC if each row is one")
        if channels == 1:
            return "NHW"
        sample = _centre(array.open(), axes=1)
        planar = _roughness(sample.reshape(-1, 3, side, side))[2:]
        mixed = _roughness(sample.reshape(-1, side, side, 3))[1:3]
        if abs(sum(planar) - sum(mixed)) < _CLEARLY:
            raise _ambiguous(array, "NCHW if each row has all its red first", "NHWC otherwise")
        return "NCHW" if sum(planar) < sum(mixed) else "NHWC"


def channel_axes(shape: tuple[int, ...]) -> str | None:
    """Of four axes, the short one that holds the channels tells the order."""
    usual = ("NHWC", "NCHW", "HWCN") if len(shape) == 4 else ()
    return next((axes for axes in usual if _fits(shape, axes)), None)


def _fits(shape: tuple[int, ...], axes: str) -> bool:
    lengths = dict(zip(axes, shape, strict=True))
    return lengths.get("C", 1) in _CHANNELS and min(lengths["H"], lengths["W"]) >= MIN_SIDE


def _side(values: int, channels: int) -> int:
    """Of the square image that has so many values, or 0."""
    side = math.isqrt(values // channels)
    return side if side * side * channels == values else 0


def _is_oblong(one: int, other: int) -> bool:
    """More than pictures are."""
    return max(one, other) > _MOST_OBLONG * min(one, other)


def _odd_one_out(first: float, middle: float, last: float) -> int | None:
    """Of the first and last of three roughnesses, the one that is clearly unlike the middle one."""
    near, far = sorted([abs(first - middle), abs(last - middle)])
    if near > 4 * _CLEARLY or far < 1.5 * near + _CLEARLY:
        return None
    return 0 if abs(first - middle) == far else 2


def _centre(values: np.ndarray, axes: int) -> np.ndarray:
    """A sample of floats, from the middle of the first `axes` axes."""
    starts = [max(0, length - _SAMPLED_SIDE) // 2 for length in values.shape[:axes]]
    centre = values[tuple(slice(start, start + _SAMPLED_SIDE) for start in starts)]
    return np.asarray(np.nan_to_num(centre.astype(np.float64), posinf=0, neginf=0))


def _roughness(values: np.ndarray) -> list[float]:
    """Along each axis."""
    return [_mean_step(np.diff(values, axis=axis)) for axis in range(values.ndim)]


def _mean_step(steps: np.ndarray) -> float:
    """As a logarithm, so that differences are ratios."""
    return math.log(np.abs(steps).sum() / max(1, steps.size) + 1e-12)


def _ambiguous(array: StoredArray, one: str, other: str) -> DatasetError:
    return DatasetError(
        f"The array {listed([array.name])} has the shape {array.shape}, which can be read in two "
        f"ways. Set axes to {one}, or to {other}."
    )
