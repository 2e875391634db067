"""What turns pixels into the features that scores compare."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from cdlgan.formats.dataset import Images
from cdlgan.ranks import Ranks
from cdlgan.specs import Options


class Features(NamedTuple):
    values: Tensor
    """N × d."""
    logits: Tensor
    """N × classes, or N × 3 × classes for stacked digits. N × 0 if there are none."""


@dataclass(frozen=True)
class LoadedExtractor:
    extract: Callable[[Tensor], Features]
    """Takes stored pixels, N × H × W × C, on the ranks' device."""
    sha256: str | None
    batch_size: int
    warning: str | None = None
    precision: str = "float32"
    """A reference is cached for each, since rounding cancels only if both sides have it."""


@dataclass(frozen=True)
class ExtractorContext:
    """What loading an extractor may need."""

    name: str
    options: Options
    reference: Images
    ranks: Ranks
    cache: Path


def identity(context: ExtractorContext) -> LoadedExtractor:
    def extract(numbers: Tensor) -> Features:
        return Features(numbers.flatten(1), numbers.new_empty(len(numbers), 0))

    return LoadedExtractor(extract, None, batch_size=4096)


def as_colour(pixels: Tensor) -> Tensor:
    """uint8, N × 3 × H × W."""
    return pixels.permute(0, 3, 1, 2).expand(-1, 3, -1, -1)
