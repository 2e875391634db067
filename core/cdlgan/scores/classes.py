"""Which classes a model has learnt, from the features that its score has computed."""

from torch import Tensor

from cdlgan.formats.events import ClassScore
from cdlgan.scores.features import Classes
from cdlgan.scores.metrics import coverage

# Coverage reaches to a picture's fifth neighbour, which in fewer is most of the class.
_FEWEST = 10
_MOST = 2000


def class_scores(
    fake: Tensor, of_fake: Classes, real: Tensor, of_real: Classes
) -> list[ClassScore]:
    """Worst first, and last those with too few to tell. Classes are matched by name."""
    if not of_fake.keys() & of_real.keys():
        return []
    rows = []
    for name, places in of_fake.items():
        samples, pictures = fake[places[:_MOST]], real[of_real.get(name, [])[:_MOST]]
        row = ClassScore(name=name, samples=len(samples), reference_samples=len(pictures))
        if min(len(samples), len(pictures)) >= _FEWEST:
            row.distance = _kernel_distance(samples.double(), pictures.double())
            row.coverage = coverage(samples, pictures)
        rows.append(row)
    return sorted(rows, key=lambda row: (row.distance is None, -(row.distance or 0)))


def _kernel_distance(fake: Tensor, real: Tensor) -> float:
    """KID's unbiased estimate, on all of both sets. torch-fidelity's needs them of one size."""

    def kernel(first: Tensor, second: Tensor) -> Tensor:
        return (first @ second.T / first.shape[1] + 1) ** 3

    def within(values: Tensor) -> Tensor:
        return kernel(values, values).fill_diagonal_(0).sum() / (len(values) * (len(values) - 1))

    return (within(fake) + within(real) - 2 * kernel(fake, real).mean()).item()
