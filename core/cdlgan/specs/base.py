"""What every spec shares: no unknown fields, forgiving spelling, and errors with the mend."""

import difflib
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Annotated, Any, NoReturn, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError

from cdlgan.errors import Problem, SpecError


def refuse(field: str, message: str) -> NoReturn:
    """Fail validation at `field`, a dotted path from the model being validated."""
    error = PydanticCustomError("refused", "{message}", {"message": message})
    details = InitErrorDetails(type=error, loc=tuple(field.split(".")), input=None)
    raise ValidationError.from_exception_data("spec", [details])


def nearest(word: str, known: Iterable[str]) -> str | None:
    return next(iter(difflib.get_close_matches(word[:100].lower(), known, n=1, cutoff=0.7)), None)


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of `known`, or else lists them."""
    known = list(known)
    by_last_part = {path.rpartition(".")[2]: path for path in reversed(known)}
    if close := nearest(word, by_last_part):
        return f"Did you mean '{by_last_part[close]}'?"
    if choices := [path for path in known if "." not in path]:
        return f"Choose from: {', '.join(choices)}."
    return "Remove it."


def plain_spelling(value: Any) -> Any:
    """`SNGAN` and `WGAN_GP` mean `sngan` and `wgan-gp`."""
    return value.strip().lower().replace("_", "-") if isinstance(value, str) else value


def choose(field: str, value: Any, known: Collection[str]) -> str:
    """The member of `known` that `value` spells."""
    for name in known:
        if plain_spelling(name) == plain_spelling(value):
            return name
    shown = ascii(value)[:60]
    mend = suggestion(shown.strip("'"), known)
    raise SpecError(Problem(field, f"{shown} is not a known {field.rpartition('.')[2]}. {mend}"))


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("Give a number, not true or false.")
    return value


Spelled = BeforeValidator(plain_spelling)
Integer = Annotated[int, BeforeValidator(_not_boolean)]
Number = Annotated[float, BeforeValidator(_not_boolean)]
Weight = Annotated[Number, Field(ge=0, le=1e6)]
Seed = Annotated[Integer, Field(ge=0, lt=2**32)]


class Spec(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_fields(cls, given: Any) -> Any:
        if isinstance(given, Mapping) and cls.model_config["extra"] == "forbid":
            for key in given:
                if key not in cls.model_fields:
                    name = str(key)[:60].encode(errors="replace").decode()
                    refuse(name, f"Unknown field. {suggestion(name, cls.field_paths())}")
        return given

    @classmethod
    def field_paths(cls) -> Iterator[str]:
        """Own fields first, then nested ones, so that a misplaced field is found too."""
        yield from cls.model_fields
        for name, field in cls.model_fields.items():
            for kind in (field.annotation, *get_args(field.annotation)):
                if isinstance(kind, type) and issubclass(kind, Spec):
                    yield from (f"{name}.{path}" for path in kind.field_paths())


def validate[S: Spec](model: type[S], given: Any) -> S:
    """Raises a `SpecError` that names each field at fault, and the mend."""
    try:
        return model.model_validate(given)
    except ValidationError as error:
        raise SpecError(*map(_problem, error.errors())) from None


def _problem(detail: ErrorDetails) -> Problem:
    message = {
        "missing": "This field is required. Add it.",
        "model_type": "Give a mapping of fields here, such as {}.",
    }.get(detail["type"], detail["msg"].removeprefix("Value error, "))
    return Problem(".".join(map(str, detail["loc"])), message)


def merge(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win, field by field, at any depth."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            below = merged.get(key)
            both_nest = isinstance(value, Mapping) and isinstance(below, Mapping)
            merged[key] = merge(merged[key], value) if both_nest else value
    return merged
