"""What people call a job. Clients import this, so no SQL loads here."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from cdlgan.specs import validate
from cdlgan.specs.base import Spec
from cdlgan.specs.study import StudySpec, Title, written
from cdlgan_store.jobs.imports import ADDING_KINDS

MAX_TAGS = 20
MAX_NOTES_LENGTH = 4000
_NOT_TEXT = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]")
_UNTELLING = ("kind", "dataset", "method", "job", "spent_seconds", "priority", "latents")
# A request with more fields than this is a whole spec, in which few are the sender's choice.
_MOST_TOLD = 20
_TELLING = ("model.backbone", "steps", "seed", "count", "format", "extractor")


def _check_notes(notes: str) -> str:
    if found := _NOT_TEXT.search(notes):
        raise ValueError(f"Notes are text. Remove their U+{ord(found[0]):04X}.")
    return notes


Tags = Annotated[
    list[Title], Field(max_length=MAX_TAGS), AfterValidator(lambda tags: list(dict.fromkeys(tags)))
]
Notes = Annotated[str, Field(max_length=MAX_NOTES_LENGTH), AfterValidator(_check_notes)]


class Labels(Spec):
    """They tell jobs apart, and never affect a run. Null clears one."""

    name: Title | None = None
    """One line of up to 80 characters. Commands take it in place of the id."""
    tags: Tags | None = None
    """Up to 20, each like a name. Lists can be filtered by one."""
    notes: Notes | None = None
    """Any text of up to 4,000 characters."""


class StudyRequest(StudySpec):
    """Every variant meets every combination of `vary`. Each such cell runs once for each seed."""

    tags: Tags | None = None
    """Given to each of its runs."""
    notes: Notes | None = None
    """Given to each of its runs."""


def given_in(request: Mapping[str, Any]) -> Labels:
    return validate(Labels, {key: request[key] for key in Labels.model_fields if key in request})


def removed_from(request: Any) -> Any:
    if not isinstance(request, Mapping) or request.get("kind") in ADDING_KINDS:
        return request
    return {key: value for key, value in request.items() if key not in Labels.model_fields}


def described(request: Mapping[str, Any], spec: Mapping[str, Any]) -> str:
    """What sets a job apart, for one with no name."""
    kind = spec["kind"]
    if kind in ADDING_KINDS:
        return f"{kind} {spec['name']}"
    fields = dict(_flattened(removed_from(request)))
    if len(request) > _MOST_TOLD:
        fields = {path: fields[path] for path in _TELLING if fields.get(path) is not None}
    subject = spec.get("job") or spec.get("dataset")
    parts = [subject, spec["method"]] if kind == "train" else [f"{kind} {subject}"]
    chosen = (f"{path}={written(fields[path])[:40]}" for path in fields if path not in _UNTELLING)
    return ", ".join([*parts, *chosen])


def _flattened(fields: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
