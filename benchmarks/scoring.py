"""Inception through cdlgan and through torch-fidelity, on the same weights and images."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset as TorchDataset

from benchmarks.harness import Work
from benchmarks.ours import noise
from cdlgan.formats.dataset import Dataset
from cdlgan.formats.events import ignore
from cdlgan.ranks import Ranks
from cdlgan.runtime.device import pick_device
from cdlgan.scores import evaluate, inception
from cdlgan.scores.extractor import ExtractorContext, as_colour
from cdlgan.scores.features import dataset_source, extract_features
from cdlgan.specs import EvaluateSpec, Options


class Pictures(TorchDataset[torch.Tensor]):
    """A dataset as torch-fidelity takes it."""

    def __init__(self, dataset: Dataset) -> None:
        self.pixels = as_colour(
            torch.from_numpy(dataset.take(np.arange(len(dataset))))
        ).contiguous()

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, index: int) -> torch.Tensor:
        return self.pixels[index]


def _their_best(device: str) -> dict[str, Any]:
    """On a CPU its default batch of 64 and its loader processes would only slow it down."""
    return {
        "batch_size": 64 if device == "cuda" else 4,
        "cuda": device == "cuda",
        "save_cpu_ram": device == "cpu",
    }


def our_features(weights: Path, count: int, device: str) -> Work:
    os.environ[inception.WEIGHTS_VARIABLE] = str(weights)
    images, ranks = noise(32, count), Ranks(pick_device(device))
    extractor = inception.load(
        ExtractorContext("inception", Options(), images, ranks, weights.parent)
    )
    source = dataset_source(images, count)
    return lambda: extract_features(source, extractor, ranks, "", ignore, lambda: False)


def their_features(weights: Path, count: int, device: str) -> Work:
    from torch_fidelity.utils import create_feature_extractor, get_featuresdict_from_dataset

    pictures, cuda = Pictures(noise(32, count)), device == "cuda"
    extractor = create_feature_extractor(
        "inception-v3-compat",
        ["2048"],
        cuda,
        feature_extractor_weights_path=str(weights),
        verbose=False,
    )
    return lambda: get_featuresdict_from_dataset(
        pictures, extractor, verbose=False, **_their_best(device)
    )


def our_fid(weights: Path, count: int, device: str) -> Work:
    """The reference was read by an earlier score."""
    os.environ[inception.WEIGHTS_VARIABLE] = str(weights)
    fake, real = noise(32, count, channels=1), noise(32, count)

    def fid(samples: int) -> object:
        spec = EvaluateSpec(
            dataset="fake",
            reference="real",
            metrics=("fid",),
            samples=samples,
            reference_samples=count,
        )
        return evaluate(spec, fake, real, cache=weights.parent, device=device).scores

    fid(32)
    return lambda: print("ours:", fid(count))


def their_fid(weights: Path, count: int, device: str) -> Work:
    from torch_fidelity import calculate_metrics

    fake, real = Pictures(noise(32, count, channels=1)), Pictures(noise(32, count))
    options = {"feature_extractor_weights_path": str(weights), **_their_best(device)}
    return lambda: print(
        "torch-fidelity:",
        calculate_metrics(
            input1=fake, input2=real, fid=True, cache=False, verbose=False, **options
        ),
    )


FEATURES = (our_features, their_features)
REPEATED_FID = (our_fid, their_fid)
