"""Loss terms. `cdlgan.specs.methods.METHODS` names the function that builds each method's."""

import pkgutil

from cdlgan.formats.checkpoint import DataShape
from cdlgan.methods.adversarial import Adversarial
from cdlgan.methods.term import LossTerm
from cdlgan.methods.update import Extra, Update
from cdlgan.specs.methods import METHODS
from cdlgan.specs.train import TrainSpec

__all__ = ["Extra", "LossTerm", "Update", "build_terms"]


def build_terms(spec: TrainSpec, shape: DataShape) -> list[LossTerm]:
    terms: list[LossTerm] = [Adversarial(spec.loss)] if spec.loss else []
    if builder := METHODS[spec.method].terms:
        terms += pkgutil.resolve_name(builder)(spec, shape)
    return terms
