"""The spec of a study: a matrix of training runs."""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from itertools import combinations, product
from operator import getitem
from typing import Annotated, Any, NamedTuple, Self

from pydantic import AfterValidator, Field, JsonValue, field_validator, model_validator

from cdlgan.errors import Problem, SpecError
from cdlgan.specs.base import Seed, Spec, merge, plain_spelling, refuse
from cdlgan.specs.resolver import resolve_training
from cdlgan.specs.text import MAX_DEPTH
from cdlgan.specs.train import TrainSpec

MAX_RUNS = 1000


# Marks that come unseen with pasted text: soft hyphen, zero-width spaces, marks of direction.
_UNSEEN = re.compile(r"[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
# These two are unseen too, but they are part of Persian words and of emoji.
_JOINERS = "\u200c\u200d"


def _tidied(title: str) -> str:
    """Any kind of space as a plain one, and none at the ends."""
    lines = _UNSEEN.sub("", title).strip().splitlines()
    return "\n".join(re.sub(r"\s", " ", line) for line in lines)


def _check_title(given: str) -> str:
    title = _tidied(given)
    if not title.strip(_JOINERS) or len(title) > 80:
        raise ValueError("A name is one line of 1 to 80 characters.")
    for character in title:
        if not character.isprintable() and character not in _JOINERS:
            raise ValueError(f"A name is one line of text. Remove its U+{ord(character):04X}.")
    return title


Title = Annotated[str, AfterValidator(_check_title)]
Fields = dict[str, JsonValue]


def nested(fields: Mapping[str, Any]) -> dict[str, Any]:
    """`{"model.width": 4}` as `{"model": {"width": 4}}`."""
    layers = []
    for path, value in fields.items():
        for name in reversed(path.split(".", MAX_DEPTH)):
            value = {name: value}
        layers.append(value)
    return merge(*layers)


def written(value: object) -> str:
    """A field's value as it would be typed."""
    return value if isinstance(value, str) else json.dumps(value)


def _paths(fields: Mapping[str, Any]) -> Iterator[str]:
    for name, value in fields.items():
        if isinstance(value, Mapping):
            yield from (f"{name}.{path}" for path in _paths(value))
        else:
            yield name


def _overlap(first: str, second: str) -> bool:
    return f"{first}.".startswith(f"{second}.") or f"{second}.".startswith(f"{first}.")


class StudySpec(Spec):
    """Every variant meets every combination of `vary`. Each such cell runs once for each seed."""

    name: Title | None = None
    """A title for lists and plots."""
    base: Fields
    """A training spec: what all runs share."""
    variants: dict[Title, Fields | None] = Field(default_factory=dict)
    """Named sets of fields that change together."""
    vary: dict[str, Annotated[list[JsonValue], Field(min_length=1)]] = Field(
        default_factory=dict, max_length=16
    )
    """Dotted paths, each with the values that it takes."""
    seeds: tuple[Seed, ...] | None = Field(default=None, min_length=1)
    """By default, the base's one seed."""

    @model_validator(mode="before")
    @classmethod
    def _lists_are_lists(cls, given: Any) -> Any:
        if isinstance(given, Mapping):
            if not isinstance(given.get("seeds") or [], list | tuple):
                refuse("seeds", "List the seeds, such as [0, 1, 2].")
            vary = given.get("vary")
            for path, values in vary.items() if isinstance(vary, Mapping) else ():
                if not isinstance(values, list | tuple):
                    refuse(f"vary.{path}", "Map a dotted path to a list, as in model.width: [8].")
        return given

    @field_validator("variants", mode="before")
    @classmethod
    def _names_differ(cls, given: Any) -> Any:
        if isinstance(given, Mapping) and len({_tidied(str(name)) for name in given}) < len(given):
            raise ValueError("Two names differ only in their white space. Rename one.")
        return given

    @model_validator(mode="after")
    def _is_a_matrix(self) -> Self:
        seeds = self.seeds or (0,)
        runs = math.prod(map(len, self.vary.values())) * (len(self.variants) or 1) * len(seeds)
        if runs > MAX_RUNS:
            raise ValueError(
                f"This makes {runs:,} runs, and a study holds at most {MAX_RUNS:,}. "
                "Give fewer values or seeds, or split it."
            )
        if len(set(seeds)) < len(seeds):
            refuse("seeds", "A repeated seed repeats its run, and narrows the spread. Remove it.")
        for first, second in combinations(self.vary, 2):
            if _overlap(first, second):
                refuse(f"vary.{second}", f"It overlaps {first}. Vary only one of them.")
        if "seed" in self.vary:
            refuse("vary.seed", "List these under seeds, so that the table averages over them.")
        for name, fields in self.variants.items():
            for path in _paths(fields or {}):
                if path == "seed" or any(_overlap(path, varied) for varied in self.vary):
                    other = "seeds" if path == "seed" else "vary"
                    refuse(f"variants.{name}.{path}", f"This is set by {other}. Remove it here.")
        return self

    def cells(
        self, resolve: Callable[[Mapping[str, Any]], TrainSpec] = resolve_training
    ) -> list["Cell"]:
        """Raises `SpecError` for the first that is no training spec.

        Cells that fine-tune need a `resolve` that knows their parents.
        """
        cells: dict[str, Cell] = {}
        variants: list[str | None] = [*self.variants] or [None]
        for variant, *chosen in product(variants, *self.vary.values()):
            assert variant is None or isinstance(variant, str)
            own = (variant and self.variants[variant]) or {}
            place = Place(variant, own, dict(zip(self.vary, chosen, strict=True)))
            given = merge(*map(nested, (self.base, own, place.values)))
            with place.blamed():
                spec = resolve(given)
            resolved = spec.model_dump(mode="json")
            values = {
                path: _respelled(value, reduce(getitem, path.split("."), resolved))
                for path, value in place.values.items()
            }
            place = Place(variant, own, values)
            if place.name in cells:
                message = f"The cell '{place.name}' comes twice. Remove the repeated value."
                raise SpecError(Problem("vary", message))
            cells[place.name] = Cell(place, given, spec)
        return list(cells.values())


def _respelled(given: Any, resolved: Any) -> Any:
    """As much of the resolved value as was given, so that `CDL` and `cdl` are one cell."""
    if isinstance(given, Mapping) and isinstance(resolved, Mapping):
        return {name: _respelled(value, resolved.get(name)) for name, value in given.items()}
    if given is None or plain_spelling(given) == "auto":
        # What these become depends on the dataset and the hardware, which are not known yet.
        return plain_spelling(given)
    return resolved


@dataclass(frozen=True)
class Place:
    """Where a cell lies in its study."""

    variant: str | None
    variant_fields: Mapping[str, Any]
    values: dict[str, Any]

    @property
    def name(self) -> str:
        parts = [f"{path}={written(value)}" for path, value in self.values.items()]
        return ", ".join(filter(None, [self.variant, *parts])) or "base"

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Turns errors in the cell's training spec into errors in the study's."""
        try:
            yield
        except SpecError as error:
            raise SpecError(*map(self._located, error.problems)) from None

    def _located(self, problem: Problem) -> Problem:
        parts = {"vary": self.values, f"variants.{self.variant}": self.variant_fields}
        setters = (
            part
            for part, fields in parts.items()
            if any(_overlap(problem.field, path) for path in _paths(fields))
        )
        field = f"{next(setters, 'base')}.{problem.field}".rstrip(".")
        return Problem(field, f"In the cell '{self.name[:200]}': {problem.message}")


class Cell(NamedTuple):
    place: Place
    given: dict[str, Any]
    spec: TrainSpec
    """What `given` resolves to, before its dataset is looked at or a seed is chosen."""
