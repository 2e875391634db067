"""How pictures become a dataset."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from cdlgan.formats.dataset import RESOLUTIONS
from cdlgan.specs.base import Integer, Seed, Spec, Spelled, plain_spelling, refuse

SPLIT_WORDS = {
    "train": "train",
    "training": "train",
    "test": "test",
    "testing": "test",
    "t10k": "test",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
}


def _usable(resolution: int) -> int:
    if resolution not in RESOLUTIONS:
        nearest = min(RESOLUTIONS, key=lambda size: abs(math.log(size) - math.log(resolution)))
        raise ValueError(
            f"The networks cannot make {resolution} px. The nearest that they can is {nearest}; "
            f"they make {', '.join(map(str, RESOLUTIONS))}."
        )
    return resolution


def _split_name(given: Any) -> Any:
    given = plain_spelling(given)
    return SPLIT_WORDS.get(given, given) if isinstance(given, str) else given


Count = Annotated[Integer, Field(ge=1, lt=2**31)]
Split = Annotated[Literal["train", "test", "validation", "all"], BeforeValidator(_split_name)]


class ImportOptions(Spec):
    resolution: Annotated[Count, AfterValidator(_usable)] | None = None
    """Side in pixels: 16, 32, 64, 128 or 256. By default it follows the pictures, up to 64."""
    fit: Annotated[Literal["crop", "pad"], Spelled] = "crop"
    """How a picture is made square: crop its centre, or pad it with white."""
    crop: Count | None = None
    """Keep only a centre square of this many pixels, such as 178, 160 or 108 for CelebA."""
    split: Split | None = None
    """Which part to take, where the source has train and test parts. By default, train."""
    subset: Count | None = None
    """Keep only this many images, drawn at random."""
    seed: Seed = 0
    """Decides which images the subset holds."""

    @model_validator(mode="after")
    def _crop_or_pad(self) -> Self:
        if self.crop and self.fit == "pad":
            refuse("crop", "A fixed crop is square already. Remove either crop or fit: pad.")
        return self
