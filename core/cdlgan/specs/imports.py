"""How pictures become a dataset."""

import math
import re
from typing import Annotated, Any, Literal, Self

from PIL import ImageColor
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from cdlgan.errors import Problem, SpecError
from cdlgan.formats.dataset import RESOLUTIONS, DatasetInfo
from cdlgan.specs.base import Integer, Number, Seed, Spec, Spelled, plain_spelling, refuse

SPLIT_WORDS = {
    "train": "train",
    "training": "train",
    "trainval": "train",
    "test": "test",
    "holdout": "test",
    "testing": "test",
    "t10k": "test",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "dev": "validation",
    "eval": "validation",
    "evaluation": "validation",
}
_ALWAYS_WRITTEN = ("resolution", "fit", "crop", "split", "subset", "seed")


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


def _colour(given: str) -> str:
    """One spelling for each colour, so that equal options compare equal."""
    spelled = given.strip().lower().replace(" ", "")
    try:
        # A shell takes # for a comment, and a URL for its end.
        rgb = ImageColor.getrgb(f"#{spelled}" if re.fullmatch("[0-9a-f]{6}", spelled) else spelled)
    except ValueError:
        rgb = None
    if not rgb or len(rgb) != 3 or max(rgb) > 255:
        raise ValueError("Give a colour's name, such as black, or its hex digits, such as 808080.")
    return {"ffffff": "white", "000000": "black"}.get(digits := bytes(rgb).hex(), f"#{digits}")


def _axes(given: str) -> str:
    axes = re.sub("[ ,X×]", "", given.upper())
    if not {"H", "W"} <= set(axes) <= set("NHWC") or len(set(axes)) < len(axes):
        raise ValueError(
            "Give the array's axes in order, from N (count), H (height), W (width) and "
            "C (channels), such as NHW, HWN or NCHW."
        )
    return axes


Text = Annotated[str, Field(min_length=1, max_length=300, pattern=r"^[^\x00-\x1f]*$")]
Level = Annotated[Number, Field(ge=-1e38, le=1e38)]
Count = Annotated[Integer, Field(ge=1, lt=2**31)]
Split = Annotated[Literal["train", "test", "validation", "all"], BeforeValidator(_split_name)]


class ImportOptions(Spec):
    resolution: Annotated[Count, AfterValidator(_usable)] | None = None
    """In pixels: 16, 32, 64, 128, 256 or 512. By default it follows the pictures, up to 64."""
    fit: Annotated[Literal["crop", "pad"], Spelled] = "crop"
    """How a picture is made square: crop its centre, or pad it with the background."""
    crop: Count | None = None
    """Keep only a centre square of this many pixels, such as 178, 160 or 108 for CelebA."""
    split: Split | None = None
    """Which part to take, where the source has train and test parts. By default, train."""
    subset: Count | None = None
    """Keep only this many images, drawn at random."""
    seed: Seed = 0
    """Decides which images the subset holds."""
    background: Annotated[Text, AfterValidator(_colour)] = "white"
    """What lies behind transparent parts and in padding: a colour's name or six hex digits."""
    classes_from: Annotated[Literal["auto", "folders", "none"], Spelled] = "auto"
    """`auto` takes a table of labels, or else folders that are not numbered shards."""
    label_table: Text | None = None
    """The source's file that holds the labels, such as train.csv. By default it is found."""
    label_column: Text | None = None
    """The column of that table, or of a Parquet file, that holds the labels."""
    keep_masks: bool = False
    """Also take files that pair with pictures and are named as their masks."""
    pages: Annotated[Literal["first", "all"], Spelled] | None = None
    """Which pages of a TIFF to take. By default all of a lone stack, and otherwise the first."""
    black_level: Level | None = None
    """The value that is black, where values are not 8-bit. 0 if only white_level is set."""
    white_level: Level | None = None
    """The value that is white, such as 4095. By default it follows the whole dataset's values."""
    axes: Annotated[Text, AfterValidator(_axes)] | None = None
    """The order of an array's axes, such as NHW, HWN or NCHW. By default it follows the shape."""

    @property
    def levels(self) -> tuple[float, float] | None:
        return None if self.white_level is None else (self.black_level or 0, self.white_level)

    def inheriting(self, base: DatasetInfo) -> Self:
        """For pictures that are added to `base`, which are read as its own were."""
        if not base.is_pictures:
            raise SpecError(Problem("base", "It holds numbers, so pictures cannot be added to it."))
        stated = self.model_dump(exclude_defaults=True)
        settled: dict[str, object] = {"resolution": base.resolution}
        if base.pixel_options is not None:
            # Levels are compared once the values are known, since the base may have chosen its own.
            fields = type(self).model_fields
            settled |= {name: fields[name].default for name in ("fit", "crop", "background")}
            settled |= base.pixel_options
        for name, value in settled.items():
            if stated.get(name, value) != value:
                had = f"no {name}" if value is None else f"{name} {value}"
                message = (
                    f"It was imported with {had}, and its pixels cannot be read again with "
                    f"{name} {stated[name]}. Remove {name}, or import all the pictures at once."
                )
                raise SpecError(Problem("base", message))
        return self.model_validate(stated | settled)

    @model_serializer(mode="wrap")
    def _without_unused(self, write: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """`cdlgan train` names its dataset after this, so a new option must not show unless set."""
        fields = type(self).model_fields
        return {
            name: value
            for name, value in write(self).items()
            if name in _ALWAYS_WRITTEN or value != fields[name].default
        }

    @model_validator(mode="after")
    def _black_under_white(self) -> Self:
        if self.white_level is None and self.black_level is not None:
            refuse("white_level", "Set this too, or remove black_level.")
        if self.levels and self.levels[0] >= self.levels[1]:
            refuse("white_level", "It must be above black_level, which is 0 unless it is set.")
        return self

    @model_validator(mode="after")
    def _one_source_of_classes(self) -> Self:
        if self.classes_from != "auto" and (self.label_table or self.label_column):
            refuse("classes_from", "Remove either this, or label_table and label_column.")
        return self

    @model_validator(mode="after")
    def _crop_or_pad(self) -> Self:
        if self.crop and self.fit == "pad":
            refuse("crop", "A fixed crop is square already. Remove either crop or fit: pad.")
        return self
