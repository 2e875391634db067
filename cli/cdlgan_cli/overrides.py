"""`--set a.b=c`."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from cdlgan.errors import CdlganError, SpecError
from cdlgan.specs.base import merge
from cdlgan.specs.text import load_document


def overridden(spec: Mapping[str, Any], assignments: Iterable[str]) -> dict[str, Any]:
    """Each value is read as it would be in a spec file."""
    layers = []
    for assignment in assignments:
        path, _, text = assignment.partition("=")
        names = path.strip().split(".")
        if not all(names) or not text.strip():
            raise CdlganError(f"--set {assignment}: Write FIELD=VALUE, such as model.width=32.")
        try:
            value: Any = load_document(os.fsencode(text))
        except SpecError as error:
            raise CdlganError(f"--set {path}: {error}") from None
        for name in reversed(names):
            value = {name: value}
        layers.append(value)
    return merge(spec, *layers)


def stated(**values: object) -> dict[str, Any]:
    """Options that were left out are left to the service's defaults."""
    return {name: value for name, value in values.items() if value is not None}
