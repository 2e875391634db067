"""A loss term of your own, with no fork: feature matching (Salimans et al., 2016)."""

from torch import Tensor

import cdlgan


class FeatureMatching(cdlgan.LossTerm):
    name = "feature_matching"

    def generator_loss(self, update: cdlgan.Update) -> Tensor:
        real, fake = update.real_verdict(), update.fake_verdicts[0]
        # batch_mean spans all ranks, so the term is right under DDP too.
        return update.batch_mean(real.features - fake.features).square().mean()


if __name__ == "__main__":
    run = cdlgan.train(
        "digits",
        method="plain",
        extra_terms=[FeatureMatching()],
        model={"width": 16},
        steps=300,
        evaluation=None,
    )
    run.model.grid().save(run.folder / "samples.png")
    print(run.metrics[-1])
