"""The imports that `load_dataset` keeps: checked at each use, and bounded by least recent use."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from cdlgan.data.limits import GIB
from cdlgan.data.temporary_files import temporary_folder
from cdlgan.errors import DatasetError
from cdlgan.formats.dataset import Dataset

MAX_CACHE_BYTES = 20 * GIB


def cached(entry: Path, build: Callable[[Path], object]) -> Dataset:
    """The dataset in the folder `entry`, which `build` makes if it is missing or damaged."""
    dataset = _intact(entry)
    if dataset is None:
        try:
            build(entry)
        except DatasetError:
            # Another process may have got there first.
            if not entry.exists():
                raise
        dataset = Dataset.open(entry)
    # A cache that is shared read-only still serves.
    with suppress(OSError):
        os.utime(entry)
        _trim(entry)
    return dataset


def _intact(entry: Path) -> Dataset | None:
    if not entry.exists():
        return None
    with suppress(DatasetError):
        if (dataset := Dataset.open(entry)).is_intact():
            return dataset
    _remove(entry)
    return None


def _trim(in_use: Path) -> None:
    others = [entry for entry in in_use.parent.glob("[!.]*/") if entry != in_use]
    held = _size(in_use)
    for entry in sorted(others, key=os.path.getmtime, reverse=True):
        held += _size(entry)
        if held > MAX_CACHE_BYTES:
            _remove(entry)


def _size(entry: Path) -> int:
    return sum(file.stat().st_size for file in entry.iterdir())


def _remove(entry: Path) -> None:
    """In one step, so that nobody opens half of it. Whoever has it mapped reads on."""
    with temporary_folder(entry.parent) as folder, suppress(FileNotFoundError):
        entry.rename(folder / entry.name)
