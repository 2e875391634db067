"""`--set a.b=c`."""

import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from cdlgan.errors import CdlganError, SpecError
from cdlgan.specs.base import merge
from cdlgan.specs.study import nested
from cdlgan.specs.text import MAX_SPEC_BYTES, load_document


def read_spec(path: str, assignments: Iterable[str]) -> object:
    """From a file or, for `-`, from stdin."""
    with sys.stdin.buffer if path == "-" else Path(path).open("rb") as file:
        document = load_document(file.read(MAX_SPEC_BYTES + 1))
    return overridden(document, assignments) if isinstance(document, dict) else document


def overridden(spec: Mapping[str, Any], assignments: Iterable[str]) -> dict[str, Any]:
    """Each value is read as it would be in a spec file."""
    layers = []
    for assignment in assignments:
        path, _, text = assignment.partition("=")
        if not all(path.strip().split(".")) or not text.strip():
            raise CdlganError(f"--set {assignment}: Write FIELD=VALUE, such as model.width=32.")
        try:
            layers.append(nested({path.strip(): load_document(os.fsencode(text))}))
        except SpecError as error:
            raise CdlganError(f"--set {path}: {error}") from None
    return merge(spec, *layers)


def stated(**values: object) -> dict[str, Any]:
    """Options that were left out are left to the service's defaults."""
    return {name: value for name, value in values.items() if value is not None}
