"""cdlgan's side of the speed benchmarks."""

from typing import Any

import numpy as np
import torch

from benchmarks.harness import Work
from cdlgan.formats.checkpoint import Header, History
from cdlgan.formats.dataset import Dataset, DatasetInfo
from cdlgan.inference.model import Model
from cdlgan.ranks import Ranks
from cdlgan.runtime.device import pick_device, tensor_float_32
from cdlgan.specs import TrainSpec
from cdlgan.specs.resolver import Hardware, resolve_training
from cdlgan.training.cuda_graph import verified_replay
from cdlgan.training.gan import Gan
from cdlgan.training.resume import precision_of


def noise(resolution: int, count: int = 1024, channels: int = 3) -> Dataset:
    shape = (count, resolution, resolution, channels)
    pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    info = DatasetInfo(
        images=count,
        resolution=resolution,
        channels=channels,
        sha256=f"noise{shape}",
        shard_images=count,
    )
    return Dataset(info, [pixels], None)


def resolved(**fields: Any) -> TrainSpec:
    """At a GPU's sizes on any device, so that a benchmark's networks are the same everywhere."""
    return resolve_training({"dataset": "noise", "augment": [], **fields}, None, Hardware("cuda"))


def build(resolution: int, device: str, channels: int = 3, **fields: Any) -> Gan:
    spec = resolved(**fields)
    ranks = Ranks(pick_device(device))
    bfloat16 = precision_of(spec, ranks, None) == "bfloat16"
    return Gan(spec, noise(resolution, channels=channels), ranks, bfloat16=bfloat16)


def training(resolution: int, device: str, steps: int, **fields: Any) -> Work:
    """Whole steps, with their batches, draws and EMA."""
    gan = build(resolution, device, **fields)
    with tensor_float_32(True):
        replay = verified_replay(gan, 0) if device == "cuda" else None

    def work() -> None:
        for step in range(steps):
            gan.step(step, replay)
        if device == "cuda":
            torch.cuda.synchronize()

    return work


def sampling(count: int, device: str) -> Work:
    gan = build(32, device, recipe="paper")
    header = Header(
        step=0,
        spec=gan.spec,
        shape=gan.shape,
        dataset_sha256="",
        history=History(),
        resumable=False,
    )
    model = Model(header, gan.ranks.device)
    return lambda: model.sample(count)
