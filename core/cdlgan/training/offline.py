"""What a new run does without the pretrained weights that its spec names."""

from cdlgan.errors import WeightsError
from cdlgan.formats.dataset import DatasetInfo
from cdlgan.ranks import Ranks
from cdlgan.runtime import weights
from cdlgan.specs import TrainSpec
from cdlgan.specs.resolver import offline


def with_weights_at_hand(
    spec: TrainSpec, reference: DatasetInfo, ranks: Ranks, *, has_weights: bool
) -> tuple[TrainSpec, list[str]]:
    """The spec to run, and warnings if it has changed. A D that `has_weights` keeps its heads."""

    def obstacle(name: str) -> str:
        try:
            found = ""
            if name in weights.PINNED:
                weights.fetch(name)
        except WeightsError as error:
            found = str(error)
        return max(ranks.gather(found))

    of_d = obstacle(getattr(spec.model.d_options, "features", ""))
    if of_d and has_weights:
        raise WeightsError(f"This run cannot go on as it began. {of_d}")
    scoring = spec.evaluation
    is_optional = scoring and scoring.extractor == "dinov2" and not scoring.required
    of_score = obstacle(weights.DINOV2) if is_optional and not has_weights else None
    spec = offline(spec, reference, trains=bool(of_d), scores=bool(of_score))
    fate = "is scored by the classifier" if spec.evaluation else "will not be scored"
    return spec, [
        *([f"This run trains on pixels alone, which learns more slowly. {of_d}"] if of_d else []),
        *([f"This run {fate}. {of_score}"] if of_score else []),
    ]
