"""The figures in docs/results.md that a study's table lacks. It asks the running service."""

import argparse
import statistics
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import torch

import cdlgan
from benchmarks import ours
from benchmarks.harness import interleave
from cdlgan.formats.checkpoint import MODEL_FILE
from cdlgan.formats.pictures import grid_png
from cdlgan_api.schemas import Job
from cdlgan_cli.client import Client

NEIGHBOURS = 1000


def finished(client: Client, study: str) -> dict[str, list[Job]]:
    cells = defaultdict(list)
    for run in client.study(study).jobs:
        if run.outcome == "succeeded":
            cells[run.cell].append(client.job(run.id))
    return cells


def mean_curve(client: Client, jobs: list[Job]) -> dict[int, float]:
    scores = defaultdict(list)
    for job in jobs:
        [name] = job.result["score_report"]["scores"]
        for point in client.metrics(job.id):
            if name in point.values:
                scores[point.step].append(point.values[name])
    return {step: statistics.mean(found) for step, found in sorted(scores.items())}


def time_to_quality(client: Client, options: argparse.Namespace) -> None:
    """Steps come from the study, and a step's time from here, where the two take turns."""
    cells = finished(client, options.study)
    curves = {cell: mean_curve(client, jobs) for cell, jobs in cells.items()}
    steps = cells["default"][0].spec["steps"]
    without_ema = [cell for cell, jobs in cells.items() if jobs[0].spec["ema"] is None]
    plain = min(without_ema, key=lambda cell: curves[cell][steps])
    target = curves[plain][steps]
    # A run's first steps do not depend on how many follow.
    curve = curves.get("default, first steps", {}) | curves["default"]
    reached = next((step for step, score in curve.items() if score <= target), None)
    print(f"{plain} ends at {target:.1f}. default:", {s: round(v, 1) for s, v in curve.items()})
    if reached is None:
        return
    data = client.dataset(cells[plain][0].spec["dataset"])
    contestants = {}
    for cell in ("default", plain):
        fields = {**cells[cell][0].spec, "steps": 30, "channels": data.channels}
        contestants[cell] = partial(ours.training, data.resolution, "cpu", **fields)
    times = interleave(contestants, rounds=9)
    cost = statistics.median(np.divide(times["default"], times[plain]))
    print(
        f"default gets there by step {reached}. Its steps take {cost:.2f} times as long, "
        f"so that is {reached * cost / steps:.2f} of the time."
    )


def nearest(images: np.ndarray, among: np.ndarray) -> torch.return_types.min:
    """RMS distances in pixel levels, and indices."""
    rows, columns = (torch.from_numpy(part).flatten(1).double() for part in (images, among))
    return (torch.cdist(rows, columns) / rows.shape[1] ** 0.5).min(1)


def neighbours(client: Client, options: argparse.Namespace) -> None:
    """A copier's samples lie nearer the training images than unseen real images do."""
    cells = finished(client, options.study)
    trained_on = cdlgan.load_dataset(options.train, subset=NEIGHBOURS)
    if trained_on.info.sha256 != client.dataset(cells["default"][0].spec["dataset"]).sha256:
        raise SystemExit("The study was trained on other images.")
    held_out = cdlgan.load_dataset(options.held_out, split=options.split, subset=NEIGHBOURS)
    train, unseen = (dataset.take(np.arange(NEIGHBOURS)) for dataset in (trained_on, held_out))

    def row(label: str, distances: torch.Tensor, share: str) -> None:
        print(f"| {label} | {distances.median():.1f} | {distances.min():.1f} | {share} |")

    print("| | To the nearest training image: median | Least | Nearer to it than to held-out |")
    row("Held-out images", nearest(unseen, train).values, "")
    for cell, jobs in cells.items():
        with tempfile.TemporaryDirectory() as folder:
            files = [client.download(job.id, MODEL_FILE, Path(folder, job.id)) for job in jobs]
            samples = np.concatenate([cdlgan.load_model(file).sample(NEIGHBOURS) for file in files])
        distances, sources = nearest(samples, train)
        row(cell, distances, f"{(distances < nearest(samples, unseen).values).double().mean():.0%}")
        if cell == "default":
            closest = distances.argsort()[:32].numpy()
            pairs = np.stack([samples[closest], train[sources.numpy()[closest]]], axis=1)
            Path("neighbours.png").write_bytes(grid_png(pairs.reshape(-1, *train.shape[1:])))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    for name, run, paths in (
        ("time", time_to_quality, ()),
        ("neighbours", neighbours, ("train", "held_out")),
    ):
        command = commands.add_parser(name, help=run.__doc__)
        for argument in ("study", *paths):
            command.add_argument(argument)
        command.set_defaults(run=run)
    commands.choices["neighbours"].add_argument("--split", help="of the held-out images")
    options = parser.parse_args()
    with Client() as client:
        options.run(client, options)


if __name__ == "__main__":
    main()
