"""Pictures as people keep them, read once into a stored dataset. Nothing here loads torch."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cdlgan.data.built_in import build_built_in
    from cdlgan.data.importer import import_dataset
    from cdlgan.data.loading import load_dataset

__all__ = ["build_built_in", "import_dataset", "load_dataset"]

# Lazy, so that a decoder process starts without the specs.
_HOMES = {"build_built_in": "built_in", "import_dataset": "importer", "load_dataset": "loading"}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
