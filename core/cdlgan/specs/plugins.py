"""Which plug-ins are installed, and which a spec needs. Each is `kind/name`, with its package."""

from cdlgan.specs.backbones import BACKBONES
from cdlgan.specs.extractors import EXTRACTORS
from cdlgan.specs.methods import METHODS
from cdlgan.specs.scoring import Scoring
from cdlgan.specs.train import TrainSpec


def installed() -> dict[str, str]:
    return (
        METHODS.plugins(*METHODS) | BACKBONES.plugins(*BACKBONES) | EXTRACTORS.plugins(*EXTRACTORS)
    )


def to_score(scoring: Scoring | None) -> dict[str, str]:
    return EXTRACTORS.plugins(scoring.extractor_kind) if scoring else {}


def to_sample(spec: TrainSpec) -> dict[str, str]:
    return BACKBONES.plugins(spec.model.backbone)


def to_train(spec: TrainSpec) -> dict[str, str]:
    networks = BACKBONES.plugins(spec.model.backbone, spec.model.d_backbone)
    return METHODS.plugins(spec.method) | networks | to_score(spec.evaluation)
