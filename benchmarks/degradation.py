"""Do scores rise as pictures get worse? `python -m benchmarks.degradation CIFAR10 MNIST`."""

import argparse

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

import cdlgan
from cdlgan.data.stacked import Stacked
from cdlgan.formats.dataset import Dataset

EXTRACTOR = "timm:resnet18.a1_in1k"


def ladders(
    pictures: Dataset, count: int, blurs: list[float], noises: list[int], classes: list[int]
) -> dict[str, dict[float, float]]:
    """The distance at each level of each harm, between disjoint sets of `count` pictures."""
    assert pictures.labels is not None
    random = np.random.default_rng(0)
    order = random.permutation(len(pictures))
    reference, rest = cdlgan.load_dataset(pictures.take(order[:count])), order[count:]
    clean = pictures.take(rest[:count])
    grain = random.normal(size=clean.shape)

    def distance(pixels: NDArray[np.float64]) -> float:
        harmed = pixels.clip(0, 255).astype(np.uint8)
        report = cdlgan.score(harmed, reference, extractor=EXTRACTOR, metrics=["fid"], quiet=True)
        return report.scores[f"fd_{EXTRACTOR}"]

    floor = distance(clean)
    of_classes = {kept: rest[pictures.labels[rest] < kept][:count] for kept in classes}
    return {
        "Blur, σ in pixels": {0: floor}
        | {sigma: distance(gaussian_filter(clean, (0, sigma, sigma, 0))) for sigma in blurs},
        "Noise, σ in levels": {0: floor}
        | {sigma: distance(clean + sigma * grain) for sigma in noises},
        "Classes kept": {10: floor}
        | {kept: distance(pictures.take(rows)) for kept, rows in of_classes.items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cifar10")
    parser.add_argument("mnist")
    parser.add_argument("--count", type=int, default=500)
    options = parser.parse_args()
    found = ladders(
        cdlgan.load_dataset(options.cifar10), options.count, [0.5, 1, 2], [5, 15, 40], [5, 3, 1]
    )
    for harm, distances in found.items():
        cells = (f"{level}: {value:.1f}" for level, value in distances.items())
        print(f"| {harm} | {' | '.join(cells)} |")
    stacked = Stacked(cdlgan.load_dataset(options.mnist))
    print("Real Stacked MNIST:", cdlgan.score(stacked, stacked, quiet=True).scores)


if __name__ == "__main__":
    main()
