"""Fine-tuning on a few pictures for a third of the time, against training on them from nothing.

The judge compares samples with the whole set that the few were drawn from. Run it on an idle
machine.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import cdlgan
from benchmarks.photographs import REALS, SAMPLES, Judge
from cdlgan.formats.checkpoint import MODEL_FILE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parent", type=Path, help="a model, a checkpoint or an exported folder")
    parser.add_argument("path", type=Path, help="pictures of another kind than the parent's")
    parser.add_argument("--pictures", type=int, default=100)
    parser.add_argument("--seconds", type=float, default=300, help="for the run from nothing")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--reals", type=int, default=REALS)
    parser.add_argument("--samples", type=int, default=SAMPLES)
    options = parser.parse_args()
    parent = options.parent / MODEL_FILE if options.parent.is_dir() else options.parent
    resolution = cdlgan.load_model(parent).header.shape.resolution
    data = cdlgan.load_dataset(options.path, resolution=resolution)
    order = np.random.default_rng(0).permutation(len(data))
    few, judge = data.take(order[: options.pictures]), Judge(data.take(order[: options.reals]))
    third = options.seconds / 3
    print("| Start | Seed | Seconds | Steps | Distance | Coverage |\n|---|---|---|---|---|---|")
    for seed in options.seeds:
        for start, seconds in ((parent, third), (None, third), (None, options.seconds)):
            with tempfile.TemporaryDirectory() as folder:
                run = cdlgan.train(
                    cdlgan.load_dataset(few, resolution=resolution),
                    folder=folder,
                    fine_tune=start,
                    max_seconds=seconds,
                    seed=seed,
                    evaluation=None,
                    quiet=True,
                )
            distance, coverage = judge(run.model.sample(options.samples))
            print(
                f"| {start.name if start else 'nothing'} | {seed} | {seconds:.0f} | "
                f"{run.result.step} | {distance:.0f} | {coverage:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
