"""The registry of extractors: what turns images into the features that scores compare."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import Field

from cdlgan.specs.base import Integer
from cdlgan.specs.registry import Options, Registry, lazily

_DISTANCES = ("fid", "kid", "precision_recall", "coverage")


@dataclass(frozen=True)
class Extractor:
    load: Callable[..., Any]
    """From an `ExtractorContext` to a `LoadedExtractor`."""
    options: type[Options] = Options
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Fields of `evaluation`, or of an evaluate spec."""
    metrics: tuple[str, ...] = _DISTANCES
    """Those that it can give. Training takes the first by default."""
    argument: str = ""
    """A pattern for what follows a colon in its name, if anything does."""
    needs_classes: bool = False
    takes_numbers: bool = False


class Dinov2Options(Options):
    side: Integer = Field(default=224, ge=28, le=518, multiple_of=14)
    """Pictures are resized to this many pixels. Scores at two sizes cannot be compared."""


_BUILT_IN = {
    "dinov2": Extractor(lazily("cdlgan.scores.dinov2:load"), Dinov2Options),
    "inception": Extractor(
        lazily("cdlgan.scores.inception:load"),
        metrics=("fid", "kid", "inception_score", "precision_recall", "coverage"),
    ),
    # No slash or second colon: timm would read those as a path or a hub address.
    "timm": Extractor(
        lazily("cdlgan.scores.timm_model:load"), argument="[a-z0-9_][a-z0-9_.]{0,99}"
    ),
    "classifier": Extractor(
        lazily("cdlgan.scores.classifier:load"), metrics=(*_DISTANCES, "modes"), needs_classes=True
    ),
    "identity": Extractor(
        lazily("cdlgan.scores.extractor:identity"), metrics=("wasserstein_1",), takes_numbers=True
    ),
}
EXTRACTORS = Registry("extractor", Extractor, _BUILT_IN)
