"""Which pictures repeat one of a reference, also mirrored, shifted a little, blurred or noised.

Pictures are compared as blurred thumbnails. A picture's `ratio` is its distance from the nearest
of the reference, over its distance from the next nearest. A copy has a low one, and the reference
says how low: lower than its own pictures have among themselves.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cdlgan.errors import ScoreError
from cdlgan.formats.dataset import Images
from cdlgan.runtime.seeds import seeded

# Lengths are in 32nds of a side. A thumbnail leaves out the border, which a shift replaces.
_SIDE, _STRIDE, _BLUR = 12, 2, 1.4
_SHIFTS = (-2, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2)
# A picture that is blurred already is also seen with less blur of ours.
_LESS_BLUR = 1.0
_MOST_PIXELS_READ = 128
# The search through all pictures is in so many principal components, and leaves so many to compare.
_COMPONENTS, _CANDIDATES = 32, 12
_PROBES = 512
# The share of real pictures that may pass for copies, and the bounds of the limit that follows.
_FALSE_ALARMS, _LEAST_LIMIT, _MOST_LIMIT = 0.005, 0.15, 0.5
# A real picture with a ratio under this is a copy itself, such as one photograph saved twice.
_DUPLICATE = 0.1
_QUERY_ROWS, _REFERENCE_ROWS, _READ_PIXELS = 32, 1024, 2**19


class Matches(NamedTuple):
    is_copy: NDArray[np.bool_]
    original: NDArray[np.int64]
    """The place in the reference of the picture that each is nearest to."""
    ratio: NDArray[np.float32]
    """0 for the very picture, and about 1 for one that is no nearer to it than to others."""


class CopyDetector:
    """Keeps under 600 bytes for each picture. `on_progress` is told how many it has read."""

    def __init__(
        self, reference: Images, on_progress: Callable[[int], None] = lambda done: None
    ) -> None:
        info = reference.info
        if not info.is_pictures:
            raise ScoreError("Only pictures are checked for copies. Leave that metric out.")
        self.reference, self._channels = reference, info.channels
        thumbnails = torch.empty(info.images, info.channels, _SIDE, _SIDE, dtype=torch.uint8)
        for rows in torch.arange(info.images).split(_READ_PIXELS // info.resolution**2):
            on_progress(int(rows[0]))
            thumbnails[rows] = _thumbnails(reference.take(rows.numpy()), (0,))[:, 0].round().byte()
        # Repeats of one picture would be each other's neighbours, and hide its copies.
        whole = thumbnails.flatten(1).numpy().view(f"V{thumbnails[0].numel()}").ravel()
        self._places = np.sort(np.unique(whole, return_index=True)[1])
        self._thumbnails = thumbnails[torch.from_numpy(self._places)]

        order = torch.randperm(len(self._places), generator=seeded("copies"))
        some = _normalised(self._thumbnails[order[:4096]])
        self._axes = torch.linalg.eigh(some.T @ some).eigenvectors[:, -_COMPONENTS:]
        parts = self._thumbnails.split(_REFERENCE_ROWS)
        self._index = [self._indexed(_normalised(part)) for part in parts]

        ratios = []
        for rows in order[:_PROBES].split(_QUERY_ROWS):
            on_progress(info.images)
            ratios.append(self._nearest(reference.take(self._places[rows.numpy()]), rows)[1])
        distinct = torch.cat([*ratios, torch.ones(1)])
        usual = distinct[distinct > _DUPLICATE].quantile(_FALSE_ALARMS, interpolation="lower")
        self.limit = min(max(0.9 * usual.item(), _LEAST_LIMIT), _MOST_LIMIT)
        """A ratio under this is a copy's."""

    def match(self, pixels: NDArray[np.uint8]) -> Matches:
        """`pixels` are N × H × W × C, of any size."""
        is_square = pixels.ndim == 4 and pixels.shape[1] == pixels.shape[2]
        if not (is_square and pixels.size and pixels.dtype == np.uint8):
            raise ScoreError("Give one or more square pictures, as uint8 of N × H × W × C.")
        starts = range(0, len(pixels), _QUERY_ROWS)
        found = [self._nearest(pixels[start : start + _QUERY_ROWS]) for start in starts]
        rows, ratio = (torch.cat(part).numpy() for part in zip(*found, strict=True))
        return Matches(ratio < self.limit, self._places[rows], ratio)

    def _indexed(self, pictures: Tensor) -> Tensor:
        """With two more columns, so that its product with a query is −distance² / 2."""
        points = pictures @ self._axes
        own = points.square().sum(1, keepdim=True) / 2
        return torch.cat([points, -own, torch.ones_like(own)], 1)

    def _nearest(
        self, pixels: NDArray[np.uint8], themselves: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Each one's nearest row and its ratio, leaving out the rows of `themselves`."""
        sharper = _thumbnails(pixels, _SHIFTS[::2], _LESS_BLUR)
        shifted = torch.cat([_thumbnails(pixels, _SHIFTS), sharper], 1)
        if shifted.shape[2] != self._channels:
            shifted = shifted.mean(2, keepdim=True).expand(-1, -1, self._channels, -1, -1)
        views = _normalised(torch.cat([shifted, shifted.flip(-1)], 1))
        # Whole shifts are fine enough for the search.
        plain = views.unflatten(1, (2, -1))[:, :, : len(_SHIFTS) ** 2]
        coarse = plain.unflatten(2, (len(_SHIFTS), -1))[:, :, ::2, ::2].flatten(1, 3)
        rows = self._candidates(coarse, _CANDIDATES + (themselves is not None))
        distances = _distances(views, _normalised(self._thumbnails[rows]))
        if themselves is not None:
            distances[rows == themselves[:, None]] = math.inf
        distances, order = distances.sort()
        # A reference of very few pictures is filled up with unrelated ones, which lie 1 away.
        others = torch.nn.functional.pad(distances, (0, _CANDIDATES), value=1)[:, 1:_CANDIDATES]
        ratio = distances[:, 0] / others.clamp(1e-3, 1).mean(1)
        return rows.gather(1, order[:, :1])[:, 0], ratio.clamp(max=1)

    def _candidates(self, views: Tensor, count: int) -> Tensor:
        points = views @ self._axes
        own = points.square().sum(2, keepdim=True) / 2
        points = torch.cat([points, torch.ones_like(own), -own], 2)
        nearness = torch.empty(len(views), 0)
        rows = torch.empty(len(views), 0, dtype=torch.int64)
        for number, part in enumerate(self._index):
            products = points @ part.T
            places = number * _REFERENCE_ROWS + torch.arange(len(part)).expand(len(views), -1)
            nearness = torch.cat([nearness, products.amax(1)], 1)
            nearness, kept = nearness.topk(min(count, nearness.shape[1]))
            rows = torch.cat([rows, places], 1).gather(1, kept)
        return rows


def _thumbnails(
    pixels: NDArray[np.uint8], shifts: tuple[float, ...], blur: float = _BLUR
) -> Tensor:
    """N × shifts² × C × side × side."""
    size = pixels.shape[1]
    read = slice(None, None, math.ceil(size / _MOST_PIXELS_READ))
    places = (torch.arange(size)[read] + 0.5) * 32 / size - 16
    centres = (torch.arange(_SIDE) - (_SIDE - 1) / 2) * _STRIDE + torch.tensor(shifts)[:, None]
    exponents = -((centres.reshape(-1, 1) - places) / blur).square() / 2
    # Far tails would be denormal numbers, which are slow to multiply.
    weights = exponents.clamp(min=-30).softmax(1)
    planes = np.ascontiguousarray(pixels[:, read, read].transpose(0, 3, 1, 2), np.float32)
    sheets = weights @ (torch.from_numpy(planes) @ weights.T)
    sheets = sheets.reshape(len(pixels), -1, len(shifts), _SIDE, len(shifts), _SIDE)
    thumbnails: Tensor = sheets.permute(0, 2, 4, 1, 3, 5).flatten(1, 2)
    return thumbnails


def _normalised(thumbnails: Tensor) -> Tensor:
    """Flat, and free of brightness, tint and contrast. A blank picture's noise stays small."""
    values = thumbnails.float()
    values = (values - values.mean((-2, -1), keepdim=True)).flatten(-3)
    return torch.nn.functional.normalize(values, dim=-1, eps=2 * math.sqrt(values.shape[-1]))


def _distances(views: Tensor, candidates: Tensor) -> Tensor:
    """From the best view, less what a finer shift or a blur explains: a tangent distance."""
    best = (candidates @ views.mT).argmax(2)
    view = views[torch.arange(len(views))[:, None], best]
    middle = ((view + candidates) / 2).unflatten(2, (-1, _SIDE, _SIDE))
    edged = torch.nn.functional.pad(middle.flatten(0, 1), (1, 1, 1, 1), "replicate")
    left, right = edged[..., 1:-1, :-2], edged[..., 1:-1, 2:]
    above, below = edged[..., :-2, 1:-1], edged[..., 2:, 1:-1]
    centre = edged[..., 1:-1, 1:-1]
    changes = [right - left, below - above, left + right + above + below - 4 * centre, centre]
    tangents = torch.stack(changes, 1).flatten(2)
    difference = (view - candidates).flatten(0, 1)[..., None]
    gram = tangents @ tangents.mT + 1e-2 * torch.eye(len(changes))
    explained: Tensor = tangents.mT @ torch.linalg.solve(gram, tangents @ difference)
    return (difference - explained).square().sum((1, 2)).sqrt().reshape(best.shape)
