"""`cdlgan train PATH --time T`, in this checkout and in another, judged in DINOv2's features.

The judge is written here, apart from the product's own score. Run it on an idle machine.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import timm
import torch
from torch.nn import functional as F

import cdlgan
from cdlgan.formats.dataset import Dataset

SIDE, SAMPLES, REALS = 98, 600, 1360
HERE = Path(__file__).parents[1]


def train(checkout: Path, arguments: list[str], cores: list[int], out: Path) -> tuple[dict, float]:
    os.sched_setaffinity(0, cores)  # Of this thread, and so of what it starts.
    packages = (str(checkout / name) for name in ("core", "store", "api", "worker", "cli"))
    command = [sys.executable, "-P", "-m", "cdlgan_cli", "train", *arguments, "--json", "-o", out]
    with tempfile.TemporaryDirectory() as home:
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(packages), "CDLGAN_HOME": home}
        started = time.monotonic()
        job = json.loads(subprocess.check_output(command, env=environment))
        return job, time.monotonic() - started


class Judge:
    def __init__(self, reals: np.ndarray) -> None:
        name = "vit_small_patch14_dinov2.lvd142m"
        self.network = timm.create_model(name, pretrained=True, img_size=SIDE).eval()
        self.reals = self.features(reals)

    @classmethod
    def of(cls, data: Dataset) -> "Judge":
        return cls(data.take(np.random.default_rng(0).permutation(len(data))[:REALS]))

    @torch.no_grad()
    def features(self, pixels: np.ndarray) -> torch.Tensor:
        config, parts = self.network.pretrained_cfg, []
        mean, std = (torch.tensor(config[key])[:, None, None] for key in ("mean", "std"))
        for part in torch.from_numpy(pixels).split(32):
            images = part.permute(0, 3, 1, 2).expand(-1, 3, -1, -1) / 255
            images = F.interpolate(images, SIDE, mode="bicubic", antialias=True).clamp(0, 1)
            parts.append(self.network((images - mean) / std))
        return torch.cat(parts).double()

    def __call__(self, samples: np.ndarray) -> tuple[float, float]:
        """The Fréchet distance, and coverage with five neighbours."""
        real, fake = self.reals, self.features(samples)
        a, b = ((side - side.mean(0)) / (len(side) - 1) ** 0.5 for side in (real, fake))
        shift = (real.mean(0) - fake.mean(0)).square().sum()
        spread = a.square().sum() + b.square().sum() - 2 * torch.linalg.svdvals(a @ b.T).sum()
        covered = torch.cdist(real, fake).amin(1) < torch.cdist(real, real).kthvalue(6).values
        return float(shift + spread), float(covered.double().mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--against", type=Path, help="another checkout")
    parser.add_argument("--time", default="5m")
    parser.add_argument("--their-time", help="if the other checkout gets another")
    parser.add_argument("--at-once", action="store_true", help="each on half of the cores")
    parser.add_argument("--resolution", type=int, default=64)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--out", type=Path, default=Path("runs"), help="for grids and models")
    options = parser.parse_args()
    times = {HERE: options.time}
    if options.against:
        times[options.against] = options.their_time or options.time
    cores, lanes = sorted(os.sched_getaffinity(0)), len(times) if options.at_once else 1
    print(
        "| Pictures | Seed | Checkout | Seconds | In steps | Steps | Distance | Coverage | Grid |"
    )
    for path in options.paths:
        data = cdlgan.load_dataset(path, resolution=options.resolution)
        judge = Judge.of(data)
        for seed in options.seeds:
            line = [str(path), "--resolution", str(options.resolution), "--set", f"seed={seed}"]
            with ThreadPoolExecutor(lanes) as pool:
                runs = [
                    pool.submit(
                        train,
                        checkout,
                        [*line, "--time", limit],
                        cores[(index + seed) % lanes :: lanes],
                        options.out,
                    )
                    for index, (checkout, limit) in enumerate(times.items())
                ]
            for checkout, run in zip(times, runs, strict=True):
                job, seconds = run.result()
                distance, coverage = judge(cdlgan.load_model(job["files"]["model"]).sample(SAMPLES))
                print(
                    f"| {path.name} | {seed} | {checkout.name} | {seconds:.0f} | "
                    f"{job['result']['train_seconds']:.0f} | "
                    f"{job['result']['step']} | {distance:.0f} | {coverage:.2f} | "
                    f"{job['files']['grid']} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
