"""What a new run does without the pretrained weights that its spec names."""

from pathlib import Path

from cdlgan.errors import WeightsError
from cdlgan.formats.checkpoint import read_header
from cdlgan.formats.dataset import DatasetInfo
from cdlgan.ranks import Ranks
from cdlgan.runtime import weights
from cdlgan.specs import TrainSpec
from cdlgan.specs.resolver import offline
from cdlgan.training.fine_tuning import gives_discriminator


def with_weights_at_hand(
    spec: TrainSpec,
    resolution: int,
    reference: DatasetInfo,
    ranks: Ranks,
    resume: Path | None,
    fine_tune: Path | None,
) -> tuple[TrainSpec, list[str]]:
    """The spec to run, and warnings if it has changed. A D that has learnt keeps its heads."""

    def obstacle(name: str) -> str:
        try:
            found = ""
            if name in weights.PINNED:
                weights.fetch(name)
        except WeightsError as error:
            found = str(error)
        return max(ranks.gather(found))

    of_d = obstacle(getattr(spec.model.d_options, "features", ""))
    if of_d and (resume or (fine_tune and gives_discriminator(read_header(fine_tune), resolution))):
        raise WeightsError(f"This run cannot go on as it began. {of_d}")
    scoring = spec.evaluation
    is_optional = (
        scoring
        and scoring.feature_metrics
        and scoring.extractor == "dinov2"
        and not scoring.required
    )
    of_score = obstacle(weights.DINOV2) if is_optional and not resume else None
    spec = offline(spec, reference, trains=bool(of_d), scores=bool(of_score))
    is_scored = spec.evaluation and spec.evaluation.feature_metrics
    fate = "is scored by the classifier" if is_scored else "will not be scored"
    return spec, [
        *([f"This run trains on pixels alone, which learns more slowly. {of_d}"] if of_d else []),
        *([f"This run {fate}. {of_score}"] if of_score else []),
    ]
