"""Train image GANs. Names load on first use, so that importing the package loads no torch."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cdlgan.data import load_dataset
    from cdlgan.errors import CdlganError
    from cdlgan.formats.events import Event
    from cdlgan.inference.model import Model, load_model
    from cdlgan.library import resolve, score, train
    from cdlgan.methods import LossTerm, Update
    from cdlgan.scores.copies import CopyDetector
    from cdlgan.training.run import Run

__all__ = [
    "CdlganError",
    "CopyDetector",
    "Event",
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
    "CopyDetector": "scores.copies",
    "Event": "formats.events",
    "LossTerm": "methods",
    "Model": "inference.model",
    "Run": "training.run",
    "Update": "methods",
    "load_dataset": "data",
    "load_model": "inference.model",
    "resolve": "library",
    "score": "library",
    "train": "library",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cdlgan' has no attribute {name!r}")
    return getattr(importlib.import_module(f"cdlgan.{_HOMES[name]}"), name)
