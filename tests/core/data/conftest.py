import itertools
from pathlib import Path

import pytest

from cdlgan.data import import_dataset
from cdlgan.formats.dataset import Dataset
from cdlgan.specs.imports import ImportOptions
from tests.core.data.helpers import everything, write


@pytest.fixture
def imported(tmp_path):
    """Imports a path, a mapping of names to bytes, or the bytes of one file."""
    numbers = itertools.count()

    def run(source, resolution=32, **options):
        number = next(numbers)
        if not isinstance(source, Path):
            source = write(tmp_path / f"source-{number}", source)
        destination = tmp_path / "sets" / str(number)
        import_dataset(source, destination, ImportOptions(resolution=resolution, **options))
        return Dataset.open(destination)

    return run


@pytest.fixture
def shown(imported):
    """What one file becomes."""
    return lambda data, name="a", **options: everything(imported({name: data}, **options))[0]
