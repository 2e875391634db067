"""Whether the check for copies finds them, and only them.

python -m benchmarks.copies sets flowers.zip:32,64,128 mnist:32
python -m benchmarks.copies run flowers.zip --seconds 300
"""

import argparse
import time

import numpy as np
from scipy.ndimage import gaussian_filter

import cdlgan
from cdlgan.formats.dataset import Dataset

CHANGED, STRANGERS = 256, 1024


def part(dataset, rows):
    info = dataset.info.model_copy(update={"images": len(rows), "shard_images": len(rows)})
    return Dataset(info, [dataset.take(rows)], None)


def row(name, dataset):
    random = np.random.default_rng(0)
    order = random.permutation(len(dataset))
    pictures = dataset.take(order[:CHANGED])
    shifted = np.pad(pictures, ((0, 0), (2, 0), (2, 0), (0, 0)), "edge")[:, :-2, :-2]
    sigma = dataset.info.resolution / 32
    changed = [
        pictures,
        (shifted + random.normal(0, 5, shifted.shape)).round().clip(0, 255).astype(np.uint8),
        pictures[:, :, ::-1],
        gaussian_filter(pictures, (0, sigma, sigma, 0), output=float).round().astype(np.uint8),
    ]
    started = time.process_time()
    detector = cdlgan.CopyDetector(dataset)
    shares = [detector.match(each).is_copy.mean() for each in changed]
    seconds = time.process_time() - started
    one, other = np.array_split(order, 2)
    halves = cdlgan.CopyDetector(part(dataset, one)).match(dataset.take(other[:STRANGERS]))
    figures = " | ".join(f"{share:.3f}" for share in (*shares, halves.is_copy.mean()))
    size = f"{len(dataset):,} | {dataset.info.resolution}"
    print(f"| {name} | {size} | {figures} | {detector.limit:.2f} | {seconds:.1f} |", flush=True)


def long_run(source, seconds):
    dataset = cdlgan.load_dataset(source, resolution=32)
    few = dataset.take(np.random.default_rng(0).permutation(len(dataset))[:20])
    # The default, but small and unaugmented, so that it learns them by heart soon.
    small = {"model": {"width": 16, "d_options": {"feature_side": 32}}, "augment": []}
    only = {"metrics": ["copies"]}
    run = cdlgan.train(few, max_seconds=seconds, batch_size=20, evaluation=only, **small)
    print(f"{run.result.copies}. See {run.folder / 'nearest.png'}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["sets", "run"])
    parser.add_argument("sources", nargs="+", help="PATH:SIZE,SIZE for sets, and PATH for run")
    parser.add_argument("--seconds", type=float, default=300)
    arguments = parser.parse_args()
    if arguments.case == "run":
        long_run(arguments.sources[0], arguments.seconds)
    else:
        print("| Set | Pictures | px | Itself | Shifted | Mirror | Blur | Halves | Limit | CPU s |")
        for source, _, sizes in (each.rpartition(":") for each in arguments.sources):
            for size in sizes.split(","):
                row(source, cdlgan.load_dataset(source, resolution=int(size)))
