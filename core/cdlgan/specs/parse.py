"""From what a user sent to a job's spec, or to an error that names the field and the mend."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from cdlgan.errors import Problem, SpecError
from cdlgan.specs.base import Spec, choose
from cdlgan.specs.jobs import EvaluateSpec, ExportSpec, SampleSpec
from cdlgan.specs.train import STORED, TrainSpec

JobSpec = TrainSpec | SampleSpec | EvaluateSpec | ExportSpec
KINDS: dict[str, type[JobSpec]] = {
    "train": TrainSpec,
    "sample": SampleSpec,
    "evaluate": EvaluateSpec,
    "export": ExportSpec,
}

S = TypeVar("S", bound=Spec)


def validate(model: type[S], given: Any, context: object = None) -> S:
    try:
        return model.model_validate(given, context=context)
    except ValidationError as error:
        raise _spec_error(error) from None


def stored_training(resolved: Mapping[str, Any]) -> TrainSpec:
    """A job's spec, whichever release resolved it."""
    return validate(TrainSpec, resolved, STORED)


def parse_spec(given: Any) -> JobSpec:
    """The fully resolved spec. Its `model_dump(mode="json")` parses back to an equal one."""
    if not isinstance(given, Mapping):
        raise SpecError(
            Problem("", 'A spec is a mapping, such as {"kind": "train", "dataset": "digits"}.')
        )
    if "kind" not in given:
        raise SpecError(
            Problem("kind", f"This field is required. Choose from: {', '.join(KINDS)}.")
        )
    try:
        return KINDS[choose("kind", given["kind"], KINDS)].model_validate(given)
    except ValidationError as error:
        raise _spec_error(error) from None


def _spec_error(error: ValidationError) -> SpecError:
    return SpecError(*map(_problem, error.errors()))


def _problem(detail: ErrorDetails) -> Problem:
    message = {
        "missing": "This field is required. Add it.",
        "model_type": "Give a mapping of fields here, such as {}.",
    }.get(detail["type"], detail["msg"].removeprefix("Value error, "))
    return Problem(".".join(map(str, detail["loc"])), message)
