"""Train image GANs. Names load on first use, so that importing the package loads no torch."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cdlgan.data import load_dataset
    from cdlgan.errors import CdlganError
    from cdlgan.methods import LossTerm, Update
    from cdlgan.model import Model, load_model
    from cdlgan.notebook import Run, resolve, score, train

__all__ = [
    "CdlganError",
    "LossTerm",
    "Model",
    "Run",
    "Update",
    "load_dataset",
    "load_model",
    "resolve",
    "score",
    "train",
]

_HOMES = {
    "CdlganError": "errors",
    "LossTerm": "methods",
    "Model": "model",
    "Run": "notebook",
    "Update": "methods",
    "load_dataset": "data",
    "load_model": "model",
    "resolve": "notebook",
    "score": "notebook",
    "train": "notebook",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cdlgan' has no attribute {name!r}")
    return getattr(importlib.import_module(f"cdlgan.{_HOMES[name]}"), name)
