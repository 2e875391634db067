"""Specs from a command line: files, `--set a.b=c` and other options."""

import os
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from cdlgan.errors import CdlganError, SpecError
from cdlgan.specs.base import merge
from cdlgan.specs.jobs import MAX_GRID_SAMPLES
from cdlgan.specs.study import nested
from cdlgan.specs.text import MAX_SPEC_BYTES, load_document


def read_spec(path: str, assignments: Iterable[str]) -> dict[str, Any]:
    """From a file or, for `-`, from stdin."""
    with sys.stdin.buffer if path == "-" else Path(path).open("rb") as file:
        document = load_document(file.read(MAX_SPEC_BYTES + 1))
    if not isinstance(document, dict):
        raise CdlganError(f"{path}: A spec is a mapping of fields to values.")
    return overridden(document, assignments)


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


def seed_list(text: str) -> list[int]:
    """From `3,17,40-45`."""
    seeds: list[int] = []
    for part in text.split(","):
        ends = re.fullmatch(r"\s*([0-9]{1,10})\s*(?:-\s*([0-9]{1,10})\s*)?", part)
        span = range(int(ends[1]), int(ends[2] or ends[1]) + 1) if ends else range(0)
        if not span:
            raise CdlganError("--seeds: Write numbers and rising ranges, such as 3,17,40-45.")
        if len(seeds) + len(span) > MAX_GRID_SAMPLES:
            raise CdlganError(f"--seeds: Give up to {MAX_GRID_SAMPLES:,}. For more, use --count.")
        seeds += span
    return seeds


def without_none(**values: object) -> dict[str, Any]:
    """Options that were left out are left to the service's defaults."""
    return {name: value for name, value in values.items() if value is not None}
