"""Loss terms. `cdlgan.specs.methods` is the registry of the methods that they make up."""

from cdlgan.formats.checkpoint import DataShape
from cdlgan.methods.adversarial import Adversarial, Relativistic
from cdlgan.methods.r_penalty import RPenalty
from cdlgan.methods.term import LossTerm
from cdlgan.methods.update import Extra, Update
from cdlgan.specs.methods import METHODS
from cdlgan.specs.train import TrainSpec

__all__ = ["Extra", "LossTerm", "Update", "build_terms"]


def build_terms(spec: TrainSpec, shape: DataShape) -> list[LossTerm]:
    terms: list[LossTerm] = []
    if spec.loss:
        terms.append(Relativistic() if spec.loss == "relativistic" else Adversarial(spec.loss))
    for gamma, on_reals in ((spec.r1, True), (spec.r2, False)):
        if gamma:
            terms.append(RPenalty(gamma, on_reals=on_reals))
    return terms + METHODS.require(spec.method).terms(spec, shape)
