"""A method: feature matching (Salimans et al., 2016)."""

from typing import Any

from pydantic import Field

from cdlgan.specs import Method, Options


class FeatureMatchingOptions(Options):
    weight: float = Field(default=1, ge=0)
    """The weight in G's loss of the distance between the mean features of reals and fakes."""


def terms(spec: Any, shape: Any) -> list[Any]:
    from torch import Tensor

    from cdlgan import LossTerm, Update

    class FeatureMatching(LossTerm):
        name = "feature_matching"

        def generator_loss(self, update: Update) -> Tensor:
            real, fake = update.real_verdict(), update.fake_verdicts[0]
            # batch_mean spans all ranks, so the term is right under DDP too.
            gap = update.batch_mean(real.features - fake.features)
            return spec.options.weight * gap.square().mean()

    return [FeatureMatching()]


METHOD = Method(terms, FeatureMatchingOptions)
